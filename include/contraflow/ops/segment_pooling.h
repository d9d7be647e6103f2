// From a row for each step, [rows, cols], to a row for each sequence, [sequences, cols], and back.
// Without segments, all rows are one sequence. Padding is never read and gets zeros, as does an
// empty sequence. No output may share elements with anything.

#ifndef CONTRAFLOW_OPS_SEGMENT_POOLING_H_
#define CONTRAFLOW_OPS_SEGMENT_POOLING_H_

#include <span>

#include "contraflow/core/segments.h"
#include "contraflow/ops/check.h"
#include "contraflow/simd/args/segment_pooling.h"
#include "contraflow/simd/launch.h"

namespace contraflow {

namespace detail {

inline PoolingShape CheckedPooling(const char* op, Pooling kind, std::span<const Segment> segments,
                                   const Argument& steps, const Argument& sequences) {
  const PoolingShape shape = {kind, segments, steps.rows(), steps.cols()};
  CheckCount(op, "sequences", shape.sequences(), sequences);
  CheckSegments(op, segments, shape.rows);
  return shape;
}

void Pool(Runner auto& ctx, const char* op, Pooling kind, std::span<const Segment> segments,
          const Input auto& steps, GradientOutput auto sequences) {
  CONTRAFLOW_CHECK_EXTENT(op, Cols, sequences, Cols, steps);
  if (!sequences.wanted()) return;
  const PoolingShape shape =
      CheckedPooling(op, kind, segments, {"the input", steps}, {"the output", sequences});
  CheckAliasing(ctx, op, {{"the output", sequences}}, {{"the input", steps}});
  Launch(ctx, op, PoolArgs{shape, steps, sequences});
}

void Spread(Runner auto& ctx, const char* op, Pooling kind, std::span<const Segment> segments,
            const Input auto& sequences, GradientOutput auto steps, AnyConstView x = {}) {
  CONTRAFLOW_CHECK_EXTENT(op, Cols, steps, Cols, sequences);
  if (!steps.wanted()) return;
  const PoolingShape shape =
      CheckedPooling(op, kind, segments, {"the output", steps}, {"the input", sequences});
  CheckAliasing(ctx, op, {{"the output", steps}}, {{"the input", sequences}, {"x", x}});
  Launch(ctx, op, SpreadArgs{shape, sequences, steps, x});
}

}  // namespace detail

void SegmentSum(Runner auto&& ctx, std::span<const Segment> segments, const Input auto& x,
                Output auto&& y) {
  detail::Pool(ctx, "SegmentSum", detail::Pooling::kSum, segments, x, Overwrite(y));
}

void SegmentSumVJP(Runner auto&& ctx, std::span<const Segment> segments, const Input auto& dy,
                   GradientOutput auto dx) {
  detail::Spread(ctx, "SegmentSumVJP", detail::Pooling::kSum, segments, dy, dx);
}

void SegmentMean(Runner auto&& ctx, std::span<const Segment> segments, const Input auto& x,
                 Output auto&& y) {
  detail::Pool(ctx, "SegmentMean", detail::Pooling::kMean, segments, x, Overwrite(y));
}

void SegmentMeanVJP(Runner auto&& ctx, std::span<const Segment> segments, const Input auto& dy,
                    GradientOutput auto dx) {
  detail::Spread(ctx, "SegmentMeanVJP", detail::Pooling::kMean, segments, dy, dx);
}

// Of equal maxima, the first gets the gradient.
void SegmentMax(Runner auto&& ctx, std::span<const Segment> segments, const Input auto& x,
                Output auto&& y) {
  detail::Pool(ctx, "SegmentMax", detail::Pooling::kMax, segments, x, Overwrite(y));
}

void SegmentMaxVJP(Runner auto&& ctx, std::span<const Segment> segments, const Input auto& x,
                   const Input auto& dy, GradientOutput auto dx) {
  CONTRAFLOW_CHECK_SHAPE("SegmentMaxVJP", dx, x);
  detail::Spread(ctx, "SegmentMaxVJP", detail::Pooling::kMax, segments, dy, dx, x);
}

// Each row of y is the row of x for its sequence.
void BroadcastRows(Runner auto&& ctx, std::span<const Segment> segments, const Input auto& x,
                   Output auto&& y) {
  detail::Spread(ctx, "BroadcastRows", detail::Pooling::kSum, segments, x, Overwrite(y));
}

void BroadcastRowsVJP(Runner auto&& ctx, std::span<const Segment> segments, const Input auto& dy,
                      GradientOutput auto dx) {
  detail::Pool(ctx, "BroadcastRowsVJP", detail::Pooling::kSum, segments, dy, dx);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_SEGMENT_POOLING_H_
