// What the softmax and cross-entropy kernels are given.

#ifndef CONTRAFLOW_SIMD_ARGS_SOFTMAX_H_
#define CONTRAFLOW_SIMD_ARGS_SOFTMAX_H_

#include <cstddef>
#include <span>

#include "contraflow/core/cross_entropy_options.h"
#include "contraflow/core/loss.h"
#include "contraflow/core/softmax_options.h"
#include "contraflow/core/tokens.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

// Long rows are summed in runs of this many elements.
inline constexpr size_t kSumRun = 2048;

struct SoftmaxArgs {
  AnyConstView x;
  AnyView y;
  SoftmaxOptions options;

  struct Worker {
    Worker(ScratchCursor& cursor, const SoftmaxArgs& args) : row(cursor.Take(args.x.cols())) {}
    float* row;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>(*this)}; }
  Work work() const { return Traffic({x, y}); }
};

struct SoftmaxVJPArgs {
  AnyConstView y, dy;
  AnyGradient dx;
  SoftmaxOptions options;

  struct Worker {
    Worker(ScratchCursor& cursor, const SoftmaxVJPArgs& args)
        : y(cursor.Take(args.y.cols())),
          dy(cursor.Take(args.y.cols())),
          dx(cursor.Take(args.y.cols())) {}
    float *y, *dy, *dx;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>(*this)}; }
  Work work() const { return Traffic({y, dy, dx.view}); }
};

struct LossTargets {
  std::span<const Token> ids;
  CrossEntropyOptions options;

  bool counted(size_t row) const { return ids.empty() || ids[row] != kIgnore; }

  // For CrossEntropyRow. A run of soft targets always has room, so a memory plan holds with them.
  struct RowBuffers {
    RowBuffers(ScratchCursor& cursor, const LossTargets& targets, size_t vocabulary)
        : capped(cursor.Take(targets.options.softcap != 0 ? vocabulary : 0)),
          soft_run(cursor.Take(kSumRun)) {}
    float *capped, *soft_run;
  };

  size_t row_scratch(size_t vocabulary) const { return BytesOf<RowBuffers>(*this, vocabulary); }
};

struct CrossEntropyArgs {
  AnyConstView logits;
  LossTargets targets;
  AnyGradient dlogits;
  Loss* loss;

  struct Shared {
    Shared(ScratchCursor& cursor, const CrossEntropyArgs& args)
        : losses(cursor.Take<double>(args.logits.rows())) {}
    double* losses;
  };
  struct Worker {
    Worker(ScratchCursor& cursor, const CrossEntropyArgs& args)
        : row(cursor.Take(args.logits.cols())) {}
    float* row;
  };

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<Shared>(*this),
            .per_worker = BytesOf<Worker>(*this) + targets.row_scratch(logits.cols())};
  }
  Work work() const { return Traffic({logits, dlogits.view}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_SOFTMAX_H_
