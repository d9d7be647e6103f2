// The matrix products on a tape. A stack of matrices is a value with them one under the other.

#ifndef CONTRAFLOW_AUTODIFF_PRODUCTS_H_
#define CONTRAFLOW_AUTODIFF_PRODUCTS_H_

#include <concepts>
#include <cstddef>

#include "contraflow/autodiff/record.h"
#include "contraflow/ops/batched_matmul.h"
#include "contraflow/ops/matmul.h"
#include "contraflow/ops/multi_head_matmul.h"

namespace contraflow {

namespace detail {

template <class Bias, class W>
constexpr bool IsBiasFor() {
  return MayEqual(Bias::kRows, 1) && MayEqual(Bias::kCols, W::kRows);
}

inline ResultSpec ShapeOfProduct(AnyConstView w, AnyConstView x) { return {x.rows(), w.rows()}; }

template <class T>
View<T, kDynamic, kDynamic, kDynamic> AsStack(MatrixView<T> all, size_t items) {
  return {all.data(), {items, all.rows() / items, all.cols()}, all.stride()};
}

}  // namespace detail

// The weights pass on their static extents, which choose the small kernels.
template <Taped W, Taped X>
Value<X::kRows, W::kRows> MatMul(const W& weights, const X& input) {
  static_assert(detail::MayEqual(X::kCols, W::kCols),
                "wrong shape: MatMul needs as many columns in x as in w [out, in]");
  const Precision precision = detail::TapeOf(input, weights).options().precision;
  return Record<X::kRows, W::kRows>(
      detail::ShapeOfProduct(detail::ViewOf(weights), detail::ViewOf(input)),
      [=](Context& ctx, auto w, AnyConstView x, AnyView y) { MatMul(ctx, w, x, y, precision); },
      [=](Context& ctx, auto w, AnyConstView x, AnyConstView, AnyConstView dy, AnyGradient dw,
          AnyGradient dx) { MatMulVJP(ctx, w, x, dy, dw, dx, precision); },
      weights, input);
}

template <Taped W, Taped B, Taped X>
Value<X::kRows, W::kRows> MatMul(const W& weights, const B& bias, const X& input) {
  static_assert(detail::MayEqual(X::kCols, W::kCols),
                "wrong shape: MatMul needs as many columns in x as in w [out, in]");
  static_assert(detail::IsBiasFor<B, W>(),
                "wrong shape: MatMul needs one bias for each row of w [out, in]");
  const Precision precision = detail::TapeOf(input, weights, bias).options().precision;
  return Record<X::kRows, W::kRows>(
      detail::ShapeOfProduct(detail::ViewOf(weights), detail::ViewOf(input)),
      [=](Context& ctx, auto w, AnyConstView b, AnyConstView x, AnyView y) {
        MatMul(ctx, w, b, x, y, precision);
      },
      [=](Context& ctx, auto w, AnyConstView, AnyConstView x, AnyConstView, AnyConstView dy,
          AnyGradient dw, AnyGradient db,
          AnyGradient dx) { MatMulVJP(ctx, w, x, dy, dw, db, dx, precision); },
      weights, bias, input);
}

// w is [heads * out, in], and x gives the number of heads.
template <Taped W, Taped X,
          size_t kOut = detail::StaticQuotient(detail::StaticProduct(W::kRows, W::kCols), X::kCols)>
Value<X::kRows, kOut> MultiHeadMatMul(const W& weights, const X& input) {
  const AnyConstView stack = detail::ViewOf(weights), rows = detail::ViewOf(input);
  detail::Require(rows.cols() != 0, "MultiHeadMatMul: x has no columns");
  return Record<X::kRows, kOut>(
      {rows.rows(), stack.size() / rows.cols()},
      [](Context& ctx, AnyConstView w, AnyConstView x, AnyView y) {
        MultiHeadMatMul(ctx, w, x, y);
      },
      [](Context& ctx, AnyConstView w, AnyConstView x, AnyConstView, AnyConstView dy,
         AnyGradient dw, AnyGradient dx) { MultiHeadMatMulVJP(ctx, w, x, dy, dw, dx); },
      weights, input);
}

template <Taped W, Taped X>
Value<X::kRows, W::kRows> BlockDiagonalMatMul(const W& weights, const X& input) {
  return Record<X::kRows, W::kRows>(
      detail::ShapeOfProduct(detail::ViewOf(weights), detail::ViewOf(input)),
      [](Context& ctx, AnyConstView w, AnyConstView x, AnyView y) {
        BlockDiagonalMatMul(ctx, w, {}, x, y);
      },
      [](Context& ctx, AnyConstView w, AnyConstView x, AnyConstView, AnyConstView dy,
         AnyGradient dw, AnyGradient dx) { BlockDiagonalMatMulVJP(ctx, w, x, dy, dw, kSkip, dx); },
      weights, input);
}

template <Taped W, Taped B, Taped X>
Value<X::kRows, W::kRows> BlockDiagonalMatMul(const W& weights, const B& bias, const X& input) {
  static_assert(detail::IsBiasFor<B, W>(),
                "wrong shape: BlockDiagonalMatMul needs one bias for each row of w");
  return Record<X::kRows, W::kRows>(
      detail::ShapeOfProduct(detail::ViewOf(weights), detail::ViewOf(input)),
      [](Context& ctx, AnyConstView w, AnyConstView b, AnyConstView x, AnyView y) {
        BlockDiagonalMatMul(ctx, w, b, x, y);
      },
      [](Context& ctx, AnyConstView w, AnyConstView, AnyConstView x, AnyConstView, AnyConstView dy,
         AnyGradient dw, AnyGradient db,
         AnyGradient dx) { BlockDiagonalMatMulVJP(ctx, w, x, dy, dw, db, dx); },
      weights, bias, input);
}

// a is [items * m, k], and b is [items * k, n], or with kTransposed [items * n, k].
template <Taped A, Taped B, std::same_as<TransposedTag>... Tag,
          size_t kCols = sizeof...(Tag) == 0 ? B::kCols : kDynamic>
Value<A::kRows, kCols> BatchedMatMul(size_t items, float scale, const A& left, const B& right,
                                     Tag... transposed) {
  const size_t rows = detail::ViewOf(left).rows();
  const AnyConstView of_b = detail::ViewOf(right);
  detail::Require(items != 0 && rows % items == 0, "BatchedMatMul: the ", rows,
                  " rows of a are not ", items, " whole items");
  return Record<A::kRows, kCols>(
      {rows, sizeof...(Tag) == 0 ? of_b.cols() : of_b.rows() / items},
      [=](Context& ctx, AnyConstView a, AnyConstView b, AnyView y) {
        BatchedMatMul(ctx, scale, a, b, detail::AsStack(y.As<float>(), items), transposed...);
      },
      [=](Context& ctx, AnyConstView a, AnyConstView b, AnyConstView, AnyConstView dy,
          AnyGradient da, AnyGradient db) {
        BatchedMatMulVJP(ctx, scale, a, b, detail::AsStack(dy.As<float>(), items), da, db,
                         transposed...);
      },
      left, right);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_PRODUCTS_H_
