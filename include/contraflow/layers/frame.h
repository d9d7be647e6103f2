// Where a layer gets its activations: matrices from the pass's workspace, with a row for each
// token.

#ifndef CONTRAFLOW_LAYERS_FRAME_H_
#define CONTRAFLOW_LAYERS_FRAME_H_

#include <algorithm>
#include <cstddef>
#include <optional>

#include "contraflow/core/arena.h"
#include "contraflow/layers/pass.h"
#include "contraflow/ops/elementwise.h"

namespace contraflow {

struct FrameOptions {
  std::optional<ElementType> type = {};  // absent: that of the pass
  bool dense = false;                    // otherwise rows may have gaps, for the cache's sake
};

// A frame must not outlive its pass, and frames end in the reverse order of their making.
class Frame {
 public:
  Frame(const Pass& pass, size_t rows) : pass_(pass), rows_(rows), scope_(arenas().passing) {}

  // For the backward pass: it lasts until the workspace is cleared.
  AnyView Keep(size_t cols, const FrameOptions& options = {}) const {
    return Push(arenas().kept, cols, options);
  }
  // It lasts until the newest frame of the workspace ends, which is usually this one.
  AnyView Borrow(size_t cols, const FrameOptions& options = {}) const& {
    return Push(arenas().passing, cols, options);
  }
  AnyView Borrow(size_t cols, const FrameOptions& options = {}) const&& = delete;
  AnyView KeepF32(size_t cols) const { return Keep(cols, {.type = ElementType::kF32}); }
  AnyView BorrowF32(size_t cols) const& { return Borrow(cols, {.type = ElementType::kF32}); }
  AnyView BorrowF32(size_t cols) const&& = delete;
  // One f32 for each row, as a vector.
  AnyView KeepPerRow() const {
    return detail::PushMatrix(arenas().kept, ElementType::kF32, 1, rows_);
  }

  // x, or a kept copy with zeros in the rows that lie in no segment. A NaN there would spoil a
  // weight's gradient, even times zero.
  AnyConstView WithoutPadding(AnyConstView x) const {
    detail::CheckSegments("Pass", pass_.segments, x.rows());
    size_t used = 0;
    for (const Segment& segment : pass_.segments) used += segment.length;
    if (pass_.segments.empty() || used == x.rows()) return x;
    const AnyView copy = Frame(pass_, x.rows()).Keep(x.cols(), {.dense = true});
    std::fill_n(copy.data(), copy.bytes(), std::byte{0});
    for (const Segment& rows : pass_.segments)
      Copy(pass_.ctx, x.Rows(rows.begin, rows.length), copy.Rows(rows.begin, rows.length));
    return copy;
  }

 private:
  detail::Arenas& arenas() const { return StateOf(pass_.workspace); }

  AnyView Push(detail::Arena& arena, size_t cols, const FrameOptions& options) const {
    return detail::PushMatrix(
        arena, options.type.value_or(pass_.activations), rows_, cols,
        options.dense ? detail::RowLayout::kDense : detail::RowLayout::kPadded);
  }

  const Pass& pass_;
  size_t rows_;
  detail::ArenaScope scope_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_FRAME_H_
