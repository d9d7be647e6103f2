// What the machine can do at best, and with which instructions. Reports and benchmarks ask this.

#ifndef CONTRAFLOW_SIMD_ARGS_PEAK_H_
#define CONTRAFLOW_SIMD_ARGS_PEAK_H_

#include <cstddef>
#include <cstdint>

#include "contraflow/core/precision.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

// Multiply-adds that never leave the registers, in the fastest vector instruction for a precision.
struct PeakArgs : WithoutScratch {
  static constexpr bool kMayUseInt8 = true;

  Precision precision = Precision::kF32;
  size_t tasks = 0;
  double* flops = nullptr;

  Work work() const { return {.flops = *flops}; }
};

enum class Instruction : uint8_t { kMulAdd, kBf16Dot, kInt16Pairs, kInt8Dot };

// Asks what our own kernel for a precision multiplies with.
struct InstructionArgs : WithoutScratch {
  static constexpr bool kMayUseInt8 = true;

  Precision precision = Precision::kF32;
  Instruction* found = nullptr;

  Work work() const { return {}; }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_PEAK_H_
