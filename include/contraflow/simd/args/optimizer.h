// What the optimizer kernels are given.

#ifndef CONTRAFLOW_SIMD_ARGS_OPTIMIZER_H_
#define CONTRAFLOW_SIMD_ARGS_OPTIMIZER_H_

#include <cstddef>
#include <span>

#include "contraflow/core/update_slot.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

inline constexpr size_t kSlotChunk = 16384;  // elements in a task

inline size_t CountChunks(std::span<const UpdateSlot> slots) {
  size_t chunks = 0;
  for (const UpdateSlot& slot : slots) chunks += DivideUp(slot.gradient.size(), kSlotChunk);
  return chunks;
}

// Shared by the workers, and the same for all three kernels.
struct SlotBuffers {
  SlotBuffers(ScratchCursor& cursor, std::span<const UpdateSlot> slots)
      : first_chunks(cursor.Take<size_t>(slots.size() + 1)),
        sums(cursor.Take<double>(CountChunks(slots))) {}
  size_t* first_chunks;  // of each slot, and then the end
  double* sums;          // of each chunk
};

inline ScratchSize SlotScratch(std::span<const UpdateSlot> slots) {
  return {.shared = BytesOf<SlotBuffers>(slots)};
}

inline Work SlotTraffic(std::span<const UpdateSlot> slots, double passes) {
  double elements = 0;
  for (const UpdateSlot& slot : slots) elements += static_cast<double>(slot.gradient.size());
  return {.bytes = elements * passes * sizeof(float)};
}

struct SquaredNormArgs {
  std::span<const UpdateSlot> slots;
  double* sum;

  ScratchSize scratch(size_t /*workers*/) const { return SlotScratch(slots); }
  Work work() const { return SlotTraffic(slots, 1); }
};

struct AdamWArgs {
  std::span<const UpdateSlot> slots;
  float learning_rate, beta1, beta2, epsilon, weight_decay, gradient_scale;
  float first_correction, root_second_correction;

  ScratchSize scratch(size_t /*workers*/) const { return SlotScratch(slots); }
  Work work() const { return SlotTraffic(slots, 7); }
};

struct SgdArgs {
  std::span<const UpdateSlot> slots;
  float learning_rate, momentum, weight_decay, gradient_scale;

  ScratchSize scratch(size_t /*workers*/) const { return SlotScratch(slots); }
  Work work() const { return SlotTraffic(slots, momentum != 0 ? 5 : 3); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_OPTIMIZER_H_
