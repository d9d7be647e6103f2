// What the GEMM is given for products in int8: the products, and the activations to round first.

#ifndef CONTRAFLOW_SIMD_ARGS_INT8_PRODUCTS_H_
#define CONTRAFLOW_SIMD_ARGS_INT8_PRODUCTS_H_

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/simd/args/int8_operand.h"
#include "contraflow/simd/args/products.h"

namespace contraflow::detail {

// The source of `operand`, as the matrix that a product takes on that side.
inline Operand Unrounded(const Int8Operand& operand) {
  return {.stored = {.elements = operand.source},
          .transposed = operand.along_tokens == (operand.side == Side::kLeft)};
}

// The same in int8. It points to `operand`.
inline Operand InInt8(const Int8Operand& operand) {
  Operand matrix = Unrounded(operand);
  matrix.int8 = &operand;
  return matrix;
}

struct Int8ProductsArgs {
  static constexpr bool kMayUseInt8 = true;

  std::span<Int8Operand> operands;
  ProductsArgs products;

  // Of the operands that are rounded along them, which all have as many.
  size_t tokens() const {
    const auto found = std::ranges::find_if(operands, &Int8Operand::along_tokens);
    return found != operands.end() ? found->source.rows() : 0;
  }

  // It also gives each operand its words.
  struct Shared {
    Shared(ScratchCursor& scratch, const Int8ProductsArgs& args)
        : picked_tokens(scratch.Take<size_t>(args.tokens())) {
      for (Int8Operand& operand : args.operands) {
        const size_t stride = Int8Stride(operand.full_depth());
        operand.Place(scratch.Take(operand.rows() * stride), stride);
        if (operand.spares_outliers) operand.spared = scratch.Take<bool>(operand.rows());
      }
    }

    size_t* picked_tokens;
  };

  ScratchSize scratch(size_t workers) const {
    return {.shared = BytesOf<Shared>(*this) + SharedPackingBytes(workers),
            .per_worker = ProductScratchBytes()};
  }
  Work work() const { return products.work(); }
};

// Rounds the right operand `weights` into KeptStrips.
struct RoundWeightsArgs {
  static constexpr bool kMayUseInt8 = true;

  Operand weights;
  AnyView strips;

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = ProductScratchBytes()}; }
  Work work() const { return Traffic({weights.stored.memory(), strips}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_INT8_PRODUCTS_H_
