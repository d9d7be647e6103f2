// Arithmetic and the elementary functions on a tape, and the operators that stand for them.

#ifndef CONTRAFLOW_AUTODIFF_ARITHMETIC_H_
#define CONTRAFLOW_AUTODIFF_ARITHMETIC_H_

#include <algorithm>
#include <cstddef>

#include "contraflow/autodiff/record.h"
#include "contraflow/ops/elementary.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/segment_pooling.h"

namespace contraflow {

// The same elements, through which no gradient flows.
template <size_t kRows, size_t kCols>
Value<kRows, kCols> Detach(const Value<kRows, kCols>& x) {
  return Value<kRows, kCols>(StateOf(x.tape()).Add({.value = x.view()}));
}

template <Taped X>
detail::Like<X> Scale(float factor, const X& input) {
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, AnyConstView x, AnyView y) { Scale(ctx, factor, x, y); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        ScaleVJP(ctx, factor, dy, dx);
      },
      input);
}

// By a factor [1, 1] that has a gradient too, such as a learned temperature.
template <Taped F, Taped X>
detail::Like<X> Scale(const F& factor, const X& input) {
  static_assert(detail::MayEqual(F::kRows, 1) && detail::MayEqual(F::kCols, 1),
                "wrong shape: the factor of Scale must be one number");
  detail::RequireExtents("Scale: the factor", detail::ViewOf(factor), 1, 1);
  Tape& tape = detail::TapeOf(input, factor);
  return detail::RecordLike<detail::Like<X>>(
      [](Context& ctx, AnyConstView x, AnyConstView f, AnyView y) {
        Scale(ctx, f.Get(0, 0), x, y);
      },
      [&tape](Context& ctx, AnyConstView x, AnyConstView f, AnyConstView, AnyConstView dy,
              AnyGradient dx, AnyGradient df) {
        ScaleVJP(ctx, f.Get(0, 0), dy, dx);
        if (!df.wanted()) return;
        const AnyView terms = tape.Keep(x.rows(), x.cols()), columns = tape.Keep(1, x.cols());
        Multiply(ctx, x, dy, terms);
        SegmentSum(ctx, {}, terms, columns);
        BroadcastRowsVJP(ctx, {}, columns.WithColumns(1), df);
      },
      input, factor);
}

template <Taped A, Taped B>
detail::Like<A, B> Add(const A& first, const B& second) {
  return detail::RecordLike<detail::Like<A, B>>(
      [](Context& ctx, AnyConstView a, AnyConstView b, AnyView y) { Add(ctx, a, b, y); },
      [](Context& ctx, AnyConstView, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient da,
         AnyGradient db) { AddVJP(ctx, dy, da, db); },
      first, second);
}

template <Taped A, Taped B>
detail::Like<A, B> Multiply(const A& first, const B& second) {
  return detail::RecordLike<detail::Like<A, B>>(
      [](Context& ctx, AnyConstView a, AnyConstView b, AnyView y) { Multiply(ctx, a, b, y); },
      [](Context& ctx, AnyConstView a, AnyConstView b, AnyConstView, AnyConstView dy,
         AnyGradient da, AnyGradient db) { MultiplyVJP(ctx, a, b, dy, da, db); },
      first, second);
}

namespace detail {

template <Taped X>
Like<X> RecordElementary(const char* op, const char* vjp, Elementary f, const X& input) {
  return RecordLike<Like<X>>(
      [=](Context& ctx, AnyConstView x, AnyView y) { Evaluate(ctx, op, f, x, y); },
      [=](Context& ctx, AnyConstView x, AnyConstView, AnyConstView dy, AnyGradient dx) {
        EvaluateVJP(ctx, vjp, f, x, dy, dx);
      },
      input);
}

}  // namespace detail

template <Taped X>
detail::Like<X> Exp(const X& x) {
  return detail::RecordElementary("Exp", "ExpVJP", detail::Elementary::kExp, x);
}

template <Taped X>
detail::Like<X> Log(const X& x) {
  return detail::RecordElementary("Log", "LogVJP", detail::Elementary::kLog, x);
}

template <Taped X>
detail::Like<X> Sqrt(const X& x) {
  return detail::RecordElementary("Sqrt", "SqrtVJP", detail::Elementary::kSqrt, x);
}

template <Taped X>
detail::Like<X> Reciprocal(const X& x) {
  return detail::RecordElementary("Reciprocal", "ReciprocalVJP", detail::Elementary::kReciprocal,
                                  x);
}

template <Taped X>
detail::Like<X> LogSigmoid(const X& x) {
  return detail::RecordElementary("LogSigmoid", "LogSigmoidVJP", detail::Elementary::kLogSigmoid,
                                  x);
}

template <Taped A, Taped B>
detail::Like<A, B> operator+(const A& a, const B& b) {
  return Add(a, b);
}
template <Taped A, Taped B>
detail::Like<A, B> operator-(const A& a, const B& b) {
  return Add(a, Scale(-1, detail::ValueOn(detail::TapeOf(a, b), b)));
}
template <Taped A, Taped B>
detail::Like<A, B> operator*(const A& a, const B& b) {
  return Multiply(a, b);
}
template <Taped A, Taped B>
detail::Like<A, B> operator/(const A& a, const B& b) {
  return Multiply(a, Reciprocal(detail::ValueOn(detail::TapeOf(a, b), b)));
}

template <Taped X>
detail::Like<X> operator+(const X& input, float term) {
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, AnyConstView x, AnyView y) {
        std::ranges::fill(detail::Elements(y), term);
        CopyVJP(ctx, x, Accumulate(y));
      },
      [](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        CopyVJP(ctx, dy, dx);
      },
      input);
}
template <Taped X>
detail::Like<X> operator+(float term, const X& x) {
  return x + term;
}
template <Taped X>
detail::Like<X> operator-(const X& x, float term) {
  return x + -term;
}
template <Taped X>
detail::Like<X> operator-(float term, const X& x) {
  return Scale(-1, x) + term;
}
template <Taped X>
detail::Like<X> operator/(const X& x, float divisor) {
  return Scale(1 / divisor, x);
}
template <Taped X>
detail::Like<X> operator/(float factor, const X& x) {
  return Scale(factor, Reciprocal(x));
}
template <Taped X>
detail::Like<X> operator*(float factor, const X& x) {
  return Scale(factor, x);
}
template <Taped X>
detail::Like<X> operator*(const X& x, float factor) {
  return Scale(factor, x);
}
template <Taped X>
detail::Like<X> operator-(const X& x) {
  return Scale(-1, x);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_ARITHMETIC_H_
