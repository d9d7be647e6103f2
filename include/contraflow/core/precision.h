// The number format in which products take their operands.

#ifndef CONTRAFLOW_CORE_PRECISION_H_
#define CONTRAFLOW_CORE_PRECISION_H_

#include <cstdint>

#include "contraflow/core/element.h"
#include "contraflow/core/error.h"

namespace contraflow {

// With kBF16, products take bf16 activations and those are what is saved. The residual stream, norm
// statistics, softmax, the loss, trained weights and their gradients stay f32.
//
// kInt8 is the same, except that the products of linear layers and of the head rotate their
// operands, round them to int8 and sum in int32. Each such product is off by about 1%.
enum class Precision : uint8_t { kF32, kBF16, kInt8 };

namespace detail {

inline ElementType ActivationType(Precision precision) {
  switch (precision) {
    case Precision::kF32:
      return ElementType::kF32;
    case Precision::kBF16:
    case Precision::kInt8:
      return ElementType::kBF16;
  }
  Fail("the precision is not valid");
}

// Checkpoints store these names.
inline const char* PrecisionName(Precision precision) {
  switch (precision) {
    case Precision::kF32:
      return "f32";
    case Precision::kBF16:
      return "bf16";
    case Precision::kInt8:
      return "int8";
  }
  Fail("the precision is not valid");
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_PRECISION_H_
