// One number that multiplies a block's output. Checkpoints hold it as a constant, so it starts
// frozen.

#ifndef CONTRAFLOW_MODEL_LAYER_SCALAR_H_
#define CONTRAFLOW_MODEL_LAYER_SCALAR_H_

#include <string>

#include "contraflow/layers/frame.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/segment_pooling.h"

namespace contraflow::detail {

class LayerScalar {
 public:
  LayerScalar(Parameters& parameters, const std::string& name)
      : scalar_(&parameters.Add(
            {.name = name, .cols = 1, .initializer = {.mean = 1}, .decay_multiplier = 0})) {
    scalar_->Freeze();
  }

  bool needs_input() const { return !scalar_->frozen(); }

  void Apply(const Pass& pass, AnyConstView x, AnyView y) const {
    Scale(pass.ctx, Value(pass), x, y);
  }

  // Works on `d` in place.
  void ApplyVJP(const Pass& pass, AnyConstView x, AnyView d) const {
    if (needs_input()) {
      const Frame frame(pass, d.rows());
      const AnyView terms = frame.Borrow(d.cols(), {.type = ElementType::kF32, .dense = true});
      Multiply(pass.ctx, x, d, terms);
      const Frame one_row(pass, 1);
      const AnyView by_column = one_row.BorrowF32(d.cols());
      SegmentSum(pass.ctx, {}, terms, by_column);
      BroadcastRowsVJP(pass.ctx, {}, by_column.WithColumns(1), GradientOf(pass, scalar_));
    }
    ScaleVJP(pass.ctx, Value(pass), d, Overwrite(d));
  }

 private:
  // It has no memory yet when a step is being planned.
  float Value(const Pass& pass) const {
    return StateOf(pass.ctx).planning ? 1 : ValueOf(scalar_).Get(0, 0);
  }

  Parameter* scalar_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_LAYER_SCALAR_H_
