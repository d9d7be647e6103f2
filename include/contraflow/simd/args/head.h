// What the kernels of the output head are given. They work on a chunk of rows at a time.

#ifndef CONTRAFLOW_SIMD_ARGS_HEAD_H_
#define CONTRAFLOW_SIMD_ARGS_HEAD_H_

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/core/weights.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/args/softmax.h"

namespace contraflow::detail {

// Logits are x w', plus `adapter_scale` u b' if the head has an adapter.
struct HeadArgs {
  static constexpr size_t kMaxLogitBytes = size_t{257} << 20;
  static constexpr size_t kMaxChunkRows = 512;

  Weights w = {};
  AnyConstView x = {};
  AnyConstView b = {};
  AnyConstView u = {};
  float adapter_scale = 0;
  AnyGradient dw = kSkip, dx = kSkip, db = kSkip, du = kSkip;

  // A chunk's rows of x or u, and of its gradient.
  struct Gathered {
    Gathered(ScratchCursor& scratch, size_t size)
        : values(scratch.Take(size)), gradient(scratch.Take(size)) {}

    float *values, *gradient;
  };

  struct Chunk {
    Chunk(ScratchCursor& scratch, const HeadArgs& args)
        : logits(scratch.Take(args.chunk_rows() * args.logit_stride())),
          x(scratch, args.chunk_rows() * args.x.cols()),
          u(scratch, args.chunk_rows() * args.u.cols()),
          rows(scratch.Take<size_t>(args.chunk_rows())),
          losses(scratch.Take<double>(args.chunk_rows())) {}

    float* logits;
    Gathered x, u;
    size_t* rows;  // where each slot comes from
    double* losses;
  };

  size_t logit_stride() const { return OddLineStride(w.rows(), sizeof(float)); }
  size_t chunk_rows() const {
    return std::min(x.rows(), std::clamp<size_t>(kMaxLogitBytes / (logit_stride() * sizeof(float)),
                                                 1, kMaxChunkRows));
  }

  bool backward() const { return dw.wanted() || dx.wanted() || db.wanted() || du.wanted(); }

  Work Products(size_t rows, bool with_logits) const {
    const double products = static_cast<double>(with_logits) + dw.wanted() + dx.wanted();
    return {.flops = 2 * products * static_cast<double>(rows * w.rows() * w.cols())};
  }
};

struct HeadLossArgs {
  HeadArgs head;
  LossTargets targets;
  Loss* loss = nullptr;
  // If given, it gets each counted row's loss, and the first chunk's logits stay in the scratch.
  std::span<float> row_losses = {};
  bool first_logits_are_there = false;

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<HeadArgs::Chunk>(head),
            .per_worker = std::max(ProductScratchBytes(), targets.row_scratch(head.w.rows()))};
  }
  Work work() const { return head.Products(loss->tokens, !first_logits_are_there); }
};

struct HeadLogitsVJPArgs {
  HeadArgs head;
  AnyConstView logits, dlogits;
  float softcap = 0;

  // One row of logits, in case they are not f32.
  struct Row {
    Row(ScratchCursor& scratch, const HeadLogitsVJPArgs& args)
        : logits(scratch.Take(args.logits.cols())) {}

    float* logits;
  };

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<HeadArgs::Chunk>(head),
            .per_worker = std::max(ProductScratchBytes(), BytesOf<Row>(*this))};
  }
  Work work() const { return head.Products(head.x.rows(), false); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_HEAD_H_
