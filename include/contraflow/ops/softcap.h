// y = cap * tanh(x / cap). An output may lie exactly on any input.

#ifndef CONTRAFLOW_OPS_SOFTCAP_H_
#define CONTRAFLOW_OPS_SOFTCAP_H_

#include "contraflow/ops/elementwise.h"

namespace contraflow {

void Softcap(Runner auto&& ctx, float cap, const Input auto& x, Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE("Softcap", y, x);
  detail::Require(IsFinite(cap) && cap > 0, "Softcap: the cap must be finite and positive, not ",
                  cap);
  detail::LaunchPointwise(ctx, "Softcap",
                          detail::ActivationArgs{{.in = {x}, .out = {Overwrite(y)}},
                                                 Activation::kTanh,
                                                 detail::ActivationPass::kPlain,
                                                 cap});
}

void SoftcapVJP(Runner auto&& ctx, float cap, const Input auto& x, const Input auto& dy,
                GradientOutput auto dx) {
  CONTRAFLOW_CHECK_SHAPE("SoftcapVJP", dy, x);
  CONTRAFLOW_CHECK_SHAPE("SoftcapVJP", dx, x);
  detail::Require(IsFinite(cap) && cap > 0, "SoftcapVJP: the cap must be finite and positive, not ",
                  cap);
  detail::LaunchPointwise(
      ctx, "SoftcapVJP",
      detail::ActivationArgs{
          {.in = {x, dy}, .out = {dx}}, Activation::kTanh, detail::ActivationPass::kPlainVJP, cap});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_SOFTCAP_H_
