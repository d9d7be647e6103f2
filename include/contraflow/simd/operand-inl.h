// The one place where weights are expanded. Kernels read bare f32, bf16 and f16 elements where they
// lie. Anything else becomes f32 here, a few rows at a time, and is never held whole in that form.

#if defined(CONTRAFLOW_SIMD_OPERAND_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_OPERAND_INL_H_
#undef CONTRAFLOW_SIMD_OPERAND_INL_H_
#else
#define CONTRAFLOW_SIMD_OPERAND_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/core/unreachable.h"
#include "contraflow/simd/args/operand.h"
#include "contraflow/simd/blocks/expand-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Unchecked.
inline StoredMatrix Part(const StoredMatrix& whole, Range rows, Range cols) {
  StoredMatrix part = whole;
  part.elements = Part(whole.elements, rows, whole.blocks ? Range{0, cols.size()} : cols);
  if (whole.blocks) part.first_col += cols.begin;
  if (part.row_scales != nullptr) part.row_scales += rows.begin;
  if (part.column_scales != nullptr) part.column_scales += cols.begin;
  return part;
}

// What is stored behind `rows` and `cols` of one item of an operand.
inline StoredMatrix Stored(const Operand& operand, size_t item, Range rows, Range cols) {
  StoredMatrix moved = operand.stored;
  const AnyConstView& first = operand.stored.elements;
  moved.elements = {first.address(0, item * operand.step), first.type(), first.rows(), first.cols(),
                    first.stride()};
  return Part(moved, operand.transposed ? cols : rows, operand.transposed ? rows : cols);
}

inline bool NeedsExpanding(const StoredMatrix& stored) {
  switch (stored.elements.type()) {
    case ElementType::kF32:
    case ElementType::kBF16:
    case ElementType::kF16:
      return stored.blocks || stored.row_scales != nullptr || stored.column_scales != nullptr;
  }
  Unreachable();
}

// Writes the values of `stored` to `to`, row after row.
template <class D>
HWY_NOINLINE void Expand(D d, const StoredMatrix& stored, float* to) {
  if (stored.blocks) return ExpandBlocks(d, stored, to);
  const size_t cols = stored.elements.cols();
  for (size_t row = 0; row < stored.elements.rows(); ++row, to += cols) {
    Widen(d, stored.elements, {.row = row, .col = 0, .size = cols}, to);
    if (stored.row_scales != nullptr) SetScaled(d, stored.row_scales[row], to, cols, to);
    if (const float* scales = stored.column_scales) {
      ForLanes(d, cols, [=](auto lanes) HWY_ATTR {
        lanes.Store(hn::Mul(lanes.Load(scales), lanes.Load(to)), to);
      });
    }
  }
}

// `stored` as bare elements, in `buffer` if need be.
template <class D>
HWY_INLINE AnyConstView Expanded(D d, const StoredMatrix& stored, float* buffer) {
  if (!NeedsExpanding(stored)) return stored.elements;
  Expand(d, stored, buffer);
  return FloatRows(buffer, stored.elements.rows(), stored.elements.cols(), stored.elements.cols());
}

// Calls `body(bare elements, their first row)` until it has covered `stored`: just once if nothing
// needs expanding, and else for each `stripe` rows, which `buffer` holds.
template <class D, class Body>
HWY_INLINE void ForExpanded(D d, const StoredMatrix& stored, size_t stripe, float* buffer,
                            const Body& body) {
  const size_t rows = stored.elements.rows(), step = NeedsExpanding(stored) ? stripe : rows;
  for (size_t row = 0; row < rows; row += step) {
    const StoredMatrix part =
        Part(stored, {row, std::min(row + step, rows)}, {0, stored.elements.cols()});
    body(Expanded(d, part, buffer), row);
  }
}

// Some columns of one row of an operand as f32, in `buffer` if need be.
template <class D>
HWY_INLINE const float* ReadRow(D d, const Operand& operand, size_t item, size_t row, Range cols,
                                float* buffer) {
  const StoredMatrix stored = Stored(operand, item, {row, row + 1}, cols);
  if (!operand.transposed && !NeedsExpanding(stored))
    return Read(d, stored.elements, {.row = 0, .col = 0, .size = cols.size()}, buffer);
  Expand(d, stored, buffer);
  return buffer;
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_OPERAND_INL_H_
