// The scheduler of products. It deals out shares of their outputs, and a target's method says which
// shapes suit it and computes them. It is compiled once for all targets.

#ifndef CONTRAFLOW_SIMD_ARGS_PRODUCT_LINE_H_
#define CONTRAFLOW_SIMD_ARGS_PRODUCT_LINE_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "contraflow/core/context.h"
#include "contraflow/core/error.h"
#include "contraflow/core/matrix_library.h"
#include "contraflow/simd/args/product_cuts.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/args/scratch.h"

namespace contraflow::detail {

// Some rows and columns of one separate item of a product.
struct Share {
  const Product& product;
  size_t item;
  Range rows, cols;
  GemmWorker* library = nullptr;  // this worker's, and the type of its operands
  ElementType library_type = ElementType::kF32;

  AnyView out() const {
    const AnyView& first = product.out.view;
    return {first.address(0, item * product.out_step), first.type(), first.rows(), first.cols(),
            first.stride()};
  }
  // What the terms are added to, apart from the bias; may be empty.
  AnyConstView base() const {
    return product.out.mode == GradientMode::kAccumulate ? out() : product.residual;
  }
};

struct ShareMethod {
  ShareShape shape;
  // `next_cols` are those that this worker takes next, if any.
  void (*run)(const Share& share, Range next_cols, ScratchCursor scratch) = nullptr;
};

inline ElementType LibraryType(const ContextState& state, ProductPrecision precision) {
  const bool rounds = Allows(precision, ProductPrecision::kBF16) && state.library.takes_bf16 &&
                      state.bf16_method != Bf16Method::kWiden;
  return rounds ? ElementType::kBF16 : ElementType::kF32;
}

class ProductLine {
 public:
  // Those that need wide shares come first, where the tasks are long.
  void Add(const Product& product, const ShareMethod& method) {
    size_t at = count_++;
    for (; at != 0 && method.shape.wide && !entries_[at - 1].method.shape.wide; --at)
      entries_[at] = entries_[at - 1];
    entries_[at] = {&product, method, ProductLayout(product, method.shape)};
  }

  HWY_NOINLINE void Run(Context& ctx) {
    if (count_ == 0) return;
    uint64_t total = 0;
    for (size_t i = 0; i < count_; ++i) {
      entries_[i].start = total;
      total += entries_[i].layout.cost();
    }
    const TaskCuts cuts(total, entries_[count_ - 1].layout.least_task(), ctx.threads());
    for (size_t i = 0; i < count_; ++i) entries_[i].layout.FitCells(cuts.longest());
    ctx.ParallelFor(cuts.tasks(), [&](size_t task, size_t worker) {
      const LineCut begin = cuts[task], end = cuts[task + 1];
      for (size_t i = 0; i < count_; ++i) entries_[i].Run(ctx, begin, end, worker);
    });

    const char* failure = nullptr;
    for (const auto& worker : StateOf(ctx).gemm_workers) {
      if (worker->failure != nullptr) failure = std::exchange(worker->failure, nullptr);
    }
    if (failure != nullptr)
      Fail(StateOf(ctx).library.name, " failed in a matrix product: ", failure);
  }

 private:
  struct Entry {
    void Run(Context& ctx, LineCut begin, LineCut end, size_t worker) const {
      const uint64_t stop = start + layout.cost();
      if (end.position <= start || begin.position >= stop) return;
      for (LineCut* cut : {&begin, &end})
        cut->position = std::clamp(cut->position, start, stop) - start;
      const ContextState& state = StateOf(ctx);
      GemmWorker* library = state.gemm_workers.empty() ? nullptr : state.gemm_workers[worker].get();
      layout.ForShares(begin, end, [&](size_t item, Range rows, Range cols, Range next_cols) {
        method.run({*product, item, rows, cols, library, LibraryType(state, product->precision)},
                   next_cols, WorkerScratch(ctx, worker));
      });
    }

    const Product* product = nullptr;
    ShareMethod method;
    ProductLayout layout;
    uint64_t start = 0;
  };

  std::array<Entry, ProductsArgs::kMaxProducts> entries_;
  size_t count_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_PRODUCT_LINE_H_
