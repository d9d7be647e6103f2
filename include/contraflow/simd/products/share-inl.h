// What passes between the scheduler and the code that computes: the scheduler deals out shares of a
// product's output, and a method says which shapes suit it and computes them.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Some rows and columns of one separate item of a product.
struct Share {
  const Product& product;
  size_t item;
  Range rows, cols;

  AnyView out() const {
    const AnyView& first = product.out.view;
    return {first.address(0, item * product.out_step), first.type(), first.rows(), first.cols(),
            first.stride()};
  }
  // What the terms are added to, apart from the bias; may be empty.
  AnyConstView base() const {
    return product.out.mode == GradientMode::kAccumulate ? out() : product.residual;
  }
  Piece bias() const { return {0, item * product.out.view.cols() + cols.begin, cols.size()}; }

  // Writes bias plus base for one row.
  template <class D>
  void Start(D d, size_t row, float* to) const {
    std::fill_n(to, cols.size(), 0.0f);
    if (!product.bias.empty()) AddPiece(d, product.bias, bias(), to);
    if (!base().empty()) AddPiece(d, base(), {row, cols.begin, cols.size()}, to);
  }
};

// One block of the depth of one term.
struct Step {
  const Term& term;
  size_t item, block;
  Range depth;
  const Term* rider = nullptr;  // a shallow term that the kernel adds before it stores a tile

  // What packing reads for some rows of A, and for some columns of B.
  AnyConstView MemoryOfA(Range rows) const {
    return term.a.int8 != nullptr ? Words(*term.a.int8, rows)
                                  : Stored(term.a, item, rows, depth).memory();
  }
  AnyConstView MemoryOfB(Range cols) const {
    if (term.b.kept != nullptr) {
      const Range strips = {cols.begin / kKeptStripColumns, DivideUp(cols.end, kKeptStripColumns)};
      return Part(*term.b.kept, strips, KeptBlockWords(depth, block));
    }
    return term.b.int8 != nullptr ? Words(*term.b.int8, cols)
                                  : Stored(term.b, item, depth, cols).memory();
  }

 private:
  AnyConstView Words(const Int8Operand& operand, Range rows) const {
    return Part(operand.words, rows, Int8BlockWords(depth, block));
  }
};

struct ShareMethod {
  size_t row_unit = 0;   // shares start at a multiple of these rows,
  size_t col_unit = 0;   // and of these columns
  size_t most_cols = 0;  // whose part of B stays in the cache
  bool packs = true;
  bool costly_b = false;  // weights in int8, which no two tasks should both pack
  // `next_cols` are those that this worker takes next, if any.
  void (*run)(const Share& share, Range next_cols, ScratchCursor scratch) = nullptr;
};

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_
