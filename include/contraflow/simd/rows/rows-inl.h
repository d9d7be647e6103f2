// Lets a kernel work on f32 rows whatever the element types and gradient modes are. Plain f32 rows
// are used where they lie; others pass through a buffer in the first-level cache.

#if defined(CONTRAFLOW_SIMD_ROWS_ROWS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_ROWS_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_ROWS_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_ROWS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

#include "contraflow/core/any_view.h"
#include "contraflow/core/context.h"
#include "contraflow/core/gradient.h"
#include "contraflow/core/segments.h"
#include "contraflow/simd/args/common.h"
#include "contraflow/simd/args/pointwise.h"
#include "contraflow/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Calls `function` with a typed pointer to one element of `view`.
template <class Byte, class Function>
HWY_INLINE void WithElements(const BasicAnyView<Byte>& view, size_t row, size_t col,
                             const Function& function) {
  VisitElements(view.type(), view.address(row, col), function);
}

// Unchecked.
template <class Byte>
HWY_INLINE BasicAnyView<Byte> Part(const BasicAnyView<Byte>& view, Range rows, Range cols) {
  return {view.address(rows.begin, cols.begin), view.type(), rows.size(), cols.size(),
          view.stride()};
}

inline AnyView FloatRows(float* data, size_t rows, size_t cols, size_t stride) {
  return {data, ElementType::kF32, rows, cols, stride};
}

// Of a matrix that is known to be f32.
HWY_INLINE const float* RowOf(const AnyConstView& floats, size_t row) {
  return reinterpret_cast<const float*>(floats.data()) + row * floats.stride();
}
HWY_INLINE float* RowOf(const AnyView& floats, size_t row) {
  return reinterpret_cast<float*>(floats.data()) + row * floats.stride();
}

// Part of one row.
struct Piece {
  size_t row;
  size_t col;
  size_t size;
};

template <class D>
HWY_NOINLINE void Widen(D d, const AnyConstView& view, const Piece& piece, float* to) {
  WithElements(view, piece.row, piece.col,
               [&](const auto* from) HWY_ATTR { Convert(d, from, piece.size, to); });
}

template <class D>
HWY_INLINE const float* Read(D d, const AnyConstView& view, Piece piece, float* buffer) {
  if (view.type() == ElementType::kF32)
    return reinterpret_cast<const float*>(view.address(piece.row, piece.col));
  Widen(d, view, piece, buffer);
  return buffer;
}

// Only for Lanes::Fetch. Past the last row it is that row again.
inline const float* Locate(const AnyConstView& view, size_t row) {
  return reinterpret_cast<const float*>(
      view.address(view.empty() ? 0 : std::min(row, view.rows() - 1)));
}

// to += the piece
template <class D>
HWY_NOINLINE void AddPiece(D d, const AnyConstView& view, const Piece& piece, float* to) {
  WithElements(view, piece.row, piece.col,
               [&](const auto* from) HWY_ATTR { AddScaled(d, 1, from, piece.size, to); });
}

// Where to compute a piece of `out`, before Commit.
inline float* Destination(const AnyGradient& out, Piece piece, float* buffer) {
  const bool in_place =
      out.mode == GradientMode::kOverwrite && out.view.type() == ElementType::kF32;
  return in_place ? reinterpret_cast<float*>(out.view.address(piece.row, piece.col)) : buffer;
}

template <class D>
HWY_NOINLINE void Write(D d, const float* values, const AnyGradient& out, const Piece& piece) {
  WithElements(out.view, piece.row, piece.col, [&](auto* to) HWY_ATTR {
    if (out.mode == GradientMode::kAccumulate) {
      AddScaled(d, 1, values, piece.size, to);
    } else {
      Convert(d, values, piece.size, to);
    }
  });
}

// Does with `values` what `out` asks for, unless they are there already.
template <class D>
HWY_INLINE void Commit(D d, const float* values, const AnyGradient& out, Piece piece) {
  if (out.wanted() && values != static_cast<const void*>(out.view.address(piece.row, piece.col)))
    Write(d, values, out, piece);
}

inline void CommitZeros(const AnyGradient& out, Piece piece) {
  if (out.mode != GradientMode::kOverwrite || piece.size == 0) return;
  std::memset(out.view.address(piece.row, piece.col), 0, piece.size * SizeOf(out.view.type()));
}

// Zeroes the rows that lie in no segment. Without segments there are none.
inline void CommitPadding(const AnyGradient& out, std::span<const Segment> segments) {
  if (segments.empty()) return;
  size_t row = 0;
  for (const Segment& segment : segments) {
    for (; row < segment.begin; ++row) CommitZeros(out, {row, 0, out.view.cols()});
    row = segment.end();
  }
  for (; row < out.view.rows(); ++row) CommitZeros(out, {row, 0, out.view.cols()});
}

// Calls `body(range, worker's scratch)` in parallel, for each run of `step` among `count` items.
template <class Body>
void ForRanges(Context& ctx, size_t count, size_t step, const Body& body) {
  ctx.ParallelFor(DivideUp(count, step), [&](size_t task, size_t worker) HWY_ATTR {
    body(Range{task * step, std::min(count, (task + 1) * step)}, WorkerScratch(ctx, worker));
  });
}

// Calls `body(whole row, worker's scratch)` in parallel, for work that each row does on its own.
template <class Body>
void ForRows(Context& ctx, size_t rows, size_t cols, const Body& body) {
  ForRanges(ctx, rows, RowsPerTask(rows, cols, ctx.threads()),
            [&](Range range, ScratchCursor scratch) HWY_ATTR {
              for (size_t row = range.begin; row < range.end; ++row)
                body(Piece{row, 0, cols}, scratch);
            });
}

// out = the sum of the rows of x, for some columns. `sums` holds as many.
template <class D>
void SumRows(D d, const AnyConstView& x, Range cols, const AnyGradient& out, float* sums) {
  std::fill_n(sums, cols.size(), 0.0f);
  for (size_t row = 0; row < x.rows(); ++row) AddPiece(d, x, {row, cols.begin, cols.size()}, sums);
  Commit(d, sums, out, {0, cols.begin, cols.size()});
}

template <class D>
void Run(D d, Context& ctx, const SumRowsArgs& args) {
  ForRanges(ctx, args.x.cols(), kColumnBlock, [&](Range cols, ScratchCursor scratch) HWY_ATTR {
    SumRows(d, args.x, cols, args.out, SumRowsArgs::Worker(scratch).sums);
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_ROWS_INL_H_
