// Additive attention's scores, softmax and weighted sum. A task takes one sequence.

#if defined(CONTRAFLOW_SIMD_ATTENTION_ADDITIVE_ATTENTION_INL_H_) == \
    defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ATTENTION_ADDITIVE_ATTENTION_INL_H_
#undef CONTRAFLOW_SIMD_ATTENTION_ADDITIVE_ATTENTION_INL_H_
#else
#define CONTRAFLOW_SIMD_ATTENTION_ADDITIVE_ATTENTION_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/additive_attention.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/rows/rows-inl.h"
#include "contraflow/simd/rows/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class D>
void Run(D d, Context& ctx, const AdditiveAttentionArgs& args) {
  const size_t size = args.keys.cols(), width = args.values.cols();
  std::fill(args.weights.begin(), args.weights.end(), 0.0f);
  ctx.ParallelFor(args.segments.size(), [&](size_t s, size_t worker) HWY_ATTR {
    const Segment rows = args.segments[s];
    ScratchCursor scratch = WorkerScratch(ctx, worker);
    const AdditiveAttentionInputs::Worker buffers(scratch, args);
    const float* v = Read(d, args.v, {0, 0, size}, buffers.v);
    const float* query = Read(d, args.queries, {s, 0, size}, buffers.query);
    float* buffer = buffers.row;
    float* context = buffers.context;
    float* weights = args.weights.data() + rows.begin;
    for (size_t t = 0; t < rows.length; ++t) {
      const float* key = Read(d, args.keys, {rows.begin + t, 0, size}, buffer);
      weights[t] = SumLanes(d, size, [=](auto lanes) HWY_ATTR {
        return hn::Mul(lanes.Load(v), Tanh(d, hn::Add(lanes.Load(key), lanes.Load(query))));
      });
    }
    const double sum = Exponentiate(d, weights, rows.length, weights, weights).sum;
    SetScaled(d, static_cast<float>(1 / (sum + 1e-30)), weights, rows.length, weights);
    std::fill_n(context, width, 0.0f);
    for (size_t t = 0; t < rows.length; ++t)
      AddScaled(d, weights[t], Read(d, args.values, {rows.begin + t, 0, width}, buffer), width,
                context);
    Commit(d, context, Overwrite(args.context), {s, 0, width});
  });
}

template <class D>
void Run(D d, Context& ctx, const AdditiveAttentionVJPArgs& args) {
  const size_t size = args.keys.cols(), width = args.values.cols();
  const auto shared = TakeShared(ctx, args);
  float* dweights = shared.dweights;
  const MatrixView<float> dv_parts(shared.dv_parts, args.segments.size(), size);
  // With no sequences at all, every row is padding.
  const Segment none[1] = {};
  for (const AnyGradient& out : {args.dkeys, args.dvalues})
    CommitPadding(out, args.segments.empty() ? std::span(none) : args.segments);
  ctx.ParallelFor(args.segments.size(), [&](size_t s, size_t worker) HWY_ATTR {
    const Segment rows = args.segments[s];
    ScratchCursor scratch = WorkerScratch(ctx, worker);
    const AdditiveAttentionInputs::Worker buffers(scratch, args);
    const float* v = Read(d, args.v, {0, 0, size}, buffers.v);
    const float* query = Read(d, args.queries, {s, 0, size}, buffers.query);
    const float* dcontext = Read(d, args.dcontext, {s, 0, width}, buffers.context);
    float* buffer = buffers.row;
    for (size_t t = rows.begin; t < rows.end(); ++t) {
      dweights[t] = Dot(d, dcontext, Read(d, args.values, {t, 0, width}, buffer), width) +
                    (args.dweights.empty() ? 0 : args.dweights[t]);
      SetScaled(d, args.weights[t], dcontext, width, buffer);
      Commit(d, buffer, args.dvalues, {t, 0, width});
    }
    const float mean = Dot(d, args.weights.data() + rows.begin, dweights + rows.begin, rows.length);
    float* dv = dv_parts.data() + s * size;
    float* dquery = buffers.dquery;
    std::fill_n(dv, size, 0.0f);
    std::fill_n(dquery, size, 0.0f);
    for (size_t t = rows.begin; t < rows.end(); ++t) {
      const float* key = Read(d, args.keys, {t, 0, size}, buffer);
      ForLanes(d, size, [=, dscore = args.weights[t] * (dweights[t] - mean)](auto lanes) HWY_ATTR {
        auto slope = hn::Zero(d);
        const auto bent = Softcapped(d, 1, hn::Add(lanes.Load(key), lanes.Load(query)), slope);
        lanes.Store(hn::MulAdd(bent, hn::Set(d, dscore), lanes.Load(dv)), dv);
        lanes.Store(hn::Mul(hn::Mul(lanes.Load(v), hn::Set(d, dscore)), slope), buffer);
      });
      AddScaled(d, 1, buffer, size, dquery);
      Commit(d, buffer, args.dkeys, {t, 0, size});
    }
    Commit(d, dquery, args.dqueries, {s, 0, size});
  });
  Run(d, ctx, SumRowsArgs{dv_parts, args.dv});
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ATTENTION_ADDITIVE_ATTENTION_INL_H_
