// Which operands the workers pack together, where those go, and the tasks that do it. It is
// compiled once for all targets; products/shared_packing-inl.h has the reason.

#ifndef CONTRAFLOW_SIMD_ARGS_SHARED_PACKING_H_
#define CONTRAFLOW_SIMD_ARGS_SHARED_PACKING_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/args/scratch.h"

namespace contraflow::detail {

class SharedPacking {
 public:
  // What a product kernel contributes.
  struct Method {
    size_t width = 0, per_word = 0;  // of a panel, and the elements in a word
    void (*pack)(const Operand& right, const SharedPanels& to, Range depth, Range cols,
                 ScratchCursor scratch) = nullptr;
  };

  SharedPacking(Context& ctx, std::span<const Product> products)
      : ctx_(ctx), room_(SharedScratch(ctx)), count_(products.size()) {
    room_.Take<std::byte>(room_.left() - SharedPackingBytes(ctx.threads()));  // the caller's own
    std::ranges::copy(products, products_.begin());
  }

  // Copies, whose operands come to refer to their packed forms.
  std::span<Product> products() { return {products_.data(), count_}; }

  // Not for little work, nor for an output so wide that each worker has columns of its own.
  bool Pays(const Product& product) const {
    const AnyView& out = product.out.view;
    return product.multiply_adds() >= 0x1p24 && out.rows() >= 128 &&
           out.cols() <= 64 * ctx_.threads() && product.separate_items * product.summed_items == 1;
  }

  // These two pass over an operand for which there is no room.
  void AddRight(Operand& b, const Method& method) {
    const size_t panel = DivideUp(b.rows(), method.per_word) * method.width;
    b.shared = Add(b, method, DivideUp(b.cols(), method.width) * panel, method.width, panel);
  }
  void AddLeft(Operand& a, const Method& method) {
    Operand right = a;
    right.transposed = !a.transposed;
    const size_t line = OddLineStride(RoundUp(a.rows(), method.width), sizeof(float));
    a.shared = Add(right, method, DivideUp(a.cols(), method.per_word) * line, line, method.width);
  }

  void Run() {
    ctx_.ParallelFor(tasks_, [&](size_t task, size_t worker) {
      const Entry* entry = entries_.data();
      while (task >= entry->end_task) ++entry;
      const Operand& right = entry->right;
      const size_t piece = entry->end_task - 1 - task, across = DivideUp(right.cols(), kPieceCols);
      const size_t depth = piece / across * kPieceDepth, col = piece % across * kPieceCols;
      entry->method.pack(right, entry->panels, {depth, std::min(depth + kPieceDepth, right.rows())},
                         {col, std::min(col + kPieceCols, right.cols())},
                         WorkerScratch(ctx_, worker));
    });
  }

 private:
  static constexpr size_t kPieceDepth = 128, kPieceCols = 256;  // whole panels on every target
  static constexpr size_t kMostOperands = 16;

  struct Entry {
    Operand right;
    Method method;
    SharedPanels panels;
    size_t end_task = 0;
  };

  const SharedPanels* Add(const Operand& right, const Method& method, size_t words,
                          size_t depth_step, size_t panel_step) {
    if (operands_ == kMostOperands || BytesFor<float>(words) > room_.left()) return nullptr;
    tasks_ += DivideUp(right.rows(), kPieceDepth) * DivideUp(right.cols(), kPieceCols);
    Entry& entry = entries_[operands_++];
    entry = {right,
             method,
             {room_.Take(words), depth_step, panel_step, method.width, method.per_word},
             tasks_};
    return &entry.panels;
  }

  Context& ctx_;
  ScratchCursor room_;
  std::array<Product, ProductsArgs::kMaxProducts> products_;
  std::array<Entry, kMostOperands> entries_;
  size_t count_, operands_ = 0, tasks_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_SHARED_PACKING_H_
