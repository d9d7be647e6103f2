// The losses that compare a row with its target. Each returns the row's loss, and writes `weight`
// times both its gradients, which may lie on the rows.

#if defined(CONTRAFLOW_SIMD_ROWS_PAIR_LOSSES_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_PAIR_LOSSES_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_PAIR_LOSSES_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_PAIR_LOSSES_INL_H_
#endif

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "contraflow/core/unreachable.h"
#include "contraflow/simd/args/pair_losses.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/rows/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

struct PairRow {
  const float *x, *target;
  float *dx, *dtarget;
  size_t size;
  float weight;
};

template <class D>
double SquaredErrorRow(D d, const PairRow& row) {
  return LongSum(d, row.size, [=](auto lanes) HWY_ATTR {
    const auto error = hn::Sub(lanes.Load(row.x), lanes.Load(row.target));
    const auto slope = hn::Mul(error, hn::Set(d, 2 * row.weight));
    lanes.Store(slope, row.dx);
    lanes.Store(hn::Neg(slope), row.dtarget);
    return hn::Mul(error, error);
  });
}

// -t log(sigmoid(x)) - (1 - t) log(sigmoid(-x)), as a sum of terms that are all positive.
template <class D>
double BinaryCrossEntropyRow(D d, const PairRow& row) {
  return LongSum(d, row.size, [=](auto lanes) HWY_ATTR {
    const auto x = lanes.Load(row.x), target = lanes.Load(row.target);
    auto unlikely = hn::Zero(d);  // the probability of the class that x speaks against
    const auto log_likely = LogSigmoid(d, hn::Abs(x), unlikely);
    const auto negative = Below(d, x, 0);
    const auto against = hn::IfThenElse(negative, target, hn::Sub(hn::Set(d, 1), target));
    const auto excess = hn::Mul(hn::Sub(against, unlikely), hn::Set(d, row.weight));
    lanes.Store(hn::IfThenElse(negative, hn::Neg(excess), excess), row.dx);
    lanes.Store(hn::Mul(x, hn::Set(d, -row.weight)), row.dtarget);
    return hn::MulSub(against, hn::Abs(x), log_likely);
  });
}

// The sum of p (log p - log q), where p is the softmax of the target and q that of x.
template <class D>
double KLDivergenceRow(D d, const PairRow& row) {
  const Exponentials of_x = Exponentiate(d, row.x, row.size, nullptr, row.x);
  const Exponentials of_target = Exponentiate(d, row.target, row.size, nullptr, row.target);
  const auto log_ratio_of_sums = static_cast<float>(std::log(of_x.sum / of_target.sum));
  const auto share = [=](auto lanes, const float* logits, Exponentials all) HWY_ATTR {
    const auto e = Exp(d, hn::Sub(lanes.Load(logits), hn::Set(d, all.max)));
    return hn::Mul(e, hn::Set(d, static_cast<float>(1 / all.sum)));
  };
  // Where p is zero, the logarithms may be infinite.
  const auto term = [=](auto lanes, auto p, float offset) HWY_ATTR {
    const auto gap = hn::Sub(DistanceBelow(d, of_x.max, lanes.Load(row.x)),
                             DistanceBelow(d, of_target.max, lanes.Load(row.target)));
    return hn::IfThenZeroElse(Below(d, p, 1e-37f), hn::Mul(p, hn::Add(gap, hn::Set(d, offset))));
  };
  const double loss = LongSum(d, row.size, [=](auto lanes) HWY_ATTR {
    return term(lanes, share(lanes, row.target, of_target), log_ratio_of_sums);
  });
  ForLanes(d, row.size, [=](auto lanes) HWY_ATTR {
    const auto p = share(lanes, row.target, of_target), q = share(lanes, row.x, of_x);
    const auto dtarget = term(lanes, p, log_ratio_of_sums - static_cast<float>(loss));
    lanes.Store(hn::Mul(hn::Sub(q, p), hn::Set(d, row.weight)), row.dx);
    lanes.Store(hn::Mul(dtarget, hn::Set(d, row.weight)), row.dtarget);
  });
  return loss;
}

template <class D>
double PairLossRow(D d, PairLoss kind, const PairRow& row) {
  switch (kind) {
    case PairLoss::kSquaredError:
      return SquaredErrorRow(d, row);
    case PairLoss::kBinaryCrossEntropy:
      return BinaryCrossEntropyRow(d, row);
    case PairLoss::kKLDivergence:
      return KLDivergenceRow(d, row);
  }
  Unreachable();
}

template <class D>
void Run(D d, Context& ctx, const PairLossArgs& args) {
  const size_t rows = args.x.rows(), cols = args.x.cols();
  if (cols == 0) return;
  double* losses = TakeShared(ctx, args).losses;
  // Bits are compared because -ffast-math may take a NaN for zero.
  const auto counted = [&](size_t row) {
    return std::bit_cast<uint32_t>(args.weight(row)) << 1 != 0;
  };
  ForRows(ctx, rows, cols, [&](Piece at, ScratchCursor scratch) HWY_ATTR {
    if (!counted(at.row)) {
      CommitZeros(args.dx, at);
      return CommitZeros(args.dtarget, at);
    }
    const PairLossArgs::Worker buffers(scratch, args);
    const PairRow row = {.x = Read(d, args.x, at, buffers.x),
                         .target = Read(d, args.target, at, buffers.target),
                         .dx = Destination(args.dx, at, buffers.x),
                         .dtarget = Destination(args.dtarget, at, buffers.target),
                         .size = cols,
                         .weight = args.weight(at.row)};
    losses[at.row] = row.weight * PairLossRow(d, args.kind, row);
    Commit(d, row.dx, args.dx, at);
    Commit(d, row.dtarget, args.dtarget, at);
  });
  const size_t per_row = args.kind == PairLoss::kKLDivergence ? 1 : cols;
  for (size_t row = 0; row < rows; ++row) {
    if (counted(row)) *args.loss += {losses[row], per_row};
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_PAIR_LOSSES_INL_H_
