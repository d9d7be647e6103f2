// RMSNorm or LayerNorm, with its parameters.

#ifndef CONTRAFLOW_LAYERS_NORM_H_
#define CONTRAFLOW_LAYERS_NORM_H_

#include <cstddef>
#include <string>

#include "contraflow/layers/norm_kind.h"
#include "contraflow/layers/open_forward.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/ops/layer_norm.h"
#include "contraflow/ops/rms_norm.h"

namespace contraflow {

struct NormOptions {
  NormKind kind = NormKind::kRMS;
  float epsilon = 1e-6f;
};

class Norm {
 public:
  // Adds `name`.weight, and for LayerNorm `name`.bias. Neither takes weight decay.
  Norm(Parameters& parameters, const std::string& name, size_t size,
       const NormOptions& options = {})
      : rms_{options.epsilon, options.kind == NormKind::kRMSUnitOffset},
        gain_(&parameters.Add({.name = name + ".weight",
                               .cols = size,
                               .initializer = {.mean = rms_.unit_offset ? 0.0f : 1.0f},
                               .decay_multiplier = 0})),
        bias_(options.kind == NormKind::kLayer
                  ? &parameters.Add({.name = name + ".bias", .cols = size, .decay_multiplier = 0})
                  : nullptr) {}

  bool trained() const { return !gain_->frozen() || (bias_ != nullptr && !bias_->frozen()); }

  void Forward(const Pass& pass, AnyConstView x, AnyView y) {
    open_ = {};
    x_ = x;
    if (bias_ == nullptr) {
      RMSNorm(pass.ctx, gain_->value(), x, y, rms_);
    } else {
      const detail::Frame frame(pass, x.rows());
      mean_ = frame.KeepPerRow();
      inverse_deviation_ = frame.KeepPerRow();
      LayerNorm(pass.ctx, gain_->value(), bias_->value(), x, y, mean_, inverse_deviation_,
                {rms_.epsilon});
    }
    open_ = {pass, x, y, /*needs_input=*/true};
  }

  void Backward(const Pass& pass, AnyConstView dy, AnyGradient dx) {
    open_.Close(pass, "Norm::Backward", dy, dx, /*needs_input=*/true);
    const AnyGradient dgain = detail::GradientOf(pass, gain_);
    if (bias_ == nullptr) return RMSNormVJP(pass.ctx, gain_->value(), x_, dy, dgain, dx, rms_);
    LayerNormVJP(pass.ctx, gain_->value(), x_, mean_, inverse_deviation_, dy, dgain,
                 detail::GradientOf(pass, bias_), dx);
  }

 private:
  RMSNormOptions rms_;
  Parameter *gain_, *bias_;
  detail::OpenForward open_;
  AnyConstView x_;
  AnyView mean_, inverse_deviation_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_NORM_H_
