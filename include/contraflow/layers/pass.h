// What all layers share during one forward pass and the backward pass that follows it.

#ifndef CONTRAFLOW_LAYERS_PASS_H_
#define CONTRAFLOW_LAYERS_PASS_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>

#include "contraflow/core/context.h"
#include "contraflow/core/gradient.h"
#include "contraflow/core/keeping_span.h"
#include "contraflow/core/precision.h"
#include "contraflow/core/random.h"
#include "contraflow/core/segments.h"
#include "contraflow/layers/parameter.h"
#include "contraflow/layers/workspace.h"
#include "contraflow/ops/elementwise.h"

namespace contraflow {

// A layer's Apply returns what it saved. Its ApplyVJP takes that and the same pass, and adds to the
// parameters' gradients. The inputs must stay as they are in between.
struct Pass {
  Context& ctx;
  Workspace& workspace;
  // Mutable only so that `?:` still converts them to a plain span when the pass is const.
  mutable detail::KeepingSpan<Segment> segments = {};   // the sequences among the rows; empty: one
  mutable detail::KeepingSpan<int32_t> positions = {};  // of each row, for RoPE
  std::optional<Random> dropout = {};                   // absent: off
  ElementType activations = ElementType::kF32;
  Precision precision = Precision::kF32;  // of linear layers' products; kF32 takes x as it is
};

// Where the next VJP puts the gradient of `parameter`, which may be null. Unlike NextGradient, it
// touches nothing while memory is being planned.
inline AnyGradient GradientOf(const Pass& pass, Parameter* parameter) {
  if (parameter == nullptr || parameter->frozen()) return kSkip;
  if (!StateOf(pass.ctx).planning) return parameter->NextGradient();
  return Overwrite(AnyView(detail::PlannedAddress(), ElementType::kF32, parameter->rows(),
                           parameter->cols(), parameter->cols()));
}

// For reading only. Empty if `parameter` is null.
inline AnyConstView ValueOf(const Parameter* parameter) {
  return parameter != nullptr ? parameter->value() : AnyConstView();
}

namespace detail {

// Passes over those that are null.
void VisitEach(std::initializer_list<const Parameter*> parameters, const auto& visit) {
  for (const Parameter* parameter : parameters) {
    if (parameter != nullptr) visit(*parameter);
  }
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_PASS_H_
