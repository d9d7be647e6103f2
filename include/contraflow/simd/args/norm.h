// What the RMSNorm and LayerNorm kernels are given.

#ifndef CONTRAFLOW_SIMD_ARGS_NORM_H_
#define CONTRAFLOW_SIMD_ARGS_NORM_H_

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/common.h"
#include "contraflow/simd/args/pointwise.h"

namespace contraflow::detail {

struct NormShape {
  AnyConstView gain;
  AnyConstView x;
  bool centred = false;  // LayerNorm
  float gain_offset = 0;
  float epsilon = 0;
};

struct NormArgs : NormShape {
  AnyConstView bias;
  AnyView y;
  // LayerNorm saves these for each row.
  float* mean = nullptr;
  float* inverse_deviation = nullptr;

  struct Shared {
    Shared(ScratchCursor& cursor, const NormShape& shape)
        : gain(cursor.Take(shape.x.cols())), bias(cursor.Take(shape.x.cols())) {}
    float *gain, *bias;
  };
  struct Worker {
    Worker(ScratchCursor& cursor, const NormShape& shape) : row(cursor.Take(shape.x.cols())) {}
    float* row;
  };

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<Shared>(*this), .per_worker = BytesOf<Worker>(*this)};
  }
  Work work() const { return Traffic({x, y}); }
};

struct NormVJPArgs : NormShape {
  AnyConstView dy;
  AnyGradient dgain, dbias, dx;
  const float* mean = nullptr;
  const float* inverse_deviation = nullptr;

  size_t partial_sum_floats() const { return MostPartialSums(x.rows(), x.cols()) * x.cols(); }

  struct Shared {
    Shared(ScratchCursor& cursor, const NormVJPArgs& args)
        : gain(cursor.Take(args.x.cols())),
          dgains(cursor.Take(args.partial_sum_floats())),
          dbiases(cursor.Take(args.partial_sum_floats())) {}
    float *gain, *dgains, *dbiases;
  };
  struct Worker {
    Worker(ScratchCursor& cursor, const NormShape& shape)
        : row(cursor.Take(shape.x.cols())), dy(cursor.Take(shape.x.cols())) {}
    float *row, *dy;
  };

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<Shared>(*this),
            .per_worker = std::max(BytesOf<Worker>(*this), BytesOf<SumRowsArgs::Worker>())};
  }
  Work work() const { return Traffic({x, dy, dx.view}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_NORM_H_
