// What the kernels of the output head are given. They work on a chunk of rows at a time.

#ifndef CONTRAFLOW_SIMD_ARGS_HEAD_H_
#define CONTRAFLOW_SIMD_ARGS_HEAD_H_

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/core/weights.h"
#include "contraflow/simd/args/int8_products.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/args/softmax.h"

namespace contraflow::detail {

// Logits are x w', plus `adapter_scale` u b' if the head has an adapter.
struct HeadArgs {
  static constexpr size_t kMaxLogitBytes = size_t{257} << 20;
  static constexpr size_t kMaxChunkRows = 512;
  // Of dw, whose operand is rounded to int8 at once. They make whole tiles.
  static constexpr size_t kSliceRows = 3840;

  Weights w = {};
  AnyConstView x = {};
  AnyConstView b = {};
  AnyConstView u = {};
  float adapter_scale = 0;
  AnyGradient dw = kSkip, dx = kSkip, db = kSkip, du = kSkip;
  bool int8 = false;

  // A chunk's rows of x or u, and of its gradient.
  struct Gathered {
    Gathered(ScratchCursor& scratch, size_t rows, size_t cols, size_t gradient_cols)
        : values(scratch.Take(rows * cols)), gradient(scratch.Take(rows * gradient_cols)) {}

    float* values;
    float* gradient;  // in int8, it holds the rounded x until the logits exist
  };

  struct Chunk {
    Chunk(ScratchCursor& scratch, const HeadArgs& args)
        : logits(scratch.Take(args.chunk_rows() * args.logit_stride())),
          x(scratch, args.chunk_rows(), args.x.cols(),
            std::max(args.x.cols(), args.Int8StrideOf(args.x.cols()))),
          u(scratch, args.chunk_rows(), args.u.cols(), args.u.cols()),
          rows(scratch.Take<size_t>(args.chunk_rows())),
          losses(scratch.Take<double>(args.chunk_rows())),
          spared(scratch.Take<bool>(args.int8 ? args.chunk_rows() : 0)),
          picked(scratch.Take<size_t>(args.int8 ? args.chunk_rows() : 0)),
          x_along_tokens(scratch.Take(args.x.cols() * args.dw_operand_stride())),
          slice_along_tokens(
              scratch.Take(std::min(args.w.rows(), kSliceRows) * args.dw_operand_stride())) {}

    float* logits;
    Gathered x, u;
    size_t* rows;  // where each slot comes from
    double* losses;
    bool* spared;                                // the slots that int8 leaves in f32
    size_t* picked;                              // those that have a gradient
    float *x_along_tokens, *slice_along_tokens;  // the operands of dw in int8
  };

  // In int8 the logits are kept in bf16, and a worker widens one row of them at a time.
  struct WideRow {
    WideRow(ScratchCursor& scratch, const HeadArgs& args)
        : values(scratch.Take(args.int8 ? args.w.rows() : 0)) {}

    float* values;
  };

  // For a worker whose rows need `row_bytes`, and who also runs products.
  size_t WorkerBytes(size_t row_bytes) const {
    return std::max(ProductScratchBytes(), BytesOf<WideRow>(*this) + row_bytes);
  }

  size_t Int8StrideOf(size_t depth) const { return int8 ? Int8Stride(depth) : 0; }
  size_t dw_operand_stride() const { return dw.wanted() ? Int8StrideOf(chunk_rows()) : 0; }

  // A row's gradient takes the place of its logits: in bf16, and from this word on in int8 too.
  size_t int8_gradient_word() const { return RoundUp(DivideUp(w.rows(), 2), kFloatsPerLine); }
  size_t logit_stride() const {
    return OddLineStride(int8 ? int8_gradient_word() + Int8RowWords(w.rows()) : w.rows(),
                         sizeof(float));
  }
  // The same in every precision, so that int8 takes less memory and not more rows.
  size_t chunk_rows() const {
    const size_t row_bytes = OddLineStride(w.rows(), sizeof(float)) * sizeof(float);
    return std::min(x.rows(), std::clamp<size_t>(kMaxLogitBytes / row_bytes, 1, kMaxChunkRows));
  }

  bool backward() const { return dw.wanted() || dx.wanted() || db.wanted() || du.wanted(); }

  Work Products(size_t rows, bool with_logits) const {
    const double products = static_cast<double>(with_logits) + dw.wanted() + dx.wanted();
    return {.flops = 2 * products * static_cast<double>(rows * w.rows() * w.cols())};
  }
};

struct HeadLossArgs {
  static constexpr bool kMayUseInt8 = true;

  HeadArgs head;
  LossTargets targets;
  Loss* loss = nullptr;
  // If given, it gets each counted row's loss, and the first chunk's logits stay in the scratch.
  std::span<float> row_losses = {};
  bool first_logits_are_there = false;

  ScratchSize scratch(size_t workers) const {
    return {.shared = BytesOf<HeadArgs::Chunk>(head) + SharedPackingBytes(workers),
            .per_worker = head.WorkerBytes(targets.row_scratch(head.w.rows()))};
  }
  Work work() const { return head.Products(loss->tokens, !first_logits_are_there); }
};

struct HeadLogitsVJPArgs {
  static constexpr bool kMayUseInt8 = true;

  HeadArgs head;
  AnyConstView logits, dlogits;
  float softcap = 0;

  // One row of logits, in case they are not f32.
  struct Row {
    Row(ScratchCursor& scratch, const HeadLogitsVJPArgs& args)
        : logits(scratch.Take(args.logits.cols())) {}

    float* logits;
  };

  ScratchSize scratch(size_t workers) const {
    return {.shared = BytesOf<HeadArgs::Chunk>(head) + SharedPackingBytes(workers),
            .per_worker = head.WorkerBytes(BytesOf<Row>(*this))};
  }
  Work work() const { return head.Products(head.x.rows(), false); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_HEAD_H_
