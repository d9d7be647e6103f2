// The ops along sequences, on a tape. What their VJPs need besides the operands is kept there too.

#ifndef CONTRAFLOW_AUTODIFF_SEQUENCES_H_
#define CONTRAFLOW_AUTODIFF_SEQUENCES_H_

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/autodiff/kept_options.h"
#include "contraflow/autodiff/record.h"
#include "contraflow/autodiff/rows.h"
#include "contraflow/ops/additive_pooling.h"
#include "contraflow/ops/attention.h"
#include "contraflow/ops/causal_convolution.h"
#include "contraflow/ops/gated_delta_rule.h"
#include "contraflow/ops/rg_lru.h"
#include "contraflow/ops/segment_pooling.h"

namespace contraflow {

namespace detail {

inline ResultSpec ShapeOfPooled(std::span<const Segment> segments, size_t cols) {
  return {std::max<size_t>(segments.size(), 1), cols};
}

}  // namespace detail

template <Taped Q, Taped K, Taped V,
          size_t kCols = detail::AttentionWidth(Q::kCols, K::kCols, V::kCols)>
Value<Q::kRows, kCols> Attention(const Q& queries, const K& keys, const V& values,
                                 const AttentionOptions& options) {
  static_assert(detail::MayEqual(K::kRows, V::kRows),
                "wrong shape: Attention needs as many rows in v as in k");
  static_assert(
      Q::kCols == kDynamic || K::kCols == kDynamic || (K::kCols != 0 && Q::kCols % K::kCols == 0),
      "wrong shape: Attention needs the columns of q to be a multiple of those of k");
  Tape& tape = detail::TapeOf(queries, keys, values);
  const ResultSpec of_q = detail::ShapeOf(queries);
  const size_t group = of_q.cols / std::max<size_t>(detail::ViewOf(keys).cols(), 1);
  const AttentionOptions kept = detail::Kept(tape, options);
  const AnyView log_sum_exp = tape.Keep(of_q.rows, options.heads);
  return Record<Q::kRows, kCols>(
      {of_q.rows, group * detail::ViewOf(values).cols()},
      [&](Context& ctx, AnyConstView q, AnyConstView k, AnyConstView v, AnyView out) {
        Attention(ctx, q, k, v, out, log_sum_exp, kept);
      },
      [=](Context& ctx, AnyConstView q, AnyConstView k, AnyConstView v, AnyConstView out,
          AnyConstView dout, AnyGradient dq, AnyGradient dk,
          AnyGradient dv) { AttentionVJP(ctx, q, k, v, out, log_sum_exp, dout, dq, dk, dv, kept); },
      queries, keys, values);
}

// The result is the context of each sequence.
template <Taped S, Taped K, Taped Q, Taped V>
Value<Q::kRows, V::kCols> AdditivePooling(std::span<const Segment> segments, const S& score,
                                          const K& keys, const Q& queries, const V& values) {
  static_assert(detail::IsVectorFor<S, K>() && detail::MayEqual(Q::kCols, K::kCols) &&
                    detail::MayEqual(V::kRows, K::kRows),
                "wrong shape: AdditivePooling needs v and the queries as wide as the keys, and a "
                "value for each key");
  Tape& tape = detail::TapeOf(keys, queries, values, score);
  const Segment whole = {0, detail::ViewOf(keys).rows()};
  segments = tape.KeepList(segments.empty() ? std::span(&whole, 1) : segments);
  const AnyView weights = tape.Keep(1, detail::ViewOf(keys).rows());
  return Record<Q::kRows, V::kCols>(
      {detail::ViewOf(queries).rows(), detail::ViewOf(values).cols()},
      [=](Context& ctx, AnyConstView s, AnyConstView k, AnyConstView q, AnyConstView v, AnyView y) {
        AdditivePooling(ctx, segments, s, k, q, v, weights, y);
      },
      [=](Context& ctx, AnyConstView s, AnyConstView k, AnyConstView q, AnyConstView v,
          AnyConstView, AnyConstView dy, AnyGradient ds, AnyGradient dk, AnyGradient dq,
          AnyGradient dv) {
        AdditivePoolingVJP(ctx, segments, s, k, q, v, weights, dy, ds, dk, dq, dv);
      },
      score, keys, queries, values);
}

template <Taped W, Taped B, Taped X>
detail::Like<X> CausalConvolution(const W& taps, const B& bias, const X& input,
                                  const SequenceOptions& options = {}) {
  static_assert(
      detail::MayEqual(W::kCols, X::kCols) && detail::IsVectorFor<B, X>(),
      "wrong shape: CausalConvolution needs a column of w and a bias for each column of x");
  const SequenceOptions kept = {detail::TapeOf(input, taps, bias).KeepList(options.segments)};
  return detail::RecordLike<detail::Like<X>>(
      [&](Context& ctx, AnyConstView x, AnyConstView w, AnyConstView b, AnyView y) {
        CausalConvolution(ctx, w, b, x, y, kept);
      },
      [=](Context& ctx, AnyConstView x, AnyConstView w, AnyConstView, AnyConstView, AnyConstView dy,
          AnyGradient dx, AnyGradient dw,
          AnyGradient db) { CausalConvolutionVJP(ctx, w, x, dy, dw, db, dx, kept); },
      input, taps, bias);
}

template <Taped D, Taped X, Taped I, Taped R>
detail::Like<X, I, R> RgLru(const D& decay, const X& input, const I& input_gate,
                            const R& recurrence_gate, const RgLruOptions& options = {}) {
  static_assert(detail::IsVectorFor<D, X>(),
                "wrong shape: RgLru needs one decay for each column of x");
  Tape& tape = detail::TapeOf(input, input_gate, recurrence_gate, decay);
  const RgLruOptions kept = {tape.KeepList(options.segments), options.sqrt_slope_limit};
  return detail::RecordLike<detail::Like<X, I, R>>(
      [&](Context& ctx, AnyConstView x, AnyConstView i, AnyConstView r, AnyConstView d, AnyView h) {
        RgLru(ctx, d, x, i, r, h, kept);
      },
      [=](Context& ctx, AnyConstView x, AnyConstView i, AnyConstView r, AnyConstView d,
          AnyConstView h, AnyConstView dh, AnyGradient dx, AnyGradient di, AnyGradient dr,
          AnyGradient dd) { RgLruVJP(ctx, d, x, i, r, h, dh, dd, dx, di, dr, kept); },
      input, input_gate, recurrence_gate, decay);
}

template <Taped Q, Taped K, Taped V, Taped G, Taped B>
detail::Like<V> GatedDeltaRule(const Q& queries, const K& keys, const V& values, const G& log_decay,
                               const B& beta, const GatedDeltaOptions& options = {}) {
  static_assert(detail::MayEqual(Q::kCols, K::kCols) && detail::MayEqual(G::kCols, B::kCols),
                "wrong shape: GatedDeltaRule needs q as wide as k, and log_decay as wide as beta");
  static_assert(detail::MayEqual(Q::kRows, V::kRows) && detail::MayEqual(K::kRows, V::kRows) &&
                    detail::MayEqual(G::kRows, V::kRows) && detail::MayEqual(B::kRows, V::kRows),
                "wrong shape: GatedDeltaRule needs as many rows in all its operands");
  GatedDeltaOptions kept = options;
  kept.segments = detail::TapeOf(values, queries, keys, log_decay, beta).KeepList(options.segments);
  return detail::RecordLike<detail::Like<V>>(
      [&](Context& ctx, AnyConstView v, AnyConstView q, AnyConstView k, AnyConstView g,
          AnyConstView b, AnyView y) { GatedDeltaRule(ctx, q, k, v, g, b, y, kept); },
      [=](Context& ctx, AnyConstView v, AnyConstView q, AnyConstView k, AnyConstView g,
          AnyConstView b, AnyConstView, AnyConstView dy, AnyGradient dv, AnyGradient dq,
          AnyGradient dk, AnyGradient dg,
          AnyGradient db) { GatedDeltaRuleVJP(ctx, q, k, v, g, b, dy, dq, dk, dv, dg, db, kept); },
      values, queries, keys, log_decay, beta);
}

template <Taped X>
Value<kDynamic, X::kCols> SegmentSum(std::span<const Segment> segments, const X& input) {
  segments = detail::TapeOf(input).KeepList(segments);
  return Record<kDynamic, X::kCols>(
      detail::ShapeOfPooled(segments, detail::ViewOf(input).cols()),
      [=](Context& ctx, AnyConstView x, AnyView y) { SegmentSum(ctx, segments, x, y); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        SegmentSumVJP(ctx, segments, dy, dx);
      },
      input);
}

template <Taped X>
Value<kDynamic, X::kCols> SegmentMean(std::span<const Segment> segments, const X& input) {
  segments = detail::TapeOf(input).KeepList(segments);
  return Record<kDynamic, X::kCols>(
      detail::ShapeOfPooled(segments, detail::ViewOf(input).cols()),
      [=](Context& ctx, AnyConstView x, AnyView y) { SegmentMean(ctx, segments, x, y); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        SegmentMeanVJP(ctx, segments, dy, dx);
      },
      input);
}

template <Taped X>
Value<kDynamic, X::kCols> SegmentMax(std::span<const Segment> segments, const X& input) {
  segments = detail::TapeOf(input).KeepList(segments);
  return Record<kDynamic, X::kCols>(
      detail::ShapeOfPooled(segments, detail::ViewOf(input).cols()),
      [=](Context& ctx, AnyConstView x, AnyView y) { SegmentMax(ctx, segments, x, y); },
      [=](Context& ctx, AnyConstView x, AnyConstView, AnyConstView dy, AnyGradient dx) {
        SegmentMaxVJP(ctx, segments, x, dy, dx);
      },
      input);
}

// The result has the rows of `like`, and nothing else of it.
template <Taped X, size_t kRows, size_t kCols>
Value<kRows, X::kCols> BroadcastRows(std::span<const Segment> segments, const X& input,
                                     const Value<kRows, kCols>& like) {
  segments = like.tape().KeepList(segments);
  return Record<kRows, X::kCols>(
      {like.rows(), detail::ViewOf(input).cols()},
      [=](Context& ctx, AnyConstView x, AnyView y) { BroadcastRows(ctx, segments, x, y); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        BroadcastRowsVJP(ctx, segments, dy, dx);
      },
      detail::ValueOn(like.tape(), input));
}

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_SEQUENCES_H_
