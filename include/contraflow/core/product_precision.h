// What a product may round its operands to. That is a permission: a context computes each precision
// with the fastest kernel that rounds no further.

#ifndef CONTRAFLOW_CORE_PRODUCT_PRECISION_H_
#define CONTRAFLOW_CORE_PRODUCT_PRECISION_H_

#include <cstddef>
#include <cstdint>

#include "contraflow/core/unreachable.h"

namespace contraflow::detail {

enum class ProductPrecision : uint8_t { kF32, kBF16 };
inline constexpr size_t kProductPrecisions = 2;

constexpr bool Allows(ProductPrecision precision, ProductPrecision rounding) {
  switch (precision) {
    case ProductPrecision::kF32:
      return rounding == ProductPrecision::kF32;
    case ProductPrecision::kBF16:
      return rounding == ProductPrecision::kF32 || rounding == ProductPrecision::kBF16;
  }
  Unreachable();
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_PRODUCT_PRECISION_H_
