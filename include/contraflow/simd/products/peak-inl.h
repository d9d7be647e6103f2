// The loops that measure the peak.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_PEAK_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_PEAK_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_PEAK_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_PEAK_INL_H_
#endif

#include <cstddef>
#include <type_traits>
#include <utility>

#include "contraflow/simd/args/peak.h"
#include "contraflow/simd/products/int8_kernel-inl.h"
#include "contraflow/simd/products/kernel_list-inl.h"
#include "contraflow/simd/target_table.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Enough independent sums to hide the latency, and few enough to stay in registers.
inline constexpr size_t kPeakSums = 6 * kVectorsInSixRows;
inline constexpr size_t kPeakRepeats = 8192;

// Each sum is also an operand, or the compiler would multiply only once.
template <class Kernel, class D, class Sum>
HWY_INLINE Sum AddOwnProduct(D d, Sum sum, hn::Vec<D> operand) {
  if constexpr (std::is_same_v<Kernel, F32Kernel>) {
    return hn::MulAdd(sum, operand, operand);
  } else {
    return Kernel::MulAdd(d, hn::BitCast(d, sum), operand, sum);
  }
}

// `value` is unknown to the compiler and takes the result, so that nothing folds away.
template <class Kernel, class D, class... Sums>
HWY_INLINE void RepeatMulAdd(D d, volatile float& value, Sums... sums) {
  const auto operand = hn::Set(d, value);
  const volatile size_t repeats = kPeakRepeats;  // with a known count, GCC copies the sums about
  for (size_t i = 0, end = repeats; i < end; ++i)
    ((sums = AddOwnProduct<Kernel>(d, sums, operand)), ...);
  value = (hn::GetLane(hn::BitCast(d, sums)) + ...);
}

template <class Kernel, class D, size_t... kI>
CONTRAFLOW_DETAIL_TILE void PeakTask(D d, std::index_sequence<kI...> /*sums*/) {
  volatile float value = 0x1p-20f;
  RepeatMulAdd<Kernel>(
      d, value, hn::BitCast(hn::Rebind<typename Kernel::Sum, D>(), hn::Set(d, value + kI))...);
}

template <class Function>
HWY_INLINE void WithOwnKernel(Context& ctx, Precision precision, const Function& function) {
  switch (precision) {
    case Precision::kF32:
      return function(F32Kernel());
    case Precision::kBF16:
      return ChosenKernel(ctx, ProductPrecision::kBF16).Visit(function);
    case Precision::kInt8:
      return WithInt8Kernel(ctx, function);
  }
}

template <class D>
void Run(D d, Context& ctx, const PeakArgs& args) {
  WithOwnKernel(ctx, args.precision, [&]<class Kernel>(Kernel) HWY_ATTR {
    *args.flops = 2 * static_cast<double>(args.tasks * kPeakRepeats * kPeakSums * hn::Lanes(d) *
                                          kPerWord<Kernel>);
    ctx.ParallelFor(args.tasks, [](size_t /*task*/, size_t /*worker*/) HWY_ATTR {
      PeakTask<Kernel>(D(), std::make_index_sequence<kPeakSums>());
    });
  });
}

template <class D>
void Run(D /*d*/, Context& ctx, const InstructionArgs& args) {
  WithOwnKernel(ctx, args.precision,
                [&]<class Kernel>(Kernel) HWY_ATTR { *args.found = Kernel::kInstruction; });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_PEAK_INL_H_
