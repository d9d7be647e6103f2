// A function of a user's own, as Highway has compiled it for each target. Unlike HWY_EXPORT's
// table, it picks by the target of a context.

#ifndef CONTRAFLOW_CORE_OWN_KERNEL_H_
#define CONTRAFLOW_CORE_OWN_KERNEL_H_

#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "contraflow/core/context.h"
#include "hwy/targets.h"

// After hwy/highway.h, in the namespace that holds your HWY_NAMESPACE: the OwnKernel of `function`.
#define CONTRAFLOW_OWN_KERNEL(function)                                                     \
  ::contraflow::OwnKernel(                                                                  \
      &HWY_STATIC_DISPATCH(function),                                                       \
      {CONTRAFLOW_DETAIL_ON(AVX3_SPR, function), CONTRAFLOW_DETAIL_ON(AVX3_ZEN4, function), \
       CONTRAFLOW_DETAIL_ON(AVX3_DL, function), CONTRAFLOW_DETAIL_ON(AVX3, function),       \
       CONTRAFLOW_DETAIL_ON(AVX2, function), CONTRAFLOW_DETAIL_ON(SSE4, function),          \
       CONTRAFLOW_DETAIL_ON(SSSE3, function), CONTRAFLOW_DETAIL_ON(SSE2, function),         \
       CONTRAFLOW_DETAIL_ON(SVE2_128, function), CONTRAFLOW_DETAIL_ON(SVE_256, function),   \
       CONTRAFLOW_DETAIL_ON(SVE2, function), CONTRAFLOW_DETAIL_ON(SVE, function),           \
       CONTRAFLOW_DETAIL_ON(NEON_BF16, function), CONTRAFLOW_DETAIL_ON(NEON, function),     \
       CONTRAFLOW_DETAIL_ON(NEON_WITHOUT_AES, function)})
#define CONTRAFLOW_DETAIL_ON(target, function) \
  { HWY_##target, HWY_CHOOSE_##target(function) }

namespace contraflow {

template <class Function>
class OwnKernel {
 public:
  // Use CONTRAFLOW_OWN_KERNEL. The best targets come first, and those that were not built are null.
  OwnKernel(Function* baseline,
            std::initializer_list<std::pair<int64_t, std::type_identity_t<Function>*>> by_target)
      : baseline_(baseline) {
    const int64_t supported = hwy::SupportedTargets();
    for (const auto& [target, function] : by_target) {
      if (function != nullptr && (target & supported) != 0)
        by_target_.emplace_back(target, function);
    }
  }

  // That of the context's target if it was built, and else the next best.
  Function* For(Context& ctx) const {
    for (const auto& [target, function] : by_target_) {
      if (target >= StateOf(ctx).target) return function;
    }
    return baseline_;
  }

 private:
  Function* baseline_;
  std::vector<std::pair<int64_t, Function*>> by_target_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_OWN_KERNEL_H_
