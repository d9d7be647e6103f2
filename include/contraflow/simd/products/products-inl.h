// Shares a list of products among the workers. Their outputs are laid end to end, a block of
// columns after another, and that line is cut into tasks of falling size: long ones pack little
// twice, and short ones even out the finish. The depth is never split, so no cut changes a bit.
//
//   for each task, in parallel                               Run
//     for each product, item and block of columns in it      ProductLayout::Run
//       for each part of the rows whose f32 sums fit         MultiplyShare
//         for each term and block of its depth               MultiplyDepth
//           pack B [depth, columns], for the L2 cache        MultiplyStep
//           for each run of rows
//             pack A [run, depth], unless it can be read where it lies
//             for each tile's height of rows, in L1          Multiply
//               for each panel of B                          MultiplyRows
//                 for each word of the depth                 RunTile
//                   sums += A's word * B's vectors           Kernel::MulAdd
//                 out = start + scale * sums                 Kernel::StoreTile
//
// For a product of few rows, DotShare replaces everything from the third line on.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/products/dots-inl.h"
#include "contraflow/simd/products/kernel_list-inl.h"
#include "contraflow/simd/products/product_block-inl.h"
#include "contraflow/simd/products/share-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Where one product lies on the line. Positions count multiply-adds, roughly.
class ProductLayout {
 public:
  ProductLayout() = default;

  ProductLayout(const Product& product, const ShareMethod& method)
      : product_(&product), method_(method), row_units_(DivideUp(rows(), method.row_unit)) {}

  uint64_t cost() const { return product_->separate_items * padded_cols() * column_cost(); }

  // Cuts the columns into blocks that suit tasks of `task_cost`.
  void CutColumns(double task_cost, size_t workers, bool several_rounds) {
    // Square tasks pack the least.
    const double area = task_cost / static_cast<double>(element_cost());
    // Fewer rows than a unit cost as much as one, and only their columns can be shared out.
    const auto height = static_cast<double>(std::max(rows(), method_.row_unit));
    const auto square = static_cast<size_t>(std::max(std::sqrt(area), area / height));
    const size_t widest = std::min(method_.most_cols, square);
    col_units_ = DivideUp(cols(), method_.col_unit);
    blocks_ = DivideUp(col_units_, std::max<size_t>(widest / method_.col_unit, 1));
    // Cuts then fall between blocks, where nothing is packed twice.
    if (blocks_ > 1 && (!method_.packs || 2 * blocks_ > workers))
      blocks_ = std::min(col_units_, RoundUp(blocks_, workers));
    // Cuts between columns are coarse, so there must be many, and later tasks to even them out.
    keeps_rows_together_ = method_.costly_b && several_rounds && col_units_ >= 6 * workers;
  }

  // Computes the units that start in [begin, end), counted from this product's start.
  void Run(uint64_t begin, uint64_t end, ScratchCursor scratch) const {
    const uint64_t per_column = column_cost(), per_item = padded_cols() * per_column;
    for (size_t item = begin / per_item; item * per_item < end; ++item) {
      for (size_t block = 0; block < blocks_; ++block) {
        const Range columns = Columns(block);
        const uint64_t from = item * per_item + columns.begin * per_column;
        const uint64_t to =
            item * per_item + (block + 1 == blocks_ ? padded_cols() : columns.end) * per_column;
        if (to <= begin || from >= end) continue;
        const Share share = ShareOf(item, columns, std::max(begin, from) - from,
                                    std::min(end, to) - from, to - from);
        const Range next = to < end && block + 1 < blocks_ ? Columns(block + 1) : Range{};
        if (!share.rows.empty() && !share.cols.empty()) method_.run(share, next, scratch);
      }
    }
  }

 private:
  size_t rows() const { return product_->out.view.rows(); }
  size_t cols() const { return product_->out.view.cols(); }
  size_t padded_cols() const { return RoundUp(cols(), 32); }
  // Even a shallow product has to write its result.
  uint64_t element_cost() const { return product_->depth() + 32; }
  uint64_t column_cost() const { return row_units_ * method_.row_unit * element_cost(); }

  // The part [begin, end) of a block of `columns` that takes `cost` in all.
  Share ShareOf(size_t item, Range columns, uint64_t begin, uint64_t end, uint64_t cost) const {
    Share share = {.product = *product_, .item = item, .rows = {0, rows()}, .cols = columns};
    const auto row_at = [&](uint64_t position) {
      return std::min<size_t>(rows(), DivideUp(position, cost / row_units_) * method_.row_unit);
    };
    const auto nearest_col = [&](uint64_t position) {
      const size_t units =
          (position * DivideUp(columns.size(), method_.col_unit) + cost / 2) / cost;
      return std::min(columns.end, columns.begin + units * method_.col_unit);
    };
    if (keeps_rows_together_) {
      share.cols = {nearest_col(begin), nearest_col(end)};
    } else {
      share.rows = {row_at(begin), row_at(end)};
    }
    return share;
  }

  Range Columns(size_t block) const {
    return {col_units_ * block / blocks_ * method_.col_unit,
            std::min(col_units_ * (block + 1) / blocks_ * method_.col_unit, cols())};
  }

  const Product* product_ = nullptr;
  ShareMethod method_;
  size_t row_units_ = 0, col_units_ = 0, blocks_ = 0;
  bool keeps_rows_together_ = false;
};

// Each round gives every worker one task.
class TaskCuts {
 public:
  TaskCuts(uint64_t total, size_t outputs, size_t workers)
      : total_(total), width_(std::clamp<size_t>(total / kLeastTask, 1, workers)) {
    // A further cut packs a block again. That pays for many outputs, or among many workers, where
    // some are sure to be late.
    if (width_ == 1 || total / width_ < 6 * kLeastTask) return;
    if (outputs / width_ > size_t{160} * 1024 || width_ > 4) rounds_ = 2;
    if (outputs / width_ > size_t{2048} * 1024 || (width_ > 16 && total / width_ > 64 * kLeastTask))
      rounds_ = 3;
  }

  size_t tasks() const { return width_ * rounds_; }
  double longest() const { return static_cast<double>(Begin(1)); }

  uint64_t Begin(size_t task) const {
    if (task == tasks()) return total_;
    const double* ends = kRoundEnds[rounds_ - 1] + task / width_;
    const double along = static_cast<double>(task % width_) / static_cast<double>(width_);
    return static_cast<uint64_t>(static_cast<double>(total_) *
                                 (ends[0] + along * (ends[1] - ends[0])));
  }

 private:
  static constexpr uint64_t kLeastTask = 1 << 18;  // a few microseconds
  static constexpr double kRoundEnds[3][4] = {{0, 1}, {0, 0.85, 1}, {0, 0.76, 0.94, 1}};

  uint64_t total_;
  size_t width_, rounds_ = 1;
};

template <class Rounded, class D>
ShareMethod MethodFor(D d, Context& ctx, const Product& product) {
  return ChosenKernel(ctx, product.precision).Visit([&]<class Kernel>(Kernel) HWY_ATTR {
    if (TakesDots(product)) return DotMethod<Kernel>(d, product);
    return TileMethod<Kernel, std::conditional_t<std::is_void_v<Rounded>, Kernel, Rounded>>(
        d, product);
  });
}

// `Rounded` is the kernel for terms in int8. Callers without such terms leave it out, and so do
// not compile it.
template <class Rounded = void, class D>
HWY_NOINLINE void RunProducts(D d, Context& ctx, std::span<const Product> products) {
  std::array<ProductLayout, ProductsArgs::kMaxProducts> layouts;
  std::array<uint64_t, ProductsArgs::kMaxProducts + 1> starts = {};
  size_t count = 0, outputs = 0;
  for (const Product& product : products) {
    if (!product.out.wanted() || product.out.view.empty() || product.separate_items == 0) continue;
    layouts[count] = ProductLayout(product, MethodFor<Rounded>(d, ctx, product));
    starts[count + 1] = starts[count] + layouts[count].cost();
    outputs += product.out.view.size() * product.separate_items;
    ++count;
  }
  if (count == 0) return;
  const TaskCuts cuts(starts[count], outputs, ctx.threads());
  for (size_t i = 0; i < count; ++i)
    layouts[i].CutColumns(cuts.longest(), ctx.threads(), cuts.tasks() > ctx.threads());
  ctx.ParallelFor(cuts.tasks(), [&](size_t task, size_t worker) HWY_ATTR {
    for (size_t i = 0; i < count; ++i) {
      const uint64_t begin = std::max(cuts.Begin(task), starts[i]),
                     end = std::min(cuts.Begin(task + 1), starts[i + 1]);
      if (begin < end)
        layouts[i].Run(begin - starts[i], end - starts[i], WorkerScratch(ctx, worker));
    }
  });
}

template <class D>
void Run(D d, Context& ctx, const ProductsArgs& args) {
  RunProducts(d, ctx, args.products);
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_
