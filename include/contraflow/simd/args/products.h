// What the GEMM is given: a few independent sums of matrix products, which share a parallel region.

#ifndef CONTRAFLOW_SIMD_ARGS_PRODUCTS_H_
#define CONTRAFLOW_SIMD_ARGS_PRODUCTS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "contraflow/core/product_precision.h"
#include "contraflow/core/unreachable.h"
#include "contraflow/simd/args/common.h"
#include "contraflow/simd/args/operand.h"
#include "contraflow/simd/args/product_blocks.h"

namespace contraflow::detail {

// The precision of the products that take the activations `x`.
inline ProductPrecision PrecisionOf(AnyConstView x) {
  switch (x.type()) {
    case ElementType::kBF16:
      return ProductPrecision::kBF16;
    case ElementType::kF32:
    case ElementType::kF16:
      return ProductPrecision::kF32;
  }
  Unreachable();
}

// scale * a b. It is computed in int8 if `a` is rounded to that.
struct Term {
  size_t depth() const { return a.int8 != nullptr ? a.int8->depth : a.cols(); }

  Operand a;
  Operand b;
  float scale = 1;
};

// out = bias + residual + the sum of the terms
struct Product {
  static constexpr size_t kMaxTerms = 6;  // Q, K and V, each with an adapter

  Product() = default;
  Product(AnyGradient destination, ProductPrecision allowed)
      : out(destination), precision(allowed) {}

  Product& Add(const Operand& a, const Operand& b, float scale = 1) {
    terms.at(term_count++) = {.a = a, .b = b, .scale = scale};
    return *this;
  }

  // Repeats it for `items` steps of the operands. Without an `output_step`, the items are summed.
  Product& Batched(size_t items, size_t output_step) {
    if (output_step == 0) {
      summed_items = items;
    } else {
      separate_items = items;
    }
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
  ProductPrecision precision = ProductPrecision::kF32;
  AnyConstView bias;      // the rows of separate items side by side
  AnyConstView residual;  // not with an accumulating `out`
  std::array<Term, kMaxTerms> terms;
  size_t term_count = 0;
  size_t summed_items = 1;
  size_t separate_items = 1;
  size_t out_step = 0;
};

// Whether it is computed in f32 dot products, without packing, as suits decoding.
inline bool TakesDots(const Product& product) {
  constexpr size_t kFewRows = 3;
  return product.out.view.rows() <= kFewRows &&
         std::all_of(product.terms.data(), product.terms.data() + product.term_count,
                     [](const Term& term) { return !term.a.transposed && term.b.transposed; });
}

// What each worker needs to run products, on any target.
inline size_t ProductScratchBytes() {
  size_t bytes = 0;
  for (const BlockSizes& blocks : kBlockSizes)
    bytes =
        std::max({bytes, BytesOf<PackingScratch>(blocks), BytesOf<DotScratch>(blocks.max_cols)});
  return bytes;
}

// The room for operands that the workers pack together. A few workers pack little twice.
constexpr size_t SharedPackingBytes(size_t workers) {
  return workers < 16 ? 0 : std::min<size_t>(workers, 128) * kHugePage;
}

struct ProductsArgs {
  static constexpr size_t kMaxProducts = 16;

  std::span<const Product> products;

  ScratchSize scratch(size_t workers) const {
    return {.shared = SharedPackingBytes(workers), .per_worker = ProductScratchBytes()};
  }
  Work work() const {
    Work sum;
    for (const Product& product : products) sum.flops += 2 * product.multiply_adds();
    return sum;
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_PRODUCTS_H_
