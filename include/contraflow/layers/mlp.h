// down(f(gate(x)) * up(x)), or without a gate down(f(up(x))).

#ifndef CONTRAFLOW_LAYERS_MLP_H_
#define CONTRAFLOW_LAYERS_MLP_H_

#include <cstddef>
#include <optional>
#include <string>

#include "contraflow/core/activation.h"
#include "contraflow/layers/linear.h"
#include "contraflow/ops/activation.h"

namespace contraflow {

struct MlpOptions {
  size_t hidden = 0;
  size_t intermediate = 0;
  Activation activation = Activation::kGeluTanh;
  bool gated = true;
  bool bias = false;
  float output_dropout = 0;
  float deviation = 0.02f;
  float output_deviation = 0.02f;
  LoraOptions lora = {};    // unlike in a Model, the base weights are trained until frozen
  bool fused_gate = false;  // one projection gives the gate and then up; it needs `gated`
};

namespace detail {

struct SavedMlp {
  SavedCall call;
  SingleUse once;
  AnyConstView x;
  Projection gate_proj = {}, up_proj = {}, down_proj = {};
  AnyView gate = {}, up = {};
};

}  // namespace detail

class Mlp : public detail::RemembersForward<Mlp, detail::SavedMlp> {
 public:
  using Saved = detail::SavedMlp;

  // Adds the linear layers `name`.gate_proj and .up_proj (or .gate_up_proj) and .down_proj.
  Mlp(Parameters& parameters, const std::string& name, const MlpOptions& options)
      : activation_(options.activation),
        gated_(options.gated),
        gate_(options.gated && !options.fused_gate
                  ? std::optional(Linear(parameters, name + ".gate_proj", Widening(options)))
                  : std::nullopt),
        up_(parameters, name + (options.fused_gate ? ".gate_up_proj" : ".up_proj"),
            Widening(options)),
        down_(parameters, name + ".down_proj", Narrowing(options)) {}

  bool needs_input() const { return up_.needs_input() || (gate_ && gate_->needs_input()); }

  void VisitParameters(const auto& visit) const {
    if (gate_) gate_->VisitParameters(visit);
    up_.VisitParameters(visit);
    down_.VisitParameters(visit);
  }

  // Adds `residual` to the result, if it is given.
  Saved Apply(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) const {
    Context& ctx = pass.ctx;
    const Frame frame(pass, x.rows());
    const size_t width = down_.in();
    Saved s = {{identity(), pass, x, y}, detail::SingleUse(pass), x};
    s.up_proj = up_.Into(pass, frame.Keep(up_.out()));
    if (gate_) {
      s.gate_proj = gate_->Into(pass, frame.Keep(width));
      Projections(ctx, x, {s.gate_proj, s.up_proj});
    } else {
      Projections(ctx, x, {s.up_proj});
    }
    s.gate = gate_ ? s.gate_proj.y : s.up_proj.y.Columns(0, width);
    s.up = s.up_proj.y.Columns(up_.out() - width, width);
    s.down_proj = down_.Into(pass, y, residual);
    Projections(ctx, Activated(ctx, frame, s), {s.down_proj});
    return s;
  }

  // The gradients of the gate and of up take the place of their saved values.
  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx) const {
    s.call.Check(identity(), pass, dy, dx);
    s.once.Use("Mlp");
    Context& ctx = pass.ctx;
    const Frame frame(pass, s.x.rows());
    const AnyView dactivated = frame.Borrow(down_.in());
    // Computing it again costs about 1% of a step, and saves a sixth of its activations. For frozen
    // weights, only its shape and type matter.
    const AnyView activated = down_.needs_input() ? Activated(ctx, frame, s) : s.up;
    ProjectionsVJP(ctx, activated, {down_.From(pass, s.down_proj, dy)}, Overwrite(dactivated));
    if (gated_) {
      GatedActivateVJP(ctx, activation_, s.gate, s.up, dactivated, Overwrite(s.gate),
                       Overwrite(s.up));
    } else {
      ActivateVJP(ctx, activation_, s.up, dactivated, Overwrite(s.up));
    }
    if (gate_) {
      ProjectionsVJP(ctx, s.x,
                     {gate_->From(pass, s.gate_proj, s.gate), up_.From(pass, s.up_proj, s.up)}, dx);
    } else {
      ProjectionsVJP(ctx, s.x, {up_.From(pass, s.up_proj, s.up_proj.y)}, dx);
    }
  }

 private:
  LayerIdentity identity() const {
    return {.name = "Mlp", .key = up_.identity().key, .needs_input = needs_input()};
  }

  AnyView Activated(Context& ctx, const Frame& frame, const Saved& s) const {
    const AnyView activated = frame.Borrow(down_.in());
    if (gated_) {
      GatedActivate(ctx, activation_, s.gate, s.up, activated);
    } else {
      Activate(ctx, activation_, s.up, activated);
    }
    return activated;
  }

  static LinearOptions Widening(const MlpOptions& options) {
    detail::Require(options.gated || !options.fused_gate, "Mlp: fused_gate needs gated");
    return {.in = options.hidden,
            .out = options.intermediate * (options.fused_gate ? 2 : 1),
            .bias = options.bias,
            .deviation = options.deviation,
            .lora = options.lora};
  }

  static LinearOptions Narrowing(const MlpOptions& options) {
    return {.in = options.intermediate,
            .out = options.hidden,
            .bias = options.bias,
            .deviation = options.output_deviation,
            .dropout = options.output_dropout,
            .lora = options.lora};
  }

  Activation activation_;
  bool gated_;
  std::optional<Linear> gate_;
  Linear up_, down_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_MLP_H_
