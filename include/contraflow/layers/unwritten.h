// A parameter hands out its memory, and cannot see who writes there. So it leaves a mark in the
// first element, which any writer replaces. Both marks act as zero.

#ifndef CONTRAFLOW_LAYERS_UNWRITTEN_H_
#define CONTRAFLOW_LAYERS_UNWRITTEN_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "contraflow/core/any_view.h"

namespace contraflow::detail {

// An arbitrary denormal. No kernel computes it, since they flush those to zero.
inline constexpr uint32_t kUnwrittenGradient = 0x00001D3B;

inline void MarkGradientUnwritten(AnyView gradient) {
  if (!gradient.empty()) std::memcpy(gradient.data(), &kUnwrittenGradient, sizeof(float));
}

// What an earlier step left behind must not pass for the result of a VJP that was refused.
inline void ZeroGradientIfUnwritten(AnyView gradient) {
  if (!gradient.empty() && std::memcmp(gradient.data(), &kUnwrittenGradient, sizeof(float)) == 0)
    std::fill_n(gradient.data(), gradient.bytes(), std::byte{0});
}

// A value starts as zeros, of which the first is negative. Bytes are set and compared, because a
// host's -ffast-math ignores the sign of a zero.
inline constexpr std::byte kSignBit{0x80};

constexpr size_t ByteWithSign(ElementType type) {
  return std::endian::native == std::endian::little ? SizeOf(type) - 1 : 0;
}

inline void MarkValueUnwritten(AnyView zeros) {
  if (!zeros.empty()) zeros.data()[ByteWithSign(zeros.type())] = kSignBit;
}

inline bool IsUnwrittenValue(AnyConstView value) {
  if (value.empty()) return false;
  if (value.data() == nullptr) return true;
  for (size_t i = 0; i < value.bytes(); ++i) {
    if (value.data()[i] != (i == ByteWithSign(value.type()) ? kSignBit : std::byte{0}))
      return false;
  }
  return true;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_UNWRITTEN_H_
