// Pointwise nonlinearities: y = f(x), and the gated form y = f(a) * b in one pass. The formulas are
// beside `Activation`. VJPs take the forward pass's inputs. An output may lie exactly on any input.

#ifndef CONTRAFLOW_OPS_ACTIVATION_H_
#define CONTRAFLOW_OPS_ACTIVATION_H_

#include <cstdint>

#include "contraflow/core/activation.h"
#include "contraflow/ops/elementwise.h"

namespace contraflow {

enum class GeluForm : uint8_t { kTanh, kErf };

namespace detail {

constexpr Activation GeluOf(GeluForm form) {
  return form == GeluForm::kTanh ? Activation::kGeluTanh : Activation::kGeluErf;
}

// What an activation is called in messages and profiles.
constexpr const char* NameOf(Activation activation, ActivationPass pass) {
  constexpr const char* kNames[][4] = {
      {"Gelu", "GeluVJP", "GatedGelu", "GatedGeluVJP"},
      {"Gelu", "GeluVJP", "GatedGelu", "GatedGeluVJP"},
      {"Silu", "SiluVJP", "GatedSilu", "GatedSiluVJP"},
      {"Tanh", "TanhVJP", "GatedTanh", "GatedTanhVJP"},
      {"Sigmoid", "SigmoidVJP", "GatedSigmoid", "GatedSigmoidVJP"},
      {"Relu", "ReluVJP", "GatedRelu", "GatedReluVJP"},
      {"ReluSquared", "ReluSquaredVJP", "GatedReluSquared", "GatedReluSquaredVJP"}};
  return kNames[static_cast<size_t>(activation)][static_cast<size_t>(pass)];
}

}  // namespace detail

void Activate(Runner auto&& ctx, Activation f, const Input auto& x, Output auto&& y) {
  constexpr auto kPass = detail::ActivationPass::kPlain;
  const char* op = detail::NameOf(f, kPass);
  CONTRAFLOW_CHECK_SHAPE(op, y, x);
  detail::LaunchPointwise(ctx, op,
                          detail::ActivationArgs{{.in = {x}, .out = {Overwrite(y)}}, f, kPass});
}

void ActivateVJP(Runner auto&& ctx, Activation f, const Input auto& x, const Input auto& dy,
                 GradientOutput auto dx) {
  constexpr auto kPass = detail::ActivationPass::kPlainVJP;
  const char* op = detail::NameOf(f, kPass);
  CONTRAFLOW_CHECK_SHAPE(op, dy, x);
  CONTRAFLOW_CHECK_SHAPE(op, dx, x);
  detail::LaunchPointwise(ctx, op, detail::ActivationArgs{{.in = {x, dy}, .out = {dx}}, f, kPass});
}

void GatedActivate(Runner auto&& ctx, Activation f, const Input auto& a, const Input auto& b,
                   Output auto&& y) {
  constexpr auto kPass = detail::ActivationPass::kGated;
  const char* op = detail::NameOf(f, kPass);
  CONTRAFLOW_CHECK_SHAPE(op, b, a);
  CONTRAFLOW_CHECK_SHAPE(op, y, a);
  detail::LaunchPointwise(ctx, op,
                          detail::ActivationArgs{{.in = {a, b}, .out = {Overwrite(y)}}, f, kPass});
}

void GatedActivateVJP(Runner auto&& ctx, Activation f, const Input auto& a, const Input auto& b,
                      const Input auto& dy, GradientOutput auto da, GradientOutput auto db) {
  constexpr auto kPass = detail::ActivationPass::kGatedVJP;
  const char* op = detail::NameOf(f, kPass);
  CONTRAFLOW_CHECK_SHAPE(op, b, a);
  CONTRAFLOW_CHECK_SHAPE(op, dy, a);
  CONTRAFLOW_CHECK_SHAPE(op, da, a);
  CONTRAFLOW_CHECK_SHAPE(op, db, a);
  detail::LaunchPointwise(ctx, op,
                          detail::ActivationArgs{{.in = {a, b, dy}, .out = {da, db}}, f, kPass});
}

// The same by name.

void Gelu(Runner auto&& ctx, const Input auto& x, Output auto&& y,
          GeluForm form = GeluForm::kTanh) {
  Activate(ctx, detail::GeluOf(form), x, y);
}
void GeluVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy, GradientOutput auto dx,
             GeluForm form = GeluForm::kTanh) {
  ActivateVJP(ctx, detail::GeluOf(form), x, dy, dx);
}

void GatedGelu(Runner auto&& ctx, const Input auto& a, const Input auto& b, Output auto&& y,
               GeluForm form = GeluForm::kTanh) {
  GatedActivate(ctx, detail::GeluOf(form), a, b, y);
}
void GatedGeluVJP(Runner auto&& ctx, const Input auto& a, const Input auto& b, const Input auto& dy,
                  GradientOutput auto da, GradientOutput auto db, GeluForm form = GeluForm::kTanh) {
  GatedActivateVJP(ctx, detail::GeluOf(form), a, b, dy, da, db);
}

void Silu(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  Activate(ctx, Activation::kSilu, x, y);
}
void SiluVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy, GradientOutput auto dx) {
  ActivateVJP(ctx, Activation::kSilu, x, dy, dx);
}

void GatedSilu(Runner auto&& ctx, const Input auto& a, const Input auto& b, Output auto&& y) {
  GatedActivate(ctx, Activation::kSilu, a, b, y);
}
void GatedSiluVJP(Runner auto&& ctx, const Input auto& a, const Input auto& b, const Input auto& dy,
                  GradientOutput auto da, GradientOutput auto db) {
  GatedActivateVJP(ctx, Activation::kSilu, a, b, dy, da, db);
}

void Tanh(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  Activate(ctx, Activation::kTanh, x, y);
}
void TanhVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy, GradientOutput auto dx) {
  ActivateVJP(ctx, Activation::kTanh, x, dy, dx);
}

void Sigmoid(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  Activate(ctx, Activation::kSigmoid, x, y);
}
void SigmoidVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy,
                GradientOutput auto dx) {
  ActivateVJP(ctx, Activation::kSigmoid, x, dy, dx);
}

void Relu(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  Activate(ctx, Activation::kRelu, x, y);
}
void ReluVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy, GradientOutput auto dx) {
  ActivateVJP(ctx, Activation::kRelu, x, dy, dx);
}

void ReluSquared(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  Activate(ctx, Activation::kReluSquared, x, y);
}
void ReluSquaredVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy,
                    GradientOutput auto dx) {
  ActivateVJP(ctx, Activation::kReluSquared, x, dy, dx);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_ACTIVATION_H_
