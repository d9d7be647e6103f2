// Forward and Backward, which are Apply and ApplyVJP for a layer that is used once in a pass: it
// holds on to what was saved, so that its caller need not.

#ifndef CONTRAFLOW_LAYERS_OPEN_FORWARD_H_
#define CONTRAFLOW_LAYERS_OPEN_FORWARD_H_

#include "contraflow/layers/pass.h"

namespace contraflow::detail {

template <class Layer, class Saved>
class RemembersForward {
 public:
  // Adds `residual` to the result, if it is given.
  void Forward(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) {
    last_ = {};  // a refused call must not leave the one before it open
    last_ = static_cast<const Layer&>(*this).Apply(pass, x, y, residual);
  }

  void Backward(const Pass& pass, AnyConstView dy, AnyGradient dx) {
    static_cast<const Layer&>(*this).ApplyVJP(pass, last_, dy, dx);
    last_ = {};
  }

 private:
  friend Layer;
  RemembersForward() = default;

  Saved last_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_OPEN_FORWARD_H_
