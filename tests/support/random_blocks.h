// Quantised matrices of random bytes, which hold every level and factor, with tame scales.

#ifndef CONTRAFLOW_TESTS_SUPPORT_RANDOM_BLOCKS_H_
#define CONTRAFLOW_TESTS_SUPPORT_RANDOM_BLOCKS_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <cstring>
#include <functional>
#include <span>

#include "contraflow/core/quantized.h"
#include "contraflow/core/random.h"

namespace contraflow::test {

inline void ForEachBlockType(const std::function<void(BlockType)>& check) {
  using enum BlockType;
  for (const BlockType type : {kQ8_0, kQ4_0, kQ4_1, kQ5_0, kQ5_1, kQ4_K, kQ5_K, kQ6_K}) {
    SCOPED_TRACE(NameOf(type));
    check(type);
  }
}

// No value exceeds 1 by much.
inline void FillBlocks(std::span<std::byte> bytes, BlockType type, Random random) {
  const detail::BlockFormat format = detail::FormatOf(type);
  const float levels = static_cast<float>(1 << (format.low.bits + format.high.bits));
  const float factors = format.factors == detail::GroupFactors::kNone ? 1 : 64;
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(random.Bits(i));
  for (size_t at = format.scale_byte; at < bytes.size(); at += format.bytes) {
    const f16 halves[] = {random.Normal(at) / (3 * levels * factors),
                          random.Normal(at + 1) / (6 * factors)};
    std::memcpy(&bytes[at], halves, format.has_offset ? sizeof halves : sizeof halves[0]);
  }
}

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_SUPPORT_RANDOM_BLOCKS_H_
