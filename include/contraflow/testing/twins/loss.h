// Twins of the losses. They return the sum over all rows.

#ifndef CONTRAFLOW_TESTING_TWINS_LOSS_H_
#define CONTRAFLOW_TESTING_TWINS_LOSS_H_

#include <cstddef>
#include <span>
#include <vector>

#include "contraflow/core/loss_options.h"
#include "contraflow/ops/cross_entropy.h"
#include "contraflow/testing/array.h"
#include "contraflow/testing/twins/products.h"
#include "contraflow/testing/twins/rows.h"
#include "contraflow/testing/twins/scalar.h"

namespace contraflow::detail::scalar {

template <class T, class Term>
T SumOfPairs(const testing::Array<T>& x, const testing::Array<T>& target,
             const LossOptions& options, const Term& term) {
  RequireSameShape("a twin's loss", x, target);
  T sum = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const double weight = options.weights.empty() ? 1 : options.weights[i / x.cols()];
    if (weight != 0) sum += weight * term(x[i], target[i]);
  }
  return sum;
}

}  // namespace contraflow::detail::scalar

namespace contraflow::testing::twin {

template <class T>
T CrossEntropy(const Array<T>& logits, std::span<const Token> targets,
               const CrossEntropyOptions& options = {}) {
  T sum = 0;
  std::vector<T> scores(logits.cols());
  for (size_t row = 0; row < logits.rows(); ++row) {
    if (!targets.empty() && targets[row] == kIgnore) continue;
    for (size_t col = 0; col < scores.size(); ++col) {
      scores[col] = detail::scalar::Softcap(options.softcap, logits(row, col));
    }
    detail::scalar::LogSoftmax(scores);
    const double weight = options.weights.empty() ? 1 : options.weights[row];
    if (options.soft_targets.empty()) {
      sum -= weight * scores.at(static_cast<size_t>(targets[row]));
      continue;
    }
    for (size_t col = 0; col < scores.size(); ++col) {
      sum -= weight * options.soft_targets.Get(row, col) * scores[col];
    }
  }
  return sum;
}

template <class T>
T SquaredError(const Array<T>& x, const Array<T>& target, const LossOptions& options = {}) {
  return detail::scalar::SumOfPairs(x, target, options, [](T a, T b) { return (a - b) * (a - b); });
}

template <class T>
T BinaryCrossEntropy(const Array<T>& logits, const Array<T>& target,
                     const LossOptions& options = {}) {
  return detail::scalar::SumOfPairs(logits, target, options, [](T x, T t) {
    return t * detail::scalar::Softplus(-x) + (1.0 - t) * detail::scalar::Softplus(x);
  });
}

template <class T>
T KLDivergence(const Array<T>& logits, const Array<T>& target_logits,
               const LossOptions& options = {}) {
  return detail::scalar::SumOfPairs(
      LogSoftmax(logits), LogSoftmax(target_logits), options,
      [](T log_q, T log_p) { return std::exp(log_p) * (log_p - log_q); });
}

template <class T>
T HeadLoss(const Array<T>& w, const Array<T>& x, std::span<const Token> targets,
           const CrossEntropyOptions& options = {}) {
  return CrossEntropy(MatMul(w, x), targets, options);
}

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_LOSS_H_
