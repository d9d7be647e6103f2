// What all layers share during one forward pass and the backward pass that follows it.

#ifndef CONTRAFLOW_LAYERS_PASS_H_
#define CONTRAFLOW_LAYERS_PASS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "contraflow/core/context.h"
#include "contraflow/core/gradient.h"
#include "contraflow/core/keeping_span.h"
#include "contraflow/core/random.h"
#include "contraflow/core/segments.h"
#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/parameter.h"
#include "contraflow/layers/workspace.h"
#include "contraflow/ops/elementwise.h"

namespace contraflow {

// A layer remembers its last Forward, whose inputs must stay as they are until its Backward. That
// takes the same pass, adds to the parameters' gradients, and uses up what was saved.
struct Pass {
  Context& ctx;
  Workspace& workspace;
  // Mutable only so that `?:` still converts them to a plain span when the pass is const.
  mutable detail::KeepingSpan<Segment> segments = {};   // the sequences among the rows; empty: one
  mutable detail::KeepingSpan<int32_t> positions = {};  // of each row, for RoPE
  std::optional<Random> dropout = {};                   // absent: off
  ElementType activations = ElementType::kF32;
};

namespace detail {

// The pass as a layer's code uses it. Its passing memory is freed when it goes out of scope.
class Frame {
 public:
  Frame(const Pass& pass, size_t rows) : pass_(pass), rows_(rows), scope_(arenas().passing) {}

  // Activations with one row for each token. Kept ones last until the workspace is cleared.
  AnyView Keep(size_t cols, RowLayout layout = RowLayout::kPadded) const {
    return PushMatrix(arenas().kept, pass_.activations, rows_, cols, layout);
  }
  AnyView Borrow(size_t cols, RowLayout layout = RowLayout::kPadded) const {
    return PushMatrix(arenas().passing, pass_.activations, rows_, cols, layout);
  }
  AnyView KeepIf(bool needed, size_t cols) const { return needed ? Keep(cols) : Borrow(cols); }
  AnyView KeepF32(size_t cols, RowLayout layout = RowLayout::kPadded) const {
    return PushMatrix(arenas().kept, ElementType::kF32, rows_, cols, layout);
  }
  AnyView BorrowF32(size_t cols) const {
    return PushMatrix(arenas().passing, ElementType::kF32, rows_, cols);
  }
  // One f32 for each row, as a vector.
  AnyView KeepPerRow() const { return PushMatrix(arenas().kept, ElementType::kF32, 1, rows_); }

 private:
  Arenas& arenas() const { return StateOf(pass_.workspace); }

  const Pass& pass_;
  size_t rows_;
  ArenaScope scope_;
};

// Where the next VJP puts the gradient of `parameter`, which may be null.
inline AnyGradient GradientOf(const Pass& pass, Parameter* parameter) {
  if (parameter == nullptr || parameter->frozen()) return kSkip;
  if (!StateOf(pass.ctx).planning) return parameter->NextGradient();
  return Overwrite(AnyView(PlannedAddress(), ElementType::kF32, parameter->rows(),
                           parameter->cols(), parameter->cols()));
}

inline AnyConstView ValueOf(const Parameter* parameter) {
  return parameter != nullptr ? parameter->value() : AnyConstView();
}

// One place where dropout happens. Its name gives it a mask of its own.
class DropoutSite {
 public:
  DropoutSite(std::string_view name, float rate)
      : stream_(Random().Fork(name).Bits(0)), rate_(rate) {}

  bool active(const Pass& pass) const { return rate_ != 0 && pass.dropout.has_value(); }
  DropoutMask mask(const Pass& pass) const {
    return pass.dropout.has_value() && rate_ != 0 ? DropoutMask{rate_, pass.dropout->Fork(stream_)}
                                                  : DropoutMask{};
  }

 private:
  uint64_t stream_;
  float rate_;
};

// x, or a copy with zeros for padding: a zero gradient times a NaN there would spoil a weight's.
inline AnyConstView WithoutPadding(const Pass& pass, const Frame& frame, AnyConstView x) {
  CheckSegments("Pass", pass.segments, x.rows());
  size_t used = 0;
  for (const Segment& segment : pass.segments) used += segment.length;
  if (pass.segments.empty() || used == x.rows()) return x;
  const AnyView copy = frame.Keep(x.cols(), RowLayout::kDense);
  std::fill_n(copy.data(), copy.bytes(), std::byte{0});
  for (const Segment& rows : pass.segments)
    Copy(pass.ctx, x.Rows(rows.begin, rows.length), copy.Rows(rows.begin, rows.length));
  return copy;
}

// A second share of a gradient, after the first has gone where `gradient` says.
inline AnyGradient AddedTo(const AnyGradient& gradient) {
  return gradient.wanted() ? Accumulate(gradient.view) : kSkip;
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_PASS_H_
