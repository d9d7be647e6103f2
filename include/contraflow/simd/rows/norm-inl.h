// RMSNorm and LayerNorm. RMSNorm is the case with a mean of zero and no bias.

#if defined(CONTRAFLOW_SIMD_ROWS_NORM_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_NORM_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_NORM_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_NORM_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "contraflow/simd/args/norm.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class D>
const float* ReadGain(D d, const NormShape& shape, float* buffer) {
  const size_t cols = shape.x.cols();
  const float* stored = Read(d, shape.gain, {0, 0, cols}, buffer);
  if (shape.gain_offset == 0) return stored;
  ForLanes(d, cols, [&](auto lanes) HWY_ATTR {
    lanes.Store(hn::Add(lanes.Load(stored), hn::Set(d, shape.gain_offset)), buffer);
  });
  return buffer;
}

// Writes x - mean. The second pass takes out the rounding error of `guess`, which matters when the
// mean is much larger than the deviation.
template <class D>
float Centre(D d, const float* x, size_t size, float guess, float* centred, const float* soon) {
  const float error = SumLanes(d, size,
                               [=](auto lanes) HWY_ATTR {
                                 lanes.Fetch(soon);
                                 const auto difference = hn::Sub(lanes.Load(x), hn::Set(d, guess));
                                 lanes.Store(difference, centred);
                                 return difference;
                               }) /
                      static_cast<float>(size);
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    lanes.Store(hn::Sub(lanes.Load(centred), hn::Set(d, error)), centred);
  });
  return guess + error;
}

template <class D>
HWY_INLINE float InverseRootMeanSquare(D d, const float* x, size_t size, float epsilon,
                                       const float* soon) {
  const float squares = SumLanes(d, size, [=](auto lanes) HWY_ATTR {
    lanes.Fetch(soon);
    return hn::Mul(lanes.Load(x), lanes.Load(x));
  });
  return 1 / std::sqrt(squares / static_cast<float>(size) + epsilon);
}

template <class D>
void Run(D d, Context& ctx, const NormArgs& args) {
  const size_t cols = args.x.cols();
  const auto shared = TakeShared(ctx, args);
  const float* gain = ReadGain(d, args, shared.gain);
  const float* bias = args.centred ? Read(d, args.bias, {0, 0, cols}, shared.bias) : nullptr;
  const AnyGradient out = Overwrite(args.y);
  ForRows(ctx, args.x.rows(), cols, [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    float* buffer = NormArgs::Worker(scratch, args).row;
    const float* x = Read(d, args.x, row, buffer);
    if (args.centred) {
      const float sum = SumLanes(d, cols, [=](auto lanes) HWY_ATTR { return lanes.Load(x); });
      args.mean[row.row] =
          Centre(d, x, cols, sum / static_cast<float>(cols), buffer, Locate(args.y, row.row));
      x = buffer;
    }
    const float inverse =
        InverseRootMeanSquare(d, x, cols, args.epsilon, Locate(args.x, row.row + 1));
    if (args.centred) args.inverse_deviation[row.row] = inverse;
    float* y = Destination(out, row, buffer);
    ForLanes(d, cols, [=, soon = Locate(args.x, row.row + 2)](auto lanes) HWY_ATTR {
      lanes.Fetch(soon);
      const auto unit = hn::Mul(lanes.Load(x), hn::Set(d, inverse));
      lanes.Store(
          hn::MulAdd(unit, lanes.Load(gain), bias != nullptr ? lanes.Load(bias) : hn::Zero(d)), y);
    });
    Commit(d, y, out, row);
  });
}

// With u = x / deviation and g = dy gain: dx = (g - mean(g) - u mean(g u)) / deviation, where
// RMSNorm has no mean(g). Adds the row's share to `dgain` and `dbias`, unless they are null.
template <class D>
void NormRowVJP(D d, const NormVJPArgs& args, Piece row, const float* gain, float* dgain,
                float* dbias, const NormVJPArgs::Worker& buffers) {
  const size_t cols = row.size;
  float* buffer = buffers.row;
  const float* x = Read(d, args.x, row, buffer);
  const float* dy = Read(d, args.dy, row, buffers.dy);
  const auto g = [=](auto lanes) HWY_ATTR { return hn::Mul(lanes.Load(dy), lanes.Load(gain)); };
  const float share = 1 / static_cast<float>(cols);
  const float* dx_row = Locate(args.dx.wanted() ? AnyConstView(args.dx.view) : args.x, row.row);
  const float *next_x = Locate(args.x, row.row + 1), *next_dy = Locate(args.dy, row.row + 1);
  float mean_g = 0;
  if (args.centred) {
    Centre(d, x, cols, args.mean[row.row], buffer, dx_row);
    x = buffer;
    mean_g = share * SumLanes(d, cols, g);
  }
  const float inverse = args.centred ? args.inverse_deviation[row.row]
                                     : InverseRootMeanSquare(d, x, cols, args.epsilon, dx_row);
  const float mean_gu = share * inverse * SumLanes(d, cols, [=](auto lanes) HWY_ATTR {
                          lanes.Fetch(next_x);
                          return hn::Mul(g(lanes), lanes.Load(x));
                        });
  if (dbias != nullptr) AddScaled(d, 1, dy, cols, dbias);
  float* dx = Destination(args.dx, row, buffer);
  ForLanes(d, cols, [=](auto lanes) HWY_ATTR {
    lanes.Fetch(next_dy);
    const auto u = hn::Mul(lanes.Load(x), hn::Set(d, inverse));
    if (dgain != nullptr) lanes.Store(hn::MulAdd(lanes.Load(dy), u, lanes.Load(dgain)), dgain);
    const auto along = hn::MulAdd(u, hn::Set(d, mean_gu), hn::Set(d, mean_g));
    lanes.Store(hn::Mul(hn::Sub(g(lanes), along), hn::Set(d, inverse)), dx);
  });
  Commit(d, dx, args.dx, row);
}

template <class D>
void Run(D d, Context& ctx, const NormVJPArgs& args) {
  const size_t cols = args.x.cols();
  const size_t step = RowsPerPartialSum(args.x.rows(), cols);
  const size_t parts = DivideUp(args.x.rows(), step);
  const auto shared = TakeShared(ctx, args);
  const float* gain = ReadGain(d, args, shared.gain);
  const MatrixView<float> dgains(shared.dgains, parts, cols);
  const MatrixView<float> dbiases(shared.dbiases, parts, cols);
  ForRanges(ctx, args.x.rows(), step, [&](Range rows, ScratchCursor scratch) HWY_ATTR {
    const auto start = [&](const AnyGradient& gradient, const MatrixView<float>& sums) HWY_ATTR {
      float* part = sums.data() + rows.begin / step * cols;
      return gradient.wanted() ? std::fill_n(part, cols, 0.0f) - cols : nullptr;
    };
    float* dgain = start(args.dgain, dgains);
    float* dbias = start(args.dbias, dbiases);
    const NormVJPArgs::Worker buffers(scratch, args);
    for (size_t row = rows.begin; row < rows.end; ++row)
      NormRowVJP(d, args, {row, 0, cols}, gain, dgain, dbias, buffers);
  });
  if (args.dgain.wanted()) Run(d, ctx, SumRowsArgs{dgains, args.dgain});
  if (args.dbias.wanted()) Run(d, ctx, SumRowsArgs{dbiases, args.dbias});
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_NORM_INL_H_
