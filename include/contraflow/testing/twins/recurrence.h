// Twins of the ops that walk along sequences. With no segments, all rows are one sequence.

#ifndef CONTRAFLOW_TESTING_TWINS_RECURRENCE_H_
#define CONTRAFLOW_TESTING_TWINS_RECURRENCE_H_

#include <cmath>
#include <complex>
#include <cstddef>
#include <span>

#include "contraflow/core/gated_delta_options.h"
#include "contraflow/core/segments.h"
#include "contraflow/testing/array.h"
#include "contraflow/testing/twins/scalar.h"

namespace contraflow::testing::twin {

template <class T>
Array<T> CausalConvolution(const Array<T>& w, const Array<T>& bias, const Array<T>& x,
                           std::span<const Segment> segments = {}) {
  detail::Require(w.cols() == x.cols() && bias.size() == x.cols(),
                  "twin::CausalConvolution: w, bias and x differ in their channels");
  Array<T> y(x.rows(), x.cols());
  for (const Segment& segment : detail::scalar::SegmentsOrAll(segments, x.rows())) {
    for (size_t row = segment.begin; row < segment.end(); ++row) {
      for (size_t channel = 0; channel < x.cols(); ++channel) {
        y(row, channel) = bias[channel];
        for (size_t age = 0; age < w.rows() && age <= row - segment.begin; ++age) {
          y(row, channel) += w(w.rows() - 1 - age, channel) * x(row - age, channel);
        }
      }
    }
  }
  return y;
}

// The square root's slope limit is no part of the mathematics, so the twin has none.
template <class T>
Array<T> RgLru(const Array<T>& decay, const Array<T>& x, const Array<T>& input_gate,
               const Array<T>& recurrence_gate, std::span<const Segment> segments = {}) {
  namespace scalar = detail::scalar;
  detail::RequireSameShape("twin::RgLru", input_gate, x);
  detail::RequireSameShape("twin::RgLru", recurrence_gate, x);
  detail::Require(decay.size() == x.cols(), "twin::RgLru: decay and x differ in their channels");
  Array<T> h(x.rows(), x.cols());
  for (const Segment& segment : scalar::SegmentsOrAll(segments, x.rows())) {
    for (size_t row = segment.begin; row < segment.end(); ++row) {
      for (size_t c = 0; c < x.cols(); ++c) {
        h(row, c) = scalar::Sigmoid(input_gate(row, c)) * x(row, c);
        if (row == segment.begin) continue;
        const T log_a =
            -8.0 * scalar::Softplus(decay[c]) * scalar::Sigmoid(recurrence_gate(row, c));
        h(row, c) =
            std::exp(log_a) * h(row - 1, c) + std::sqrt(-scalar::Expm1(2.0 * log_a)) * h(row, c);
      }
    }
  }
  return h;
}

// The plain recurrence, one step at a time.
template <class T>
Array<T> GatedDeltaRule(Array<T> q, Array<T> k, const Array<T>& v, const Array<T>& log_decay,
                        const Array<T>& beta, const GatedDeltaOptions& options = {}) {
  detail::RequireSameShape("twin::GatedDeltaRule", q, k);
  detail::RequireSameShape("twin::GatedDeltaRule", log_decay, beta);
  const size_t heads = beta.cols(), key_heads = options.key_heads != 0 ? options.key_heads : heads;
  const size_t key_size = k.cols() / key_heads, value_size = v.cols() / heads;
  const double scale =
      options.scale != 0 ? double{options.scale} : 1 / std::sqrt(static_cast<double>(key_size));
  for (Array<T>* x : {&q, &k}) {
    for (size_t first = 0; options.normalize && first < x->size(); first += key_size) {
      T squares = options.epsilon;
      for (size_t i = first; i < first + key_size; ++i) squares += (*x)[i] * (*x)[i];
      const T length = std::sqrt(squares);
      for (size_t i = first; i < first + key_size; ++i) (*x)[i] /= length;
    }
  }
  Array<T> y(v.rows(), v.cols());
  for (const Segment& segment : detail::scalar::SegmentsOrAll(options.segments, v.rows())) {
    // Each column of the values has its own column of a state.
    for (size_t col = 0; col < v.cols(); ++col) {
      const size_t head = col / value_size, first = head / (heads / key_heads) * key_size;
      Array<T> state(1, key_size);
      for (size_t row = segment.begin; row < segment.end(); ++row) {
        const T decay = std::exp(log_decay(row, head));
        T error = v(row, col);
        for (size_t i = 0; i < key_size; ++i) {
          state[i] *= decay;
          error -= state[i] * k(row, first + i);
        }
        for (size_t i = 0; i < key_size; ++i) {
          state[i] += k(row, first + i) * beta(row, head) * error;
          y(row, col) += scale * state[i] * q(row, first + i);
        }
      }
    }
  }
  return y;
}

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_RECURRENCE_H_
