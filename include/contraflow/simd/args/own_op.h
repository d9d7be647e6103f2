// What the kernel of a user's own op is given.

#ifndef CONTRAFLOW_SIMD_ARGS_OWN_OP_H_
#define CONTRAFLOW_SIMD_ARGS_OWN_OP_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "contraflow/simd/args/common.h"
#include "contraflow/simd/args/pointwise.h"

namespace contraflow::detail {

struct OwnOpArgs {
  static constexpr size_t kMostOperands = 8;  // of each kind

  const char* name = "";
  std::array<AnyConstView, kMostOperands> inputs = {};
  std::array<AnyGradient, kMostOperands> outputs = {}, sums = {};
  size_t worker_floats = 0, shared_floats = 0;
  double flops = 0;

  size_t rows() const { return inputs[0].rows(); }

  // Of all inputs together, which sets the rows of a task.
  size_t width() const {
    size_t cols = 0;
    for (const AnyConstView& input : inputs) cols += input.cols();
    return cols;
  }

  struct Shared {
    Shared(ScratchCursor& cursor, const OwnOpArgs& args) : own(cursor.Take(args.shared_floats)) {
      for (size_t i = 0; i < kMostOperands; ++i)
        partial_sums[i] =
            cursor.Take(MostPartialSums(args.rows(), args.width()) * args.sums[i].view.cols());
    }
    float *own, *partial_sums[kMostOperands];
  };
  struct Worker {
    Worker(ScratchCursor& cursor, const OwnOpArgs& args) : own(cursor.Take(args.worker_floats)) {
      for (size_t i = 0; i < kMostOperands; ++i) {
        in[i] = cursor.Take(args.inputs[i].cols());
        out[i] = cursor.Take(args.outputs[i].view.cols());
      }
    }
    float *own, *in[kMostOperands], *out[kMostOperands];
  };

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<Shared>(*this),
            .per_worker = std::max(BytesOf<Worker>(*this), BytesOf<SumRowsArgs::Worker>())};
  }
  Work work() const {
    Work sum = {.flops = flops};
    for (size_t i = 0; i < kMostOperands; ++i)
      sum.bytes += Traffic({inputs[i], outputs[i].view}).bytes;
    return sum;
  }
};

// A running op, as its kernel sees it. Users know it as OpCall.
class OwnOpCall {
 public:
  OwnOpCall(Context& ctx, const OwnOpArgs& args) : ctx_(ctx), args_(args) {}

  // For its threads() and ParallelFor. A kernel must not call ops on it.
  Context& ctx() const { return ctx_; }

  AnyConstView input(size_t i) const { return args_.inputs.at(i); }
  AnyGradient output(size_t i) const { return args_.outputs.at(i); }

  // Both start with any contents.
  std::span<float> shared_scratch() const {
    return {TakeShared(ctx_, args_).own, args_.shared_floats};
  }
  std::span<float> worker_scratch(size_t worker) const {
    ScratchCursor cursor = WorkerScratch(ctx_, worker);
    return {OwnOpArgs::Worker(cursor, args_).own, args_.worker_floats};
  }

  friend const OwnOpArgs& StateOf(const OwnOpCall& call) { return call.args_; }

 private:
  Context& ctx_;
  const OwnOpArgs& args_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_OWN_OP_H_
