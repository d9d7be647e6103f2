// A matrix as a kernel reads it. The layout of the weights and the transposition that a product
// asks for fold into one flag, so no kernel has a case for each.

#ifndef CONTRAFLOW_SIMD_ARGS_OPERAND_H_
#define CONTRAFLOW_SIMD_ARGS_OPERAND_H_

#include <cstddef>
#include <optional>

#include "contraflow/core/any_view.h"
#include "contraflow/core/unreachable.h"
#include "contraflow/core/weights.h"
#include "contraflow/simd/args/int8_operand.h"

namespace contraflow::detail {

// Elements as they lie in memory. Each is multiplied by the scale of its row or its column, if any.
struct StoredMatrix {
  // What has to be read. Blocks count as so many f16.
  AnyConstView memory() const {
    if (!blocks) return elements;
    const size_t size = BlockSize(*blocks), halves = BlockBytes(*blocks) / sizeof(f16);
    const size_t first = first_col / size, end = DivideUp(first_col + elements.cols(), size);
    return {elements.address(0, first * halves), ElementType::kF16, elements.rows(),
            (end - first) * halves, elements.stride()};
  }

  AnyConstView elements;
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;

  // A part of a quantised matrix may begin within a block. So `elements` has the part's shape but
  // points to the beginning of whole rows, and the part begins this many columns further on.
  std::optional<BlockType> blocks = {};
  size_t first_col = 0;
};

// An operand that the workers have packed together. Its columns are those of B, or the rows of A.
struct SharedPanels {
  float* At(size_t depth, size_t col) const {
    return data + depth / per_word * depth_step + col / width * panel_step + col % width;
  }

  float* data = nullptr;
  size_t depth_step = 0, panel_step = 0;  // in words
  size_t width = 0, per_word = 0;
};

struct Operand {
  StoredMatrix stored;
  bool transposed = false;
  size_t step = 0;  // elements from one item of a batch to the next; all items have the same scales
  const Int8Operand* int8 = nullptr;     // the same matrix, if it is rounded beforehand
  const AnyView* kept = nullptr;         // the same, for weights: see KeptStrips
  const SharedPanels* shared = nullptr;  // the same, packed for all workers

  size_t rows() const { return transposed ? stored.elements.cols() : stored.elements.rows(); }
  size_t cols() const { return transposed ? stored.elements.rows() : stored.elements.cols(); }
};

inline Operand Plain(const Weights& matrix, size_t step = 0) {
  const float* scales = matrix.row_scales().empty() ? nullptr : matrix.row_scales().data();
  switch (matrix.layout()) {
    case WeightsLayout::kPlain:
      return {.stored = {.elements = WeightsAccess::rows(matrix),
                         .row_scales = scales,
                         .blocks = WeightsAccess::block_type(matrix)},
              .step = step};
    case WeightsLayout::kTransposed:
      return {.stored = {.elements = matrix.stored(), .column_scales = scales},
              .transposed = true,
              .step = step};
  }
  Unreachable();
}

inline Operand Transposed(const Weights& matrix, size_t step = 0) {
  Operand operand = Plain(matrix, step);
  operand.transposed = !operand.transposed;
  return operand;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_OPERAND_H_
