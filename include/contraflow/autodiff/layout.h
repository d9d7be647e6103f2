// The ops on a tape that only move elements: lookups, slices, joins and other shapes.

#ifndef CONTRAFLOW_AUTODIFF_LAYOUT_H_
#define CONTRAFLOW_AUTODIFF_LAYOUT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/autodiff/record.h"
#include "contraflow/ops/concatenate.h"
#include "contraflow/ops/embedding.h"
#include "contraflow/ops/transpose.h"

namespace contraflow {

template <Taped W>
Value<kDynamic, W::kCols> Embedding(const W& table, std::span<const Token> tokens,
                                    const EmbeddingOptions& options = {}) {
  tokens = detail::TapeOf(table).KeepList(tokens);
  return Record<kDynamic, W::kCols>(
      {tokens.size(), detail::ViewOf(table).cols()},
      [=](Context& ctx, AnyConstView w, AnyView y) { Embedding(ctx, w, tokens, y, options); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dw) {
        EmbeddingVJP(ctx, tokens, dy, dw, options);
      },
      table);
}

template <Taped W, Taped X>
detail::Like<X> AddPositions(const W& table, std::span<const int32_t> positions, const X& input) {
  static_assert(detail::MayEqual(W::kCols, X::kCols),
                "wrong shape: AddPositions needs as many columns in the table as in x");
  positions = detail::TapeOf(input, table).KeepList(positions);
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, AnyConstView x, AnyConstView w, AnyView y) {
        Copy(ctx, x, y);
        AddPositions(ctx, w, positions, y);
      },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx,
          AnyGradient dw) {
        CopyVJP(ctx, dy, dx);
        AddPositionsVJP(ctx, positions, dy, dw);
      },
      input, table);
}

template <Taped X>
Value<kDynamic, X::kCols> GatherRows(std::span<const int32_t> rows, const X& input) {
  rows = detail::TapeOf(input).KeepList(rows);
  return Record<kDynamic, X::kCols>(
      {rows.size(), detail::ViewOf(input).cols()},
      [=](Context& ctx, AnyConstView x, AnyView y) { GatherRows(ctx, rows, x, y); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        GatherRowsVJP(ctx, rows, dy, dx);
      },
      input);
}

template <Taped X>
Value<X::kCols, X::kRows> Transpose(const X& input) {
  return Record<X::kCols, X::kRows>(
      {detail::ViewOf(input).cols(), detail::ViewOf(input).rows()},
      [](Context& ctx, AnyConstView x, AnyView y) { Transpose(ctx, x, y); },
      [](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        TransposeVJP(ctx, dy, dx);
      },
      input);
}

template <Taped A, Taped B, size_t kCols = detail::StaticSum(A::kCols, B::kCols),
          size_t kRows = detail::Known(A::kRows, B::kRows)>
Value<kRows, kCols> ConcatenateColumns(const A& first, const B& second) {
  static_assert(detail::MayEqual(A::kRows, B::kRows),
                "wrong shape: ConcatenateColumns needs as many rows in a as in b");
  const ResultSpec of_a = detail::ShapeOf(first), of_b = detail::ShapeOf(second);
  return Record<kRows, kCols>(
      {of_a.rows, of_a.cols + of_b.cols},
      [](Context& ctx, AnyConstView a, AnyConstView b, AnyView y) {
        ConcatenateColumns(ctx, a, b, y);
      },
      [](Context& ctx, AnyConstView, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient da,
         AnyGradient db) { ConcatenateColumnsVJP(ctx, dy, da, db); },
      first, second);
}

template <Taped A, Taped B, size_t kRows = detail::StaticSum(A::kRows, B::kRows),
          size_t kCols = detail::Known(A::kCols, B::kCols)>
Value<kRows, kCols> ConcatenateRows(const A& first, const B& second) {
  static_assert(detail::MayEqual(A::kCols, B::kCols),
                "wrong shape: ConcatenateRows needs as many columns in a as in b");
  const ResultSpec of_a = detail::ShapeOf(first), of_b = detail::ShapeOf(second);
  return Record<kRows, kCols>(
      {of_a.rows + of_b.rows, of_a.cols},
      [](Context& ctx, AnyConstView a, AnyConstView b, AnyView y) {
        ConcatenateRows(ctx, a, b, y);
      },
      [](Context& ctx, AnyConstView, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient da,
         AnyGradient db) { ConcatenateRowsVJP(ctx, dy, da, db); },
      first, second);
}

namespace detail {

template <size_t kRows, size_t kCols>
Value<kRows, kCols> RecordSlice(Extent extent, size_t begin, size_t count,
                                const Taped auto& input) {
  Require(count != kDynamic,
          "Tape: a slice needs its count, as the template argument or the last one");
  const AnyConstView part = Slice(extent, ViewOf(input), begin, count);
  return contraflow::Record<kRows, kCols>(
      {part.rows(), part.cols()},
      [=](Context& ctx, AnyConstView, AnyView y) { Copy(ctx, part, y); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        if (dx.mode == GradientMode::kOverwrite)
          std::fill_n(dx.view.data(), dx.view.bytes(), std::byte{0});
        CopyVJP(ctx, dy, AnyGradient{Slice(extent, dx.view, begin, count), dx.mode});
      },
      input);
}

}  // namespace detail

// Give the count as the template argument or as the last one, as for View::Columns.
template <size_t kCount = kDynamic, Taped X>
Value<X::kRows, kCount> SliceColumns(const X& x, size_t begin, size_t count = kCount) {
  static_assert(kCount == kDynamic || kCount <= X::kCols,
                "wrong shape: the slice has more columns than x");
  return detail::RecordSlice<X::kRows, kCount>(detail::Extent::kCols, begin, count, x);
}

template <size_t kCount = kDynamic, Taped X>
Value<kCount, X::kCols> SliceRows(const X& x, size_t begin, size_t count = kCount) {
  static_assert(kCount == kDynamic || kCount <= X::kRows,
                "wrong shape: the slice has more rows than x");
  return detail::RecordSlice<kCount, X::kCols>(detail::Extent::kRows, begin, count, x);
}

// The same elements in rows of another length, such as one for each head.
template <size_t kCols = kDynamic, Taped X,
          size_t kSize = detail::StaticProduct(X::kRows, X::kCols),
          size_t kRows = detail::StaticQuotient(kSize, kCols)>
Value<kRows, kCols> Reshape(const X& input, size_t cols = kCols) {
  static_assert(kRows == kDynamic || kRows * kCols == kSize,
                "wrong shape: the elements of x do not fill rows of this length");
  detail::Require(cols != kDynamic, "Reshape: it needs the number of columns");
  const AnyConstView cut = detail::ViewOf(input).WithColumns(cols);
  return Record<kRows, kCols>(
      {cut.rows(), cols}, [=](Context& ctx, AnyConstView, AnyView y) { Copy(ctx, cut, y); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        CopyVJP(ctx, dy, AnyGradient{dx.view.WithColumns(cols), dx.mode});
      },
      input);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_LAYOUT_H_
