// From weights to blocks and back. Quantised weights are frozen, so neither op has a VJP; the ops
// that take them give the gradients of their other arguments. No output may share elements with w.

#ifndef CONTRAFLOW_OPS_QUANTIZE_H_
#define CONTRAFLOW_OPS_QUANTIZE_H_

#include <cstddef>

#include "contraflow/core/quantized.h"
#include "contraflow/core/weights.h"
#include "contraflow/ops/check.h"
#include "contraflow/simd/args/quantize.h"
#include "contraflow/simd/launch.h"

namespace contraflow {
namespace detail {

inline void CheckQuantizable(BlockType type) {
  Require(type == BlockType::kQ8_0 || type == BlockType::kQ4_0, "weights can be quantised to q8_0 ",
          "and q4_0; ", NameOf(type), " is only read");
}

void QuantizeInto(Runner auto& ctx, const Weights& w, BlockType type, std::byte* blocks) {
  CheckQuantizable(type);
  CheckAliasing(ctx, "Quantize", {}, {{"w", w}});
  Launch(ctx, "Quantize", QuantizeArgs{.w = w, .type = type, .blocks = blocks});
}

}  // namespace detail

// To kQ8_0 or kQ4_0, with the same bits on every target. A block with a value that is not finite,
// or too large for a scale in f16, expands to values that are not finite.
QuantizedMatrix Quantize(Runner auto&& ctx, const WeightInput auto& w, BlockType type) {
  QuantizedMatrix blocks(type, w.rows(), w.cols());
  detail::QuantizeInto(ctx, w, type, blocks.bytes().data());
  return blocks;
}

// y = the values of w, whatever its type, layout and scales.
void Dequantize(Runner auto&& ctx, const WeightInput auto& w, Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE("Dequantize", y, w);
  detail::CheckAliasing(ctx, "Dequantize", {{"y", y}}, {{"w", w}});
  detail::Launch(ctx, "Dequantize", detail::DequantizeArgs{.w = w, .y = y});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_QUANTIZE_H_
