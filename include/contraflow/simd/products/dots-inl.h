// Decoding multiplies a few rows by transposed weights. Each weight is used once or twice, so
// packing it would only cost time: these products take dot products in f32.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_DOTS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_DOTS_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_DOTS_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_DOTS_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/blocks/block_dots-inl.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/products/share-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// sums[j] += scale * (x . row j of w), four rows at once to keep several streams from memory open.
template <class D, class T>
void AddDots(D d, const float* x, const T* w, size_t stride, size_t depth, size_t count,
             float scale, float* sums) {
  const size_t quarter = DivideUp(count, 4);
  for (size_t j = 0; j < quarter; ++j) {
    const auto row = [=](size_t i) { return w + std::min(j + i * quarter, count - 1) * stride; };
    auto s0 = hn::Zero(d), s1 = s0, s2 = s0, s3 = s0;
    ForLanes(d, depth,
             [&, w0 = row(0), w1 = row(1), w2 = row(2), w3 = row(3)](auto lanes) HWY_ATTR {
               const auto values = lanes.Load(x);
               s0 = hn::MulAdd(values, lanes.Load(w0), s0);
               s1 = hn::MulAdd(values, lanes.Load(w1), s1);
               s2 = hn::MulAdd(values, lanes.Load(w2), s2);
               s3 = hn::MulAdd(values, lanes.Load(w3), s3);
             });
    const float dots[] = {hn::ReduceSum(d, s0), hn::ReduceSum(d, s1), hn::ReduceSum(d, s2),
                          hn::ReduceSum(d, s3)};
    for (size_t i = 0; i < 4 && j + i * quarter < count; ++i)
      sums[j + i * quarter] += scale * dots[i];
  }
}

template <class D>
HWY_NOINLINE void DotShare(const Share& share, Range /*next_cols*/, ScratchCursor scratch) {
  const D d;
  const Product& product = share.product;
  const DotScratch buffers(scratch, share.cols.size());
  for (size_t row = share.rows.begin; row < share.rows.end; ++row) {
    StartRow(d, share, row, buffers.sums);
    for (size_t i = 0; i < product.summed_items * product.term_count; ++i) {
      const Term& term = product.terms[i % product.term_count];
      const size_t item = share.item + i / product.term_count;
      for (size_t k = 0; k < term.a.cols(); k += DotScratch::kDepth) {
        const Range depth = {k, std::min(k + DotScratch::kDepth, term.a.cols())};
        const float* x = ReadRow(d, term.a, item, row, depth, buffers.x);
        const StoredMatrix stored = Stored(term.b, item, depth, share.cols);
        if (stored.blocks) {
          AddBlockDots(d, x, stored, term.scale, buffers.expanded, buffers.sums);
          continue;
        }
        const auto add_dots = [&](const AnyConstView& weights, size_t first) HWY_ATTR {
          WithElements(weights, 0, 0, [&](const auto* w) HWY_ATTR {
            AddDots(d, x, w, weights.stride(), depth.size(), weights.rows(), term.scale,
                    buffers.sums + first);
          });
        };
        ForExpanded(d, stored, DotScratch::kStripeRows, buffers.expanded, add_dots);
      }
    }
    Write(d, buffers.sums, Overwrite(share.out()), {row, share.cols.begin, share.cols.size()});
  }
}

// `Kernel` would compute the product if it had more rows. Its row unit keeps the costs of the two
// methods comparable, and its block of B says what the cache holds.
template <class Kernel, class D>
ShareMethod DotMethod(D /*d*/, const Product& product, size_t cache_bytes) {
  // Dots run once for each row, so with several rows the weights must stay in the cache.
  const size_t kept_per_col = product.out.view.rows() == 1 ? 1 : product.depth() + 1;
  return {.shape = {.row_unit = 2 * Kernel::kTileRows,
                    .col_unit = kFloatsPerLine,
                    .most_cols = std::min(Kernel::kBlocks.RoomForB(cache_bytes) / kept_per_col,
                                          Kernel::kBlocks.max_cols)},
          .run = &DotShare<D>};
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_DOTS_INL_H_
