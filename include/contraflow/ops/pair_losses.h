// Losses that compare a matrix with a target of the same shape. Each is a sum over weighted rows. A
// VJP gives the gradient of that sum, and the loss with it. A gradient may lie exactly on either
// input.

#ifndef CONTRAFLOW_OPS_PAIR_LOSSES_H_
#define CONTRAFLOW_OPS_PAIR_LOSSES_H_

#include "contraflow/core/loss.h"
#include "contraflow/core/loss_options.h"
#include "contraflow/ops/check.h"
#include "contraflow/simd/args/pair_losses.h"
#include "contraflow/simd/launch.h"

namespace contraflow {

namespace detail {

Loss ComparePair(Runner auto& ctx, const char* op, PairLoss kind, const Input auto& x,
                 const Input auto& target, GradientOutput auto dx, GradientOutput auto dtarget,
                 const LossOptions& options) {
  CONTRAFLOW_CHECK_SHAPE(op, target, x);
  CONTRAFLOW_CHECK_SHAPE(op, dx, x);
  CONTRAFLOW_CHECK_SHAPE(op, dtarget, x);
  if (!options.weights.empty()) CheckCount(op, "weights", options.weights.size(), {"x", x});
  CheckAliasing(ctx, op, {{"dx", dx}, {"dtarget", dtarget}}, {{"weights", AsRow(options.weights)}},
                {{"part of x", x}, {"part of target", target}});
  Loss loss;
  Launch(ctx, op, PairLossArgs{kind, x, target, options.weights, dx, dtarget, &loss});
  return loss;
}

}  // namespace detail

// (x - target)^2. It counts elements.
Loss SquaredError(Runner auto&& ctx, const Input auto& x, const Input auto& target,
                  const LossOptions& options = {}) {
  return detail::ComparePair(ctx, "SquaredError", detail::PairLoss::kSquaredError, x, target, kSkip,
                             kSkip, options);
}

Loss SquaredErrorVJP(Runner auto&& ctx, const Input auto& x, const Input auto& target,
                     GradientOutput auto dx, GradientOutput auto dtarget,
                     const LossOptions& options = {}) {
  return detail::ComparePair(ctx, "SquaredErrorVJP", detail::PairLoss::kSquaredError, x, target, dx,
                             dtarget, options);
}

// -target log(sigmoid(logits)) - (1 - target) log(sigmoid(-logits)). It counts elements.
Loss BinaryCrossEntropy(Runner auto&& ctx, const Input auto& logits, const Input auto& target,
                        const LossOptions& options = {}) {
  return detail::ComparePair(ctx, "BinaryCrossEntropy", detail::PairLoss::kBinaryCrossEntropy,
                             logits, target, kSkip, kSkip, options);
}

Loss BinaryCrossEntropyVJP(Runner auto&& ctx, const Input auto& logits, const Input auto& target,
                           GradientOutput auto dlogits, GradientOutput auto dtarget,
                           const LossOptions& options = {}) {
  return detail::ComparePair(ctx, "BinaryCrossEntropyVJP", detail::PairLoss::kBinaryCrossEntropy,
                             logits, target, dlogits, dtarget, options);
}

// p log(p / q), where p is the softmax of a row of target_logits and q that of logits. It counts
// rows.
Loss KLDivergence(Runner auto&& ctx, const Input auto& logits, const Input auto& target_logits,
                  const LossOptions& options = {}) {
  return detail::ComparePair(ctx, "KLDivergence", detail::PairLoss::kKLDivergence, logits,
                             target_logits, kSkip, kSkip, options);
}

Loss KLDivergenceVJP(Runner auto&& ctx, const Input auto& logits, const Input auto& target_logits,
                     GradientOutput auto dlogits, GradientOutput auto dtarget_logits,
                     const LossOptions& options = {}) {
  return detail::ComparePair(ctx, "KLDivergenceVJP", detail::PairLoss::kKLDivergence, logits,
                             target_logits, dlogits, dtarget_logits, options);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_PAIR_LOSSES_H_
