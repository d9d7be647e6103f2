// Rotary positions. Angles are kept in turns as fixed-point numbers, so that multiplying by the
// position wraps around exactly and no table is needed.

#if defined(CONTRAFLOW_SIMD_ROWS_ROPE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_ROPE_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_ROPE_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_ROPE_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "contraflow/simd/args/rope.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

struct RopeSteps : RopeArgs::Shared {
  RopeSteps(const RopeArgs& args, ScratchCursor scratch)
      : Shared(scratch, args),
        size(args.angles()),
        gain(static_cast<float>(args.options.frequencies.gain)) {
    const RopeOptions& options = args.options;
    for (size_t i = 0; i < size; ++i) {
      const double turns =
          options.frequencies(options.interleaved ? i / 2 : i, options.rotated_size / 2) /
          (2 * std::numbers::pi);
      const bool negative = args.backwards != (options.interleaved && i % 2 == 0);
      const double step = std::fmod(negative ? -turns : turns, 1) * 0x1p32;
      const auto truncated = static_cast<int64_t>(step);
      whole[i] = static_cast<uint32_t>(truncated);
      fraction[i] = static_cast<float>(step - static_cast<double>(truncated));
    }
  }

  template <class D>
  void Evaluate(D d, int32_t position, float* sines, float* cosines) const {
    const hn::RebindToUnsigned<D> du;
    ForLanes(d, size, [&](auto lanes) HWY_ATTR {
      const auto steps = hn::BitCast(du, lanes.Load(reinterpret_cast<const float*>(whole)));
      const auto rest =
          hn::NearestInt(hn::Mul(lanes.Load(fraction), hn::Set(d, static_cast<float>(position))));
      const auto phase = hn::Add(hn::Mul(steps, hn::Set(du, static_cast<uint32_t>(position))),
                                 hn::BitCast(du, rest));
      auto cosine = hn::Zero(d);
      lanes.Store(hn::Mul(SineAndCosine(d, phase, cosine), hn::Set(d, gain)), sines);
      lanes.Store(hn::Mul(cosine, hn::Set(d, gain)), cosines);
    });
  }

  size_t size;
  float gain;
};

template <class D>
HWY_INLINE void TurnHalves(D d, const float* sines, const float* cosines, size_t pairs,
                           const float* x, float* y) {
  ForLanes(d, pairs, [=](auto lanes) HWY_ATTR {
    const auto sine = lanes.Load(sines), cosine = lanes.Load(cosines);
    const auto first = lanes.Load(x), second = lanes.Load(x + pairs);
    lanes.Store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), y);
    lanes.Store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), y + pairs);
  });
}

// Loads one element on either side of x, and drops it.
template <class D>
HWY_INLINE void TurnNeighbours(D d, const float* sines, const float* cosines, size_t size,
                               const float* x, float* y) {
  const hn::RebindToUnsigned<D> du;
  ForLanes(d, size, [=](auto lanes) HWY_ATTR {
    const auto odd = hn::TestBit(hn::Iota(du, static_cast<uint32_t>(lanes.at)), hn::Set(du, 1u));
    const auto partner =
        hn::IfThenElse(hn::RebindMask(d, odd), lanes.Load(x - 1), lanes.Load(x + 1));
    lanes.Store(hn::MulAdd(partner, lanes.Load(sines), hn::Mul(lanes.Load(x), lanes.Load(cosines))),
                y);
  });
}

template <class D>
void Run(D d, Context& ctx, const RopeArgs& args) {
  const RopeOptions& options = args.options;
  const RopeSteps steps(args, SharedScratch(ctx));
  ForRows(ctx, args.x.rows(), args.x.cols(), [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    const RopeArgs::Worker buffers(scratch, args);
    float* y = Destination(args.y, row, buffers.y);
    steps.Evaluate(d, args.positions[row.row], buffers.sines, buffers.cosines);
    if (options.interleaved) Widen(d, args.x, row, buffers.x);
    const float* x = options.interleaved ? buffers.x : Read(d, args.x, row, buffers.x);
    for (size_t head = 0; head < row.size; head += options.head_size) {
      if (options.interleaved) {
        TurnNeighbours(d, buffers.sines, buffers.cosines, steps.size, x + head, y + head);
      } else {
        TurnHalves(d, buffers.sines, buffers.cosines, steps.size, x + head, y + head);
      }
      const size_t rest = head + options.rotated_size;
      Convert(d, x + rest, options.head_size - options.rotated_size, y + rest);
    }
    Commit(d, y, args.y, row);
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_ROPE_INL_H_
