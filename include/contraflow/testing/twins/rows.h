// Twins of the ops that treat each row alone: norms, softmax, rotary positions and lookups.

#ifndef CONTRAFLOW_TESTING_TWINS_ROWS_H_
#define CONTRAFLOW_TESTING_TWINS_ROWS_H_

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include "contraflow/ops/embedding.h"
#include "contraflow/ops/l2_normalize.h"
#include "contraflow/ops/layer_norm.h"
#include "contraflow/ops/rms_norm.h"
#include "contraflow/ops/rope.h"
#include "contraflow/ops/softmax.h"
#include "contraflow/testing/array.h"
#include "contraflow/testing/twins/pointwise.h"
#include "contraflow/testing/twins/scalar.h"

namespace contraflow::detail::scalar {

// Written apart from RopeFrequencies' own formula, so that it can check it.
// YaRN's ramp, from 0 for the pairs that are kept to 1 for those that are slowed.
inline double YarnRamp(const RopeFrequencies& of, size_t pair, size_t rotated_size) {
  const auto size = static_cast<double>(rotated_size);
  double ends[] = {of.high_turns, of.low_turns};
  for (double& end : ends)
    end =
        size / 2 * std::log2(of.original_length / end / 2 / std::numbers::pi) / std::log2(of.base);
  if (of.blend == RopeBlend::kYarn) {
    ends[0] = std::floor(ends[0]);
    ends[1] = std::ceil(ends[1]);
  }
  const double low = std::fmax(ends[0], 0), width = std::fmin(ends[1], size - 1) - low;
  return std::clamp((static_cast<double>(pair) - low) / (width != 0 ? width : 0.001), 0.0, 1.0);
}

inline double RopeFrequency(const RopeFrequencies& of, size_t pair, size_t rotated_size) {
  if (pair >= static_cast<size_t>(of.turned_share * static_cast<double>(rotated_size) / 2))
    return 0;
  const double plain =
      1 / std::pow(of.base, 2 * static_cast<double>(pair) / static_cast<double>(rotated_size));
  const double wavelength = 2 * std::numbers::pi / plain;
  double kept = std::clamp(
      (of.original_length / wavelength - of.low_turns) / (of.high_turns - of.low_turns), 0.0, 1.0);
  if (of.blend != RopeBlend::kLlama3) kept = 1 - YarnRamp(of, pair, rotated_size);
  if (of.original_length == 0) kept = 0;
  const bool divided = pair < of.divisors.size() && of.divisors[pair] != 0;
  return (kept * plain + (1 - kept) * plain / of.factor) / (divided ? of.divisors[pair] : 1.0f);
}

}  // namespace contraflow::detail::scalar

namespace contraflow::testing::twin {

template <class T>
Array<T> RMSNorm(const Array<T>& w, Array<T> x, const RMSNormOptions& options = {}) {
  detail::Require(w.size() == x.cols(), "twin::RMSNorm: ", w.size(), " gains for ", x.cols(),
                  " columns");
  for (size_t row = 0; row < x.rows(); ++row) {
    T squares = 0;
    for (size_t col = 0; col < x.cols(); ++col) squares += x(row, col) * x(row, col);
    const T root = std::sqrt(squares / static_cast<double>(x.cols()) + double{options.epsilon});
    for (size_t col = 0; col < x.cols(); ++col) {
      x(row, col) *= (options.unit_offset ? 1.0 + w[col] : w[col]) / root;
    }
  }
  return x;
}

template <class T>
Array<T> LayerNorm(const Array<T>& gain, const Array<T>& bias, Array<T> x,
                   const LayerNormOptions& options = {}) {
  detail::RequireSameShape("twin::LayerNorm", gain, bias);
  for (size_t row = 0; row < x.rows(); ++row) {
    T sum = 0;
    for (size_t col = 0; col < x.cols(); ++col) sum += x(row, col);
    for (size_t col = 0; col < x.cols(); ++col) x(row, col) -= sum / static_cast<double>(x.cols());
  }
  Array<T> y = RMSNorm(gain, x, {.epsilon = options.epsilon});
  for (size_t i = 0; i < y.size(); ++i) y[i] += bias[i % y.cols()];
  return y;
}

template <class T>
Array<T> Softmax(const Array<T>& x, const SoftmaxOptions& options = {}) {
  Array<T> y(x.rows(), x.cols());
  for (size_t row = 0; row < x.rows(); ++row) {
    std::vector<size_t> visible;
    std::vector<T> scores;
    for (size_t col = 0; col < (options.lengths.empty() ? x.cols() : options.lengths[row]); ++col) {
      if (options.mask.data() != nullptr && options.mask(row, col) == 0) continue;
      visible.push_back(col);
      scores.push_back(double{options.scale} * x(row, col));
    }
    detail::scalar::LogSoftmax(scores);
    for (size_t i = 0; i < visible.size(); ++i) y(row, visible[i]) = std::exp(scores[i]);
  }
  return y;
}

template <class T>
Array<T> LogSoftmax(Array<T> x) {
  for (size_t row = 0; row < x.rows(); ++row) {
    const Array<T> one = x.Rows(row, 1);
    std::vector<T> scores(one.begin(), one.end());
    detail::scalar::LogSoftmax(scores);
    for (size_t col = 0; col < x.cols(); ++col) x(row, col) = scores[col];
  }
  return x;
}

template <class T>
Array<T> L2Normalize(Array<T> x, const L2NormalizeOptions& options = {}) {
  const double epsilon = options.epsilon;
  for (size_t row = 0; row < x.rows(); ++row) {
    T squares = 0;
    for (size_t col = 0; col < x.cols(); ++col) squares += x(row, col) * x(row, col);
    const T length = std::real(squares) < epsilon * epsilon ? T{epsilon} : std::sqrt(squares);
    for (size_t col = 0; col < x.cols(); ++col) x(row, col) /= length;
  }
  return x;
}

template <class T>
Array<T> Rope(std::span<const int32_t> positions, const Array<T>& x,
              const RopeOptions& options = {}) {
  const size_t head_size = options.head_size != 0 ? options.head_size : x.cols();
  const size_t rotated_size = options.rotated_size != 0 ? options.rotated_size : head_size;
  Array<T> y = x;
  for (size_t pair = 0; pair < rotated_size / 2; ++pair) {
    const double frequency = detail::scalar::RopeFrequency(options.frequencies, pair, rotated_size);
    for (size_t row = 0; row < x.rows(); ++row) {
      const double cos = options.frequencies.gain * std::cos(positions[row] * frequency);
      const double sin = options.frequencies.gain * std::sin(positions[row] * frequency);
      for (size_t head = 0; head < x.cols(); head += head_size) {
        const size_t first = head + (options.interleaved ? 2 * pair : pair);
        const size_t second = first + (options.interleaved ? 1 : rotated_size / 2);
        y(row, first) = cos * x(row, first) - sin * x(row, second);
        y(row, second) = sin * x(row, first) + cos * x(row, second);
      }
    }
  }
  return y;
}

// The padding token is no part of the mathematics, so the twin has none.
template <class T>
Array<T> Embedding(const Array<T>& table, std::span<const Token> tokens, double scale = 1) {
  Array<T> y(tokens.size(), table.cols());
  for (size_t row = 0; row < y.rows(); ++row) {
    const Array<T> entry = table.Rows(static_cast<size_t>(tokens[row]), 1);
    for (size_t col = 0; col < y.cols(); ++col) y(row, col) = scale * entry[col];
  }
  return y;
}

template <class T>
Array<T> AddPositions(const Array<T>& table, std::span<const int32_t> positions,
                      const Array<T>& x) {
  return Add(x, Embedding(table, positions));
}

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_ROWS_H_
