// Shares a list of products among the workers. Their outputs are laid end to end, a block of
// columns after another, and that line is cut into tasks of falling size: long ones pack little
// twice, and short ones even out the finish. The depth is never split, so no cut changes a bit.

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

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/products/product_block-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Where one product lies on the line. Positions count multiply-adds, roughly.
class ProductLayout {
 public:
  ProductLayout() = default;

  template <class D>
  ProductLayout(D d, Context& ctx, const Product& product, double task_cost)
      : product_(&product), dots_(TakesDots(product)), panel_(dots_ ? 16 : PanelWidth(d)) {
    const size_t rows = product.out.view.rows();
    size_t words = 1;
    WithFormat(ctx, product.narrow, [&](auto format) HWY_ATTR {
      words = DepthBlocks<decltype(format)>(product).most_words();
    });
    // Dots run once for each row, so their weights must stay in the cache too.
    if (dots_) words = rows == 1 ? 1 : product.depth() + 1;
    // Square tasks pack the least.
    const double area = task_cost / static_cast<double>(ElementCost(product));
    const auto square =
        static_cast<size_t>(std::max(std::sqrt(area), area / static_cast<double>(rows)));
    const size_t widest = std::min({kPackedWords / words, GemmBlocks::kMaxCols, square});
    panels_ = DivideUp(product.out.view.cols(), panel_);
    blocks_ = DivideUp(panels_, std::max<size_t>(widest / panel_, 1));
    // Cuts then fall between blocks, where nothing is packed twice.
    if (blocks_ > 1 && (dots_ || 2 * blocks_ > ctx.threads()))
      blocks_ = std::min(panels_, RoundUp(blocks_, ctx.threads()));
  }

  static uint64_t Cost(const Product& product) {
    if (!product.out.wanted() || product.out.view.empty()) return 0;
    return product.separate_items * PaddedCols(product) * RowUnits(product) * kRowUnit *
           ElementCost(product);
  }

  // Computes the units that start in [begin, end), counted from this product's start.
  template <class D>
  void Run(D d, Context& ctx, uint64_t begin, uint64_t end, ScratchCursor scratch) const {
    const Product& product = *product_;
    const size_t units = RowUnits(product);
    const uint64_t column_cost = units * kRowUnit * ElementCost(product);
    const uint64_t item_cost = PaddedCols(product) * column_cost;
    for (size_t item = begin / item_cost; item * item_cost < end; ++item) {
      for (size_t block = 0; block < blocks_; ++block) {
        const Range cols = Columns(block);
        const uint64_t from = item * item_cost + cols.begin * column_cost;
        const uint64_t to = item * item_cost +
                            (block + 1 == blocks_ ? PaddedCols(product) : cols.end) * column_cost;
        if (to <= begin || from >= end) continue;
        const auto row_at = [&](uint64_t position) {
          return std::min(
              product.out.view.rows(),
              kRowUnit * DivideUp(std::clamp(position, from, to) - from, (to - from) / units));
        };
        const Range next = to < end && block + 1 < blocks_ ? Columns(block + 1) : Range{};
        RunShare(d, ctx, {product, item, {row_at(begin), row_at(end)}, cols}, next, scratch);
      }
    }
  }

 private:
  static constexpr size_t kPackedWords = GemmBlocks::kPackedB / (HWY_MAX_BYTES >= 64 ? 1 : 2);
  static constexpr size_t kRowUnit = 2 * GemmBlocks::kTileRows;

  // Even a shallow product has to write its result.
  static uint64_t ElementCost(const Product& product) { return product.depth() + 32; }
  static size_t PaddedCols(const Product& product) { return RoundUp(product.out.view.cols(), 32); }
  static size_t RowUnits(const Product& product) {
    return DivideUp(product.out.view.rows(), kRowUnit);
  }

  Range Columns(size_t block) const {
    return {panels_ * block / blocks_ * panel_,
            std::min(panels_ * (block + 1) / blocks_ * panel_, product_->out.view.cols())};
  }

  template <class D>
  void RunShare(D d, Context& ctx, Share share, Range next_cols, ScratchCursor scratch) const {
    const Range rows = share.rows;
    const bool buffered = product_->out.view.type() != ElementType::kF32;
    const size_t most_rows =
        buffered ? GemmBlocks::kSums / RoundUp(share.cols.size(), 16) : rows.size();
    for (size_t part = 0, parts = rows.empty() ? 0 : DivideUp(rows.size(), most_rows); part < parts;
         ++part) {
      share.rows = {rows.begin + rows.size() * part / parts,
                    rows.begin + rows.size() * (part + 1) / parts};
      if (dots_) return DotShare(d, share, scratch);
      WithFormat(ctx, product_->narrow, [&](auto format) HWY_ATTR {
        MultiplyShare<decltype(format)>(d, share, part + 1 == parts ? next_cols : share.cols,
                                        scratch);
      });
    }
  }

  const Product* product_ = nullptr;
  bool dots_ = false;
  size_t panel_ = 0, panels_ = 0, blocks_ = 0;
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

template <class D>
HWY_NOINLINE void Run(D d, Context& ctx, const ProductsArgs& args) {
  const size_t count = args.products.size();
  std::array<uint64_t, ProductsArgs::kMaxProducts + 1> starts = {};
  for (size_t i = 0; i < count; ++i)
    starts[i + 1] = starts[i] + ProductLayout::Cost(args.products[i]);
  if (starts[count] == 0) return;
  size_t outputs = 0;
  for (const Product& product : args.products)
    outputs += product.out.wanted() ? product.out.view.size() * product.separate_items : 0;
  const TaskCuts cuts(starts[count], outputs, ctx.threads());
  std::array<ProductLayout, ProductsArgs::kMaxProducts> layouts;
  for (size_t i = 0; i < count; ++i) {
    if (starts[i + 1] != starts[i])
      layouts[i] = ProductLayout(d, ctx, args.products[i], cuts.longest());
  }
  ctx.ParallelFor(cuts.tasks(), [&](size_t task, size_t worker) HWY_ATTR {
    for (size_t i = 0; i < count; ++i) {
      const uint64_t begin = std::max(cuts.Begin(task), starts[i]),
                     end = std::min(cuts.Begin(task + 1), starts[i + 1]);
      if (begin < end)
        layouts[i].Run(d, ctx, begin - starts[i], end - starts[i], WorkerScratch(ctx, worker));
    }
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_
