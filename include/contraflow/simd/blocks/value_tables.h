// The scales and factors of blocks, as f32. Looking one up takes none of the vector arithmetic that
// decoding is short of.

#ifndef CONTRAFLOW_SIMD_BLOCKS_VALUE_TABLES_H_
#define CONTRAFLOW_SIMD_BLOCKS_VALUE_TABLES_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "contraflow/core/element.h"

namespace contraflow::detail {

inline constexpr std::array<float, 256> kByteValues = [] {
  std::array<float, 256> values = {};
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i) - 128;
  return values;
}();

// From -128 to 127.
inline float ValueOfFactor(int factor) { return (kByteValues.data() + 128)[factor]; }

class HalfValues {
 public:
  static const HalfValues& Get() {
    static const HalfValues kAll;
    return kAll;
  }

  float operator[](f16 half) const { return values_[half.bits]; }

 private:
  HalfValues() {
    f16 half;
    for (size_t bits = 0; bits < values_.size(); ++bits) {
      half.bits = static_cast<uint16_t>(bits);
      values_[bits] = half;
    }
  }

  std::array<float, size_t{1} << 16> values_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_BLOCKS_VALUE_TABLES_H_
