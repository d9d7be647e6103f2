// Products with a stack of weights w [heads, out, in], each applied to its head's slice of
// x [rows, heads * in]. MultiHeadMatMul sums the results into y [rows, out]; BlockDiagonalMatMul
// puts them side by side in y [rows, heads * out]. No output may share elements with anything.
// w may also be an AnyView [heads * out, in], such as a parameter's value; x then gives the heads.

#ifndef CONTRAFLOW_OPS_MULTI_HEAD_MATMUL_H_
#define CONTRAFLOW_OPS_MULTI_HEAD_MATMUL_H_

#include <array>
#include <concepts>
#include <cstddef>
#include <type_traits>

#include "contraflow/ops/matmul.h"

namespace contraflow {

// A Tensor or View with three extents.
template <class T>
concept Stack = Input<T> && std::remove_cvref_t<T>::kRank == 3;

namespace detail {

struct HeadWeights {
  AnyConstView w;  // [heads * out, in]
  size_t heads;
  bool summed;

  size_t in() const { return w.cols(); }
  size_t out() const { return w.rows() / heads; }
  size_t y_step() const { return summed ? 0 : out(); }
};

// An AnyView has no third extent, so it holds a stack's matrices one under the other.
template <class T>
concept StackOrAnyView = Stack<T> || std::same_as<T, AnyView> || std::same_as<T, AnyConstView>;

template <StackOrAnyView T>
constexpr std::array<size_t, 3> StaticStackExtents() {
  if constexpr (Stack<T>) {
    return T::kStaticExtents;
  } else {
    return {kDynamic, kDynamic, kDynamic};
  }
}

// An AnyView is cut into `items` matrices. If that leaves rows over, it counts as one matrix.
template <StackOrAnyView T>
std::array<size_t, 3> StackExtents(const T& stack, size_t items) {
  if constexpr (Stack<T>) {
    return {stack.extent(0), stack.extent(1), stack.extent(2)};
  } else {
    if (items == 0 || stack.rows() % items != 0) items = 1;
    return {items, stack.rows() / items, stack.cols()};
  }
}

template <class W, class X, class Y, bool kSummed>
HeadWeights CheckedHeads(const char* op, const W& w, const X& x, const Y& y) {
  constexpr auto kW = StaticStackExtents<W>();
  static_assert(MayEqual(X::kCols, StaticProduct(kW[0], W::kCols)),
                "wrong shape: x must have heads * in columns, for w [heads, out, in]");
  static_assert(MayEqual(Y::kCols, kSummed ? kW[1] : W::kRows),
                "wrong shape: the columns of y do not match w [heads, out, in]");
  CONTRAFLOW_CHECK_EXTENT(op, Rows, y, Rows, x);
  const auto [heads, out, in] = StackExtents(w, w.cols() != 0 ? x.cols() / w.cols() : 1);
  if (heads > 0 && x.cols() == heads * in && y.cols() == (kSummed ? out : w.rows()))
    return {w, heads, kSummed};
  Fail(op, ": w is [", heads, ", ", out, ", ", in,
       "], which does not take x to y: ", Argument("x", x).Describe(), " and ",
       Argument("y", y).Describe());
}

void HeadProducts(Runner auto& ctx, const char* op, const HeadWeights& h, AnyConstView bias,
                  AnyConstView x, AnyView y) {
  CheckAliasing(ctx, op, {{"y", y}}, {{"w", h.w}, {"bias", bias}, {"x", x}});
  Product product(Overwrite(y.Columns(0, h.out())), PrecisionOf(x));
  product.bias = bias;
  product.Add(Plain(x.Columns(0, h.in()), h.in()),
              Transposed(h.w.Rows(0, h.out()), h.out() * h.w.stride()));
  LaunchProducts(ctx, op, {product.Batched(h.heads, h.y_step())});
}

void HeadProductsVJP(Runner auto& ctx, const char* op, const HeadWeights& h, AnyConstView x,
                     AnyConstView dy, AnyGradient dw, AnyGradient dbias, AnyGradient dx) {
  CheckAliasing(ctx, op, {{"dw", dw}, {"dbias", dbias}, {"dx", dx}},
                {{"w", h.w}, {"x", x}, {"dy", dy}});
  if (dx.wanted()) dx.view = dx.view.Columns(0, h.in());
  if (dw.wanted()) dw.view = dw.view.Rows(0, h.out());
  const AnyConstView dy_head = dy.Columns(0, h.out());
  LaunchProducts(
      ctx, op,
      {Product(dx, PrecisionOf(x))
           .Add(Plain(dy_head, h.y_step()), Plain(h.w.Rows(0, h.out()), h.out() * h.w.stride()))
           .Batched(h.heads, h.in()),
       Product(dw, PrecisionOf(x))
           .Add(Transposed(dy_head, h.y_step()), Plain(x.Columns(0, h.in()), h.in()))
           .Batched(h.heads, h.out() * dw.view.stride())});
  LaunchBiasVJP(ctx, dy, dbias);
}

}  // namespace detail

template <detail::StackOrAnyView W, Input X, Output Y>
void MultiHeadMatMul(Runner auto&& ctx, const W& w, const X& x, Y&& y) {
  const detail::HeadWeights heads =
      detail::CheckedHeads<W, X, std::remove_cvref_t<Y>, true>("MultiHeadMatMul", w, x, y);
  detail::HeadProducts(ctx, "MultiHeadMatMul", heads, {}, x, y);
}

template <detail::StackOrAnyView W, Input X, Input Y>
void MultiHeadMatMulVJP(Runner auto&& ctx, const W& w, const X& x, const Y& dy,
                        GradientOutput auto dw, GradientOutput auto dx) {
  const detail::HeadWeights heads =
      detail::CheckedHeads<W, X, Y, true>("MultiHeadMatMulVJP", w, x, dy);
  CONTRAFLOW_CHECK_SHAPE("MultiHeadMatMulVJP", dw, w);
  CONTRAFLOW_CHECK_SHAPE("MultiHeadMatMulVJP", dx, x);
  detail::HeadProductsVJP(ctx, "MultiHeadMatMulVJP", heads, x, dy, dw, kSkip, dx);
}

// `bias` [heads * out] may be left out as {}.
template <detail::StackOrAnyView W, Input X, Output Y, Input B = AnyConstView>
void BlockDiagonalMatMul(Runner auto&& ctx, const W& w, const B& bias, const X& x, Y&& y) {
  const detail::HeadWeights heads =
      detail::CheckedHeads<W, X, std::remove_cvref_t<Y>, false>("BlockDiagonalMatMul", w, x, y);
  if (bias.size() != 0) {
    CONTRAFLOW_CHECK_VECTOR("BlockDiagonalMatMul", bias, Rows, w);
  }
  detail::HeadProducts(ctx, "BlockDiagonalMatMul", heads, bias, x, y);
}

template <detail::StackOrAnyView W, Input X, Input Y>
void BlockDiagonalMatMulVJP(Runner auto&& ctx, const W& w, const X& x, const Y& dy,
                            GradientOutput auto dw, GradientOutput auto dbias,
                            GradientOutput auto dx) {
  const detail::HeadWeights heads =
      detail::CheckedHeads<W, X, Y, false>("BlockDiagonalMatMulVJP", w, x, dy);
  CONTRAFLOW_CHECK_SHAPE("BlockDiagonalMatMulVJP", dw, w);
  CONTRAFLOW_CHECK_VECTOR("BlockDiagonalMatMulVJP", dbias, Rows, w);
  CONTRAFLOW_CHECK_SHAPE("BlockDiagonalMatMulVJP", dx, x);
  detail::HeadProductsVJP(ctx, "BlockDiagonalMatMulVJP", heads, x, dy, dw, dbias, dx);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_MULTI_HEAD_MATMUL_H_
