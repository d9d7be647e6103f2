// The causal depthwise convolution. A task walks a block of channels down the rows.

#if defined(CONTRAFLOW_SIMD_SEQUENCES_CONVOLUTION_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_SEQUENCES_CONVOLUTION_INL_H_
#undef CONTRAFLOW_SIMD_SEQUENCES_CONVOLUTION_INL_H_
#else
#define CONTRAFLOW_SIMD_SEQUENCES_CONVOLUTION_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/recurrence.h"
#include "contraflow/simd/products/lookahead.h"
#include "contraflow/simd/rows/rows-inl.h"
#include "contraflow/simd/sequences/strips-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// out = start + the sum over j below `count` of tap(j) * step(j). `start` may be null.
template <class D, class Tap, class Step>
HWY_INLINE void SumTaps(D d, size_t count, Tap tap, Step step, const float* start, size_t size,
                        float* out) {
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    auto sum = start != nullptr ? lanes.Load(start) : hn::Zero(d);
    for (size_t j = 0; j < count; ++j)
      sum = hn::MulAdd(lanes.Load(tap(j)), lanes.Load(step(j)), sum);
    lanes.Store(sum, out);
  });
}

template <class D>
void ReadTaps(D d, const AnyConstView& w, Range cols, const RowRing& taps) {
  for (size_t j = 0; j < w.rows(); ++j) Widen(d, w, {j, cols.begin, cols.size()}, taps[j]);
}

// No hardware prefetcher follows a narrow strip of columns.
inline constexpr size_t kStepsAhead = 4;

inline void FetchStep(const AnyConstView& all, size_t row, Range cols) {
  if (row < all.rows())
    FetchAhead(all.address(row, cols.begin), 0, cols.size() * SizeOf(all.type()));
}

// Wide strips stream from memory, but each worker needs a few. The width changes no bit.
inline size_t StripWidth(const Context& ctx, size_t channels) {
  return std::clamp(channels / (3 * ctx.threads()) / kColumnBlock * kColumnBlock, kColumnBlock,
                    kMostChannels);
}

template <class D>
void Run(D d, Context& ctx, const ConvolutionArgs& args) {
  const size_t past = args.w.rows() - 1;
  const AnyGradient out = Overwrite(args.y);
  const bool carried = !args.state.lengths.empty();
  CommitPadding(out, args.segments);
  ForSequenceBlocks(ctx, args, StripWidth(ctx, args.x.cols()),
                    [&](size_t s, Range cols, ScratchCursor scratch) HWY_ATTR {
                      const size_t size = cols.size();
                      const Segment rows = args.sequence(s);
                      const auto [w, inputs, bias, y] = ConvolutionArgs::Worker(scratch, args);
                      ReadTaps(d, args.w, cols, w);
                      std::fill_n(bias, size, 0.0f);
                      if (!args.bias.empty()) Widen(d, args.bias, {0, cols.begin, size}, bias);
                      inputs.Clear(size);  // step t is at t + past
                      const auto state = [&](size_t j) HWY_ATTR {
                        return &args.state.values(s, j * args.x.cols() + cols.begin);
                      };
                      for (size_t j = 0; carried && args.state.lengths[s] != 0 && j < past; ++j)
                        Convert(d, state(j), size, inputs[j]);
                      for (size_t t = 0; t < rows.length; ++t) {
                        const Piece at = {rows.begin + t, cols.begin, size};
                        FetchStep(args.x, at.row + kStepsAhead, cols);
                        FetchStep(args.y, at.row + kStepsAhead, cols);
                        Widen(d, args.x, at, inputs[t + past]);
                        SumTaps(
                            d, past + 1, [taps = w](size_t j) { return taps[j]; },
                            [t, steps = inputs](size_t j) { return steps[t + j]; }, bias, size, y);
                        Commit(d, y, out, at);
                      }
                      for (size_t j = 0; carried && j < past; ++j)
                        Convert(d, inputs[rows.length + j], size, state(j));
                    });
}

// Input t reaches output t + past - j through tap j.
template <class D>
void Run(D d, Context& ctx, const ConvolutionVJPArgs& args) {
  const size_t past = args.w.rows() - 1;
  CommitPadding(args.dx, args.segments);
  ForRanges(ctx, args.x.cols(), StripWidth(ctx, args.x.cols()),
            [&](Range cols, ScratchCursor scratch) HWY_ATTR {
              const size_t size = cols.size();
              const auto [w, dw, dy, dbias, dx, buffer] = ConvolutionVJPArgs::Worker(scratch, args);
              ReadTaps(d, args.w, cols, w);
              dw.Clear(size);
              std::fill_n(dbias, size, 0.0f);
              for (size_t s = 0; s < args.sequences(); ++s) {
                const Segment rows = args.sequence(s);
                for (size_t t = rows.length; t-- > 0;) {
                  const Piece at = {rows.begin + t, cols.begin, size};
                  const size_t lags = std::min(past + 1, rows.length - t);
                  FetchStep(args.dy, at.row - std::min(t, kStepsAhead), cols);
                  FetchStep(args.dx.view, at.row - std::min(t, kStepsAhead), cols);
                  Widen(d, args.dy, at, dy[t]);
                  if (args.dbias.wanted()) AddScaled(d, 1, dy[t], size, dbias);
                  if (args.dw.wanted()) {
                    const float* x = Read(d, args.x, at, buffer);
                    for (size_t lag = 0; lag < lags; ++lag)
                      AddProduct(d, x, dy[t + lag], size, dw[past - lag]);
                  }
                  SumTaps(
                      d, lags, [past, taps = w](size_t lag) { return taps[past - lag]; },
                      [t, steps = dy](size_t lag) { return steps[t + lag]; }, nullptr, size, dx);
                  Commit(d, dx, args.dx, at);
                }
              }
              for (size_t j = 0; j <= past; ++j) Commit(d, dw[j], args.dw, {j, cols.begin, size});
              Commit(d, dbias, args.dbias, {0, cols.begin, size});
            });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_SEQUENCES_CONVOLUTION_INL_H_
