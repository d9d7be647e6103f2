// LFM2's gated convolution: out_proj(c * convolution(b * u)), where in_proj gives b, c and u.

#ifndef CONTRAFLOW_LAYERS_SHORT_CONVOLUTION_H_
#define CONTRAFLOW_LAYERS_SHORT_CONVOLUTION_H_

#include <cstddef>
#include <string>

#include "contraflow/layers/depthwise_filter.h"
#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/linear.h"
#include "contraflow/layers/short_convolution_options.h"
#include "contraflow/ops/elementwise.h"

namespace contraflow {

namespace detail {

struct SavedShortConvolution {
  SavedCall call;
  AnyConstView x;
  Projection in = {}, out = {};
  AnyView filter_input = {}, convolved = {};
};

}  // namespace detail

class ShortConvolution
    : public detail::RemembersForward<ShortConvolution, detail::SavedShortConvolution> {
 public:
  using Saved = detail::SavedShortConvolution;

  // Adds the linear layers `name`.in_proj and .out_proj, and the filter .conv.
  ShortConvolution(Parameters& parameters, const std::string& name,
                   const ShortConvolutionOptions& options)
      : width_(CheckedWidth(options)),
        in_(parameters, name + ".in_proj",
            {.in = width_,
             .out = 3 * width_,
             .bias = options.bias,
             .deviation = options.deviation,
             .lora = options.lora}),
        filter_(parameters, name + ".conv", options.convolution_width, width_, options.bias),
        out_(parameters, name + ".out_proj",
             {.in = width_,
              .out = width_,
              .bias = options.bias,
              .deviation = options.output_deviation,
              .dropout = options.output_dropout,
              .lora = options.lora}) {}

  bool needs_input() const { return in_.needs_input(); }

  void VisitParameters(const auto& visit) const {
    in_.VisitParameters(visit);
    filter_.VisitParameters(visit);
    out_.VisitParameters(visit);
  }

  // Adds `residual` to the result, if it is given.
  Saved Apply(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) const {
    return Run(pass, x, y, residual, {});
  }

  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx) const {
    s.call.Check(identity(), pass, dy, dx);
    Context& ctx = pass.ctx;
    const Frame frame(pass, s.x.rows());
    const AnyView dconvolved = frame.Borrow(width_), dprojected = frame.Borrow(3 * width_);
    const auto [b, c, u] = Split(s.in.y);
    const auto [db, dc, du] = Split(dprojected);
    const AnyView gated = dc;  // computed again, in memory that is not needed yet
    if (out_.needs_input()) Multiply(ctx, c, s.convolved, gated);
    ProjectionsVJP(ctx, gated, {out_.From(pass, s.out, frame.WithoutPadding(dy))},
                   Overwrite(dconvolved));
    MultiplyVJP(ctx, c, s.convolved, dconvolved, Overwrite(dc), Overwrite(dconvolved));
    filter_.ApplyVJP(pass, s.filter_input, dconvolved, Overwrite(du));
    MultiplyVJP(ctx, b, u, du, Overwrite(db), Overwrite(du));
    ProjectionsVJP(ctx, s.x, {in_.From(pass, s.in, dprojected)}, dx);
  }

  // Goes on from the cached inputs.
  friend void Decode(const ShortConvolution& layer, const Pass& pass,
                     const detail::DecodingStep& step, detail::RecurrentCache& cache,
                     AnyConstView x, AnyView y, AnyConstView residual) {
    layer.Run(pass, x, y, residual, {cache.recent_inputs.view(), step.lengths});
  }

 private:
  struct Parts {
    AnyView b, c, u;
  };

  Parts Split(AnyView all) const {
    return {all.Columns(0, width_), all.Columns(width_, width_), all.Columns(2 * width_, width_)};
  }

  Saved Run(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual,
            const CarriedState& recent_inputs) const {
    Context& ctx = pass.ctx;
    const Frame frame(pass, x.rows());
    const AnyView gated = frame.Borrow(width_);
    Saved s = {{identity(), pass, x, y}, frame.WithoutPadding(x)};
    s.in = in_.Into(pass, frame.Keep(3 * width_));
    s.out = out_.Into(pass, y, residual);
    s.filter_input = frame.Keep(width_);
    s.convolved = frame.Keep(width_);
    const auto [b, c, u] = Split(s.in.y);
    Projections(ctx, s.x, {s.in});
    Multiply(ctx, b, u, s.filter_input);
    filter_.Apply(pass, s.filter_input, s.convolved, recent_inputs);
    Multiply(ctx, c, s.convolved, gated);
    Projections(ctx, gated, {s.out});
    return s;
  }

  LayerIdentity identity() const {
    return {.name = "ShortConvolution", .key = in_.identity().key, .needs_input = needs_input()};
  }

  static size_t CheckedWidth(const ShortConvolutionOptions& options) {
    detail::Require(options.convolution_width > 0,
                    "ShortConvolution: convolution_width must be positive");
    return options.hidden;
  }

  size_t width_;
  Linear in_;
  detail::DepthwiseFilter filter_;
  Linear out_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_SHORT_CONVOLUTION_H_
