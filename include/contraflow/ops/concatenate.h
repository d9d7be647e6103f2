// y holds a and then b, side by side or one under the other. No output may share elements with
// anything.

#ifndef CONTRAFLOW_OPS_CONCATENATE_H_
#define CONTRAFLOW_OPS_CONCATENATE_H_

#include <cstddef>
#include <type_traits>

#include "contraflow/ops/elementwise.h"

namespace contraflow {

namespace detail {

inline size_t Along(Extent extent, AnyConstView view) {
  return extent == Extent::kRows ? view.rows() : view.cols();
}

template <class AnyKindOfView>
AnyKindOfView Slice(Extent extent, AnyKindOfView whole, size_t begin, size_t count) {
  return extent == Extent::kRows ? whole.Rows(begin, count) : whole.Columns(begin, count);
}

// A part that is absent may have any size.
inline void CheckParts(const char* op, Extent extent, const Argument& a, const Argument& b,
                       const Argument& whole) {
  const size_t parts = Along(extent, a.view) + Along(extent, b.view);
  if (a.absent || b.absent ? parts <= Along(extent, whole.view)
                           : parts == Along(extent, whole.view))
    return;
  Fail(op, ": the parts do not make up the whole: ", a.Describe(), ", ", b.Describe(), " and ",
       whole.Describe());
}

void CopyPart(Runner auto& ctx, const char* op, const Input auto& from, GradientOutput auto to) {
  LaunchPointwise(ctx, op, ArithmeticArgs{{.in = {from}, .out = {to}}, Arithmetic::kCopy});
}

void Concatenate(Runner auto& ctx, const char* op, Extent extent, AnyConstView a, AnyConstView b,
                 AnyView y) {
  CheckParts(op, extent, {"a", a}, {"b", b}, {"y", y});
  CheckAliasing(ctx, op, {{"y", y}}, {{"a", a}, {"b", b}});
  CopyPart(ctx, op, a, Overwrite(Slice(extent, y, 0, Along(extent, a))));
  CopyPart(ctx, op, b, Overwrite(Slice(extent, y, Along(extent, a), Along(extent, b))));
}

void ConcatenateVJP(Runner auto& ctx, const char* op, Extent extent, AnyConstView dy,
                    AnyGradient da, AnyGradient db) {
  CheckParts(op, extent, {"da", da}, {"db", db}, {"dy", dy});
  CheckAliasing(ctx, op, {{"da", da}, {"db", db}}, {{"dy", dy}});
  const size_t first = Along(extent, da.view), second = Along(extent, db.view);
  if (da.wanted()) CopyPart(ctx, op, Slice(extent, dy, 0, first), da);
  if (db.wanted()) CopyPart(ctx, op, Slice(extent, dy, Along(extent, dy) - second, second), db);
}

}  // namespace detail

template <Input A, Input B, Output Y>
void ConcatenateColumns(Runner auto&& ctx, const A& a, const B& b, Y&& y) {
  constexpr const char* kOp = "ConcatenateColumns";
  CONTRAFLOW_CHECK_EXTENT(kOp, Rows, b, Rows, a);
  CONTRAFLOW_CHECK_EXTENT(kOp, Rows, y, Rows, a);
  static_assert(
      detail::MayEqual(std::remove_cvref_t<Y>::kCols, detail::StaticSum(A::kCols, B::kCols)),
      "wrong shape: y must have the columns of a and b together");
  detail::Concatenate(ctx, kOp, detail::Extent::kCols, a, b, y);
}

template <Input Y, GradientOutput A, GradientOutput B>
void ConcatenateColumnsVJP(Runner auto&& ctx, const Y& dy, A da, B db) {
  constexpr const char* kOp = "ConcatenateColumnsVJP";
  CONTRAFLOW_CHECK_EXTENT(kOp, Rows, da, Rows, dy);
  CONTRAFLOW_CHECK_EXTENT(kOp, Rows, db, Rows, dy);
  static_assert(detail::MayEqual(Y::kCols, detail::StaticSum(A::kCols, B::kCols)),
                "wrong shape: dy must have the columns of da and db together");
  detail::ConcatenateVJP(ctx, kOp, detail::Extent::kCols, dy, da, db);
}

template <Input A, Input B, Output Y>
void ConcatenateRows(Runner auto&& ctx, const A& a, const B& b, Y&& y) {
  constexpr const char* kOp = "ConcatenateRows";
  CONTRAFLOW_CHECK_EXTENT(kOp, Cols, b, Cols, a);
  CONTRAFLOW_CHECK_EXTENT(kOp, Cols, y, Cols, a);
  static_assert(
      detail::MayEqual(std::remove_cvref_t<Y>::kRows, detail::StaticSum(A::kRows, B::kRows)),
      "wrong shape: y must have the rows of a and b together");
  detail::Concatenate(ctx, kOp, detail::Extent::kRows, a, b, y);
}

template <Input Y, GradientOutput A, GradientOutput B>
void ConcatenateRowsVJP(Runner auto&& ctx, const Y& dy, A da, B db) {
  constexpr const char* kOp = "ConcatenateRowsVJP";
  CONTRAFLOW_CHECK_EXTENT(kOp, Cols, da, Cols, dy);
  CONTRAFLOW_CHECK_EXTENT(kOp, Cols, db, Cols, dy);
  static_assert(detail::MayEqual(Y::kRows, detail::StaticSum(A::kRows, B::kRows)),
                "wrong shape: dy must have the rows of da and db together");
  detail::ConcatenateVJP(ctx, kOp, detail::Extent::kRows, dy, da, db);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_CONCATENATE_H_
