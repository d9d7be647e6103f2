// The Hadamard rotation of groups of 64 elements, along rows and down columns. It is six rounds of
// sums and differences, of neighbours first, so both ways and all targets give the same bits. It is
// not normalised: lengths grow eightfold.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_ROTATION_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_ROTATION_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_ROTATION_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_ROTATION_INL_H_
#endif

#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/int8_operand.h"
#include "contraflow/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class V>
HWY_INLINE void Butterfly(V& a, V& b) {
  const V sum = hn::Add(a, b);
  b = hn::Sub(a, b);
  a = sum;
}

// Two rounds across four vectors.
template <class V>
HWY_INLINE void Butterfly(V& a, V& b, V& c, V& e) {
  Butterfly(a, b);
  Butterfly(c, e);
  Butterfly(a, c);
  Butterfly(b, e);
}

// Three rounds across eight. Down columns, a group takes this twice: over neighbouring rows, and
// then over every eighth row.
template <class V>
HWY_INLINE void Butterfly(V& v0, V& v1, V& v2, V& v3, V& v4, V& v5, V& v6, V& v7) {
  Butterfly(v0, v1, v2, v3);
  Butterfly(v4, v5, v6, v7);
  Butterfly(v0, v4);
  Butterfly(v1, v5);
  Butterfly(v2, v6);
  Butterfly(v3, v7);
}

// Swaps each lane with the one whose index differs by the bit `kSpan`.
template <size_t kSpan, class D>
HWY_INLINE hn::Vec<D> SwapLanes([[maybe_unused]] D d, hn::Vec<D> v) {
#if HWY_TARGET != HWY_SCALAR
  const hn::Repartition<uint64_t, D> pairs;
  if constexpr (kSpan == 1) v = hn::Reverse2(d, v);
  if constexpr (kSpan == 2) v = hn::BitCast(d, hn::Reverse2(pairs, hn::BitCast(pairs, v)));
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if constexpr (kSpan == 4) v = hn::SwapAdjacentBlocks(v);
  if constexpr (kSpan == 8) v = hn::ConcatLowerUpper(d, v, v);
#endif
  return v;
}

// The rounds within each of some vectors. They advance together, which hides their latency.
template <size_t kSpan = 1, class D, class... Vectors>
HWY_INLINE void RotateLanes(D d, Vectors&... vectors) {
  if constexpr (kSpan < HWY_MAX_LANES_D(D)) {
    const hn::RebindToSigned<D> di;
    const auto upper = hn::RebindMask(d, hn::TestBit(hn::Iota(di, 0), hn::Set(di, kSpan)));
    const auto signs = hn::IfThenElse(upper, hn::Set(d, -1), hn::Set(d, 1));
    ((vectors = hn::MulAdd(vectors, signs, SwapLanes<kSpan>(d, vectors))), ...);
    RotateLanes<2 * kSpan>(d, vectors...);
  }
}

// Stores each vector `step` after the last.
template <class D, class... Vectors>
HWY_INLINE void StoreEach(D d, float* to, size_t step, Vectors... vectors) {
  size_t i = 0;
  (hn::StoreU(vectors, d, to + i++ * step), ...);
}

// One group of a row. `d` must have a fixed number of lanes, 16 at most.
template <class D, class T>
HWY_INLINE void RotateGroup(D d, const T* from, float* to) {
  constexpr size_t kLanes = HWY_MAX_LANES_D(D);
  for (size_t at = 0; at < kGroupDepth; at += 4 * kLanes) {
    const WholeLanes<D> lanes = {at};
    auto v0 = lanes.Load(from), v1 = lanes.Load(from + kLanes);
    auto v2 = lanes.Load(from + 2 * kLanes), v3 = lanes.Load(from + 3 * kLanes);
    RotateLanes(d, v0, v1, v2, v3);
    Butterfly(v0, v1, v2, v3);
    StoreEach(d, to + at, kLanes, v0, v1, v2, v3);
  }
  for (size_t span = 4 * kLanes; span < kGroupDepth; span *= 2) {
    for (size_t first = 0; first < kGroupDepth; first += 2 * span) {
      for (float* at = to + first; at != to + first + span; at += kLanes) {
        auto a = hn::LoadU(d, at), b = hn::LoadU(d, at + span);
        Butterfly(a, b);
        hn::StoreU(a, d, at);
        hn::StoreU(b, d, at + span);
      }
    }
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_ROTATION_INL_H_
