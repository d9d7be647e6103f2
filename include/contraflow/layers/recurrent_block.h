// Griffin's recurrent block: linear_out(f(linear_y(x)) * RgLru(convolution(linear_x(x)))), where
// the recurrence's two gates are block-diagonal projections of its input.

#ifndef CONTRAFLOW_LAYERS_RECURRENT_BLOCK_H_
#define CONTRAFLOW_LAYERS_RECURRENT_BLOCK_H_

#include <cmath>
#include <cstddef>
#include <string>

#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/linear.h"
#include "contraflow/ops/activation.h"
#include "contraflow/ops/causal_convolution.h"
#include "contraflow/ops/multi_head_matmul.h"
#include "contraflow/ops/rg_lru.h"

namespace contraflow {

struct RecurrentBlockOptions {
  size_t hidden = 0;
  size_t width = 0;
  size_t blocks = 1;  // of the gates
  size_t convolution_width = 4;
  Activation activation = Activation::kGeluTanh;
  float sqrt_slope_limit = 0;  // as in RgLruOptions
  float output_dropout = 0;
  float deviation = 0.02f;
  float output_deviation = 0.02f;
  LoraOptions lora = {};  // unlike in a Model, the base weights are trained until frozen
};

class RecurrentBlock {
 public:
  // Adds the linear layers `name`.linear_x, .linear_y and .linear_out, a weight and a bias for each
  // of .conv, .input_gate and .recurrent_gate, and .decay.
  RecurrentBlock(Parameters& parameters, const std::string& name,
                 const RecurrentBlockOptions& options)
      : options_(Checked(options)),
        linear_x_(parameters, name + ".linear_x",
                  {options.hidden, options.width, true, options.deviation, 0, options.lora}),
        linear_y_(parameters, name + ".linear_y",
                  {options.hidden, options.width, true, options.deviation, 0, options.lora}),
        linear_out_(parameters, name + ".linear_out",
                    {options.width, options.hidden, true, options.output_deviation,
                     options.output_dropout, options.lora}),
        convolution_(AddAffine(parameters, name + ".conv", options.convolution_width, options.width,
                               options.convolution_width)),
        input_gate_(
            AddAffine(parameters, name + ".input_gate", options.width, block_size(), block_size())),
        recurrence_gate_(AddAffine(parameters, name + ".recurrent_gate", options.width,
                                   block_size(), block_size())),
        // exp(-softplus(decay)) starts between 0.9 and 0.999, as in the paper.
        decay_(&parameters.Add({.name = name + ".decay",
                                .cols = options.width,
                                .initializer = {.mean = -4.55f, .spread = 2.35f},
                                .decay_multiplier = 0})) {}

  bool needs_input() const { return linear_x_.needs_input() || linear_y_.needs_input(); }

  // Adds `residual` to the result, if it is given.
  void Forward(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) {
    open_ = {};
    Run(pass, x, y, residual, {}, {});
    open_ = {pass, x, y, needs_input()};
  }

  void Backward(const Pass& pass, AnyConstView dy, AnyGradient dx) {
    using detail::GradientOf;
    open_.Close(pass, "RecurrentBlock::Backward", dy, dx, needs_input());
    const detail::Frame frame(pass, h_.rows());
    const size_t width = options_.width;
    const AnyView d = frame.Borrow(width), dconvolved = frame.Borrow(width),
                  dinput_gates = frame.Borrow(width), drecurrence_gates = frame.Borrow(width);
    linear_out_.Backward(pass, WithoutPadding(pass, frame, dy), Overwrite(d));
    GatedActivateVJP(pass.ctx, options_.activation, side_, h_, d, Overwrite(side_), Overwrite(d));
    RgLruVJP(pass.ctx, decay_->value(), convolved_, input_gates_, recurrence_gates_, h_, d,
             GradientOf(pass, decay_), Overwrite(dconvolved), Overwrite(dinput_gates),
             Overwrite(drecurrence_gates), {pass.segments, options_.sqrt_slope_limit});
    GateVJP(pass, recurrence_gate_, drecurrence_gates, dconvolved);
    GateVJP(pass, input_gate_, dinput_gates, dconvolved);
    CausalConvolutionVJP(pass.ctx, convolution_.weight->value(), main_, dconvolved,
                         GradientOf(pass, convolution_.weight), GradientOf(pass, convolution_.bias),
                         Overwrite(d), {pass.segments});
    detail::Projections::Backward(pass, {{linear_x_, d}, {linear_y_, side_}}, dx);
  }

  // Goes on from the cached state.
  friend void Decode(RecurrentBlock& layer, const Pass& pass, const detail::Decoding& step,
                     AnyConstView x, AnyView y, AnyConstView residual) {
    layer.Run(pass, x, y, residual, {step.cache->recent_inputs.view(), step.lengths},
              {step.cache->state.view(), step.lengths});
  }

 private:
  struct Affine {
    Parameter *weight, *bias;
  };

  void Run(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual,
           const CarriedState& recent_inputs, const CarriedState& state) {
    const detail::Frame frame(pass, x.rows());
    for (AnyView* saved : {&main_, &side_, &convolved_, &input_gates_, &recurrence_gates_, &h_})
      *saved = frame.Keep(options_.width);
    const AnyView gated = frame.KeepIf(linear_out_.needs_input(), options_.width);
    detail::Projections::Forward(pass, WithoutPadding(pass, frame, x),
                                 {{linear_x_, main_}, {linear_y_, side_}});
    CausalConvolution(pass.ctx, convolution_.weight->value(), convolution_.bias->value(), main_,
                      convolved_, {pass.segments}, recent_inputs);
    Gate(pass, input_gate_, input_gates_);
    Gate(pass, recurrence_gate_, recurrence_gates_);
    RgLru(pass.ctx, decay_->value(), convolved_, input_gates_, recurrence_gates_, h_,
          {pass.segments}, state);
    GatedActivate(pass.ctx, options_.activation, side_, h_, gated);
    linear_out_.Forward(pass, gated, y, residual);
  }

  void Gate(const Pass& pass, const Affine& gate, AnyView out) const {
    detail::HeadProducts(pass.ctx, "BlockDiagonalMatMul",
                         {gate.weight->value(), options_.blocks, false}, gate.bias->value(),
                         convolved_, out);
  }

  void GateVJP(const Pass& pass, const Affine& gate, AnyConstView dout, AnyView dconvolved) const {
    detail::HeadProductsVJP(pass.ctx, "BlockDiagonalMatMulVJP",
                            {gate.weight->value(), options_.blocks, false}, convolved_, dout,
                            detail::GradientOf(pass, gate.weight),
                            detail::GradientOf(pass, gate.bias), Accumulate(dconvolved));
  }

  size_t block_size() const { return options_.width / options_.blocks; }

  Affine AddAffine(Parameters& parameters, const std::string& name, size_t rows, size_t cols,
                   size_t fan_in) const {
    return {
        &parameters.Add({name + ".weight",
                         rows,
                         cols,
                         {.deviation = 1 / std::sqrt(static_cast<float>(fan_in))}}),
        &parameters.Add({.name = name + ".bias", .cols = options_.width, .decay_multiplier = 0})};
  }

  static RecurrentBlockOptions Checked(const RecurrentBlockOptions& options) {
    detail::Require(
        options.blocks > 0 && options.width % options.blocks == 0 && options.convolution_width > 0,
        "RecurrentBlock: width must be a multiple of blocks, and convolution_width positive");
    return options;
  }

  RecurrentBlockOptions options_;
  Linear linear_x_, linear_y_, linear_out_;
  Affine convolution_, input_gate_, recurrence_gate_;
  Parameter* decay_;
  detail::OpenForward open_;
  AnyView main_, side_, convolved_, input_gates_, recurrence_gates_, h_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_RECURRENT_BLOCK_H_
