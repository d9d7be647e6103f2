// The types of quantised weights, which are those of GGUF files. A row is cut into blocks, and each
// element of a block is a small integer, its level:
//
//   value = scale * (level - zero) + offset
//
// Every product in that formula is exact in f32, so all targets expand a block to the same bits.

#ifndef CONTRAFLOW_CORE_BLOCK_TYPE_H_
#define CONTRAFLOW_CORE_BLOCK_TYPE_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "contraflow/core/element.h"
#include "contraflow/core/unreachable.h"

namespace contraflow {

enum class BlockType : uint8_t { kQ8_0, kQ4_0, kQ4_1, kQ5_0, kQ5_1, kQ4_K, kQ5_K, kQ6_K };

namespace detail {

// Some bits of every level of a block. Successive elements go along a line of `width` bytes, then
// along its next `bits`, and when the line is full, on to the next line.
struct BitPlane {
  constexpr size_t byte(size_t element) const {
    return first_byte + element / (width * 8 / bits) * width + element % width;
  }
  constexpr int shift(size_t element) const { return static_cast<int>(element / width * bits % 8); }
  constexpr int mask() const { return (1 << bits) - 1; }

  size_t first_byte = 0;
  size_t bits = 0;  // 0: there is no such plane
  size_t width = 1;
};

// The integers by which each group of a block multiplies the block's scale and offset.
enum class GroupFactors : uint8_t {
  kNone,
  kSixBits,  // twelve bytes hold both for eight groups; the offset is subtracted
  kBytes,    // one signed byte for each scale
};

struct BlockFormat {
  const char* name;
  size_t size;  // in elements
  size_t bytes;
  size_t group = 32;  // elements that share a scale

  BitPlane low;  // eight bits are signed
  BitPlane high = {};
  int zero = 0;

  size_t scale_byte = 0;    // of an f16
  bool has_offset = false;  // another f16, after the scale
  GroupFactors factors = GroupFactors::kNone;
  size_t factors_byte = 0;
};

constexpr BlockFormat FormatOf(BlockType type) {
  switch (type) {
    case BlockType::kQ8_0:
      return {.name = "q8_0",
              .size = 32,
              .bytes = 34,
              .low = {.first_byte = 2, .bits = 8, .width = 32}};
    case BlockType::kQ4_0:
      return {.name = "q4_0",
              .size = 32,
              .bytes = 18,
              .low = {.first_byte = 2, .bits = 4, .width = 16},
              .zero = 8};
    case BlockType::kQ4_1:
      return {.name = "q4_1",
              .size = 32,
              .bytes = 20,
              .low = {.first_byte = 4, .bits = 4, .width = 16},
              .has_offset = true};
    case BlockType::kQ5_0:
      return {.name = "q5_0",
              .size = 32,
              .bytes = 22,
              .low = {.first_byte = 6, .bits = 4, .width = 16},
              .high = {.first_byte = 2, .bits = 1, .width = 1},
              .zero = 16};
    case BlockType::kQ5_1:
      return {.name = "q5_1",
              .size = 32,
              .bytes = 24,
              .low = {.first_byte = 8, .bits = 4, .width = 16},
              .high = {.first_byte = 4, .bits = 1, .width = 1},
              .has_offset = true};
    case BlockType::kQ4_K:
      return {.name = "q4_k",
              .size = 256,
              .bytes = 144,
              .low = {.first_byte = 16, .bits = 4, .width = 32},
              .has_offset = true,
              .factors = GroupFactors::kSixBits,
              .factors_byte = 4};
    case BlockType::kQ5_K:
      return {.name = "q5_k",
              .size = 256,
              .bytes = 176,
              .low = {.first_byte = 48, .bits = 4, .width = 32},
              .high = {.first_byte = 16, .bits = 1, .width = 32},
              .has_offset = true,
              .factors = GroupFactors::kSixBits,
              .factors_byte = 4};
    case BlockType::kQ6_K:
      return {.name = "q6_k",
              .size = 256,
              .bytes = 210,
              .group = 16,
              .low = {.first_byte = 0, .bits = 4, .width = 64},
              .high = {.first_byte = 128, .bits = 2, .width = 32},
              .zero = 32,
              .scale_byte = 208,
              .factors = GroupFactors::kBytes,
              .factors_byte = 192};
  }
  Unreachable();
}

template <BlockType kType>
inline constexpr BlockFormat kFormatOf = FormatOf(kType);  // NOLINT(google-readability-casting)

// Calls `function.operator()<type>()`.
template <class Function>
HWY_INLINE void VisitBlockType(BlockType type, const Function& function) {
  switch (type) {
    case BlockType::kQ8_0:
      return function.template operator()<BlockType::kQ8_0>();
    case BlockType::kQ4_0:
      return function.template operator()<BlockType::kQ4_0>();
    case BlockType::kQ4_1:
      return function.template operator()<BlockType::kQ4_1>();
    case BlockType::kQ5_0:
      return function.template operator()<BlockType::kQ5_0>();
    case BlockType::kQ5_1:
      return function.template operator()<BlockType::kQ5_1>();
    case BlockType::kQ4_K:
      return function.template operator()<BlockType::kQ4_K>();
    case BlockType::kQ5_K:
      return function.template operator()<BlockType::kQ5_K>();
    case BlockType::kQ6_K:
      return function.template operator()<BlockType::kQ6_K>();
  }
}

struct Factors {
  int of_scale = 1;
  int of_offset = 1;
};

HWY_INLINE Factors FactorsOf(const BlockFormat& format, const uint8_t* block, size_t group) {
  const uint8_t* at = block + format.factors_byte + group;
  switch (format.factors) {
    case GroupFactors::kNone:
      return {};
    case GroupFactors::kBytes:
      return {.of_scale = (*at ^ 128) - 128};
    case GroupFactors::kSixBits:
      // The first four groups have a byte for each factor, whose top bits are the later groups'.
      if (group < 4) return {.of_scale = at[0] & 63, .of_offset = at[4] & 63};
      return {.of_scale = (at[4] & 15) | (at[-4] >> 6 << 4),
              .of_offset = (at[4] >> 4) | (at[0] >> 6 << 4)};
  }
  Unreachable();
}

HWY_INLINE f16 HalfAt(const uint8_t* bytes) {
  f16 half;
  std::memcpy(&half.bits, bytes, sizeof half.bits);
  return half;
}

}  // namespace detail

// The elements of a block. A row of weights is a whole number of blocks.
constexpr size_t BlockSize(BlockType type) { return detail::FormatOf(type).size; }
constexpr size_t BlockBytes(BlockType type) { return detail::FormatOf(type).bytes; }
constexpr const char* NameOf(BlockType type) { return detail::FormatOf(type).name; }

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_BLOCK_TYPE_H_
