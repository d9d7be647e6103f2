// What the methods that compute a share of a product have in common.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/product_line.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

inline Piece BiasOf(const Share& share) {
  return {0, share.item * share.product.out.view.cols() + share.cols.begin, share.cols.size()};
}

// Writes bias plus base for one row.
template <class D>
HWY_NOINLINE void StartRow(D d, const Share& share, size_t row, float* to) {
  std::fill_n(to, share.cols.size(), 0.0f);
  if (!share.product.bias.empty()) AddPiece(d, share.product.bias, BiasOf(share), to);
  if (!share.base().empty())
    AddPiece(d, share.base(), {row, share.cols.begin, share.cols.size()}, to);
}

// One block of the depth of one term.
struct Step {
  const Term& term;
  size_t item, block;
  Range depth;
  const Term* rider = nullptr;  // a shallow term that the kernel adds before it stores a tile

  // What packing reads for some rows of A, and for some columns of B.
  AnyConstView MemoryOfA(Range rows) const {
    if (const SharedPanels* a = term.a.shared)
      return FloatRows(a->At(depth.begin, rows.begin), depth.size() / a->per_word, rows.size(),
                       a->depth_step);
    return term.a.int8 != nullptr ? Words(*term.a.int8, rows)
                                  : Stored(term.a, item, rows, depth).memory();
  }
  AnyConstView MemoryOfB(Range cols) const {
    if (const SharedPanels* b = term.b.shared)
      return FloatRows(b->At(depth.begin, cols.begin), DivideUp(cols.size(), b->width),
                       depth.size() / b->per_word * b->width, b->panel_step);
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

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_SHARE_INL_H_
