// What the kernel is given for a loss that compares two matrices of one shape.

#ifndef CONTRAFLOW_SIMD_ARGS_PAIR_LOSSES_H_
#define CONTRAFLOW_SIMD_ARGS_PAIR_LOSSES_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/core/loss.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

enum class PairLoss : uint8_t { kSquaredError, kBinaryCrossEntropy, kKLDivergence };

struct PairLossArgs {
  PairLoss kind;
  AnyConstView x, target;
  std::span<const float> weights;
  AnyGradient dx, dtarget;
  Loss* loss;

  float weight(size_t row) const { return weights.empty() ? 1 : weights[row]; }

  struct Shared {
    Shared(ScratchCursor& cursor, const PairLossArgs& args)
        : losses(cursor.Take<double>(args.x.rows())) {}
    double* losses;
  };
  struct Worker {
    Worker(ScratchCursor& cursor, const PairLossArgs& args)
        : x(cursor.Take(args.x.cols())), target(cursor.Take(args.x.cols())) {}
    float *x, *target;
  };

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<Shared>(*this), .per_worker = BytesOf<Worker>(*this)};
  }
  Work work() const { return Traffic({x, target, dx.view, dtarget.view}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_PAIR_LOSSES_H_
