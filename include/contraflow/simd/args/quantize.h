// What the kernels that make and expand blocks are given.

#ifndef CONTRAFLOW_SIMD_ARGS_QUANTIZE_H_
#define CONTRAFLOW_SIMD_ARGS_QUANTIZE_H_

#include <cstddef>

#include "contraflow/core/quantized.h"
#include "contraflow/core/weights.h"
#include "contraflow/simd/args/common.h"
#include "contraflow/simd/args/embedding.h"

namespace contraflow::detail {

struct QuantizeArgs {
  Weights w;
  BlockType type;
  std::byte* blocks;

  ScratchSize scratch(size_t /*workers*/) const {
    return {.per_worker = BytesOf<TableRowScratch>(w.cols())};
  }
  Work work() const { return Traffic({WeightsAccess::memory(w)}); }
};

struct DequantizeArgs {
  Weights w;
  AnyView y;

  ScratchSize scratch(size_t /*workers*/) const {
    return {.per_worker = BytesOf<TableRowScratch>(w.cols())};
  }
  Work work() const { return Traffic({WeightsAccess::memory(w), y}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_QUANTIZE_H_
