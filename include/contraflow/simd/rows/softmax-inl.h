// Softmax and cross-entropy, a row at a time.

#if defined(CONTRAFLOW_SIMD_ROWS_SOFTMAX_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_SOFTMAX_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_SOFTMAX_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_SOFTMAX_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/softmax.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/rows/pointwise-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Below any real score, yet so far above kLowest that hidden scores get no probability even when
// they are all there is.
inline constexpr float kScoreFloor = -1e38f;

// Sums in runs, so that a long row's many small terms are not lost beside a large one.
template <class D, class Term>
HWY_INLINE double LongSum(D d, size_t size, const Term& term) {
  double sum = 0;
  for (size_t begin = 0; begin < size; begin += kSumRun) {
    sum += SumLanes(d, std::min(kSumRun, size - begin), [&](auto lanes) HWY_ATTR {
      lanes.at += begin;
      return term(lanes);
    });
  }
  return sum;
}

struct Exponentials {
  float max;
  double sum;  // zero if every score is hidden, and else at least one
};

template <class D>
HWY_INLINE float LargestScore(D d, const float* scores, size_t size, const float* soon) {
  return std::max(kScoreFloor, MaxLanes(d, size, [=](auto lanes) HWY_ATTR {
                    lanes.Fetch(soon);
                    return lanes.Load(scores);
                  }));
}

// Writes exp(scores - max) to `out`, which may be `scores`, or null.
template <class D>
HWY_NOINLINE Exponentials Exponentiate(D d, const float* scores, size_t size, float* out,
                                       const float* soon) {
  const float max = LargestScore(d, scores, size, out != nullptr ? out : scores);
  return {max, LongSum(d, size, [=](auto lanes) HWY_ATTR {
            lanes.Fetch(soon);
            const auto e = Exp(d, hn::Sub(lanes.Load(scores), hn::Set(d, max)));
            if (out != nullptr) lanes.Store(e, out);
            return e;
          })};
}

// What SoftmaxOptions hide of one row.
struct RowMask {
  RowMask(const SoftmaxOptions& options, Piece row)
      : bytes(options.mask.data() != nullptr ? options.mask.data() + row.row * options.mask.stride()
                                             : nullptr),
        length(options.lengths.empty() ? row.size : options.lengths[row.row]) {}

  template <class D, bool kTail>
  HWY_INLINE hn::Vec<D> Hide(Lanes<D, kTail> lanes, hn::Vec<D> values, float filler) const {
    if (bytes == nullptr) return values;
    return hn::IfThenElse(hn::Eq(lanes.Load(bytes), hn::Zero(D())), hn::Set(D(), filler), values);
  }

  const uint8_t* bytes;
  size_t length;
};

template <class D>
void Run(D d, Context& ctx, const SoftmaxArgs& args) {
  const AnyGradient out = Overwrite(args.y);
  ForRows(ctx, args.x.rows(), args.x.cols(), [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    const RowMask mask(args.options, row);
    float* buffer = SoftmaxArgs::Worker(scratch, args).row;
    const float* scores = Read(d, args.x, {row.row, 0, mask.length}, buffer);
    float* y = Destination(out, row, buffer);
    if (mask.bytes != nullptr || args.options.scale != 1) {
      ForLanes(d, mask.length, [=, scale = args.options.scale](auto lanes) HWY_ATTR {
        lanes.Store(mask.Hide(lanes, hn::Mul(lanes.Load(scores), hn::Set(d, scale)), kLowest), y);
      });
      scores = y;
    }
    const double sum = Exponentiate(d, scores, mask.length, y, Locate(args.x, row.row + 1)).sum;
    ForLanes(d, mask.length,
             [=, inverse = static_cast<float>(1 / (sum + 1e-30))](auto lanes) HWY_ATTR {
               lanes.Store(mask.Hide(lanes, hn::Mul(lanes.Load(y), hn::Set(d, inverse)), 0), y);
             });
    std::fill(y + mask.length, y + row.size, 0.0f);
    Commit(d, y, out, row);
  });
}

// dx = scale y (dy - y . dy)
template <class D>
void Run(D d, Context& ctx, const SoftmaxVJPArgs& args) {
  ForRows(ctx, args.y.rows(), args.y.cols(), [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    const RowMask mask(args.options, row);
    const SoftmaxVJPArgs::Worker buffers(scratch, args);
    const float* y = Read(d, args.y, {row.row, 0, mask.length}, buffers.y);
    const float* dy = Read(d, args.dy, {row.row, 0, mask.length}, buffers.dy);
    float* dx = Destination(args.dx, row, buffers.dx);
    const float *next_y = Locate(args.y, row.row + 1), *next_dy = Locate(args.dy, row.row + 1);
    const auto mean = static_cast<float>(LongSum(d, mask.length, [=](auto lanes) HWY_ATTR {
      lanes.Fetch(dx);
      return mask.Hide(lanes, hn::Mul(lanes.Load(y), lanes.Load(dy)), 0);
    }));
    ForLanes(d, mask.length, [=, scale = args.options.scale](auto lanes) HWY_ATTR {
      lanes.Fetch(next_y);
      lanes.Fetch(next_dy);
      const auto spread = hn::Sub(lanes.Load(dy), hn::Set(d, mean));
      lanes.Store(mask.Hide(lanes, hn::Mul(hn::Mul(lanes.Load(y), hn::Set(d, scale)), spread), 0),
                  dx);
    });
    std::fill(dx + mask.length, dx + row.size, 0.0f);
    Commit(d, dx, args.dx, row);
  });
}

// The unweighted loss against a distribution. That is read a run at a time, so the scratch does not
// grow with the vocabulary.
template <class D>
double SoftTargetRow(D d, const AnyConstView& targets, Piece row, float weight, const float* logits,
                     float* dlogits, const float* next_row, float* buffer) {
  const auto for_runs = [&](const auto& function) HWY_ATTR {
    for (size_t begin = 0; begin < row.size; begin += kSumRun) {
      const Piece run = {row.row, begin, std::min(kSumRun, row.size - begin)};
      function(run, Read(d, targets, run, buffer));
    }
  };
  // Before the exponentials may replace the logits.
  const float max = LargestScore(d, logits, row.size, logits);
  double mass = 0, shortfall = 0;
  for_runs([&](Piece run, const float* soft) HWY_ATTR {
    mass += SumLanes(d, run.size, [=](auto lanes) HWY_ATTR { return lanes.Load(soft); });
    shortfall += SumLanes(d, run.size, [=](auto lanes) HWY_ATTR {
      const auto share = lanes.Load(soft);
      const auto gap = hn::Sub(hn::Set(d, max), lanes.Load(logits + run.col));
      return hn::IfThenZeroElse(hn::Eq(share, hn::Zero(d)), hn::Mul(share, gap));
    });
  });
  const double sum = Exponentiate(d, logits, row.size, dlogits, next_row).sum;
  if (dlogits != nullptr) {
    for_runs([&](Piece run, const float* soft) HWY_ATTR {
      float* out = dlogits + run.col;
      SetScaled(d, static_cast<float>(weight * mass / sum), out, run.size, out);
      AddScaled(d, -weight, soft, run.size, out);
    });
  }
  return mass * std::log(sum) + shortfall;
}

// From the gradient of `capped` to that of the values before the softcap, in place.
template <class D>
void MultiplyBySoftcapSlope(D d, float cap, const float* capped, size_t size, float* gradient) {
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    const auto t = hn::Mul(lanes.Load(capped), hn::Set(d, 1 / cap));
    lanes.Store(hn::Mul(lanes.Load(gradient), hn::NegMulAdd(t, t, hn::Set(d, 1))), gradient);
  });
}

// The weighted loss of one counted row. `dlogits` may be `logits`, or null.
template <class D>
double CrossEntropyRow(D d, const LossTargets& targets, Piece row, const float* logits,
                       float* dlogits, const float* next_row, ScratchCursor scratch) {
  const CrossEntropyOptions& options = targets.options;
  const size_t size = row.size;
  const float cap = options.softcap;
  const float weight = options.weights.empty() ? 1 : options.weights[row.row];
  const LossTargets::RowBuffers buffers(scratch, targets, size);
  if (cap != 0) {
    float* capped = buffers.capped;
    ForLanes(d, size, [=](auto lanes) HWY_ATTR {
      auto slope = hn::Zero(d);
      lanes.Store(Softcapped(d, cap, lanes.Load(logits), slope), capped);
    });
    logits = capped;
  }
  double loss = 0;
  if (options.soft_targets.empty()) {
    const auto id = static_cast<size_t>(targets.ids[row.row]);
    // Two long rows would not both stay in the cache.
    if (size > 64 * 1024) next_row = logits;
    const double target_logit = logits[id];
    const auto [max, sum] = Exponentiate(d, logits, size, dlogits, next_row);
    loss = std::log(sum) + (max - target_logit);
    if (dlogits != nullptr) {
      const double target_probability = dlogits[id] / sum;
      SetScaled(d, static_cast<float>(weight / sum), dlogits, size, dlogits);
      dlogits[id] = static_cast<float>(weight * (target_probability - 1));
    }
  } else {
    loss = SoftTargetRow(d, options.soft_targets, row, weight, logits, dlogits, next_row,
                         buffers.soft_run);
  }
  if (cap != 0 && dlogits != nullptr) MultiplyBySoftcapSlope(d, cap, logits, size, dlogits);
  return weight * loss;
}

template <class D>
void Run(D d, Context& ctx, const CrossEntropyArgs& args) {
  const size_t rows = args.logits.rows();
  double* losses = TakeShared(ctx, args).losses;
  ForRows(ctx, rows, args.logits.cols(), [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    if (!args.targets.counted(row.row)) return CommitZeros(args.dlogits, row);
    float* buffer = CrossEntropyArgs::Worker(scratch, args).row;
    float* dlogits = args.dlogits.wanted() ? Destination(args.dlogits, row, buffer) : nullptr;
    losses[row.row] = CrossEntropyRow(d, args.targets, row, Read(d, args.logits, row, buffer),
                                      dlogits, Locate(args.logits, row.row + 1), scratch);
    Commit(d, dlogits, args.dlogits, row);
  });
  for (size_t row = 0; row < rows; ++row) {
    if (args.targets.counted(row)) *args.loss += {losses[row], 1};
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_SOFTMAX_INL_H_
