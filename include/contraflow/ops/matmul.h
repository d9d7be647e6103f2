// y = x w' + bias, for w [out, in], x [rows, in], bias [out] and y [rows, out]. It is the simplest
// case of ops/projections.h, and checks static shapes when compiling. Small static weights in f32
// take kernels of their own.
// Sums are f32. If x is bf16, other operands may be rounded to bf16 too. In int8, all three
// products rotate and round their operands, and are off by about 1%. No output may share elements
// with anything.

#ifndef CONTRAFLOW_OPS_MATMUL_H_
#define CONTRAFLOW_OPS_MATMUL_H_

#include "contraflow/core/weights.h"
#include "contraflow/ops/check.h"
#include "contraflow/ops/projection_products.h"
#include "contraflow/ops/small_matmul.h"

namespace contraflow {
namespace detail {

template <Int8 kInt8>
void GeneralMatMul(Runner auto& ctx, const WeightInput auto& w, AnyConstView bias,
                   const Input auto& x, Output auto& y, Precision precision) {
  CONTRAFLOW_CHECK_EXTENT("MatMul", Cols, x, Cols, w);
  CONTRAFLOW_CHECK_EXTENT("MatMul", Rows, y, Rows, x);
  CONTRAFLOW_CHECK_EXTENT("MatMul", Cols, y, Rows, w);
  CheckAliasing(ctx, "MatMul", {{"y", y}}, {{"w", w}, {"bias", bias}, {"x", x}});
  const Projection only[] = {{.w = w, .bias = bias, .y = y, .precision = precision}};
  MultiplyProjections<1, kInt8>(ctx, x, only);
}

template <Int8 kInt8>
void GeneralMatMulVJP(Runner auto& ctx, const WeightInput auto& w, const Input auto& x,
                      const Input auto& dy, GradientOutput auto dw, GradientOutput auto dbias,
                      GradientOutput auto dx, Precision precision) {
  CONTRAFLOW_CHECK_EXTENT("MatMulVJP", Cols, x, Cols, w);
  CONTRAFLOW_CHECK_EXTENT("MatMulVJP", Rows, dy, Rows, x);
  CONTRAFLOW_CHECK_EXTENT("MatMulVJP", Cols, dy, Rows, w);
  CONTRAFLOW_CHECK_SHAPE("MatMulVJP", dw, w);
  CONTRAFLOW_CHECK_VECTOR("MatMulVJP", dbias, Rows, w);
  CONTRAFLOW_CHECK_SHAPE("MatMulVJP", dx, x);
  CheckAliasing(ctx, "MatMulVJP", {{"dw", dw}, {"dbias", dbias}, {"dx", dx}},
                {{"w", w}, {"x", x}, {"dy", dy}});
  const ProjectionVJP only[] = {
      {.w = w, .dy = dy, .dw = dw, .dbias = dbias, .precision = precision}};
  MultiplyProjectionsVJP<1, kInt8>(ctx, x, only, {PreparedGradients{.dsum = dy}}, dx);
}

template <Int8 kInt8, WeightInput W>
HWY_INLINE void MatMul(Runner auto& ctx, const W& w, const AnyConstView& bias, const Input auto& x,
                       Output auto& y, Precision precision) {
  if constexpr (SmallWeights<W>) {
    if (TrySmallMatMul(ctx, w, bias, x, y, precision)) return;
  }
  GeneralMatMul<kInt8>(ctx, w, bias, x, y, precision);
}

template <Int8 kInt8, WeightInput W>
HWY_INLINE void MatMulVJP(Runner auto& ctx, const W& w, const Input auto& x, const Input auto& dy,
                          const auto& dw, const auto& dbias, const auto& dx, Precision precision) {
  if constexpr (SmallWeights<W>) {
    if (TrySmallMatMulVJP(ctx, w, x, dy, dw, dbias, dx, precision)) return;
  }
  GeneralMatMulVJP<kInt8>(ctx, w, x, dy, dw, dbias, dx, precision);
}

}  // namespace detail

void MatMul(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x, Output auto&& y) {
  detail::MatMul<detail::Int8::kLeftOut>(ctx, w, AnyConstView(), x, y, Precision::kF32);
}

void MatMul(Runner auto&& ctx, const WeightInput auto& w, const Input auto& bias,
            const Input auto& x, Output auto&& y) {
  CONTRAFLOW_CHECK_VECTOR("MatMul", bias, Rows, w);
  detail::MatMul<detail::Int8::kLeftOut>(ctx, w, bias, x, y, Precision::kF32);
}

// dw = dy' x, dbias = the sum of dy's rows, dx = dy w.
void MatMulVJP(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x,
               const Input auto& dy, GradientOutput auto dw, GradientOutput auto dbias,
               GradientOutput auto dx) {
  detail::MatMulVJP<detail::Int8::kLeftOut>(ctx, w, x, dy, dw, dbias, dx, Precision::kF32);
}

void MatMulVJP(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x,
               const Input auto& dy, GradientOutput auto dw, GradientOutput auto dx) {
  detail::MatMulVJP<detail::Int8::kLeftOut>(ctx, w, x, dy, dw, kSkip, dx, Precision::kF32);
}

// The same four in a precision of the caller's choice, whatever the types of the arguments. kF32
// takes them as they are. Only a program that calls one of these compiles the int8 kernel.
void MatMul(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x, Output auto&& y,
            Precision precision) {
  detail::MatMul<detail::Int8::kOffered>(ctx, w, AnyConstView(), x, y, precision);
}

void MatMul(Runner auto&& ctx, const WeightInput auto& w, const Input auto& bias,
            const Input auto& x, Output auto&& y, Precision precision) {
  CONTRAFLOW_CHECK_VECTOR("MatMul", bias, Rows, w);
  detail::MatMul<detail::Int8::kOffered>(ctx, w, bias, x, y, precision);
}

void MatMulVJP(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x,
               const Input auto& dy, GradientOutput auto dw, GradientOutput auto dbias,
               GradientOutput auto dx, Precision precision) {
  detail::MatMulVJP<detail::Int8::kOffered>(ctx, w, x, dy, dw, dbias, dx, precision);
}

void MatMulVJP(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x,
               const Input auto& dy, GradientOutput auto dw, GradientOutput auto dx,
               Precision precision) {
  detail::MatMulVJP<detail::Int8::kOffered>(ctx, w, x, dy, dw, kSkip, dx, precision);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_MATMUL_H_
