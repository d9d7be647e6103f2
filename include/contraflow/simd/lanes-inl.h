// Walks arrays a vector at a time. A loop body is written once, and serves both whole vectors and
// the tail; it loads and stores any element type as f32.

#if defined(CONTRAFLOW_SIMD_LANES_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_LANES_INL_H_
#undef CONTRAFLOW_SIMD_LANES_INL_H_
#else
#define CONTRAFLOW_SIMD_LANES_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "contraflow/core/element.h"
#include "contraflow/simd/target_table.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

namespace hn = hwy::HWY_NAMESPACE;

// Highway's name for an element type.
template <class T>
using LaneType = std::conditional_t<std::is_same_v<T, bf16>, hwy::bfloat16_t,
                                    std::conditional_t<std::is_same_v<T, f16>, hwy::float16_t, T>>;

inline constexpr bool kEmulatesF16 = HWY_TARGET > HWY_AVX2 &&
                                     (HWY_TARGET & (HWY_ALL_NEON | HWY_ALL_SVE)) == 0;

template <class D, class Halves>
HWY_INLINE hn::Vec<D> WidenF16(D d, Halves halves) {
  const auto wide = hn::PromoteTo(d, halves);
  if constexpr (!kEmulatesF16) return wide;
  // The emulation takes the exponent of infinities and NaNs for 2^16.
  const auto exponent = hn::BitCast(d, hn::Set(hn::RebindToSigned<D>(), 0x7F800000));
  return hn::IfThenElse(hn::Ge(hn::Abs(wide), hn::Set(d, 65536)), hn::Or(wide, exponent), wide);
}

// The lanes from element `at` on. In a tail only `count` exist, and the others load as zero.
template <class D, bool kTail>
struct Lanes {
  template <class T>
  HWY_INLINE hn::Vec<D> Load(const T* array) const {
    const hn::Rebind<LaneType<T>, D> stored;
    const auto* from = reinterpret_cast<const LaneType<T>*>(array + at);
    const auto raw = kTail ? hn::LoadN(stored, from, count) : hn::LoadU(stored, from);
    if constexpr (std::is_same_v<T, float>) {
      return raw;
    } else if constexpr (std::is_same_v<T, uint8_t>) {
      return hn::ConvertTo(D(), hn::PromoteTo(hn::RebindToSigned<D>(), raw));
    } else if constexpr (std::is_same_v<T, f16>) {
      return WidenF16(D(), raw);
    } else {
      return hn::PromoteTo(D(), raw);
    }
  }

  template <class T>
  HWY_INLINE void Store(hn::Vec<D> values, T* array) const {
    const hn::Rebind<LaneType<T>, D> stored;
    auto* to = reinterpret_cast<LaneType<T>*>(array + at);
    if constexpr (std::is_same_v<T, float>) {
      StoreRaw(values, stored, to);
    } else {
      StoreRaw(hn::DemoteTo(stored, values), stored, to);
    }
  }

  template <class Stored>
  HWY_INLINE void StoreRaw(hn::Vec<Stored> raw, Stored stored, hn::TFromD<Stored>* to) const {
    if constexpr (kTail) {
      hn::StoreN(raw, stored, to, count);
    } else {
      hn::StoreU(raw, stored, to);
    }
  }

  // Asks for the same part of a row that a later pass needs. A kernel of several passes thus keeps
  // memory busy during all of them.
  HWY_INLINE void Fetch(const float* row) const { hwy::Prefetch(row + at); }

  // `values`, with `filler` in the lanes that do not exist.
  HWY_INLINE hn::Vec<D> Pad(hn::Vec<D> values, float filler = 0) const {
    return kTail ? hn::IfThenElse(hn::FirstN(D(), count), values, hn::Set(D(), filler)) : values;
  }

  size_t at;
  size_t count = 0;
};

template <class D>
using WholeLanes = Lanes<D, false>;

// Calls `body(lanes)` over `size` elements.
template <class D, class Body>
HWY_INLINE void ForLanes(D d, size_t size, const Body& body) {
  size_t at = 0;
  for (; at + hn::Lanes(d) <= size; at += hn::Lanes(d)) body(WholeLanes<D>{at});
  if (at < size) body(Lanes<D, true>{at, size - at});
}

// Folds `term(lanes)` with `combine`, in four chains that hide its latency.
template <class D, class Term, class Combine>
HWY_INLINE hn::Vec<D> FoldLanes(D d, size_t size, float identity, const Term& term,
                                const Combine& combine) {
  const size_t step = hn::Lanes(d);
  auto a = hn::Set(d, identity), b = a, c = a, e = a;
  size_t at = 0;
  for (; at + 4 * step <= size; at += 4 * step) {
    a = combine(a, term(WholeLanes<D>{at}));
    b = combine(b, term(WholeLanes<D>{at + step}));
    c = combine(c, term(WholeLanes<D>{at + 2 * step}));
    e = combine(e, term(WholeLanes<D>{at + 3 * step}));
  }
  for (; at + step <= size; at += step) a = combine(a, term(WholeLanes<D>{at}));
  if (at < size) {
    const Lanes<D, true> tail = {at, size - at};
    b = combine(b, tail.Pad(term(tail), identity));
  }
  return combine(combine(a, b), combine(c, e));
}

template <class D, class Term>
HWY_INLINE float SumLanes(D d, size_t size, const Term& term) {
  return hn::ReduceSum(
      d, FoldLanes(d, size, 0, term, [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); }));
}

// Stands for minus infinity, which a host's -ffast-math assumes away.
inline constexpr float kLowest = -3e38f;

// May pass over a NaN.
template <class D, class Term>
HWY_INLINE float MaxLanes(D d, size_t size, const Term& term) {
  return hn::ReduceMax(
      d, FoldLanes(d, size, kLowest, term, [](auto a, auto b) HWY_ATTR { return hn::Max(a, b); }));
}

template <class D>
float Dot(D d, const float* a, const float* b, size_t size) {
  return SumLanes(d, size,
                  [&](auto lanes) HWY_ATTR { return hn::Mul(lanes.Load(a), lanes.Load(b)); });
}

template <class D, class From, class To>
void Convert(D d, const From* from, size_t size, To* to) {
  ForLanes(d, size, [=](auto lanes) HWY_ATTR { lanes.Store(lanes.Load(from), to); });
}

// to = factor * from
template <class D>
void SetScaled(D d, float factor, const float* from, size_t size, float* to) {
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    lanes.Store(hn::Mul(hn::Set(d, factor), lanes.Load(from)), to);
  });
}

// to += factor * from
template <class D, class From, class To>
void AddScaled(D d, float factor, const From* from, size_t size, To* to) {
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    lanes.Store(hn::MulAdd(hn::Set(d, factor), lanes.Load(from), lanes.Load(to)), to);
  });
}

// to += a * b
template <class D>
void AddProduct(D d, const float* a, const float* b, size_t size, float* to) {
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    lanes.Store(hn::MulAdd(lanes.Load(a), lanes.Load(b), lanes.Load(to)), to);
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_LANES_INL_H_
