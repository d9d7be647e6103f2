// The losses, for contraflow/ops/_losses.py. A VJP gives its loss too, so it serves as both.

#include <span>

#include "define.h"

namespace binding {

void AddLosses(nb::module_& module) {
  using Options = const cf::CrossEntropyOptions&;
  Define(module, "cross_entropy",
         [](Ctx ctx, In logits, Tokens targets, Options options, Grad dlogits) {
           return cf::CrossEntropyVJP(ctx, logits, targets, dlogits, options);
         });
  Define(module, "head_loss",
         [](Ctx ctx, const cf::Weights& w, In x, Tokens targets, cf::Precision precision,
            Options options, Grad dw, Grad dx) {
           return cf::HeadLossVJP(ctx, {.w = w, .precision = precision}, x, targets, {.dw = dw}, dx,
                                  options);
         });
  Define(module, "token_losses",
         [](Ctx ctx, const cf::Weights& w, In x, Tokens targets, cf::Precision precision,
            float softcap, std::span<float> losses) {
           cf::TokenLosses(ctx, {.w = w, .softcap = softcap, .precision = precision}, x, targets,
                           losses);
         });

  using Factors = const List<float>&;
  Define(module, "squared_error",
         [](Ctx ctx, In x, In target, Factors weights, Grad dx, Grad dtarget) {
           return cf::SquaredErrorVJP(ctx, x, target, dx, dtarget, {weights});
         });
  Define(module, "binary_cross_entropy",
         [](Ctx ctx, In x, In target, Factors weights, Grad dx, Grad dtarget) {
           return cf::BinaryCrossEntropyVJP(ctx, x, target, dx, dtarget, {weights});
         });
  Define(module, "kl_divergence",
         [](Ctx ctx, In x, In target, Factors weights, Grad dx, Grad dtarget) {
           return cf::KLDivergenceVJP(ctx, x, target, dx, dtarget, {weights});
         });
}

}  // namespace binding
