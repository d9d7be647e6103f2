// The sum over counted rows of weight * -log softmax(logits)[target], in nats. A row whose target
// is kIgnore is never read, and its gradient is zero. dlogits may lie exactly on logits.

#ifndef CONTRAFLOW_OPS_CROSS_ENTROPY_H_
#define CONTRAFLOW_OPS_CROSS_ENTROPY_H_

#include <cstddef>
#include <span>

#include "contraflow/core/loss.h"
#include "contraflow/core/tokens.h"
#include "contraflow/ops/check.h"
#include "contraflow/ops/short_rows.h"
#include "contraflow/simd/args/softmax.h"

namespace contraflow {
namespace detail {

inline void CheckLossShapes(const char* op, const CrossEntropyOptions& options,
                            const Argument& rows_of, size_t vocabulary) {
  const AnyConstView& soft = options.soft_targets;
  if (!options.weights.empty()) CheckCount(op, "weights", options.weights.size(), rows_of);
  Require(soft.empty() || (soft.rows() == rows_of.view.rows() && soft.cols() == vocabulary), op,
          ": soft targets are [", soft.rows(), ", ", soft.cols(), "] but must be [",
          rows_of.view.rows(), ", ", vocabulary, "]");
}

inline void CheckTargets(const char* op, const LossTargets& targets, const Argument& rows_of,
                         size_t vocabulary) {
  const CrossEntropyOptions& options = targets.options;
  if (!targets.ids.empty() || options.soft_targets.empty())
    CheckCount(op, "targets", targets.ids.size(), rows_of);
  CheckLossShapes(op, options, rows_of, vocabulary);
  Require(IsFinite(options.softcap) && options.softcap >= 0, op,
          ": the softcap must be finite and not negative, but is ", options.softcap);
  for (size_t row = 0; row < targets.ids.size(); ++row) {
    const Token id = targets.ids[row];
    Require(id == kIgnore || (id >= 0 && static_cast<size_t>(id) < vocabulary), op, ": target ", id,
            " in row ", row, " is outside the vocabulary of ", vocabulary);
  }
}

template <Input Logits>
Loss CrossEntropy(Runner auto& ctx, const char* op, const Logits& logits,
                  const LossTargets& targets, AnyGradient dlogits) {
  CheckTargets(op, targets, {"logits", logits}, logits.cols());
  CheckAliasing(
      ctx, op, {{"dlogits", dlogits}},
      {{"soft_targets", targets.options.soft_targets}, {"weights", AsRow(targets.options.weights)}},
      {{"part of logits", logits}});
  Loss loss;
  LaunchRows<Logits::kCols>(ctx, op, CrossEntropyArgs{logits, targets, dlogits, &loss});
  return loss;
}

}  // namespace detail

Loss CrossEntropy(Runner auto&& ctx, const Input auto& logits, std::span<const Token> targets,
                  const CrossEntropyOptions& options = {}) {
  return detail::CrossEntropy(ctx, "CrossEntropy", logits, {targets, options}, kSkip);
}

// The gradient of the sum; the weights are its upstream gradient. The loss comes with it for free.
Loss CrossEntropyVJP(Runner auto&& ctx, const Input auto& logits, std::span<const Token> targets,
                     GradientOutput auto dlogits, const CrossEntropyOptions& options = {}) {
  CONTRAFLOW_CHECK_SHAPE("CrossEntropyVJP", dlogits, logits);
  return detail::CrossEntropy(ctx, "CrossEntropyVJP", logits, {targets, options}, dlogits);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_CROSS_ENTROPY_H_
