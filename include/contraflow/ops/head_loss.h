// CrossEntropy(MatMul(w, x)) for w [vocabulary, hidden] and x [rows, hidden], a chunk of rows at a
// time, so that all the logits never exist at once. Ignored rows cost nothing and are never read.
// No output may share elements with anything.

#ifndef CONTRAFLOW_OPS_HEAD_LOSS_H_
#define CONTRAFLOW_OPS_HEAD_LOSS_H_

#include <span>

#include "contraflow/ops/cross_entropy.h"
#include "contraflow/simd/args/head.h"

namespace contraflow {
namespace detail {

Loss HeadLoss(Runner auto& ctx, const char* op, HeadLossArgs args) {
  CheckTargets(op, args.targets, {"x", args.x}, args.w.rows());
  const CrossEntropyOptions& options = args.targets.options;
  CheckAliasing(ctx, op, {{"dw", args.dw}, {"dx", args.dx}},
                {{"w", args.w},
                 {"x", args.x},
                 {"soft_targets", options.soft_targets},
                 {"weights", AsRow(options.weights)}});
  Require(!args.dw.wanted() || args.dw.view.type() == ElementType::kF32, op,
          ": dw is summed over chunks, so it must be f32");
  Loss loss;
  args.loss = &loss;
  Launch(ctx, op, args);
  return loss;
}

}  // namespace detail

Loss HeadLoss(Runner auto&& ctx, const Input auto& w, const Input auto& x,
              std::span<const Token> targets, const CrossEntropyOptions& options = {}) {
  CONTRAFLOW_CHECK_EXTENT("HeadLoss", Cols, x, Cols, w);
  return detail::HeadLoss(ctx, "HeadLoss", {w, x, {targets, options}, kSkip, kSkip, nullptr});
}

// The loss and the gradients of its sum in one go: three products, with nothing saved or
// recomputed.
Loss HeadLossVJP(Runner auto&& ctx, const Input auto& w, const Input auto& x,
                 std::span<const Token> targets, GradientOutput auto dw, GradientOutput auto dx,
                 const CrossEntropyOptions& options = {}) {
  CONTRAFLOW_CHECK_EXTENT("HeadLossVJP", Cols, x, Cols, w);
  CONTRAFLOW_CHECK_SHAPE("HeadLossVJP", dw, w);
  CONTRAFLOW_CHECK_SHAPE("HeadLossVJP", dx, x);
  return detail::HeadLoss(ctx, "HeadLossVJP", {w, x, {targets, options}, dw, dx, nullptr});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_HEAD_LOSS_H_
