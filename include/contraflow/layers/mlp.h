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

class Mlp {
 public:
  // Adds the linear layers `name`.gate_proj, .up_proj and .down_proj.
  Mlp(Parameters& parameters, const std::string& name, const MlpOptions& options)
      : activation_(options.activation),
        gate_(options.gated
                  ? std::optional(Linear(parameters, name + ".gate_proj", Widening(options)))
                  : std::nullopt),
        up_(parameters, name + ".up_proj", Widening(options)),
        down_(parameters, name + ".down_proj",
              {options.intermediate, options.hidden, options.bias, options.output_deviation,
               options.output_dropout, options.lora}) {}

  bool needs_input() const { return up_.needs_input() || (gate_ && gate_->needs_input()); }

  // Adds `residual` to the result, if it is given.
  void Forward(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) {
    open_ = {};
    const detail::Frame frame(pass, x.rows());
    ups_ = frame.Keep(up_.out());
    if (gate_) {
      gates_ = frame.Keep(up_.out());
      detail::Projections::Forward(pass, x, {{*gate_, gates_}, {up_, ups_}});
    } else {
      up_.Forward(pass, x, ups_);
    }
    down_.Forward(pass, Activated(pass, frame), y, residual);
    open_ = {pass, x, y, needs_input()};
  }

  // The gradients of the saved activations take their place.
  void Backward(const Pass& pass, AnyConstView dy, AnyGradient dx) {
    open_.Close(pass, "Mlp::Backward", dy, dx, needs_input());
    const detail::Frame frame(pass, ups_.rows());
    if (down_.needs_input()) detail::Projections::MoveInput(down_, Activated(pass, frame));
    const AnyView dactivated = frame.Borrow(up_.out());
    down_.Backward(pass, dy, Overwrite(dactivated));
    if (gate_) {
      GatedActivateVJP(pass.ctx, activation_, gates_, ups_, dactivated, Overwrite(gates_),
                       Overwrite(ups_));
      detail::Projections::Backward(pass, {{*gate_, gates_}, {up_, ups_}}, dx);
    } else {
      ActivateVJP(pass.ctx, activation_, ups_, dactivated, Overwrite(ups_));
      up_.Backward(pass, ups_, dx);
    }
  }

 private:
  // Computed in both passes: that costs about 1% of a step, and saves a sixth of its activations.
  AnyView Activated(const Pass& pass, const detail::Frame& frame) const {
    const AnyView activated = frame.Borrow(up_.out());
    gate_ ? GatedActivate(pass.ctx, activation_, gates_, ups_, activated)
          : Activate(pass.ctx, activation_, ups_, activated);
    return activated;
  }

  static LinearOptions Widening(const MlpOptions& options) {
    return {options.hidden, options.intermediate, options.bias, options.deviation, 0, options.lora};
  }

  Activation activation_;
  std::optional<Linear> gate_;
  Linear up_, down_;
  detail::OpenForward open_;
  AnyView gates_, ups_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_MLP_H_
