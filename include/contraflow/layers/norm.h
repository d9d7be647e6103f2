// RMSNorm or LayerNorm, with its parameters.

#ifndef CONTRAFLOW_LAYERS_NORM_H_
#define CONTRAFLOW_LAYERS_NORM_H_

#include <cstddef>
#include <string>

#include "contraflow/layers/frame.h"
#include "contraflow/layers/norm_kind.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/layers/saved_call.h"
#include "contraflow/ops/layer_norm.h"
#include "contraflow/ops/rms_norm.h"

namespace contraflow {

namespace detail {

struct SavedNorm {
  SavedCall call;
  AnyConstView x;
  AnyView mean = {}, inverse_deviation = {};  // of LayerNorm only
};

}  // namespace detail

class Norm {
 public:
  using Saved = detail::SavedNorm;

  // Adds `name`.weight, and for LayerNorm `name`.bias. Neither takes weight decay.
  Norm(Parameters& parameters, const std::string& name, size_t size,
       const NormOptions& options = {})
      : rms_{.epsilon = options.epsilon, .unit_offset = options.kind == NormKind::kRMSUnitOffset},
        gain_(&parameters.Add({.name = name + ".weight",
                               .cols = size,
                               .initializer = {.mean = rms_.unit_offset ? 0.0f : 1.0f},
                               .decay_multiplier = 0})),
        bias_(options.kind == NormKind::kLayer
                  ? &parameters.Add({.name = name + ".bias", .cols = size, .decay_multiplier = 0})
                  : nullptr) {}

  bool trained() const { return !gain_->frozen() || (bias_ != nullptr && !bias_->frozen()); }
  void VisitParameters(const auto& visit) const { detail::VisitEach({gain_, bias_}, visit); }

  Saved Apply(const Pass& pass, AnyConstView x, AnyView y) const {
    Saved s = {{identity(), pass, x, y}, x};
    if (bias_ == nullptr) {
      RMSNorm(pass.ctx, ValueOf(gain_), x, y, rms_);
      return s;
    }
    const Frame frame(pass, x.rows());
    s.mean = frame.KeepPerRow();
    s.inverse_deviation = frame.KeepPerRow();
    LayerNorm(pass.ctx, ValueOf(gain_), ValueOf(bias_), x, y, s.mean, s.inverse_deviation,
              {.epsilon = rms_.epsilon});
    return s;
  }

  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx) const {
    s.call.Check(identity(), pass, dy, dx);
    const AnyGradient dgain = GradientOf(pass, gain_);
    if (bias_ == nullptr) {
      RMSNormVJP(pass.ctx, ValueOf(gain_), s.x, dy, dgain, dx, rms_);
    } else {
      LayerNormVJP(pass.ctx, ValueOf(gain_), s.x, s.mean, s.inverse_deviation, dy, dgain,
                   GradientOf(pass, bias_), dx);
    }
  }

  // The same two, with the layer holding what was saved.
  void Forward(const Pass& pass, AnyConstView x, AnyView y) {
    last_ = {};
    last_ = Apply(pass, x, y);
  }
  void Backward(const Pass& pass, AnyConstView dy, AnyGradient dx) {
    ApplyVJP(pass, last_, dy, dx);
    last_ = {};
  }

 private:
  LayerIdentity identity() const { return {.name = "Norm", .key = gain_}; }

  RMSNormOptions rms_;
  Parameter *gain_, *bias_;
  Saved last_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_NORM_H_
