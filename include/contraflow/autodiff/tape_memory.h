// The memory of a tape. It keeps its blocks from step to step, so a step like an earlier one
// allocates nothing.

#ifndef CONTRAFLOW_AUTODIFF_TAPE_MEMORY_H_
#define CONTRAFLOW_AUTODIFF_TAPE_MEMORY_H_

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "contraflow/core/any_view.h"
#include "contraflow/core/buffer.h"

namespace contraflow::detail {

class TapeMemory {
 public:
  std::byte* Take(size_t bytes) {
    bytes = RoundUp(bytes, kCacheLine);
    while (current_ < blocks_.size() && bytes > blocks_[current_].room()) ++current_;
    if (current_ == blocks_.size()) AddBlock(bytes);
    Block& block = blocks_[current_];
    return block.buffer.data() + std::exchange(block.used, block.used + bytes);
  }

  // Dense, in f32, with any contents.
  AnyView TakeMatrix(size_t rows, size_t cols) {
    const size_t bytes = CheckedProduct(CheckedProduct(rows, cols), sizeof(float));
    const auto spare = std::ranges::find(spare_, bytes, &AnyView::bytes);
    if (spare == spare_.end()) return {Take(bytes), ElementType::kF32, rows, cols, cols};
    const AnyView matrix(spare->data(), ElementType::kF32, rows, cols, cols);
    spare_.erase(spare);
    return matrix;
  }

  // A gradient is dead once its VJP has run, and the next of its size finds that memory in the
  // cache.
  void GiveBack(AnyView matrix) { spare_.push_back(matrix); }

  size_t capacity() const {
    size_t bytes = 0;
    for (const Block& block : blocks_) bytes += block.buffer.size();
    return bytes;
  }

  void Clear() {
    for (Block& block : blocks_) block.used = 0;
    current_ = 0;
    spare_.clear();
  }

 private:
  struct Block {
    size_t room() const { return buffer.size() - used; }

    Buffer buffer;
    size_t used = 0;
  };

  // Blocks that this step had to pass over are outgrown. They go, or batches of rising sizes would
  // leave one behind each.
  void AddBlock(size_t bytes) {
    constexpr size_t kSmallest = size_t{64} << 10, kLargest = size_t{64} << 20;
    const size_t usual =
        blocks_.empty() ? kSmallest : std::min(2 * blocks_.back().buffer.size(), kLargest);
    std::erase_if(blocks_, [](const Block& block) { return block.used == 0; });
    current_ = blocks_.size();
    blocks_.push_back({Buffer(std::max(bytes, usual))});
  }

  std::vector<Block> blocks_;
  size_t current_ = 0;
  std::vector<AnyView> spare_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_AUTODIFF_TAPE_MEMORY_H_
