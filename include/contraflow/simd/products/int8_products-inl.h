// Products in int8. One parallel region rounds the activations, each once however many products
// take it. The products then run as any others do, with the int8 kernel for their rounded terms.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_INT8_PRODUCTS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_INT8_PRODUCTS_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_INT8_PRODUCTS_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_INT8_PRODUCTS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/simd/args/int8_products.h"
#include "contraflow/simd/products/int8_kernel-inl.h"
#include "contraflow/simd/products/products-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

inline float* WordsAt(const Int8Operand& operand, size_t row, Range depth, size_t block) {
  return reinterpret_cast<float*>(operand.words.address(row, Int8BlockWords(depth, block).begin));
}

// Language models give a few tokens, such as a text's first, an activation that dwarfs all others.
// Its rounding errors would swamp the rest of the row, and most gradients depend on that row.
template <class D>
bool HasMassiveElement(D d, const AnyConstView& x, size_t row) {
  constexpr size_t kTimesTheMean = 256;
  if (x.cols() <= kTimesTheMean) return false;
  auto largest = hn::Zero(d), sum = hn::Zero(d);
  WithElements(x, row, 0, [&](const auto* from) HWY_ATTR {
    ForLanes(d, x.cols(), [&](auto lanes) HWY_ATTR {
      const auto size = hn::Abs(lanes.Load(from));
      largest = hn::Max(largest, size);
      sum = hn::Add(sum, size);
    });
  });
  // In wide rows it must also be an eighth of the sum, or too many rows would be slow.
  const float share = std::max(kTimesTheMean / static_cast<float>(x.cols()), 1.0f / 8);
  return hn::ReduceMax(d, largest) > share * hn::ReduceSum(d, sum);
}

// Some tokens of an operand whose depth is its width.
template <class D>
void RoundAlongWidth(D d, const Int8Operand& operand, Range tokens, ScratchCursor scratch) {
  const PackingScratch buffers(scratch, Int8Blocks());
  const DepthCut cut = Int8Cut(operand.depth);
  constexpr size_t kTogether = 4;  // rows that stay in the cache for the second look
  for (size_t first = tokens.begin; first < tokens.end; first += kTogether) {
    const Range rows = {first, std::min(first + kTogether, tokens.end)};
    for (size_t block = 0; block < cut.count(); ++block) {
      RoundRows(d, Part(operand.source, rows, cut[block]), operand.side, buffers.rotated(),
                WordsAt(operand, first, cut[block], block), operand.words.stride());
    }
    for (size_t row = rows.begin; operand.spares_outliers && row < rows.end; ++row)
      operand.spared[row] = HasMassiveElement(d, operand.source, row);
  }
}

// Some columns of an operand whose depth is its tokens: all, or those in `picked`.
template <class D>
void RoundAlongTokens(D d, const Int8Operand& operand, Range cols, const size_t* picked,
                      ScratchCursor scratch) {
  const PackingScratch buffers(scratch, Int8Blocks());
  const DepthCut cut = Int8Cut(operand.depth);
  for (size_t block = 0; block < cut.count(); ++block) {
    const Range depth = cut[block];
    for (size_t col = cols.begin; col < cols.end; col += kInt8StripColumns) {
      const AnyConstView strip = Part(operand.source, {0, operand.source.rows()},
                                      {col, std::min(col + kInt8StripColumns, cols.end)});
      ColumnRounder<D> rounder(strip.cols(), buffers.rotated());
      for (size_t row = depth.begin; row < depth.end; row += kGroupDepth)
        rounder.AddGroup(strip, {row, std::min(row + kGroupDepth, depth.end)}, picked);
      rounder.Round(operand.side, buffers.b, kInt8StripColumns);
      float* to = WordsAt(operand, col, depth, block);
      for (size_t word = 0; word < Int8Words(depth.size()) + kUsedTrailerWords;
           word += kSquareSide) {
        Transpose(d, buffers.b + word * kInt8StripColumns, kInt8StripColumns, kSquareSide,
                  strip.cols(), to + word, operand.words.stride());
      }
    }
  }
}

// The operands must have their words and their depth.
template <class D>
HWY_NOINLINE void RoundOperands(D d, Context& ctx, std::span<const Int8Operand> operands,
                                const size_t* picked_tokens) {
  const auto rows_per_task = [&](const Int8Operand& operand) {
    const size_t rows = RowsPerTask(operand.rows(), operand.depth / 4, ctx.threads());
    return operand.along_tokens ? RoundUp(rows, kInt8StripColumns) : rows;
  };
  const auto tasks = [&](const Int8Operand& operand) {
    return DivideUp(operand.rows(), rows_per_task(operand));
  };
  size_t total = 0;
  for (const Int8Operand& operand : operands) total += tasks(operand);
  ctx.ParallelFor(total, [&](size_t task, size_t worker) HWY_ATTR {
    const Int8Operand* operand = operands.data();
    for (; task >= tasks(*operand); ++operand) task -= tasks(*operand);
    const size_t step = rows_per_task(*operand);
    const Range rows = {task * step, std::min(operand->rows(), (task + 1) * step)};
    if (operand->along_tokens) {
      RoundAlongTokens(d, *operand, rows, picked_tokens, WorkerScratch(ctx, worker));
    } else {
      RoundAlongWidth(d, *operand, rows, WorkerScratch(ctx, worker));
    }
  });
}

// Stops at the first vector that is not zero, which is usually the first.
template <class D>
bool IsZeroRow(D d, const AnyConstView& view, size_t row) {
  const hn::RebindToSigned<D> di;
  bool zero = true;
  WithElements(view, row, 0, [&](const auto* from) HWY_ATTR {
    for (size_t col = 0; zero && col < view.cols(); col += hn::Lanes(d)) {
      const Lanes<D, true> lanes = {col, std::min(hn::Lanes(d), view.cols() - col)};
      zero = hn::AllTrue(di, hn::Eq(hn::BitCast(di, hn::Abs(lanes.Load(from))), hn::Zero(di)));
    }
  });
  return zero;
}

// Lists the tokens that have a gradient, and returns their number. Padding and ignored rows have
// none, and a rotation would spread their values to the other rows.
template <class D>
size_t PickTokens(D d, std::span<const Int8Operand> operands, size_t tokens, size_t* picked) {
  size_t count = 0;
  for (size_t token = 0; token < tokens; ++token) {
    const auto has_gradient = [&](const Int8Operand& dy) HWY_ATTR {
      return dy.along_tokens && dy.side == Side::kLeft && !IsZeroRow(d, dy.source, token);
    };
    if (std::ranges::any_of(operands, has_gradient)) picked[count++] = token;
  }
  return count;
}

template <class D>
void RunInt8Products(D d, Context& ctx, std::span<const Product> products) {
  WithInt8Kernel(ctx,
                 [&]<class Kernel>(Kernel) HWY_ATTR { RunProducts<Kernel>(d, ctx, products); });
}

template <class D>
void Run(D d, Context& ctx, const Int8ProductsArgs& args) {
  size_t* picked = TakeShared(ctx, args).picked_tokens;
  const size_t tokens = PickTokens(d, args.operands, args.tokens(), picked);
  for (Int8Operand& operand : args.operands) {
    if (operand.along_tokens) operand.depth = tokens;
  }
  RoundOperands(d, ctx, args.operands, picked);
  RunInt8Products(d, ctx, args.products.products);
}

template <class D>
void Run(D d, Context& ctx, const RoundWeightsArgs& args) {
  Term term = {.a = {}, .b = args.weights};
  term.b.kept = &args.strips;
  const DepthCut cut = Int8Cut(term.b.rows());
  const size_t share = std::max(PanelWidth<Int8Kernel<kHasInt8Dot>>(d), kInt8StripColumns);
  ForRanges(ctx, term.b.cols(), share, [&](Range cols, ScratchCursor scratch) HWY_ATTR {
    const PackingScratch buffers(scratch, Int8Blocks());
    for (size_t block = 0; block < cut.count(); ++block)
      Int8Kernel<kHasInt8Dot>::Keep(
          d, {.term = term, .item = 0, .block = block, .depth = cut[block]}, cols, buffers);
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_INT8_PRODUCTS_INL_H_
