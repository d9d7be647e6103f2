// What the kernels are given that map each row to another, and have no parameters.

#ifndef CONTRAFLOW_SIMD_ARGS_ROW_MAPS_H_
#define CONTRAFLOW_SIMD_ARGS_ROW_MAPS_H_

#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

enum class RowMap : uint8_t {
  kLogSoftmax,
  kLogSoftmaxVJP,  // `x` is the forward pass's result
  kL2Normalize,
  kL2NormalizeVJP,
};

struct RowMapArgs {
  RowMap map;
  AnyConstView x;
  AnyConstView dy = {};  // for a VJP
  AnyGradient out;
  float epsilon = 0;

  struct Worker {
    Worker(ScratchCursor& cursor, const RowMapArgs& args)
        : x(cursor.Take(args.x.cols())), dy(cursor.Take(args.dy.cols())) {}
    float *x, *dy;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>(*this)}; }
  Work work() const { return Traffic({x, dy, out.view}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_ROW_MAPS_H_
