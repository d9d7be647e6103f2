// The optimizer's passes over memory. Each takes all tensors at once, so that small ones share a
// parallel region, and scales, clips and updates in a single sweep.

#ifndef CONTRAFLOW_OPS_OPTIMIZER_H_
#define CONTRAFLOW_OPS_OPTIMIZER_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/ops/check.h"
#include "contraflow/simd/args/optimizer.h"
#include "contraflow/simd/launch.h"

namespace contraflow {

struct AdamWStep {
  float learning_rate = 1e-3f;
  float beta1 = 0.9f;
  float beta2 = 0.999f;
  float epsilon = 1e-8f;
  float weight_decay = 0;
  uint64_t step = 1;         // counts from 1
  float gradient_scale = 1;  // normalisation and clipping
};

struct SgdStep {
  float learning_rate = 1e-3f;
  float momentum = 0;
  float weight_decay = 0;
  float gradient_scale = 1;
};

namespace detail {

inline void CheckSlots(const char* op, std::span<const UpdateSlot> slots, size_t moments) {
  for (const UpdateSlot& slot : slots) {
    const std::span<const float> parts[] = {slot.value, slot.gradient, slot.first_moment,
                                            slot.second_moment};
    const auto row = [&](size_t i) {
      return View<const float, kDynamic>(parts[i].data(), parts[i].size());
    };
    for (size_t i = 1; i < 2 + moments; ++i) {
      Require(parts[i].size() == parts[0].size(), op, ": a value has ", parts[0].size(),
              " elements but its gradient or moment has ", parts[i].size());
      for (size_t j = 0; j < i; ++j)
        Require(!Overlap(row(i), row(j)), op,
                ": a value, its gradient and its moments must not share elements");
    }
  }
}

}  // namespace detail

// The sum of the squares of all gradients; not finite if any element is not.
double GradientSquaredNorm(Runner auto&& ctx, std::span<const UpdateSlot> slots) {
  double sum = 0;
  Launch(ctx, "GradientSquaredNorm", detail::SquaredNormArgs{slots, &sum});
  return sum;
}

// As torch.optim.AdamW: m and v are running means of g and g^2, and
// w = w (1 - rate decay) - rate m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + epsilon).
void AdamWUpdate(Runner auto&& ctx, std::span<const UpdateSlot> slots, const AdamWStep& step) {
  detail::CheckSlots("AdamWUpdate", slots, 2);
  detail::Require(step.step >= 1, "AdamWUpdate: steps count from 1");
  const auto correction = [&](double beta) {
    detail::Require(IsFinite(beta) && beta >= 0 && beta < 1,
                    "AdamWUpdate: each beta must be in [0, 1), not ", beta);
    return 1 - std::pow(beta, static_cast<double>(step.step));
  };
  Launch(ctx, "AdamWUpdate",
         detail::AdamWArgs{
             .slots = slots,
             .learning_rate = step.learning_rate,
             .beta1 = step.beta1,
             .beta2 = step.beta2,
             .epsilon = step.epsilon,
             .weight_decay = step.weight_decay,
             .gradient_scale = step.gradient_scale,
             .first_correction = static_cast<float>(1 / correction(step.beta1)),
             .root_second_correction = static_cast<float>(1 / std::sqrt(correction(step.beta2)))});
}

// As torch.optim.SGD: m = momentum m + g + decay w, and w = w - rate m. Without momentum the slots
// need no moments.
void SgdUpdate(Runner auto&& ctx, std::span<const UpdateSlot> slots, const SgdStep& step) {
  detail::CheckSlots("SgdUpdate", slots, step.momentum != 0 ? 1 : 0);
  Launch(ctx, "SgdUpdate",
         detail::SgdArgs{.slots = slots,
                         .learning_rate = step.learning_rate,
                         .momentum = step.momentum,
                         .weight_decay = step.weight_decay,
                         .gradient_scale = step.gradient_scale});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_OPTIMIZER_H_
