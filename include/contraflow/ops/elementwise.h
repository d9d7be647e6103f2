// Copying, adding, scaling and multiplying matrices of one shape. Element types may differ.
// An output may lie exactly on any input.

#ifndef CONTRAFLOW_OPS_ELEMENTWISE_H_
#define CONTRAFLOW_OPS_ELEMENTWISE_H_

#include <initializer_list>

#include "contraflow/ops/check.h"
#include "contraflow/simd/args/pointwise.h"
#include "contraflow/simd/launch.h"

namespace contraflow {
namespace detail {

inline void CheckPointwise(Context& ctx, const char* op, const PointwiseArgs& args) {
  CheckAliasing(ctx, op, {{"an output", args.out[0]}, {"an output", args.out[1]}}, {},
                {{"part of an input", args.in[0]},
                 {"part of an input", args.in[1]},
                 {"part of an input", args.in[2]}});
}

template <class Args>
void LaunchPointwise(Runner auto& ctx, const char* op, const Args& args) {
  CheckPointwise(ctx, op, args);
  if (args.out[0].wanted() || args.out[1].wanted()) Launch(ctx, op, args);
}

}  // namespace detail

// y = x, rounded to nearest even if y is narrower.
void Copy(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE("Copy", y, x);
  detail::LaunchPointwise(
      ctx, "Copy",
      detail::ArithmeticArgs{{.in = {x}, .out = {Overwrite(y)}}, detail::Arithmetic::kCopy});
}

void CopyVJP(Runner auto&& ctx, const Input auto& dy, GradientOutput auto dx) {
  CONTRAFLOW_CHECK_SHAPE("CopyVJP", dx, dy);
  detail::LaunchPointwise(
      ctx, "CopyVJP", detail::ArithmeticArgs{{.in = {dy}, .out = {dx}}, detail::Arithmetic::kCopy});
}

// y = factor * x
void Scale(Runner auto&& ctx, float factor, const Input auto& x, Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE("Scale", y, x);
  detail::LaunchPointwise(
      ctx, "Scale",
      detail::ArithmeticArgs{
          {.in = {x}, .out = {Overwrite(y)}}, detail::Arithmetic::kScale, factor});
}

void ScaleVJP(Runner auto&& ctx, float factor, const Input auto& dy, GradientOutput auto dx) {
  CONTRAFLOW_CHECK_SHAPE("ScaleVJP", dx, dy);
  detail::LaunchPointwise(
      ctx, "ScaleVJP",
      detail::ArithmeticArgs{{.in = {dy}, .out = {dx}}, detail::Arithmetic::kScale, factor});
}

// y = a + b
void Add(Runner auto&& ctx, const Input auto& a, const Input auto& b, Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE("Add", b, a);
  CONTRAFLOW_CHECK_SHAPE("Add", y, a);
  detail::LaunchPointwise(
      ctx, "Add",
      detail::ArithmeticArgs{{.in = {a, b}, .out = {Overwrite(y)}}, detail::Arithmetic::kAdd});
}

void AddVJP(Runner auto&& ctx, const Input auto& dy, GradientOutput auto da,
            GradientOutput auto db) {
  CONTRAFLOW_CHECK_SHAPE("AddVJP", da, dy);
  CONTRAFLOW_CHECK_SHAPE("AddVJP", db, dy);
  detail::LaunchPointwise(
      ctx, "AddVJP",
      detail::ArithmeticArgs{{.in = {dy}, .out = {da, db}}, detail::Arithmetic::kAddVJP});
}

// y = a * b
void Multiply(Runner auto&& ctx, const Input auto& a, const Input auto& b, Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE("Multiply", b, a);
  CONTRAFLOW_CHECK_SHAPE("Multiply", y, a);
  detail::LaunchPointwise(
      ctx, "Multiply",
      detail::ArithmeticArgs{{.in = {a, b}, .out = {Overwrite(y)}}, detail::Arithmetic::kMultiply});
}

void MultiplyVJP(Runner auto&& ctx, const Input auto& a, const Input auto& b, const Input auto& dy,
                 GradientOutput auto da, GradientOutput auto db) {
  CONTRAFLOW_CHECK_SHAPE("MultiplyVJP", b, a);
  CONTRAFLOW_CHECK_SHAPE("MultiplyVJP", dy, a);
  CONTRAFLOW_CHECK_SHAPE("MultiplyVJP", da, a);
  CONTRAFLOW_CHECK_SHAPE("MultiplyVJP", db, a);
  detail::LaunchPointwise(ctx, "MultiplyVJP",
                          detail::ArithmeticArgs{{.in = {a, b, dy}, .out = {da, db}},
                                                 detail::Arithmetic::kMultiplyVJP});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_ELEMENTWISE_H_
