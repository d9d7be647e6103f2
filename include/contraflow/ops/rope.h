// Rotary positions: in each head of row t, pair i turns by positions[t] * frequencies(i). Angles
// are reduced exactly, so large positions lose nothing. The VJP turns back. The output may lie
// exactly on the input.

#ifndef CONTRAFLOW_OPS_ROPE_H_
#define CONTRAFLOW_OPS_ROPE_H_

#include <algorithm>
#include <cstdint>
#include <span>

#include "contraflow/ops/check.h"
#include "contraflow/simd/args/rope.h"
#include "contraflow/simd/launch.h"

namespace contraflow {
namespace detail {

void Rotate(Runner auto& ctx, const char* op, RopeArgs args) {
  RopeOptions& options = args.options;
  if (options.head_size == 0) options.head_size = args.x.cols();
  if (options.rotated_size == 0) options.rotated_size = options.head_size;
  CheckCount(op, "positions", args.positions.size(), {"the input", args.x});
  Require(options.head_size > 0 && args.x.cols() % options.head_size == 0, op, ": ", args.x.cols(),
          " columns are not whole heads of ", options.head_size);
  Require(options.rotated_size % 2 == 0 && options.rotated_size <= options.head_size, op,
          ": the rotated size must be even and at most ", options.head_size, ", not ",
          options.rotated_size);
  Require(options.frequencies.base > 0 && options.frequencies.factor > 0, op,
          ": the base and factor must be positive");
  Require(std::ranges::all_of(options.frequencies.divisors, [](float x) { return x >= 0; }), op,
          ": the divisors must not be negative");
  CheckAliasing(ctx, op, {{"the output", args.y}}, {}, {{"part of the input", args.x}});
  if (args.y.wanted()) Launch(ctx, op, args);
}

}  // namespace detail

void Rope(Runner auto&& ctx, std::span<const int32_t> positions, const Input auto& x,
          Output auto&& y, const RopeOptions& options = {}) {
  CONTRAFLOW_CHECK_SHAPE("Rope", y, x);
  detail::Rotate(ctx, "Rope",
                 {.x = x, .positions = positions, .y = Overwrite(y), .options = options});
}

void RopeVJP(Runner auto&& ctx, std::span<const int32_t> positions, const Input auto& dy,
             GradientOutput auto dx, const RopeOptions& options = {}) {
  CONTRAFLOW_CHECK_SHAPE("RopeVJP", dx, dy);
  detail::Rotate(ctx, "RopeVJP",
                 {.x = dy, .positions = positions, .y = dx, .options = options, .backwards = true});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_ROPE_H_
