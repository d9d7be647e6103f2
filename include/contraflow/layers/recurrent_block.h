// Griffin's recurrent block: linear_out(f(linear_y(x)) * RgLru(convolution(linear_x(x)))), where
// the recurrence's two gates are block-diagonal projections of its input.

#ifndef CONTRAFLOW_LAYERS_RECURRENT_BLOCK_H_
#define CONTRAFLOW_LAYERS_RECURRENT_BLOCK_H_

#include <cmath>
#include <cstddef>
#include <string>

#include "contraflow/layers/depthwise_filter.h"
#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/linear.h"
#include "contraflow/layers/recurrent_block_options.h"
#include "contraflow/ops/activation.h"
#include "contraflow/ops/causal_convolution.h"
#include "contraflow/ops/multi_head_matmul.h"
#include "contraflow/ops/rg_lru.h"

namespace contraflow {

namespace detail {

struct SavedRecurrentBlock {
  SavedCall call;
  SingleUse once;
  AnyConstView x;
  Projection main = {}, side = {}, out = {};
  AnyView convolved = {}, input_gates = {}, recurrence_gates = {}, h = {};
};

}  // namespace detail

class RecurrentBlock
    : public detail::RemembersForward<RecurrentBlock, detail::SavedRecurrentBlock> {
 public:
  using Saved = detail::SavedRecurrentBlock;

  // Adds the linear layers `name`.linear_x, .linear_y and .linear_out, a weight and a bias for each
  // of .conv, .input_gate and .recurrent_gate, and .decay.
  RecurrentBlock(Parameters& parameters, const std::string& name,
                 const RecurrentBlockOptions& options)
      : options_(Checked(options)),
        linear_x_(parameters, name + ".linear_x", Widening(options)),
        linear_y_(parameters, name + ".linear_y", Widening(options)),
        linear_out_(parameters, name + ".linear_out", Narrowing(options)),
        convolution_(parameters, name + ".conv", options.convolution_width, options.width,
                     /*bias=*/true),
        input_gate_(AddGate(parameters, name + ".input_gate")),
        recurrence_gate_(AddGate(parameters, name + ".recurrent_gate")),
        // exp(-softplus(decay)) starts between 0.9 and 0.999, as in the paper.
        decay_(&parameters.Add({.name = name + ".decay",
                                .cols = options.width,
                                .initializer = {.mean = -4.55f, .spread = 2.35f},
                                .decay_multiplier = 0})) {}

  bool needs_input() const { return linear_x_.needs_input() || linear_y_.needs_input(); }

  void VisitParameters(const auto& visit) const {
    for (const Linear* linear : {&linear_x_, &linear_y_, &linear_out_})
      linear->VisitParameters(visit);
    convolution_.VisitParameters(visit);
    for (const Affine& affine : {input_gate_, recurrence_gate_})
      detail::VisitEach({affine.weight, affine.bias}, visit);
    detail::VisitEach({decay_}, visit);
  }

  // Adds `residual` to the result, if it is given.
  Saved Apply(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) const {
    return Run(pass, x, y, residual, {}, {});
  }

  // The gradient of the side branch takes the place of its saved value.
  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx) const {
    s.call.Check(identity(), pass, dy, dx);
    s.once.Use("RecurrentBlock");
    Context& ctx = pass.ctx;
    const Frame frame(pass, s.x.rows());
    const size_t width = options_.width;
    const AnyView side = s.side.y, d = frame.Borrow(width), dconvolved = frame.Borrow(width),
                  dinput_gates = frame.Borrow(width), drecurrence_gates = frame.Borrow(width);
    const AnyView gated = dconvolved;  // computed again, in memory that is not needed yet
    if (linear_out_.needs_input()) GatedActivate(ctx, options_.activation, side, s.h, gated);
    ProjectionsVJP(ctx, gated, {linear_out_.From(pass, s.out, frame.WithoutPadding(dy))},
                   Overwrite(d));
    GatedActivateVJP(ctx, options_.activation, side, s.h, d, Overwrite(side), Overwrite(d));
    RgLruVJP(ctx, ValueOf(decay_), s.convolved, s.input_gates, s.recurrence_gates, s.h, d,
             GradientOf(pass, decay_), Overwrite(dconvolved), Overwrite(dinput_gates),
             Overwrite(drecurrence_gates),
             {.segments = pass.segments, .sqrt_slope_limit = options_.sqrt_slope_limit});
    GateVJP(pass, recurrence_gate_, s.convolved, drecurrence_gates, Accumulate(dconvolved));
    GateVJP(pass, input_gate_, s.convolved, dinput_gates, Accumulate(dconvolved));
    convolution_.ApplyVJP(pass, s.main.y, dconvolved, Overwrite(d));
    ProjectionsVJP(ctx, s.x, {linear_x_.From(pass, s.main, d), linear_y_.From(pass, s.side, side)},
                   dx);
  }

  // Goes on from the cached state.
  friend void Decode(const RecurrentBlock& layer, const Pass& pass,
                     const detail::DecodingStep& step, detail::RecurrentCache& cache,
                     AnyConstView x, AnyView y, AnyConstView residual) {
    layer.Run(pass, x, y, residual, {cache.recent_inputs.view(), step.lengths},
              {cache.state.view(), step.lengths});
  }

 private:
  struct Affine {
    Parameter *weight, *bias;
  };

  Saved Run(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual,
            const CarriedState& recent_inputs, const CarriedState& state) const {
    Context& ctx = pass.ctx;
    const Frame frame(pass, x.rows());
    const AnyView gated = frame.Borrow(options_.width);
    Saved s = {{identity(), pass, x, y}, detail::SingleUse(pass), frame.WithoutPadding(x)};
    for (AnyView* kept : {&s.convolved, &s.input_gates, &s.recurrence_gates, &s.h})
      *kept = frame.Keep(options_.width);
    s.main = linear_x_.Into(pass, frame.Keep(options_.width));
    s.side = linear_y_.Into(pass, frame.Keep(options_.width));
    s.out = linear_out_.Into(pass, y, residual);
    Projections(ctx, s.x, {s.main, s.side});
    convolution_.Apply(pass, s.main.y, s.convolved, recent_inputs);
    Gate(pass, input_gate_, s.convolved, s.input_gates);
    Gate(pass, recurrence_gate_, s.convolved, s.recurrence_gates);
    RgLru(ctx, ValueOf(decay_), s.convolved, s.input_gates, s.recurrence_gates, s.h,
          {.segments = pass.segments}, state);
    GatedActivate(ctx, options_.activation, s.side.y, s.h, gated);
    Projections(ctx, gated, {s.out});
    return s;
  }

  static void Gate(const Pass& pass, const Affine& gate, AnyConstView x, AnyView y) {
    BlockDiagonalMatMul(pass.ctx, ValueOf(gate.weight), ValueOf(gate.bias), x, y);
  }

  static void GateVJP(const Pass& pass, const Affine& gate, AnyConstView x, AnyConstView dy,
                      AnyGradient dx) {
    BlockDiagonalMatMulVJP(pass.ctx, ValueOf(gate.weight), x, dy, GradientOf(pass, gate.weight),
                           GradientOf(pass, gate.bias), dx);
  }

  LayerIdentity identity() const {
    return {.name = "RecurrentBlock", .key = decay_, .needs_input = needs_input()};
  }

  static LinearOptions Widening(const RecurrentBlockOptions& options) {
    return {.in = options.hidden,
            .out = options.width,
            .bias = true,
            .deviation = options.deviation,
            .lora = options.lora};
  }

  static LinearOptions Narrowing(const RecurrentBlockOptions& options) {
    return {.in = options.width,
            .out = options.hidden,
            .bias = true,
            .deviation = options.output_deviation,
            .dropout = options.output_dropout,
            .lora = options.lora};
  }

  size_t block_size() const { return options_.width / options_.blocks; }

  Affine AddGate(Parameters& parameters, const std::string& name) const {
    const float deviation = 1 / std::sqrt(static_cast<float>(block_size()));
    return {
        &parameters.Add({name + ".weight", options_.width, block_size(), {.deviation = deviation}}),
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
  detail::DepthwiseFilter convolution_;
  Affine input_gate_, recurrence_gate_;
  Parameter* decay_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_RECURRENT_BLOCK_H_
