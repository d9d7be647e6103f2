// CrossEntropy(MatMul(w, x)) for w [vocabulary, hidden] and x [rows, hidden], a chunk of rows at a
// time, so that all the logits never exist at once. Ignored rows never reach a result, and without
// an adapter they cost nothing. No output may share elements with anything.

#ifndef CONTRAFLOW_OPS_HEAD_LOSS_H_
#define CONTRAFLOW_OPS_HEAD_LOSS_H_

#include <span>

#include "contraflow/ops/cross_entropy.h"
#include "contraflow/ops/head.h"

namespace contraflow {
namespace detail {

inline LossTargets CheckedHeadTargets(Context& ctx, const char* op, const OutputHead& head,
                                      AnyConstView x, LossTargets targets,
                                      const HeadGradients& gradients, const AnyGradient& dx) {
  CrossEntropyOptions& options = targets.options;
  Require(options.softcap == 0 || head.softcap == 0, op,
          ": both the head and the options have a softcap");
  if (head.softcap != 0) options.softcap = head.softcap;
  CheckTargets(op, targets, {"x", x}, head.w.rows());
  CheckHead(ctx, op, head, x, gradients, dx,
            {{"soft_targets", options.soft_targets}, {"weights", AsRow(options.weights)}});
  return targets;
}

Loss HeadLoss(Runner auto& ctx, const char* op, const OutputHead& head, AnyConstView x,
              const LossTargets& unchecked, const HeadGradients& gradients, AnyGradient dx) {
  const LossTargets targets = CheckedHeadTargets(ctx, op, head, x, unchecked, gradients, dx);
  const Temporaries temporaries(ctx);
  const HeadArgs args = EnterHead(ctx, temporaries, head, x, gradients, dx);
  Loss loss;
  Launch(ctx, op, HeadLossArgs{.head = args, .targets = targets, .loss = &loss});
  LeaveHead(ctx, head.adapter, args, targets, gradients.da);
  return loss;
}

}  // namespace detail

Loss HeadLoss(Runner auto&& ctx, const OutputHead& head, AnyConstView x,
              std::span<const Token> targets, const CrossEntropyOptions& options = {}) {
  return detail::HeadLoss(ctx, "HeadLoss", head, x, {targets, options}, {}, kSkip);
}

// The loss and the gradients of its sum in one go: three products, with nothing saved or
// recomputed.
Loss HeadLossVJP(Runner auto&& ctx, const OutputHead& head, AnyConstView x,
                 std::span<const Token> targets, const HeadGradients& gradients, AnyGradient dx,
                 const CrossEntropyOptions& options = {}) {
  return detail::HeadLoss(ctx, "HeadLossVJP", head, x, {targets, options}, gradients, dx);
}

// The same two for a head that is only a weight. They check static shapes when compiling.
Loss HeadLoss(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x,
              std::span<const Token> targets, const CrossEntropyOptions& options = {}) {
  CONTRAFLOW_CHECK_EXTENT("HeadLoss", Cols, x, Cols, w);
  return HeadLoss(ctx, OutputHead{.w = w}, x, targets, options);
}

Loss HeadLossVJP(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x,
                 std::span<const Token> targets, GradientOutput auto dw, GradientOutput auto dx,
                 const CrossEntropyOptions& options = {}) {
  CONTRAFLOW_CHECK_EXTENT("HeadLossVJP", Cols, x, Cols, w);
  CONTRAFLOW_CHECK_SHAPE("HeadLossVJP", dw, w);
  CONTRAFLOW_CHECK_SHAPE("HeadLossVJP", dx, x);
  return HeadLossVJP(ctx, OutputHead{.w = w}, x, targets, HeadGradients{.dw = dw}, dx, options);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_HEAD_LOSS_H_
