// The updates of one tensor, for contraflow/ops/_optimizers.py.

#include <span>

#include "define.h"

namespace binding {

void AddOptimizers(nb::module_& module) {
  using Floats = std::span<float>;
  Define(module, "adamw_update",
         [](Ctx ctx, Floats value, std::span<const float> gradient, Floats first, Floats second,
            const cf::AdamWStep& step) {
           const cf::UpdateSlot slots[] = {{value, gradient, first, second}};
           cf::AdamWUpdate(ctx, slots, step);
         });
  Define(module, "sgd_update",
         [](Ctx ctx, Floats value, std::span<const float> gradient, Floats velocity,
            const cf::SgdStep& step) {
           const cf::UpdateSlot slots[] = {{value, gradient, velocity}};
           cf::SgdUpdate(ctx, slots, step);
         });
}

}  // namespace binding
