// The element types. Arithmetic is always done in f32; bf16 and f16 are ways to store it.

#ifndef CONTRAFLOW_CORE_ELEMENT_H_
#define CONTRAFLOW_CORE_ELEMENT_H_

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "contraflow/core/unreachable.h"
#include "hwy/base.h"

namespace contraflow {

// The upper half of an f32. Conversion rounds to nearest even.
struct bf16 {
  bf16() = default;
  constexpr bf16(float value) {  // NOLINT(google-explicit-constructor): it acts as a number
    const auto word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<uint16_t>((is_nan ? word | 0x400000 : word + 0x7FFF + ((word >> 16) & 1)) >>
                                 16);
  }
  constexpr operator float() const {  // NOLINT(google-explicit-constructor)
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }

  uint16_t bits;
};

// IEEE half precision.
struct f16 {
  f16() = default;
  f16(float value)  // NOLINT(google-explicit-constructor): it acts as a number
      : bits(hwy::BitCastScalar<uint16_t>(hwy::F16FromF32(value))) {}
  operator float() const {  // NOLINT(google-explicit-constructor)
    // Highway's scalar conversion does not keep infinities and NaNs on every compiler.
    if ((bits & 0x7C00) == 0x7C00) {
      return std::bit_cast<float>((uint32_t{bits} & 0x8000) << 16 | 0x7F800000 |
                                  (uint32_t{bits} & 0x3FF) << 13);
    }
    return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits));
  }

  uint16_t bits;
};

// No switch over this has a default, so the compiler names each place that a new type must handle.
enum class ElementType : uint8_t { kF32, kBF16, kF16 };

template <class T>
concept Element = std::same_as < std::remove_const_t<T>,
float > || std::same_as<std::remove_const_t<T>, bf16> || std::same_as<std::remove_const_t<T>, f16>;

namespace detail {

constexpr ElementType TypeOf(const float* /*element*/) { return ElementType::kF32; }
constexpr ElementType TypeOf(const bf16* /*element*/) { return ElementType::kBF16; }
constexpr ElementType TypeOf(const f16* /*element*/) { return ElementType::kF16; }

// Calls `function` with `bytes` as a pointer to elements of `type`.
template <class Byte, class Function>
HWY_INLINE auto VisitElements(ElementType type, Byte* bytes, const Function& function) {
  constexpr bool kConst = std::is_const_v<Byte>;
  switch (type) {
    case ElementType::kF32:
      return function(reinterpret_cast<std::conditional_t<kConst, const float, float>*>(bytes));
    case ElementType::kBF16:
      return function(reinterpret_cast<std::conditional_t<kConst, const bf16, bf16>*>(bytes));
    case ElementType::kF16:
      return function(reinterpret_cast<std::conditional_t<kConst, const f16, f16>*>(bytes));
  }
  Unreachable();
}

}  // namespace detail

template <Element T>
inline constexpr ElementType kElementType = detail::TypeOf(static_cast<const T*>(nullptr));

constexpr size_t SizeOf(ElementType type) {
  switch (type) {
    case ElementType::kF32:
      return 4;
    case ElementType::kBF16:
    case ElementType::kF16:
      return 2;
  }
  detail::Unreachable();
}

constexpr const char* NameOf(ElementType type) {
  switch (type) {
    case ElementType::kF32:
      return "f32";
    case ElementType::kBF16:
      return "bf16";
    case ElementType::kF16:
      return "f16";
  }
  detail::Unreachable();
}

// Reads the bits, because a host's -ffast-math folds std::isfinite to true.
inline bool IsFinite(double value) {
  constexpr uint64_t kExponent = 0x7FF0000000000000;
  const volatile uint64_t bits = std::bit_cast<uint64_t>(value);
  return (bits & kExponent) != kExponent;
}

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_ELEMENT_H_
