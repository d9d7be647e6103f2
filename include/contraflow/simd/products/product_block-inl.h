// One worker's share of a product: packs a block of B into its own second-level cache, and runs the
// rows of A past it. The order of each sum depends on the depth alone.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/products/share-inl.h"
#include "contraflow/simd/products/tile-inl.h"
#include "contraflow/simd/products/transpose-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Cuts the depth of all terms into blocks, evenly within each term.
template <class Kernel>
class DepthBlocks {
 public:
  struct Step {
    const Term& term;
    size_t item;
    Range depth;
  };

  explicit DepthBlocks(const Product& product) : product_(product) {
    for (size_t i = 0; i < product.term_count; ++i) {
      per_item_ += Count(product.terms[i]);
      if (Count(product.terms[i]) != 0)
        most_words_ = std::max(most_words_, Length(product.terms[i]) / kPerWord<Kernel>);
    }
  }

  size_t size() const { return per_item_ * product_.summed_items; }
  size_t most_words() const { return most_words_; }

  Step operator[](size_t index) const {
    const Term* term = product_.terms.data();
    size_t block = index % per_item_;
    for (; block >= Count(*term); ++term) block -= Count(*term);
    const size_t length = Length(*term);
    return {.term = *term,
            .item = index / per_item_,
            .depth = {block * length, std::min((block + 1) * length, term->a.cols())}};
  }

 private:
  static size_t Count(const Term& term) {
    return DivideUp(term.a.cols(), Kernel::kBlocks.depth * kPerWord<Kernel>);
  }
  static size_t Length(const Term& term) {
    return RoundUp(DivideUp(term.a.cols(), Count(term)), kFloatsPerLine * kPerWord<Kernel>);
  }

  const Product& product_;
  size_t per_item_ = 0;
  size_t most_words_ = 1;
};

template <class Kernel, class D>
HWY_INLINE Panels PackB(D d, const StoredMatrix& b, bool transposed, size_t words,
                        const PackingScratch& buffers) {
  const size_t width = PanelWidth<Kernel>(d);
  const Panels panels = {.data = buffers.b, .depth_step = width, .panel_step = words * width};
  const size_t stripe = transposed ? kSquareSide : PackingScratch::kStripeRows;
  ForExpanded(d, b, stripe, buffers.expanded, [&](const AnyConstView& rows, size_t first) HWY_ATTR {
    Panels to = panels;
    if (transposed) {
      to.data = ColumnAt<Kernel>(d, panels, first);
      Kernel::PackRightTransposed(d, rows, to, buffers.transposing);
    } else {
      to.data += WordsFor<Kernel>(first) * width;
      Kernel::PackRight(d, rows, to);
    }
  });
  return panels;
}

template <class Kernel, class D>
HWY_INLINE Broadcasts PackA(D d, const StoredMatrix& a, bool transposed, size_t words,
                            const PackingScratch& buffers) {
  const AnyConstView elements = Expanded(d, a, buffers.expanded);
  if (transposed) return Kernel::PackLeftTransposed(d, elements, buffers.a);
  return Kernel::PackLeft(d, elements, buffers.a, OddLineStride(words, sizeof(float)));
}

// The rows of A that are packed at once.
template <class Kernel>
size_t RunRows(const Operand& a) {
  if (NeedsExpanding(a.stored)) return PackingScratch::kStripeRows;
  return a.transposed ? Kernel::kBlocks.run_rows : Kernel::kBlocks.run_rows / 2;
}

// One block of the depth. `block` has all but its operands, and `next_b` is packed afterwards.
template <class Kernel, class D>
void MultiplyStep(D d, const Share& share, const typename DepthBlocks<Kernel>::Step& step,
                  Block block, const AnyConstView& next_b, const PackingScratch& buffers) {
  const Term& term = step.term;
  const size_t item = share.item + step.item;
  block.words = WordsFor<Kernel>(step.depth.size());
  block.scale = term.scale;
  block.b = PackB<Kernel>(d, Stored(term.b, item, step.depth, share.cols), term.b.transposed,
                          block.words, buffers);

  const auto tiles = [&](size_t rows) HWY_ATTR { return CountTiles<Kernel>(d, rows, block.cols); };
  const size_t run = RunRows<Kernel>(term.a);
  const auto run_at = [&](size_t row) {
    return Range{std::min(row, share.rows.end), std::min(row + run, share.rows.end)};
  };
  Lookahead fetch_b(next_b, tiles(share.rows.size()));
  Upcoming::Storage spans;
  const AnyView out = block.out;
  const float* start = block.start;
  for (size_t row = share.rows.begin; row < share.rows.end; row += run) {
    const size_t done = row - share.rows.begin;
    block.a = PackA<Kernel>(d, Stored(term.a, item, run_at(row), step.depth), term.a.transposed,
                            block.words, buffers);
    block.rows = run_at(row).size();
    block.out = Part(out, {done, done + block.rows}, {0, block.cols});
    if (start != nullptr) block.start = start + done * block.start_stride;
    Lookahead fetch_a(Stored(term.a, item, run_at(row + run), step.depth).elements,
                      tiles(block.rows));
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
template <class Kernel, class D>
HWY_NOINLINE void MultiplyDepth(D d, const Share& share, Range next_cols,
                                const PackingScratch& buffers) {
  const Product& product = share.product;
  const DepthBlocks<Kernel> steps(product);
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
      share.Start(d, share.rows.begin + row, buffers.row);
      Convert(d, buffers.row, cols, first_sum + row * sums.stride());
    }
    block.start = first_sum;
    block.start_stride = sums.stride();
  } else if (!base.empty()) {
    block.start = reinterpret_cast<const float*>(base.address(share.rows.begin, share.cols.begin));
    block.start_stride = base.stride();
  } else if (!product.bias.empty()) {
    block.start = Read(d, product.bias, share.bias(), buffers.row);
  }

  for (size_t i = 0; i < steps.size(); ++i) {
    const bool last = i + 1 == steps.size();
    if (last && Kernel::Stores(out.type())) block.out = out;
    const auto next = steps[last ? 0 : i + 1];
    const StoredMatrix next_b =
        Stored(next.term.b, share.item + next.item, next.depth, last ? next_cols : share.cols);
    MultiplyStep<Kernel>(d, share, steps[i], block, next_b.elements, buffers);
    block.start = first_sum;
    block.start_stride = sums.stride();
  }
  for (size_t row = 0; block.out.data() != out.data() && row < rows; ++row)
    Write(d, first_sum + row * sums.stride(), Overwrite(out), {row, 0, cols});
}

template <class Kernel, class D>
void MultiplyShare(const Share& share, Range next_cols, ScratchCursor scratch) {
  const PackingScratch buffers(scratch, Kernel::kBlocks);
  const size_t rows = share.rows.size();
  const bool buffered = share.product.out.view.type() != ElementType::kF32;
  const size_t parts =
      buffered ? DivideUp(rows, Kernel::kBlocks.sums / RoundUp(share.cols.size(), kFloatsPerLine))
               : 1;
  Share part = share;
  for (size_t i = 0; i < parts; ++i) {
    part.rows = {share.rows.begin + rows * i / parts, share.rows.begin + rows * (i + 1) / parts};
    MultiplyDepth<Kernel>(D(), part, i + 1 == parts ? next_cols : share.cols, buffers);
  }
}

template <class Kernel, class D>
ShareMethod TileMethod(D d, const Product& product) {
  const size_t words = DepthBlocks<Kernel>(product).most_words();
  return {.row_unit = 2 * Kernel::kTileRows,
          .col_unit = PanelWidth<Kernel>(d),
          .most_cols = std::min(Kernel::kBlocks.packed_b / words, Kernel::kBlocks.max_cols),
          .run = &MultiplyShare<Kernel, D>};
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_
