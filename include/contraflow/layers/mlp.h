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
  LoraOptions lora = {};  // unlike in a Model, the base weights are trained until frozen
};

namespace detail {

struct SavedMlp {
  SavedCall call;
  SingleUse once;
  AnyConstView x;
  Projection gate = {}, up = {}, down = {};
};

}  // namespace detail

class Mlp : public detail::RemembersForward<Mlp, detail::SavedMlp> {
 public:
  using Saved = detail::SavedMlp;

  // Adds the linear layers `name`.gate_proj, .up_proj and .down_proj.
  Mlp(Parameters& parameters, const std::string& name, const MlpOptions& options)
      : activation_(options.activation),
        gate_(options.gated
                  ? std::optional(Linear(parameters, name + ".gate_proj", Widening(options)))
                  : std::nullopt),
        up_(parameters, name + ".up_proj", Widening(options)),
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
    const AnyView activated = frame.Borrow(up_.out());
    Saved s = {{identity(), pass, x, y}, detail::SingleUse(pass), x};
    s.up = up_.Into(pass, frame.Keep(up_.out()));
    if (gate_) {
      s.gate = gate_->Into(pass, frame.Keep(up_.out()));
      Projections(ctx, x, {s.gate, s.up});
      GatedActivate(ctx, activation_, s.gate.y, s.up.y, activated);
    } else {
      Projections(ctx, x, {s.up});
      Activate(ctx, activation_, s.up.y, activated);
    }
    s.down = down_.Into(pass, y, residual);
    Projections(ctx, activated, {s.down});
    return s;
  }

  // The gradients of the gate and of up take the place of their saved values.
  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx) const {
    s.call.Check(identity(), pass, dy, dx);
    s.once.Use("Mlp");
    Context& ctx = pass.ctx;
    const Frame frame(pass, s.x.rows());
    const AnyView gate = s.gate.y, up = s.up.y, dactivated = frame.Borrow(up_.out());
    ProjectionsVJP(ctx, ActivatedAgain(ctx, frame, s), {down_.From(pass, s.down, dy)},
                   Overwrite(dactivated));
    if (gate_) {
      GatedActivateVJP(ctx, activation_, gate, up, dactivated, Overwrite(gate), Overwrite(up));
      ProjectionsVJP(ctx, s.x, {gate_->From(pass, s.gate, gate), up_.From(pass, s.up, up)}, dx);
    } else {
      ActivateVJP(ctx, activation_, up, dactivated, Overwrite(up));
      ProjectionsVJP(ctx, s.x, {up_.From(pass, s.up, up)}, dx);
    }
  }

 private:
  LayerIdentity identity() const {
    return {.name = "Mlp", .key = up_.identity().key, .needs_input = needs_input()};
  }

  // Computing it again costs about 1% of a step, and saves a sixth of its activations.
  AnyConstView ActivatedAgain(Context& ctx, const Frame& frame, const Saved& s) const {
    if (!down_.needs_input()) return s.up.y;  // only the shape and type matter
    const AnyView activated = frame.Borrow(up_.out());
    if (gate_) {
      GatedActivate(ctx, activation_, s.gate.y, s.up.y, activated);
    } else {
      Activate(ctx, activation_, s.up.y, activated);
    }
    return activated;
  }

  static LinearOptions Widening(const MlpOptions& options) {
    return {.in = options.hidden,
            .out = options.intermediate,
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
  std::optional<Linear> gate_;
  Linear up_, down_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_MLP_H_
