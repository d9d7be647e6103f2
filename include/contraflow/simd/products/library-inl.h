// One worker's share of a product, on a matrix library. The library only multiplies: expanding and
// rounding the operands, the bias, the residual and the type of the output stay ours.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_LIBRARY_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_LIBRARY_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_LIBRARY_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_LIBRARY_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/core/context.h"
#include "contraflow/core/matrix_library.h"
#include "contraflow/simd/args/product_blocks.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/products/lookahead.h"
#include "contraflow/simd/products/share-inl.h"
#include "contraflow/simd/target_table.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

inline constexpr BlockSizes kLibraryBlocks = BlockSizesFor(Precision::kF32, 64);
inline constexpr size_t kLibraryColumns = 256;

inline bool TakesLibrary(const ContextState& state, const Product& product) {
  if (state.gemm_workers.empty() || TakesDots(product)) return false;
  for (size_t i = 0; i < product.term_count; ++i) {
    if (product.terms[i].a.int8 != nullptr) return false;
  }
  const AnyView& out = product.out.view;
  return std::min({out.rows(), out.cols(), product.depth()}) >= state.library.least_extent;
}

inline bool IsBare(const StoredMatrix& stored, ElementType type) {
  return !NeedsExpanding(stored) && stored.elements.type() == type;
}

// `stored` as elements of `type`, in `buffer` if need be.
template <class D>
HWY_NOINLINE AnyConstView Converted(D d, const StoredMatrix& stored, ElementType type,
                                    float* buffer, const PackingScratch& buffers) {
  if (IsBare(stored, type)) return stored.elements;
  constexpr size_t kRowsAhead = 4;
  const size_t cols = stored.elements.cols();
  const AnyView to(buffer, type, stored.elements.rows(), cols, cols);
  ForExpanded(d, stored, PackingScratch::kStripeRows, buffers.expanded,
              [&](const AnyConstView& rows, size_t first) HWY_ATTR {
                const size_t size = SizeOf(rows.type());
                for (size_t row = 0; row < rows.rows(); ++row) {
                  FetchAhead(rows.address(row), kRowsAhead * rows.stride() * size, cols * size);
                  Write(d, Read(d, rows, {row, 0, cols}, buffers.row), Overwrite(to),
                        {first + row, 0, cols});
                }
              });
  return to;
}

// Adds one block of the depth to `gemm.out`, which is that of `share`.
template <class D>
void LibraryStep(D d, const Share& share, const Step& step, Gemm gemm,
                 const PackingScratch& buffers) {
  const Operand &a = step.term.a, &b = step.term.b;
  gemm.b = {Converted(d, Stored(b, step.item, step.depth, share.cols), share.library_type,
                      buffers.b, buffers),
            b.transposed};
  gemm.scale = step.term.scale;
  const size_t room =
      PackingScratch::WordsOfA(kLibraryBlocks) * sizeof(float) / SizeOf(share.library_type);
  const size_t most_rows = std::min(room / step.depth.size(), BlockSizes::kMostColumns) / 32 * 32;
  const DepthCut runs(share.rows.size(),
                      IsBare(a.stored, share.library_type) ? share.rows.size() : most_rows, 32);
  const AnyView out = gemm.out;
  for (size_t i = 0; i < runs.count(); ++i) {
    const Range rows = {share.rows.begin + runs[i].begin, share.rows.begin + runs[i].end};
    gemm.a = {Converted(d, Stored(a, step.item, rows, step.depth), share.library_type, buffers.a,
                        buffers),
              a.transposed};
    gemm.out = Part(out, runs[i], {0, out.cols()});
    share.library->Multiply(gemm);
  }
}

// Unless the output is f32, `share` must fit the buffer of sums.
template <class D>
void LibraryDepth(D d, const Share& share, const PackingScratch& buffers) {
  const Product& product = share.product;
  const size_t rows = share.rows.size(), cols = share.cols.size();
  const AnyView out = Part(share.out(), share.rows, share.cols);
  const bool in_place = out.type() == ElementType::kF32;
  Gemm gemm = {.a = {},
               .b = {},
               .out = in_place ? out : FloatRows(buffers.sums, rows, cols, cols),
               .adds = !product.bias.empty() || !share.base().empty()};
  const bool is_started =
      in_place && product.bias.empty() && product.out.mode == GradientMode::kAccumulate;
  for (size_t row = 0; gemm.adds && !is_started && row < rows; ++row) {
    StartRow(d, share, share.rows.begin + row, buffers.row);
    Convert(d, buffers.row, cols, RowOf(gemm.out, row));
  }

  const size_t most_depth =
      kLibraryBlocks.packed_b / kLibraryColumns * sizeof(float) / SizeOf(share.library_type);
  for (size_t i = 0; i < product.summed_items * product.term_count; ++i) {
    const Term& term = product.terms[i % product.term_count];
    const DepthCut cut(term.depth(), most_depth, 32);
    for (size_t block = 0; block < cut.count(); ++block, gemm.adds = true) {
      LibraryStep(d, share,
                  {.term = term,
                   .item = share.item + i / product.term_count,
                   .block = block,
                   .depth = cut[block]},
                  gemm, buffers);
    }
  }
  for (size_t row = 0; !in_place && row < rows; ++row)
    Write(d, RowOf(gemm.out, row), Overwrite(out), {row, 0, cols});
}

template <class D>
HWY_NOINLINE void LibraryShare(const Share& share, Range /*next_cols*/, ScratchCursor scratch) {
  const PackingScratch buffers(scratch, kLibraryBlocks);
  const size_t rows = share.rows.size();
  const bool buffered = share.product.out.view.type() != ElementType::kF32;
  const DepthCut parts(rows, buffered ? BlockSizes::kSums / kLibraryColumns : rows, 32);
  Share part = share;
  for (size_t i = 0; i < parts.count(); ++i) {
    part.rows = {share.rows.begin + parts[i].begin, share.rows.begin + parts[i].end};
    LibraryDepth(D(), part, buffers);
  }
}

template <class D>
ShareMethod LibraryMethod(D /*d*/) {
  return {.shape = {.row_unit = 32, .col_unit = 64, .most_cols = kLibraryColumns, .wide = true},
          .run = &LibraryShare<D>};
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_LIBRARY_INL_H_
