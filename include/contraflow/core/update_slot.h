// One tensor for an optimizer to update, with its gradient and moments.

#ifndef CONTRAFLOW_CORE_UPDATE_SLOT_H_
#define CONTRAFLOW_CORE_UPDATE_SLOT_H_

#include <span>

namespace contraflow {

// Slots share no elements.
struct UpdateSlot {
  std::span<float> value;
  std::span<const float> gradient;
  std::span<float> first_moment = {};
  std::span<float> second_moment = {};
  float learning_rate_multiplier = 1;
  float decay_multiplier = 1;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_UPDATE_SLOT_H_
