// The parameters of a causal convolution, for the layers that have one.

#ifndef CONTRAFLOW_LAYERS_DEPTHWISE_FILTER_H_
#define CONTRAFLOW_LAYERS_DEPTHWISE_FILTER_H_

#include <cmath>
#include <cstddef>
#include <string>

#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/ops/causal_convolution.h"

namespace contraflow::detail {

class DepthwiseFilter {
 public:
  // Adds `name`.weight [taps, channels], and `name`.bias if asked.
  DepthwiseFilter(Parameters& parameters, const std::string& name, size_t taps, size_t channels,
                  bool bias)
      : weight_(&parameters.Add({name + ".weight",
                                 taps,
                                 channels,
                                 {.deviation = 1 / std::sqrt(static_cast<float>(taps))}})),
        bias_(bias ? &parameters.Add(
                         {.name = name + ".bias", .cols = channels, .decay_multiplier = 0})
                   : nullptr) {}

  void VisitParameters(const auto& visit) const { VisitEach({weight_, bias_}, visit); }

  void Apply(const Pass& pass, AnyConstView x, AnyView y, const CarriedState& recent_inputs) const {
    CausalConvolution(pass.ctx, ValueOf(weight_), ValueOf(bias_), x, y, {.segments = pass.segments},
                      recent_inputs);
  }

  void ApplyVJP(const Pass& pass, AnyConstView x, AnyConstView dy, AnyGradient dx) const {
    CausalConvolutionVJP(pass.ctx, ValueOf(weight_), x, dy, GradientOf(pass, weight_),
                         GradientOf(pass, bias_), dx, {.segments = pass.segments});
  }

 private:
  Parameter *weight_, *bias_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_DEPTHWISE_FILTER_H_
