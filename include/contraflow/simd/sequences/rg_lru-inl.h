// The RG-LRU scan and its reverse, vectorised across channels.

#if defined(CONTRAFLOW_SIMD_SEQUENCES_RG_LRU_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_SEQUENCES_RG_LRU_INL_H_
#undef CONTRAFLOW_SIMD_SEQUENCES_RG_LRU_INL_H_
#else
#define CONTRAFLOW_SIMD_SEQUENCES_RG_LRU_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "contraflow/simd/args/recurrence.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/rows/rows-inl.h"
#include "contraflow/simd/sequences/strips-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// -8 softplus(decay) for each channel: log a is this times the recurrence gate.
inline void WriteDecayRates(const AnyConstView& decay, Range cols, float* rates) {
  for (size_t i = 0; i < cols.size(); ++i) {
    const float x = decay.Get(0, cols.begin + i);
    rates[i] = -8 * (std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x))));
  }
}

// sqrt(1 - a^2), which must not cancel when a is near one.
template <class D>
HWY_INLINE hn::Vec<D> InputWeight(D d, hn::Vec<D> log_a) {
  return SquareRoot(d, hn::Abs(ExpMinusOne(d, hn::Add(log_a, log_a))));
}

struct RgLruStep {
  template <class D>
  RgLruStep(D d, const RgLruInputs& args, Piece at, const RgLruInputs::StepBuffers& buffers)
      : x(Read(d, args.x, at, buffers.x)),
        input_gate(Read(d, args.input_gate, at, buffers.input_gate)),
        recurrence_gate(Read(d, args.recurrence_gate, at, buffers.recurrence_gate)) {}

  const float *x, *input_gate, *recurrence_gate;
};

template <class D>
void Run(D d, Context& ctx, const RgLruArgs& args) {
  const AnyGradient out = Overwrite(args.h);
  CommitPadding(out, args.segments);
  ForSequenceBlocks(
      ctx, args, kColumnBlock, [&](size_t s, Range cols, ScratchCursor scratch) HWY_ATTR {
        const Segment rows = args.sequence(s);
        const RgLruArgs::Worker buffers(scratch);
        WriteDecayRates(args.decay, cols, buffers.rates);
        const float* rates = buffers.rates;
        const bool carried = !args.state.lengths.empty();
        float* h = carried ? &args.state.values(s, cols.begin) : buffers.h;
        for (size_t t = 0; t < rows.length; ++t) {
          const Piece at = {rows.begin + t, cols.begin, cols.size()};
          const RgLruStep step(d, args, at, buffers.step);
          const bool starts = t == 0 && (!carried || args.state.lengths[s] == 0);
          ForLanes(d, at.size, [=](auto lanes) HWY_ATTR {
            auto slope = hn::Zero(d);
            const auto input =
                hn::Mul(lanes.Load(step.x), Sigmoid(d, lanes.Load(step.input_gate), slope));
            if (starts) return lanes.Store(input, h);
            const auto log_a =
                hn::Mul(lanes.Load(rates), Sigmoid(d, lanes.Load(step.recurrence_gate), slope));
            lanes.Store(
                hn::MulAdd(Exp(d, log_a), lanes.Load(h), hn::Mul(InputWeight(d, log_a), input)), h);
          });
          Commit(d, h, out, at);
        }
      });
}

// One step back. `dh` comes in as the share of later steps and leaves as that for earlier ones.
template <class D>
void RgLruStepVJP(D d, const RgLruVJPArgs& args, Piece at, bool starts,
                  const RgLruVJPArgs::Worker& buffers) {
  const RgLruStep step(d, args, at, buffers.step);
  const float* rates = buffers.rates;
  float *drates = buffers.drates, *dh = buffers.dh;
  const float* previous =
      starts ? nullptr : Read(d, args.h, {at.row - 1, at.col, at.size}, buffers.previous);
  float* dx = Destination(args.dx, at, buffers.dstep.x);
  float* dinput_gate = Destination(args.dinput_gate, at, buffers.dstep.input_gate);
  float* drecurrence_gate = Destination(args.drecurrence_gate, at, buffers.dstep.recurrence_gate);
  // The root's slope is 1 / (2 root). Where the exact root is zero, so is what multiplies that.
  const float least_root = args.sqrt_slope_limit != 0 ? 0.5f / args.sqrt_slope_limit : 1e-19f;
  AddPiece(d, args.dh, at, dh);
  ForLanes(d, at.size, [=](auto lanes) HWY_ATTR {
    auto input_slope = hn::Zero(d), gate_slope = input_slope, dgate = input_slope;
    const auto x = lanes.Load(step.x);
    const auto input = Sigmoid(d, lanes.Load(step.input_gate), input_slope);
    auto dgated = lanes.Load(dh);
    if (!starts) {
      const auto gate = Sigmoid(d, lanes.Load(step.recurrence_gate), gate_slope);
      const auto log_a = hn::Mul(lanes.Load(rates), gate);
      const auto a = Exp(d, log_a), root = InputWeight(d, log_a);
      const auto through_root =
          hn::Div(hn::Mul(a, hn::Mul(input, x)), hn::Max(root, hn::Set(d, least_root)));
      const auto dprevious = hn::Mul(dgated, a);
      const auto dlog_a = hn::Mul(dprevious, hn::Sub(lanes.Load(previous), through_root));
      lanes.Store(dprevious, dh);
      lanes.Store(hn::MulAdd(dlog_a, gate, lanes.Load(drates)), drates);
      dgate = hn::Mul(hn::Mul(dlog_a, lanes.Load(rates)), gate_slope);
      dgated = hn::Mul(dgated, root);
    }
    lanes.Store(dgate, drecurrence_gate);
    lanes.Store(hn::Mul(dgated, input), dx);
    lanes.Store(hn::Mul(hn::Mul(dgated, x), input_slope), dinput_gate);
  });
  Commit(d, dx, args.dx, at);
  Commit(d, dinput_gate, args.dinput_gate, at);
  Commit(d, drecurrence_gate, args.drecurrence_gate, at);
}

template <class D>
void Run(D d, Context& ctx, const RgLruVJPArgs& args) {
  for (const AnyGradient& out : {args.dx, args.dinput_gate, args.drecurrence_gate})
    CommitPadding(out, args.segments);
  ForRanges(ctx, args.x.cols(), kColumnBlock, [&](Range cols, ScratchCursor scratch) HWY_ATTR {
    const Piece all = {0, cols.begin, cols.size()};
    const RgLruVJPArgs::Worker buffers(scratch);
    WriteDecayRates(args.decay, cols, buffers.rates);
    float* drates = buffers.drates;
    std::fill_n(drates, all.size, 0.0f);
    for (size_t s = 0; s < args.sequences(); ++s) {
      const Segment rows = args.sequence(s);
      std::fill_n(buffers.dh, all.size, 0.0f);
      for (size_t t = rows.length; t-- > 0;)
        RgLruStepVJP(d, args, {rows.begin + t, all.col, all.size}, t == 0, buffers);
    }
    const float* decay = Read(d, args.decay, all, buffers.decay);
    ForLanes(d, all.size, [=](auto lanes) HWY_ATTR {
      auto slope = hn::Zero(d);
      lanes.Store(hn::Mul(hn::Mul(lanes.Load(drates), hn::Set(d, -8)),
                          Sigmoid(d, lanes.Load(decay), slope)),
                  drates);
    });
    Commit(d, drates, args.ddecay, all);
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_SEQUENCES_RG_LRU_INL_H_
