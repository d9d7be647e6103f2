// One worker's share of a product: packs a block of B into its own second-level cache, and runs the
// rows of A past it. The order of each sum depends on the depth alone.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/products/dots-inl.h"
#include "contraflow/simd/products/share-inl.h"
#include "contraflow/simd/products/tile-inl.h"
#include "contraflow/simd/products/transpose-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// `Kernel` multiplies the terms of a product, and `Rounded` those that are in int8.
template <class Kernel, class Rounded, class Function>
HWY_INLINE auto WithKernelOf(const Term& term, const Function& function) {
  if constexpr (!std::is_same_v<Kernel, Rounded>) {
    if (term.a.int8 != nullptr) return function(Rounded());
  }
  return function(Kernel());
}

// The blocks of the depth of all terms, one after another.
template <class Kernel, class Rounded>
class Steps {
 public:
  Steps(const Product& product, size_t item) : product_(product), item_(item) {
    for (size_t i = 0; i < product.term_count; ++i) {
      const Term& term = product.terms[i];
      if (i != 0 && RiderOf(i - 1) != nullptr) continue;
      cuts_[i] = WithKernelOf<Kernel, Rounded>(
          term, [&](auto kernel) { return kernel.Cut(term.depth()); });
      per_item_ += cuts_[i].count();
    }
  }

  size_t size() const { return per_item_ * product_.summed_items; }
  // Whose block of B fits its buffer and a cache of `cache_bytes`, at every step.
  size_t MostColumns(size_t cache_bytes) const {
    size_t most = BlockSizes::kMostColumns;
    for (size_t i = 0; i < product_.term_count; ++i) {
      if (cuts_[i].count() == 0) continue;
      const Term& term = product_.terms[i];
      WithKernelOf<Kernel, Rounded>(term, [&](auto kernel) {
        const size_t room = kernel.kBlocks.RoomForB(cache_bytes);
        most =
            std::min({most, kernel.MostColumns(term), room / kernel.PanelWords(cuts_[i].length())});
      });
    }
    return most;
  }

  Step operator[](size_t index) const {
    size_t term = 0, block = index % per_item_;
    for (; block >= cuts_[term].count(); ++term) block -= cuts_[term].count();
    return {.term = product_.terms[term],
            .item = item_ + index / per_item_,
            .block = block,
            .depth = cuts_[term][block],
            .rider = block == 0 ? RiderOf(term) : nullptr};
  }

 private:
  const Term* RiderOf(size_t term) const {
    if constexpr (!std::is_same_v<Kernel, Rounded>) {
      const Term* next = product_.terms.data() + term + 1;
      if (term + 1 < product_.term_count && Rounded::Carries(product_.terms[term], *next))
        return next;
    }
    return nullptr;
  }

  const Product& product_;
  size_t item_;
  std::array<DepthCut, Product::kMaxTerms> cuts_;
  size_t per_item_ = 0;
};

// `block` has all but its operands, and `next_b` is packed afterwards.
template <class Kernel, class D>
HWY_NOINLINE void MultiplyStep(D d, const Share& share, const Step& step, Block block,
                               const AnyConstView& next_b, ScratchCursor scratch) {
  const PackingScratch buffers(scratch, Kernel::kBlocks);
  block.words = Kernel::Words(step.depth.size());
  block.scale = step.term.scale;
  block.b = Kernel::PackB(d, step, share.cols, buffers);

  const auto tiles = [&](size_t rows) HWY_ATTR { return CountTiles<Kernel>(d, rows, block.cols); };
  const size_t run = Kernel::RunRows(step.term.a);
  const auto run_at = [&](size_t row) {
    return Range{std::min(row, share.rows.end), std::min(row + run, share.rows.end)};
  };
  Lookahead fetch_b(next_b, tiles(share.rows.size()));
  Upcoming::Storage spans;
  const AnyView out = block.out;
  const float* start = block.start;
  for (size_t row = share.rows.begin; row < share.rows.end; row += run) {
    const size_t done = row - share.rows.begin;
    block.a = Kernel::PackA(d, step, run_at(row), buffers);
    if (step.rider != nullptr)
      block.rider = Part(step.rider->a.stored.elements, run_at(row), {0, step.rider->depth()});
    block.rows = run_at(row).size();
    block.out = Part(out, {done, done + block.rows}, {0, block.cols});
    if (start != nullptr) block.start = start + done * block.start_stride;
    Lookahead fetch_a(step.MemoryOfA(run_at(row + run)), tiles(block.rows));
    Multiply<Kernel>(d, block, [&](size_t tile_row, size_t col) HWY_ATTR {
      Upcoming upcoming(spans);
      if (col * SizeOf(block.out.type()) % Upcoming::kSpanBytes == 0)
        upcoming.AddRows(block.out.address(tile_row, col),
                         std::min(Kernel::kTileRows, block.rows - tile_row),
                         block.out.stride() * SizeOf(block.out.type()));
      fetch_a.AddShare(upcoming);
      fetch_b.AddShare(upcoming);
      return upcoming;
    });
  }
}

// Takes `share` through the whole depth. Unless the output is f32, it must fit the buffer of sums.
template <class Kernel, class Rounded, class D>
HWY_NOINLINE void MultiplyDepth(D d, const Share& share, Range next_cols, ScratchCursor scratch) {
  ScratchCursor cursor = scratch;
  const PackingScratch buffers(cursor, Kernel::kBlocks);
  const Product& product = share.product;
  const Steps<Kernel, Rounded> steps(product, share.item);
  const size_t rows = share.rows.size(), cols = share.cols.size();
  const AnyView out = Part(share.out(), share.rows, share.cols);
  const AnyView sums = out.type() == ElementType::kF32
                           ? out
                           : FloatRows(buffers.sums, rows, cols, RoundUp(cols, kFloatsPerLine));
  auto* first_sum = reinterpret_cast<float*>(sums.data());

  // The tile can add one f32 matrix or row by itself. Anything more is summed beforehand.
  Block block = {.rows = rows, .cols = cols, .out = sums};
  const AnyConstView base = share.base();
  if (steps.size() == 0 ||
      (!base.empty() && (!product.bias.empty() || base.type() != ElementType::kF32))) {
    for (size_t row = 0; row < rows; ++row) {
      StartRow(d, share, share.rows.begin + row, buffers.row);
      Convert(d, buffers.row, cols, first_sum + row * sums.stride());
    }
    block.start = first_sum;
    block.start_stride = sums.stride();
  } else if (!base.empty()) {
    block.start = reinterpret_cast<const float*>(base.address(share.rows.begin, share.cols.begin));
    block.start_stride = base.stride();
  } else if (!product.bias.empty()) {
    block.start = Read(d, product.bias, BiasOf(share), buffers.row);
  }

  for (size_t i = 0; i < steps.size(); ++i) {
    const bool last = i + 1 == steps.size();
    const Step step = steps[i];
    const AnyConstView next_b =
        last ? steps[0].MemoryOfB(next_cols) : steps[i + 1].MemoryOfB(share.cols);
    WithKernelOf<Kernel, Rounded>(step.term, [&](auto kernel) HWY_ATTR {
      if (last && kernel.Stores(out.type())) block.out = out;
      MultiplyStep<decltype(kernel)>(d, share, step, block, next_b, scratch);
    });
    block.start = first_sum;
    block.start_stride = sums.stride();
  }
  for (size_t row = 0; block.out.data() != out.data() && row < rows; ++row)
    Write(d, first_sum + row * sums.stride(), Overwrite(out), {row, 0, cols});
}

// The few rows that int8 should spare are computed again in f32, while the weights are in the
// cache.
template <class D>
void RedoSparedRows(const Share& share, ScratchCursor scratch) {
  const Int8Operand* x = share.product.terms[0].a.int8;
  if (x == nullptr || !x->spares_outliers) return;
  for (size_t row = share.rows.begin; row < share.rows.end; ++row) {
    if (x->spared[row])
      DotShare<D>({share.product, share.item, {row, row + 1}, share.cols}, {}, scratch);
  }
}

template <class Kernel, class Rounded, class D>
void MultiplyShare(const Share& share, Range next_cols, ScratchCursor scratch) {
  const size_t rows = share.rows.size();
  const bool buffered = share.product.out.view.type() != ElementType::kF32;
  const size_t parts =
      buffered ? DivideUp(rows, BlockSizes::kSums / RoundUp(share.cols.size(), kFloatsPerLine)) : 1;
  Share part = share;
  for (size_t i = 0; i < parts; ++i) {
    part.rows = {share.rows.begin + rows * i / parts, share.rows.begin + rows * (i + 1) / parts};
    MultiplyDepth<Kernel, Rounded>(D(), part, i + 1 == parts ? next_cols : share.cols, scratch);
  }
  if constexpr (!std::is_same_v<Kernel, Rounded>) RedoSparedRows<D>(share, scratch);
}

template <class Kernel, class Rounded, class D>
ShareMethod TileMethod(D d, const Product& product, size_t cache_bytes) {
  const Term& first = product.terms[0];
  const bool repacks_a =
      WithKernelOf<Kernel, Rounded>(first, [&](auto kernel) { return kernel.RepacksA(first); });
  // A tall output has the smaller B to pack again, and the row ops around it also split it by rows.
  const bool is_tall =
      product.out.view.rows() >= product.out.view.cols() && first.a.int8 == nullptr;
  return {.shape = {.row_unit = 2 * Kernel::kTileRows,
                    .col_unit = PanelWidth<Kernel>(d),
                    .most_cols = Steps<Kernel, Rounded>(product, 0).MostColumns(cache_bytes),
                    .wide = repacks_a || is_tall},
          .run = &MultiplyShare<Kernel, Rounded, D>};
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_
