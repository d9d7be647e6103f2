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
#include "contraflow/simd/products/pack-inl.h"
#include "contraflow/simd/products/tile-inl.h"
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

// The stored elements behind `rows` and `cols` of an operand.
inline AnyConstView Stored(const Operand& operand, size_t item, Range rows, Range cols) {
  const AnyConstView& view = operand.view;
  const AnyConstView moved(view.address(0, item * operand.step), view.type(), view.rows(),
                           view.cols(), view.stride());
  return operand.transposed ? Part(moved, cols, rows) : Part(moved, rows, cols);
}

// Cuts the depth of all terms into blocks, evenly within each term.
template <class Format>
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
        most_words_ = std::max(most_words_, Length(product.terms[i]) / Format::kPerWord);
    }
  }

  size_t size() const { return per_item_ * product_.summed_items; }
  size_t most_words() const { return most_words_; }

  Step operator[](size_t index) const {
    const Term* term = product_.terms.data();
    size_t block = index % per_item_;
    for (; block >= Count(*term); ++term) block -= Count(*term);
    const size_t length = Length(*term);
    return {
        *term, index / per_item_, {block * length, std::min((block + 1) * length, term->a.cols())}};
  }

 private:
  static size_t Count(const Term& term) {
    return DivideUp(term.a.cols(), GemmBlocks::kDepth * Format::kPerWord);
  }
  static size_t Length(const Term& term) {
    return RoundUp(DivideUp(term.a.cols(), Count(term)), 16 * Format::kPerWord);
  }

  const Product& product_;
  size_t per_item_ = 0;
  size_t most_words_ = 1;
};

struct PackingBuffers {
  explicit PackingBuffers(ScratchCursor& scratch)
      : b(scratch.Take(GemmBlocks::kPackedB)),
        a(scratch.Take(GemmBlocks::kPackedA)),
        transposing(scratch.Take(GemmBlocks::kStaging)) {}

  float *b, *a, *transposing;
};

// One block of the depth. `block` has all but its operands, and `next_b` is packed afterwards.
template <class Format, class D>
void MultiplyStep(D d, const Share& share, const typename DepthBlocks<Format>::Step& step,
                  Block block, const AnyConstView& next_b, const PackingBuffers& buffers) {
  const Term& term = step.term;
  const size_t item = share.item + step.item;
  block.words = DivideUp(step.depth.size(), Format::kPerWord);
  block.scale = term.scale;
  block.b = {buffers.b, PanelWidth(d), block.words * PanelWidth(d)};
  const AnyConstView b = Stored(term.b, item, step.depth, share.cols);
  term.b.transposed ? AlongRowsAsColumns<Format>(d, b, block.b, buffers.transposing)
                    : DownColumns<Format>(d, b, block.b);

  const auto tiles = [&](size_t rows) HWY_ATTR { return CountTiles(d, rows, block.cols); };
  const size_t run = term.a.transposed ? GemmBlocks::kRunRows : GemmBlocks::kRunRows / 2;
  const auto run_at = [&](size_t row) {
    return Range{std::min(row, share.rows.end), std::min(row + run, share.rows.end)};
  };
  Lookahead fetch_b(next_b, tiles(share.rows.size()));
  Upcoming::Storage spans;
  const AnyView out = block.out;
  const float* start = block.start;
  for (size_t row = share.rows.begin; row < share.rows.end; row += run) {
    const AnyConstView a = Stored(term.a, item, run_at(row), step.depth);
    const size_t done = row - share.rows.begin;
    block.a = term.a.transposed ? DownColumnsAsRows<Format>(d, a, buffers.a)
                                : AlongRows<Format>(d, a, buffers.a, RoundUp(block.words, 16) | 16);
    block.rows = run_at(row).size();
    block.out = Part(out, {done, done + block.rows}, {0, block.cols});
    if (start != nullptr) block.start = start + done * block.start_stride;
    Lookahead fetch_a(Stored(term.a, item, run_at(row + run), step.depth), tiles(block.rows));
    Multiply<Format>(d, block, [&](size_t tile_row, size_t col) HWY_ATTR {
      Upcoming upcoming(spans);
      if (col * SizeOf(block.out.type()) % Upcoming::kSpanBytes == 0)
        upcoming.AddRows(block.out.address(tile_row, col),
                         std::min(GemmBlocks::kTileRows, block.rows - tile_row),
                         block.out.stride() * SizeOf(block.out.type()));
      fetch_a.AddShare(upcoming);
      fetch_b.AddShare(upcoming);
      return upcoming;
    });
  }
}

// `next_cols` are those that this worker takes next, if any.
template <class Format, class D>
HWY_NOINLINE void MultiplyShare(D d, const Share& share, Range next_cols, ScratchCursor scratch) {
  const Product& product = share.product;
  const DepthBlocks<Format> steps(product);
  const PackingBuffers buffers(scratch);
  const size_t rows = share.rows.size(), cols = share.cols.size();
  const AnyView out = Part(share.out(), share.rows, share.cols);
  const AnyView sums = out.type() == ElementType::kF32 ? out
                                                       : FloatRows(scratch.Take(GemmBlocks::kSums),
                                                                   rows, cols, RoundUp(cols, 16));
  auto* first_sum = reinterpret_cast<float*>(sums.data());
  float* buffer = scratch.Take(cols);

  // The tile can add one f32 matrix or row by itself. Anything more is summed beforehand.
  Block block = {{}, {}, rows, cols, 0, sums};
  const AnyConstView base = share.base();
  if (steps.size() == 0 ||
      (!base.empty() && (!product.bias.empty() || base.type() != ElementType::kF32))) {
    for (size_t row = 0; row < rows; ++row) {
      share.Start(d, share.rows.begin + row, buffer);
      Convert(d, buffer, cols, first_sum + row * sums.stride());
    }
    block.start = first_sum;
    block.start_stride = sums.stride();
  } else if (!base.empty()) {
    block.start = reinterpret_cast<const float*>(base.address(share.rows.begin, share.cols.begin));
    block.start_stride = base.stride();
  } else if (!product.bias.empty()) {
    block.start = Read(d, product.bias, share.bias(), buffer);
  }

  for (size_t i = 0; i < steps.size(); ++i) {
    const bool last = i + 1 == steps.size();
    if (last && out.type() == ElementType::kBF16) block.out = out;
    const auto next = steps[last ? 0 : i + 1];
    MultiplyStep<Format>(
        d, share, steps[i], block,
        Stored(next.term.b, share.item + next.item, next.depth, last ? next_cols : share.cols),
        buffers);
    block.start = first_sum;
    block.start_stride = sums.stride();
  }
  for (size_t row = 0; block.out.data() != out.data() && row < rows; ++row)
    Write(d, first_sum + row * sums.stride(), Overwrite(out), {row, 0, cols});
}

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

// Decoding multiplies a few rows by transposed weights. Each weight is used once or twice, so
// packing it would only cost time.
inline bool TakesDots(const Product& product) {
  return product.out.view.rows() <= GemmBlocks::kFewRows &&
         std::all_of(product.terms.data(), product.terms.data() + product.term_count,
                     [](const Term& term) { return !term.a.transposed && term.b.transposed; });
}

template <class D>
HWY_NOINLINE void DotShare(D d, const Share& share, ScratchCursor scratch) {
  constexpr size_t kDepth = 16 * 1024;
  const Product& product = share.product;
  const size_t cols = share.cols.size();
  float* sums = scratch.Take(cols);
  float* buffer = scratch.Take(kDepth);
  for (size_t row = share.rows.begin; row < share.rows.end; ++row) {
    share.Start(d, row, sums);
    for (size_t i = 0; i < product.summed_items * product.term_count; ++i) {
      const Term& term = product.terms[i % product.term_count];
      const size_t item = share.item + i / product.term_count;
      for (size_t k = 0; k < term.a.cols(); k += kDepth) {
        const Range depth = {k, std::min(k + kDepth, term.a.cols())};
        const float* x =
            Read(d, Stored(term.a, item, {row, row + 1}, depth), {0, 0, depth.size()}, buffer);
        WithElements(Stored(term.b, item, depth, share.cols), 0, 0, [&](const auto* w) HWY_ATTR {
          AddDots(d, x, w, term.b.view.stride(), depth.size(), cols, term.scale, sums);
        });
      }
    }
    Write(d, sums, Overwrite(share.out()), {row, share.cols.begin, cols});
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_PRODUCT_BLOCK_INL_H_
