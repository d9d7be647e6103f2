// A product of two activations for each item of a batch: y[i] = scale * a[i] b[i], for a [items, m,
// k], b [items, k, n] and y [items, m, n]. No output may share elements with anything.
// a and b may also be AnyViews with their items one under the other, such as a parameter's value.

#ifndef CONTRAFLOW_OPS_BATCHED_MATMUL_H_
#define CONTRAFLOW_OPS_BATCHED_MATMUL_H_

#include <cstddef>
#include <type_traits>

#include "contraflow/ops/multi_head_matmul.h"

namespace contraflow {

// Pass kTransposed to give b as [items, n, k], as the keys are in q k'.
struct TransposedTag {};
inline constexpr TransposedTag kTransposed;

namespace detail {

template <bool kTransposeB, class A, class B, class Y>
void CheckBatchedShapes(const char* op, const A& a, const B& b, const Y& y) {
  constexpr size_t kDepth = kTransposeB ? 2 : 1;
  constexpr auto kA = StaticStackExtents<A>(), kB = StaticStackExtents<B>(), kY = Y::kStaticExtents;
  static_assert(MayEqual(kA[0], kB[0]) && MayEqual(kA[0], kY[0]) && MayEqual(kB[0], kY[0]) &&
                    MayEqual(kA[1], kY[1]) && MayEqual(kA[2], kB[kDepth]) &&
                    MayEqual(kB[3 - kDepth], kY[2]),
                "wrong shape: a [items, m, k] times b [items, k, n] is y [items, m, n]");
  const size_t items = y.extent(0);
  const auto of_a = StackExtents(a, items), of_b = StackExtents(b, items),
             of_y = StackExtents(y, items);
  if (of_a[0] == items && of_b[0] == items && of_a[1] == of_y[1] && of_a[2] == of_b[kDepth] &&
      of_b[3 - kDepth] == of_y[2])
    return;
  const auto shape = [](const auto& extents) {
    return Concat("[", extents[0], ", ", extents[1], ", ", extents[2], "]");
  };
  Fail(op, ": a ", shape(of_a), " times b ", shape(of_b), kTransposeB ? " transposed" : "",
       " is not y ", shape(of_y));
}

inline Operand FirstItem(AnyConstView stack, size_t items, bool transposed) {
  const size_t rows = stack.rows() / items;
  const AnyConstView first = stack.Rows(0, rows);
  const size_t step = rows * stack.stride();
  return transposed ? Transposed(first, step) : Plain(first, step);
}

inline Product ItemProduct(AnyGradient out, size_t items, ProductPrecision precision,
                           const Operand& a, const Operand& b, float scale) {
  out.view = out.view.Rows(0, out.view.rows() / items);
  return Product(out, precision)
      .Add(a, b, scale)
      .Batched(items, out.view.rows() * out.view.stride());
}

}  // namespace detail

template <detail::StackOrAnyView A, detail::StackOrAnyView B, Stack Y,
          std::same_as<TransposedTag>... Tag>
requires(Output<Y> && sizeof...(Tag) <= 1) void BatchedMatMul(Runner auto&& ctx, float scale,
                                                              const A& a, const B& b, Y&& y,
                                                              Tag... /*transposed*/) {
  constexpr bool kTransposeB = sizeof...(Tag) == 1;
  detail::CheckBatchedShapes<kTransposeB>("BatchedMatMul", a, b, y);
  detail::CheckAliasing(ctx, "BatchedMatMul", {{"y", y}}, {{"a", a}, {"b", b}});
  const size_t items = y.extent(0);
  if (items == 0) return;
  detail::LaunchProducts(ctx, "BatchedMatMul",
                         {detail::ItemProduct(Overwrite(y), items, detail::PrecisionOf(a),
                                              detail::FirstItem(a, items, false),
                                              detail::FirstItem(b, items, kTransposeB), scale)});
}

template <detail::StackOrAnyView A, detail::StackOrAnyView B, Stack Y, GradientOutput DA,
          GradientOutput DB, std::same_as<TransposedTag>... Tag>
requires(sizeof...(Tag) <= 1) void BatchedMatMulVJP(Runner auto&& ctx, float scale, const A& a,
                                                    const B& b, const Y& dy, DA da, DB db,
                                                    Tag... /*transposed*/) {
  constexpr bool kTransposeB = sizeof...(Tag) == 1;
  detail::CheckBatchedShapes<kTransposeB>("BatchedMatMulVJP", a, b, dy);
  CONTRAFLOW_CHECK_SHAPE("BatchedMatMulVJP", da, a);
  CONTRAFLOW_CHECK_SHAPE("BatchedMatMulVJP", db, b);
  detail::CheckAliasing(ctx, "BatchedMatMulVJP", {{"da", da}, {"db", db}},
                        {{"a", a}, {"b", b}, {"dy", dy}});
  const size_t items = dy.extent(0);
  if (items == 0) return;
  const auto item = [items](AnyConstView stack, bool transposed) {
    return detail::FirstItem(stack, items, transposed);
  };
  const auto product = [&](AnyGradient out, const detail::Operand& left,
                           const detail::Operand& right) {
    return detail::ItemProduct(out, items, detail::PrecisionOf(a), left, right, scale);
  };
  detail::LaunchProducts(ctx, "BatchedMatMulVJP",
                         {product(da, item(dy, false), item(b, !kTransposeB)),
                          kTransposeB ? product(db, item(dy, true), item(a, false))
                                      : product(db, item(a, true), item(dy, false))});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_BATCHED_MATMUL_H_
