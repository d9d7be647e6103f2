// What the GEMM is given: a few independent sums of matrix products, which share a parallel region.

#ifndef CONTRAFLOW_SIMD_ARGS_PRODUCTS_H_
#define CONTRAFLOW_SIMD_ARGS_PRODUCTS_H_

#include <array>
#include <cstddef>
#include <span>

#include "contraflow/core/weights.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

struct Operand {
  AnyConstView view;
  bool transposed = false;
  size_t step = 0;  // elements from one item of a batch to the next

  size_t rows() const { return transposed ? view.cols() : view.rows(); }
  size_t cols() const { return transposed ? view.rows() : view.cols(); }
};

inline Operand Plain(const Weights& matrix, size_t step = 0) {
  return {matrix.stored(), false, step};
}
inline Operand Transposed(const Weights& matrix, size_t step = 0) {
  return {matrix.stored(), true, step};
}

// scale * a b
struct Term {
  Operand a;
  Operand b;
  float scale = 1;
};

// out = bias + residual + the sum of the terms
struct Product {
  static constexpr size_t kMaxTerms = 6;  // Q, K and V, each with an adapter

  Product() = default;
  Product(AnyGradient destination, bool bf16_activations)
      : out(destination), narrow(bf16_activations) {}

  Product& Add(Operand a, Operand b, float scale = 1) {
    terms.at(term_count++) = {a, b, scale};
    return *this;
  }

  // Repeats it for `items` steps of the operands. Without an `output_step`, the items are summed.
  Product& Batched(size_t items, size_t output_step) {
    (output_step == 0 ? summed_items : separate_items) = items;
    out_step = output_step;
    return *this;
  }

  size_t depth() const {
    size_t sum = 0;
    for (size_t i = 0; i < term_count; ++i) sum += terms[i].a.cols();
    return sum * summed_items;
  }

  double multiply_adds() const {
    return out.wanted() ? static_cast<double>(out.view.size()) *
                              static_cast<double>(depth() * separate_items)
                        : 0;
  }

  AnyGradient out;
  bool narrow = false;    // operands may be rounded to bf16
  AnyConstView bias;      // the rows of separate items side by side
  AnyConstView residual;  // not with an accumulating `out`
  std::array<Term, kMaxTerms> terms;
  size_t term_count = 0;
  size_t summed_items = 1;
  size_t separate_items = 1;
  size_t out_step = 0;
};

// The table of block sizes. Depths are in 32-bit words: an f32 or a pair of bf16.
struct GemmBlocks {
  static constexpr size_t kTileRows = 6;
  static constexpr size_t kDepth = 384;
  // Half the second-level cache of a CPU with AVX-512. Narrower targets use half of this.
  static constexpr size_t kPackedB = size_t{128} * 1024;
  static constexpr size_t kMaxCols = 1024;
  // Rows of A that are packed at once: whole tiles and whole cache lines.
  static constexpr size_t kRunRows = 48;
  static constexpr size_t kPackedA = 80 * (kDepth + 16);  // with the padding of the widest vectors
  static constexpr size_t kStaging = 16 * kDepth;         // rows of B on their way to be transposed
  static constexpr size_t kSums = size_t{128} * 1024;     // f32 sums for an output of another type
  static constexpr size_t kFewRows = 3;                   // up to here, dot products beat packing

  static constexpr size_t kWorkerBytes =
      sizeof(float) * (kPackedB + kPackedA + kStaging + kSums + kMaxCols);
};

struct ProductsArgs {
  static constexpr size_t kMaxProducts = 16;

  std::span<const Product> products;

  ScratchSize scratch(size_t /*workers*/) const { return {0, GemmBlocks::kWorkerBytes}; }
  Work work() const {
    Work sum;
    for (const Product& product : products) sum.flops += 2 * product.multiply_adds();
    return sum;
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_PRODUCTS_H_
