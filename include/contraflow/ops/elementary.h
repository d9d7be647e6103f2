// The functions that losses are made of. Each VJP takes x again. An output may lie exactly on any
// input.

#ifndef CONTRAFLOW_OPS_ELEMENTARY_H_
#define CONTRAFLOW_OPS_ELEMENTARY_H_

#include "contraflow/ops/elementwise.h"

namespace contraflow {

namespace detail {

void Evaluate(Runner auto& ctx, const char* op, Elementary f, const Input auto& x,
              Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE(op, y, x);
  LaunchPointwise(ctx, op,
                  ElementaryArgs{{{.in = {x}, .out = {Overwrite(y)}}, /*backward=*/false}, f});
}

void EvaluateVJP(Runner auto& ctx, const char* op, Elementary f, const Input auto& x,
                 const Input auto& dy, GradientOutput auto dx) {
  CONTRAFLOW_CHECK_SHAPE(op, dy, x);
  CONTRAFLOW_CHECK_SHAPE(op, dx, x);
  LaunchPointwise(ctx, op, ElementaryArgs{{{.in = {x, dy}, .out = {dx}}, /*backward=*/true}, f});
}

}  // namespace detail

void Exp(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  detail::Evaluate(ctx, "Exp", detail::Elementary::kExp, x, y);
}
void ExpVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy, GradientOutput auto dx) {
  detail::EvaluateVJP(ctx, "ExpVJP", detail::Elementary::kExp, x, dy, dx);
}

void Log(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  detail::Evaluate(ctx, "Log", detail::Elementary::kLog, x, y);
}
void LogVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy, GradientOutput auto dx) {
  detail::EvaluateVJP(ctx, "LogVJP", detail::Elementary::kLog, x, dy, dx);
}

void Sqrt(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  detail::Evaluate(ctx, "Sqrt", detail::Elementary::kSqrt, x, y);
}
void SqrtVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy, GradientOutput auto dx) {
  detail::EvaluateVJP(ctx, "SqrtVJP", detail::Elementary::kSqrt, x, dy, dx);
}

void Reciprocal(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  detail::Evaluate(ctx, "Reciprocal", detail::Elementary::kReciprocal, x, y);
}
void ReciprocalVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy,
                   GradientOutput auto dx) {
  detail::EvaluateVJP(ctx, "ReciprocalVJP", detail::Elementary::kReciprocal, x, dy, dx);
}

// log(1 / (1 + exp(-x))), accurate at both ends.
void LogSigmoid(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  detail::Evaluate(ctx, "LogSigmoid", detail::Elementary::kLogSigmoid, x, y);
}
void LogSigmoidVJP(Runner auto&& ctx, const Input auto& x, const Input auto& dy,
                   GradientOutput auto dx) {
  detail::EvaluateVJP(ctx, "LogSigmoidVJP", detail::Elementary::kLogSigmoid, x, dy, dx);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_ELEMENTARY_H_
