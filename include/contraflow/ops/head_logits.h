// The logits [rows, vocabulary] of an output head. A loss of your own calls the op and its VJP on
// some rows at a time, and so never holds all the logits. No output may share elements with
// anything.

#ifndef CONTRAFLOW_OPS_HEAD_LOGITS_H_
#define CONTRAFLOW_OPS_HEAD_LOGITS_H_

#include "contraflow/ops/head.h"
#include "contraflow/ops/projections.h"
#include "contraflow/ops/softcap.h"

namespace contraflow {

void HeadLogits(Runner auto&& ctx, const OutputHead& head, AnyConstView x, AnyView logits) {
  const Weights& w = head.w;
  detail::CheckHead(ctx, "HeadLogits", head, x, {}, kSkip, {});
  CONTRAFLOW_CHECK_EXTENT("HeadLogits", Rows, logits, Rows, x);
  CONTRAFLOW_CHECK_EXTENT("HeadLogits", Cols, logits, Rows, w);
  detail::CheckAliasing(ctx, "HeadLogits", {{"logits", logits}}, {{"x", x}});
  const detail::Temporaries temporaries(ctx);
  const AnyView u = temporaries.TakeF32(x.rows(), head.adapter.rank());
  Projections(
      ctx, detail::HeadInput(ctx, temporaries, head, x),
      {{.w = w, .adapter = head.adapter, .u = u, .y = logits, .precision = head.precision}});
  if (head.softcap != 0) Softcap(ctx, head.softcap, logits, logits);
}

// `logits` are those that HeadLogits wrote. They give the softcap's slope, so a head without a
// softcap does not read them, and `dlogits` may then have taken their place.
void HeadLogitsVJP(Runner auto&& ctx, const OutputHead& head, AnyConstView x, AnyConstView logits,
                   AnyConstView dlogits, const HeadGradients& gradients, AnyGradient dx) {
  constexpr const char* kOp = "HeadLogitsVJP";
  const Weights& w = head.w;
  detail::CheckHead(ctx, kOp, head, x, gradients, dx, {{"logits", logits}, {"dlogits", dlogits}});
  CONTRAFLOW_CHECK_EXTENT(kOp, Rows, logits, Rows, x);
  CONTRAFLOW_CHECK_EXTENT(kOp, Cols, logits, Rows, w);
  CONTRAFLOW_CHECK_SHAPE(kOp, dlogits, logits);
  if (head.softcap != 0)
    detail::CheckAliasing(ctx, kOp, {{"dlogits", dlogits}}, {{"the logits of a softcap", logits}});
  const detail::Temporaries temporaries(ctx);
  const detail::HeadArgs args = detail::EnterHead(ctx, temporaries, head, x, gradients, dx);
  Launch(ctx, kOp,
         detail::HeadLogitsVJPArgs{
             .head = args, .logits = logits, .dlogits = dlogits, .softcap = head.softcap});
  detail::LeaveHead(ctx, head.adapter, args, {}, gradients.da);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_HEAD_LOGITS_H_
