// Log-softmax and L2 normalisation. Each result may lie on the rows that it is made from.

#if defined(CONTRAFLOW_SIMD_ROWS_ROW_MAPS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_ROW_MAPS_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_ROW_MAPS_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_ROW_MAPS_INL_H_
#endif

#include <cmath>
#include <cstddef>

#include "contraflow/simd/args/row_maps.h"
#include "contraflow/simd/rows/rows-inl.h"
#include "contraflow/simd/rows/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class D>
HWY_INLINE void LogSoftmaxRow(D d, const float* x, size_t size, float* y) {
  const Exponentials e = Exponentiate(d, x, size, nullptr, x);
  const auto log_sum = static_cast<float>(std::log(e.sum));
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    lanes.Store(hn::Sub(hn::Set(d, -log_sum), DistanceBelow(d, e.max, lanes.Load(x))), y);
  });
}

// dx = dy - exp(y) sum(dy)
template <class D>
HWY_INLINE void LogSoftmaxRowVJP(D d, const float* y, const float* dy, size_t size, float* dx) {
  const auto sum =
      static_cast<float>(LongSum(d, size, [=](auto lanes) HWY_ATTR { return lanes.Load(dy); }));
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    lanes.Store(hn::NegMulAdd(Exp(d, lanes.Load(y)), hn::Set(d, sum), lanes.Load(dy)), dx);
  });
}

// Without `dy`, out = x / length. With it, out = (dy - u (u . dy)) / length for that result u. A
// length under `epsilon` is replaced by that constant.
template <class D>
HWY_INLINE void L2NormalizeRow(D d, const float* x, const float* dy, size_t size, float epsilon,
                               float* out) {
  const float length = std::sqrt(Dot(d, x, x, size));
  const bool tiny = IsFinite(length) && length < epsilon;
  const float inverse = 1 / (tiny ? epsilon : length);
  if (dy == nullptr) return SetScaled(d, inverse, x, size, out);
  const float along = tiny ? 0 : inverse * Dot(d, x, dy, size);
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    const auto u = hn::Mul(lanes.Load(x), hn::Set(d, inverse));
    lanes.Store(hn::Mul(hn::NegMulAdd(u, hn::Set(d, along), lanes.Load(dy)), hn::Set(d, inverse)),
                out);
  });
}

template <class D>
HWY_INLINE void MapRow(D d, const RowMapArgs& args, const float* x, const float* dy, float* out) {
  const size_t size = args.x.cols();
  switch (args.map) {
    case RowMap::kLogSoftmax:
      return LogSoftmaxRow(d, x, size, out);
    case RowMap::kLogSoftmaxVJP:
      return LogSoftmaxRowVJP(d, x, dy, size, out);
    case RowMap::kL2Normalize:
    case RowMap::kL2NormalizeVJP:
      return L2NormalizeRow(d, x, dy, size, args.epsilon, out);
  }
}

template <class D>
void Run(D d, Context& ctx, const RowMapArgs& args) {
  if (args.x.empty()) return;
  ForRows(ctx, args.x.rows(), args.x.cols(), [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    const RowMapArgs::Worker buffers(scratch, args);
    const float* dy = args.dy.empty() ? nullptr : Read(d, args.dy, row, buffers.dy);
    float* out = Destination(args.out, row, buffers.x);
    MapRow(d, args, Read(d, args.x, row, buffers.x), dy, out);
    Commit(d, out, args.out, row);
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_ROW_MAPS_INL_H_
