// Twins of both kinds of attention, one query at a time.

#ifndef CONTRAFLOW_TESTING_TWINS_ATTENTION_H_
#define CONTRAFLOW_TESTING_TWINS_ATTENTION_H_

#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <vector>

#include "contraflow/ops/attention.h"
#include "contraflow/testing/array.h"
#include "contraflow/testing/twins/scalar.h"

namespace contraflow::detail::scalar {

// The keys that the query in `row` sees, counted from the start of their sequence.
inline std::vector<size_t> KeysSeenBy(size_t row, Segment queries, Segment keys,
                                      const AttentionOptions& options) {
  std::vector<size_t> seen;
  for (size_t key = 0; key < keys.length; ++key) {
    // The last query and the last key share a position.
    const auto age =
        static_cast<ptrdiff_t>(keys.length - key) - static_cast<ptrdiff_t>(queries.end() - row);
    if (options.causal && age < 0) continue;
    if (options.window != 0 && static_cast<size_t>(std::abs(age)) >= options.window) continue;
    if (options.mask.data() != nullptr && options.mask(row, key) == 0) continue;
    seen.push_back(key);
  }
  return seen;
}

}  // namespace contraflow::detail::scalar

namespace contraflow::testing::twin {

template <class T>
Array<T> Attention(const Array<T>& q, const Array<T>& k, const Array<T>& v,
                   const AttentionOptions& options) {
  namespace scalar = detail::scalar;
  detail::Require(options.heads > 0 && q.cols() > 0 && k.cols() > 0 &&
                      q.cols() % options.heads == 0 && q.cols() % k.cols() == 0,
                  "twin::Attention: ", options.heads, " heads do not fit ", q.cols(),
                  " columns of q and ", k.cols(), " of k");
  const size_t size = q.cols() / options.heads;
  const size_t group = q.cols() / k.cols();
  const size_t kv_heads = k.cols() / size, value_size = v.cols() / kv_heads;
  detail::Require(v.rows() == k.rows() && v.cols() == kv_heads * value_size, "twin::Attention: v [",
                  v.rows(), ", ", v.cols(), "] does not fit k");
  const double scale =
      options.scale != 0 ? double{options.scale} : 1 / std::sqrt(static_cast<double>(size));
  const std::vector<Segment> queries = scalar::SegmentsOrAll(options.segments, q.rows());
  const std::vector<Segment> keys = scalar::SegmentsOrAll(
      options.key_segments.empty() ? options.segments : options.key_segments, k.rows());
  detail::Require(keys.size() == queries.size(), "twin::Attention: ", queries.size(),
                  " sequences of queries but ", keys.size(), " of keys");

  Array<T> out(q.rows(), options.heads * value_size);
  const auto attend = [&](size_t row, size_t head, size_t first, const std::vector<size_t>& seen) {
    const size_t q_col = head * size;
    const size_t kv_col = head / group * size;
    std::vector<T> scores;
    for (const size_t key : seen) {
      T dot = 0;
      for (size_t i = 0; i < size; ++i) dot += q(row, q_col + i) * k(first + key, kv_col + i);
      scores.push_back(scalar::Softcap(options.softcap, scale * dot));
    }
    scalar::LogSoftmax(scores);
    for (size_t j = 0; j < seen.size(); ++j) {
      const bool kept =
          options.dropout.Keeps(row * options.heads + head, static_cast<uint32_t>(seen[j]));
      const T weight = std::exp(scores[j]) * (kept ? 1 / (1.0 - options.dropout.rate) : 0.0);
      for (size_t i = 0; i < value_size; ++i) {
        out(row, head * value_size + i) +=
            weight * v(first + seen[j], head / group * value_size + i);
      }
    }
  };
  for (size_t s = 0; s < queries.size(); ++s) {
    for (size_t row = queries[s].begin; row < queries[s].end(); ++row) {
      const std::vector<size_t> seen = scalar::KeysSeenBy(row, queries[s], keys[s], options);
      for (size_t head = 0; head < options.heads; ++head) attend(row, head, keys[s].begin, seen);
    }
  }
  return out;
}

template <class T>
struct Pooled {
  Array<T> weights;  // [1, rows]
  Array<T> context;  // [sequences, width]
};

template <class T>
Pooled<T> AdditivePooling(std::span<const Segment> segments, const Array<T>& v,
                          const Array<T>& keys, const Array<T>& queries, const Array<T>& values) {
  Pooled<T> result = {Array<T>(1, keys.rows()), Array<T>(segments.size(), values.cols())};
  for (size_t s = 0; s < segments.size(); ++s) {
    const size_t first = segments[s].begin;
    std::vector<T> scores(segments[s].length);
    for (size_t t = 0; t < scores.size(); ++t) {
      for (size_t i = 0; i < v.size(); ++i) {
        scores[t] += v[i] * std::tanh(keys(first + t, i) + queries(s, i));
      }
    }
    detail::scalar::LogSoftmax(scores);
    for (size_t t = 0; t < scores.size(); ++t) {
      const T weight = result.weights[first + t] = std::exp(scores[t]);
      for (size_t i = 0; i < values.cols(); ++i) {
        result.context(s, i) += weight * values(first + t, i);
      }
    }
  }
  return result;
}

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_ATTENTION_H_
