// y = x w' + bias, for w [out, in], x [rows, in], bias [out] and y [rows, out].
// Sums are f32. If x is bf16, other operands may be rounded to bf16 too. No output may share
// elements with anything.

#ifndef CONTRAFLOW_OPS_MATMUL_H_
#define CONTRAFLOW_OPS_MATMUL_H_

#include <initializer_list>
#include <span>

#include "contraflow/ops/check.h"
#include "contraflow/simd/args/pointwise.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/launch.h"

namespace contraflow {
namespace detail {

void LaunchProducts(Runner auto& ctx, const char* op, std::initializer_list<Product> products) {
  Launch(ctx, op, ProductsArgs{{products.begin(), products.size()}});
}

void LaunchBiasVJP(Runner auto& ctx, AnyConstView dy, AnyGradient dbias) {
  if (dbias.wanted()) Launch(ctx, "BiasVJP", SumRowsArgs{dy, dbias});
}

void MatMul(Runner auto& ctx, const Input auto& w, AnyConstView bias, const Input auto& x,
            Output auto& y) {
  CONTRAFLOW_CHECK_EXTENT("MatMul", Cols, x, Cols, w);
  CONTRAFLOW_CHECK_EXTENT("MatMul", Rows, y, Rows, x);
  CONTRAFLOW_CHECK_EXTENT("MatMul", Cols, y, Rows, w);
  CheckAliasing(ctx, "MatMul", {{"y", y}}, {{"w", w}, {"bias", bias}, {"x", x}});
  Product product(Overwrite(y), PrecisionOf(x));
  product.bias = bias;
  LaunchProducts(ctx, "MatMul", {product.Add(Plain(x), Transposed(w))});
}

}  // namespace detail

void MatMul(Runner auto&& ctx, const Input auto& w, const Input auto& x, Output auto&& y) {
  detail::MatMul(ctx, w, AnyConstView(), x, y);
}

void MatMul(Runner auto&& ctx, const Input auto& w, const Input auto& bias, const Input auto& x,
            Output auto&& y) {
  CONTRAFLOW_CHECK_VECTOR("MatMul", bias, Rows, w);
  detail::MatMul(ctx, w, bias, x, y);
}

// dw = dy' x, dbias = the sum of dy's rows, dx = dy w.
void MatMulVJP(Runner auto&& ctx, const Input auto& w, const Input auto& x, const Input auto& dy,
               GradientOutput auto dw, GradientOutput auto dbias, GradientOutput auto dx) {
  CONTRAFLOW_CHECK_EXTENT("MatMulVJP", Cols, x, Cols, w);
  CONTRAFLOW_CHECK_EXTENT("MatMulVJP", Rows, dy, Rows, x);
  CONTRAFLOW_CHECK_EXTENT("MatMulVJP", Cols, dy, Rows, w);
  CONTRAFLOW_CHECK_SHAPE("MatMulVJP", dw, w);
  CONTRAFLOW_CHECK_VECTOR("MatMulVJP", dbias, Rows, w);
  CONTRAFLOW_CHECK_SHAPE("MatMulVJP", dx, x);
  using detail::Plain, detail::Product, detail::Transposed;
  detail::CheckAliasing(ctx, "MatMulVJP", {{"dw", dw}, {"dbias", dbias}, {"dx", dx}},
                        {{"w", w}, {"x", x}, {"dy", dy}});
  const auto narrow = detail::PrecisionOf(x);
  detail::LaunchProducts(ctx, "MatMulVJP",
                         {Product(dx, narrow).Add(Plain(dy), Plain(w)),
                          Product(dw, narrow).Add(Transposed(dy), Plain(x))});
  detail::LaunchBiasVJP(ctx, dy, dbias);
}

void MatMulVJP(Runner auto&& ctx, const Input auto& w, const Input auto& x, const Input auto& dy,
               GradientOutput auto dw, GradientOutput auto dx) {
  MatMulVJP(ctx, w, x, dy, dw, kSkip, dx);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_MATMUL_H_
