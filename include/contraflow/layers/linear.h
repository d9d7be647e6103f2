// y = x W' + bias, with an optional low-rank adapter and dropout on the result.

#ifndef CONTRAFLOW_LAYERS_LINEAR_H_
#define CONTRAFLOW_LAYERS_LINEAR_H_

#include <cstddef>
#include <optional>
#include <string>

#include "contraflow/layers/adapter.h"
#include "contraflow/layers/dropout_site.h"
#include "contraflow/layers/frame.h"
#include "contraflow/layers/lora.h"
#include "contraflow/layers/open_forward.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/layers/saved_call.h"
#include "contraflow/ops/matmul.h"
#include "contraflow/ops/projections.h"

namespace contraflow {

struct LinearOptions {
  size_t in = 0;
  size_t out = 0;
  bool bias = false;  // starts at zero, and takes no weight decay
  float deviation = 0.02f;
  float dropout = 0;
  LoraOptions lora = {};  // unlike in a Model, the base weight is trained until frozen
};

namespace detail {

struct LinearAccess;

struct SavedLinear {
  SavedCall call;
  AnyConstView x;
  Projection projection;
};

}  // namespace detail

class Linear : public detail::RemembersForward<Linear, detail::SavedLinear> {
 public:
  using Saved = detail::SavedLinear;

  // Adds `name`.weight [out, in] to `parameters`, and `name`.bias and the adapter's factors if
  // asked.
  Linear(Parameters& parameters, const std::string& name, const LinearOptions& options)
      : weight_(&parameters.Add(
            {name + ".weight", options.out, options.in, {.deviation = options.deviation}})),
        bias_(options.bias
                  ? &parameters.Add(
                        {.name = name + ".bias", .cols = options.out, .decay_multiplier = 0})
                  : nullptr),
        adapter_(parameters, name, *weight_, options.lora, /*targeted_by_default=*/true),
        dropout_(name, options.dropout) {
    detail::ParameterAccess::MarkProjecting(*weight_);
  }

  size_t in() const { return weight_->cols(); }
  size_t out() const { return weight_->rows(); }
  // Whether the backward pass reads the x of the forward pass.
  bool needs_input() const { return !weight_->frozen() || adapter_.needs_input(); }
  LayerIdentity identity() const {
    return {.name = "Linear", .key = weight_, .needs_input = needs_input()};
  }

  // Calls `visit(const Parameter&)` for each.
  void VisitParameters(const auto& visit) const {
    detail::VisitEach({weight_, bias_, adapter_.a, adapter_.b}, visit);
  }

  // Adds `residual` to the result, if it is given.
  Saved Apply(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) const {
    const Saved saved = {{identity(), pass, x, y}, x, Into(pass, y, residual)};
    Projections(pass.ctx, x, {saved.projection});
    return saved;
  }

  void ApplyVJP(const Pass& pass, const Saved& saved, AnyConstView dy, AnyGradient dx) const {
    saved.call.Check(identity(), pass, dy, dx);
    detail::CheckAliasing(pass.ctx, "Linear", {{"dx", dx}},
                          {{"dy", dy}, {"weight", weight_->weights()}});
    ProjectionsVJP(pass.ctx, saved.x, {From(pass, saved.projection, dy)}, dx);
  }

  // For a layer that calls Projections itself, such as for several linear layers of one input:
  // this layer's argument to that op, with `y` as its result. Save it for From.
  Projection Into(const Pass& pass, AnyView y, AnyConstView residual = {}) const {
    return {.w = weight_->weights(),
            .bias = ValueOf(bias_),
            .adapter = adapter_.Operands(pass.dropout),
            .dropout = dropout_.mask(pass.dropout),
            .residual = residual,
            .u = adapter_.rank() != 0 ? Frame(pass, y.rows()).KeepF32(adapter_.rank()) : AnyView(),
            .y = y,
            .precision = pass.precision};
  }

  // The matching argument to ProjectionsVJP. It takes the parameters' next gradients.
  ProjectionVJP From(const Pass& pass, const Projection& saved, AnyConstView dy) const {
    LowRank adapter = adapter_.Operands(std::nullopt);
    adapter.dropout = saved.adapter.dropout;
    return {.w = weight_->weights(),
            .adapter = adapter,
            .dropout = saved.dropout,
            .u = saved.u,
            .dy = dy,
            .dw = GradientOf(pass, weight_),
            .dbias = GradientOf(pass, bias_),
            .da = GradientOf(pass, adapter_.a),
            .db = GradientOf(pass, adapter_.b),
            .precision = saved.precision};
  }

 private:
  friend detail::LinearAccess;

  Parameter *weight_, *bias_;
  detail::Adapter adapter_;
  DropoutSite dropout_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_LINEAR_H_
