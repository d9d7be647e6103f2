// The ops on each row, on a tape. Their lambdas pass on the static extents of the rows, which
// choose the kernels for short ones.

#ifndef CONTRAFLOW_AUTODIFF_ROWS_H_
#define CONTRAFLOW_AUTODIFF_ROWS_H_

#include <cstdint>
#include <span>

#include "contraflow/autodiff/kept_options.h"
#include "contraflow/autodiff/record.h"
#include "contraflow/ops/l2_normalize.h"
#include "contraflow/ops/layer_norm.h"
#include "contraflow/ops/log_softmax.h"
#include "contraflow/ops/rms_norm.h"
#include "contraflow/ops/rope.h"
#include "contraflow/ops/softmax.h"

namespace contraflow {

namespace detail {

template <class Vector, class X>
constexpr bool IsVectorFor() {
  return MayEqual(Vector::kRows, 1) && MayEqual(Vector::kCols, X::kCols);
}

}  // namespace detail

template <Taped W, Taped X>
detail::Like<X> RMSNorm(const W& gain, const X& input, const RMSNormOptions& options = {}) {
  static_assert(detail::IsVectorFor<W, X>(),
                "wrong shape: RMSNorm needs one gain for each column of x");
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, auto x, AnyConstView w, AnyView y) { RMSNorm(ctx, w, x, y, options); },
      [=](Context& ctx, auto x, AnyConstView w, AnyConstView, AnyConstView dy, AnyGradient dx,
          AnyGradient dw) { RMSNormVJP(ctx, w, x, dy, dw, dx, options); },
      input, gain);
}

template <Taped W, Taped B, Taped X>
detail::Like<X> LayerNorm(const W& gain, const B& bias, const X& input,
                          const LayerNormOptions& options = {}) {
  static_assert(detail::IsVectorFor<W, X>() && detail::IsVectorFor<B, X>(),
                "wrong shape: LayerNorm needs one gain and one bias for each column of x");
  Tape& tape = detail::TapeOf(input, gain, bias);
  const size_t rows = detail::ViewOf(input).rows();
  const AnyView mean = tape.Keep(1, rows), inverse = tape.Keep(1, rows);
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, auto x, AnyConstView w, AnyConstView b, AnyView y) {
        LayerNorm(ctx, w, b, x, y, mean, inverse, options);
      },
      [=](Context& ctx, auto x, AnyConstView w, AnyConstView, AnyConstView, AnyConstView dy,
          AnyGradient dx, AnyGradient dw,
          AnyGradient db) { LayerNormVJP(ctx, w, x, mean, inverse, dy, dw, db, dx); },
      input, gain, bias);
}

template <Taped X>
detail::Like<X> L2Normalize(const X& input, const L2NormalizeOptions& options = {}) {
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, auto x, AnyView y) { L2Normalize(ctx, x, y, options); },
      [=](Context& ctx, auto x, AnyConstView, AnyConstView dy, AnyGradient dx) {
        L2NormalizeVJP(ctx, x, dy, dx, options);
      },
      input);
}

template <Taped X>
detail::Like<X> Softmax(const X& input, const SoftmaxOptions& options = {}) {
  const SoftmaxOptions kept = detail::Kept(detail::TapeOf(input), options);
  return detail::RecordLike<detail::Like<X>>(
      [&](Context& ctx, auto x, AnyView y) { Softmax(ctx, x, y, kept); },
      [=](Context& ctx, AnyConstView, auto y, AnyConstView dy, AnyGradient dx) {
        SoftmaxVJP(ctx, y, dy, dx, kept);
      },
      input);
}

template <Taped X>
detail::Like<X> LogSoftmax(const X& input) {
  return detail::RecordLike<detail::Like<X>>(
      [](Context& ctx, auto x, AnyView y) { LogSoftmax(ctx, x, y); },
      [](Context& ctx, AnyConstView, auto y, AnyConstView dy, AnyGradient dx) {
        LogSoftmaxVJP(ctx, y, dy, dx);
      },
      input);
}

template <Taped X>
detail::Like<X> Rope(std::span<const int32_t> positions, const X& input,
                     const RopeOptions& options = {}) {
  positions = detail::TapeOf(input).KeepList(positions);
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, AnyConstView x, AnyView y) { Rope(ctx, positions, x, y, options); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        RopeVJP(ctx, positions, dy, dx, options);
      },
      input);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_ROWS_H_
