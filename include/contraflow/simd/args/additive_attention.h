// What the additive attention kernels are given.

#ifndef CONTRAFLOW_SIMD_ARGS_ADDITIVE_ATTENTION_H_
#define CONTRAFLOW_SIMD_ARGS_ADDITIVE_ATTENTION_H_

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/core/segments.h"
#include "contraflow/simd/args/common.h"
#include "contraflow/simd/args/pointwise.h"

namespace contraflow::detail {

struct AdditiveAttentionInputs {
  AnyConstView v, keys, queries, values;
  std::span<const Segment> segments;

  struct Worker {
    Worker(ScratchCursor& cursor, const AdditiveAttentionInputs& args)
        : v(cursor.Take(args.keys.cols())),
          query(cursor.Take(args.keys.cols())),
          row(cursor.Take(std::max(args.keys.cols(), args.values.cols()))),
          context(cursor.Take(args.values.cols())),
          dquery(cursor.Take(args.keys.cols())) {}
    float *v, *query;
    float* row;      // a key or a value
    float* context;  // or its gradient
    float* dquery;
  };

  Work work() const { return Traffic({keys, values}); }
};

struct AdditiveAttentionArgs : AdditiveAttentionInputs {
  std::span<float> weights;
  AnyView context;

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>(*this)}; }
};

struct AdditiveAttentionVJPArgs : AdditiveAttentionInputs {
  std::span<const float> weights;
  AnyConstView dcontext;
  std::span<const float> dweights;
  AnyGradient dv, dkeys, dqueries, dvalues;

  struct Shared {
    Shared(ScratchCursor& cursor, const AdditiveAttentionInputs& args)
        : dweights(cursor.Take(args.keys.rows())),
          dv_parts(cursor.Take(args.segments.size() * args.keys.cols())) {}
    float *dweights, *dv_parts;
  };

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<Shared>(*this),
            .per_worker = std::max(BytesOf<Worker>(*this), BytesOf<SumRowsArgs::Worker>())};
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_ADDITIVE_ATTENTION_H_
