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
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class D>
void ReadTaps(D d, const AnyConstView& w, Range cols, const RowRing& taps) {
  for (size_t j = 0; j < w.rows(); ++j) Widen(d, w, {j, cols.begin, cols.size()}, taps[j]);
}

// Calls `body(sequence, channels, worker's scratch)` in parallel.
template <class Body>
void ForSequenceBlocks(Context& ctx, const SequenceWalk& walk, const Body& body) {
  const size_t blocks = DivideUp(walk.x.cols(), kColumnBlock);
  ctx.ParallelFor(walk.sequences() * blocks, [&](size_t task, size_t worker) HWY_ATTR {
    const size_t begin = task % blocks * kColumnBlock;
    body(task / blocks, Range{begin, std::min(begin + kColumnBlock, walk.x.cols())},
         WorkerScratch(ctx, worker));
  });
}

template <class D>
void Run(D d, Context& ctx, const ConvolutionArgs& args) {
  const size_t past = args.w.rows() - 1;
  const AnyGradient out = Overwrite(args.y);
  const bool carried = !args.state.lengths.empty();
  CommitPadding(out, args.segments);
  ForSequenceBlocks(ctx, args, [&](size_t s, Range cols, ScratchCursor scratch) HWY_ATTR {
    const size_t size = cols.size();
    const Segment rows = args.sequence(s);
    const auto [w, inputs, y] = ConvolutionArgs::Worker(scratch, args);
    ReadTaps(d, args.w, cols, w);
    inputs.Clear();  // step t is at t + past
    const auto state = [&](size_t j) HWY_ATTR {
      return &args.state.values(s, j * args.x.cols() + cols.begin);
    };
    for (size_t j = 0; carried && args.state.lengths[s] != 0 && j < past; ++j)
      Convert(d, state(j), size, inputs[j]);
    for (size_t t = 0; t < rows.length; ++t) {
      const Piece at = {rows.begin + t, cols.begin, size};
      Widen(d, args.x, at, inputs[t + past]);
      if (args.bias.empty()) {
        std::fill_n(y, kColumnBlock, 0.0f);
      } else {
        Widen(d, args.bias, {0, cols.begin, size}, y);
      }
      for (size_t j = 0; j <= past; ++j) AddProduct(d, w[j], inputs[t + j], size, y);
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
  ForRanges(ctx, args.x.cols(), kColumnBlock, [&](Range cols, ScratchCursor scratch) HWY_ATTR {
    const size_t size = cols.size();
    const auto [w, dw, dy, dbias, dx, buffer] = ConvolutionVJPArgs::Worker(scratch, args);
    ReadTaps(d, args.w, cols, w);
    dw.Clear();
    std::fill_n(dbias, kColumnBlock, 0.0f);
    for (size_t s = 0; s < args.sequences(); ++s) {
      const Segment rows = args.sequence(s);
      for (size_t t = rows.length; t-- > 0;) {
        const Piece at = {rows.begin + t, cols.begin, size};
        const float* x = args.dw.wanted() ? Read(d, args.x, at, buffer) : nullptr;
        Widen(d, args.dy, at, dy[t]);
        AddScaled(d, 1, dy[t], size, dbias);
        std::fill_n(dx, kColumnBlock, 0.0f);
        for (size_t lag = 0; lag <= past && t + lag < rows.length; ++lag) {
          AddProduct(d, w[past - lag], dy[t + lag], size, dx);
          if (args.dw.wanted()) AddProduct(d, x, dy[t + lag], size, dw[past - lag]);
        }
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
