// The steps from rotated values to the words of args/int8_operand.h. They work lane by lane, so
// they serve a depth along rows and one down columns alike.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_
#endif

#include <cstddef>
#include <cstdint>

#include "contraflow/core/cpu_features.h"
#include "contraflow/core/targets.h"
#include "contraflow/simd/args/int8_operand.h"
#include "contraflow/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

inline constexpr bool kHasInt8Dot = (HWY_TARGET & kInt8DotTargets) != 0;

// AVX-VNNI gives some AVX2 CPUs that dot product too. Operands are rounded alike on all of them.
inline constexpr bool kMayHaveVnni = CONTRAFLOW_DETAIL_AVX_VNNI && HWY_TARGET == HWY_AVX2;

// The dot product of x86 takes one unsigned operand. So 128 is added to the right one, and each
// row of the left one carries the offset that takes it out again.
inline constexpr bool kUnsignedRight = (HWY_ARCH_X86 && kHasInt8Dot) || kMayHaveVnni;

// Compares the bits, so that an infinity or a NaN wins and reaches the scale.
template <class D, class... Vectors>
HWY_INLINE auto LargestMagnitude(D d, hn::Vec<D> first, Vectors... rest) {
  const auto bits = hn::BitCast(hn::RebindToSigned<D>(), hn::Abs(first));
  if constexpr (sizeof...(rest) == 0) {
    return bits;
  } else {
    return hn::Max(bits, LargestMagnitude(d, rest...));
  }
}

// 2^-116. From there up, neither a scale nor its inverse leaves the normal numbers.
template <class D>
HWY_INLINE auto LeastMagnitude(D /*d*/) {
  return hn::Set(hn::RebindToSigned<D>(), (127 - 116) << 23);
}

// Each operand's scale undoes one rotation's growth.
template <class D>
HWY_INLINE hn::Vec<D> ScaleFor(D d, hn::Vec<D> largest) {
  return hn::Mul(largest, hn::Set(d, 1.0f / (127 * 8)));
}

// The first element of a rotated group is the group's sum. This takes the mean of those out of a
// right operand, in the lanes of `sums`, and returns the trailer's word. It also counts the groups'
// first vectors into `largest`, which nothing before it could.
template <class D, class Bits>
HWY_INLINE hn::Vec<D> Centre(D d, float* first, size_t step, size_t groups, hn::Mask<D> sums,
                             Side side, Bits& largest) {
  auto total = hn::Zero(d);
  for (size_t i = 0; i < groups; ++i) total = hn::Add(total, hn::LoadU(d, first + i * step));
  const float share = side == Side::kRight ? 1 / static_cast<float>(groups) : 0;
  const auto mean = hn::IfThenElseZero(sums, hn::Mul(total, hn::Set(d, share)));
  for (size_t i = 0; i < groups; ++i) {
    const auto centred = hn::Sub(hn::LoadU(d, first + i * step), mean);
    hn::StoreU(centred, d, first + i * step);
    largest = hn::Max(largest, LargestMagnitude(d, centred));
  }
  return hn::Mul(side == Side::kRight ? mean : total, hn::Set(d, 1.0f / 8));
}

// Words of the four vectors that lie `step` apart, times `inverse` and rounded to the nearest.
template <class D>
HWY_INLINE auto RoundWords(D d, const float* first, size_t step, hn::Vec<D> inverse, Side side) {
  const hn::RebindToSigned<D> di;
  // Each sum's lowest byte is the rounded product plus 128, and its highest is always 0x4B.
  const auto bias = hn::Set(d, 0x1p23f + 128);
  const auto b0 = hn::BitCast(di, hn::MulAdd(hn::LoadU(d, first), inverse, bias));
  const auto b1 = hn::BitCast(di, hn::MulAdd(hn::LoadU(d, first + step), inverse, bias));
  const auto b2 = hn::BitCast(di, hn::MulAdd(hn::LoadU(d, first + 2 * step), inverse, bias));
  const auto b3 = hn::BitCast(di, hn::MulAdd(hn::LoadU(d, first + 3 * step), inverse, bias));
  const uint32_t to_signed = kUnsignedRight && side == Side::kRight ? 0 : 0x80808080;
  return hn::Xor3(hn::Xor3(b0, hn::ShiftLeft<8>(b1), hn::ShiftLeft<16>(b2)), hn::ShiftLeft<24>(b3),
                  hn::Set(di, static_cast<int32_t>(0x4B000000 ^ to_signed)));
}

// Adds 128 times each signed byte of `words`, where the offset is needed.
template <class DI>
HWY_INLINE hn::Vec<DI> AddExcess([[maybe_unused]] DI di, hn::Vec<DI> sums,
                                 [[maybe_unused]] hn::Vec<DI> words) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kUnsignedRight) {
    sums = hn::SumOfMulQuadAccumulate(di, hn::Set(hn::Repartition<uint8_t, DI>(), 128),
                                      hn::BitCast(hn::Repartition<int8_t, DI>(), words), sums);
  }
#endif
  return sums;
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_
