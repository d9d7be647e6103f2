// The checks that every op makes before it touches anything: shapes, and who may share elements.

#ifndef CONTRAFLOW_OPS_CHECK_H_
#define CONTRAFLOW_OPS_CHECK_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <type_traits>

#include "contraflow/core/any_view.h"
#include "contraflow/core/context.h"
#include "contraflow/core/gradient.h"
#include "contraflow/core/random.h"
#include "contraflow/core/tensor.h"
#include "contraflow/core/weights.h"

// Requires `a` to have as many `a_extent` (Rows or Cols) as `b` has `b_extent`: when compiling if
// both are static, and else when running. A macro, so that both messages can name the arguments.
#define CONTRAFLOW_CHECK_EXTENT(op, a_extent, a, b_extent, b)                                  \
  static_assert(::contraflow::detail::MayEqual(std::remove_cvref_t<decltype(a)>::k##a_extent,  \
                                               std::remove_cvref_t<decltype(b)>::k##b_extent), \
                "wrong shape: " #a_extent " of " #a " must equal " #b_extent " of " #b);       \
  ::contraflow::detail::CheckExtent(op, ::contraflow::detail::Extent::k##a_extent, {#a, a},    \
                                    ::contraflow::detail::Extent::k##b_extent, {#b, b})

#define CONTRAFLOW_CHECK_SHAPE(op, a, b)         \
  CONTRAFLOW_CHECK_EXTENT(op, Rows, a, Rows, b); \
  CONTRAFLOW_CHECK_EXTENT(op, Cols, a, Cols, b)

// Requires `a` to be one row, as long as `b` has `b_extent`.
#define CONTRAFLOW_CHECK_VECTOR(op, a, b_extent, b)                                         \
  static_assert(::contraflow::detail::MayEqual(std::remove_cvref_t<decltype(a)>::kRows, 1), \
                "wrong shape: " #a " must be a vector");                                    \
  ::contraflow::detail::CheckVector(op, {#a, a});                                           \
  CONTRAFLOW_CHECK_EXTENT(op, Cols, a, b_extent, b)

namespace contraflow::detail {

// An argument of an op, with its name for messages. A skipped gradient is absent, and passes.
struct Argument {
  Argument(const char* label, AnyConstView elements) : name(label), view(elements) {}
  template <WeightInput W>
  requires(!Input<W>) Argument(const char* label, const W& matrix) : name(label) {
    const Weights& weights = matrix;
    view = WeightsAccess::memory(weights);
    scales = weights.row_scales();
    rows_ = weights.rows();
    cols_ = weights.cols();
  }
  template <size_t kRows, size_t kCols>
  Argument(const char* label, const Gradient<kRows, kCols>& gradient)
      : name(label),
        view(gradient.wanted() ? gradient.view : AnyView()),
        absent(!gradient.wanted()) {}

  // The shape that the op sees.
  size_t rows() const { return rows_; }
  size_t cols() const { return cols_; }

  std::string Describe() const { return Concat(name, " is [", rows(), ", ", cols(), "]"); }

  const char* name;
  AnyConstView view;  // as stored
  std::span<const float> scales;
  bool absent = false;

 private:
  size_t rows_ = view.rows(), cols_ = view.cols();
};

template <class T>
AnyConstView AsRow(std::span<T> values) {
  return View<T, kDynamic>(values.data(), values.size());
}

enum class Extent : uint8_t { kRows, kCols };

inline void CheckExtent(const char* op, Extent a_extent, const Argument& a, Extent b_extent,
                        const Argument& b) {
  const auto size = [](Extent extent, const Argument& of) {
    return extent == Extent::kRows ? of.rows() : of.cols();
  };
  const auto word = [](Extent extent) { return extent == Extent::kRows ? "rows" : "columns"; };
  if (a.absent || b.absent || size(a_extent, a) == size(b_extent, b)) return;
  Fail(op, ": ", a.name, " must have as many ", word(a_extent), " as ", b.name, " has ",
       word(b_extent), ", but ", a.Describe(), " and ", b.Describe());
}

inline void CheckVector(const char* op, const Argument& a) {
  if (!a.absent && a.rows() != 1) Fail(op, ": ", a.name, " must be a vector, but ", a.Describe());
}

inline void CheckCount(const char* op, const char* name, size_t count, const Argument& rows_of) {
  if (rows_of.absent || count == rows_of.rows()) return;
  Fail(op, ": there must be as many ", name, " as ", rows_of.name, " has rows, but there are ",
       count, " and ", rows_of.Describe());
}

inline void CheckDropout(const char* op, const DropoutMask& mask) {
  Require(IsFinite(mask.rate) && mask.rate >= 0 && mask.rate < 1, op,
          ": the dropout rate must be in [0, 1), not ", mask.rate);
}

// Exact, so that column slices of one matrix do not overlap.
inline bool Overlap(AnyConstView a, AnyConstView b) {
  if (a.empty() || b.empty()) return false;
  const auto at = [](const AnyConstView& view, size_t row, size_t col) {
    return reinterpret_cast<uintptr_t>(view.address(row, col));
  };
  if (at(a, a.rows() - 1, a.cols()) <= at(b, 0, 0) || at(b, b.rows() - 1, b.cols()) <= at(a, 0, 0))
    return false;
  const bool same_pitch = a.stride() * SizeOf(a.type()) == b.stride() * SizeOf(b.type());
  for (size_t i = 0, j = 0; i < a.rows() && j < b.rows();) {
    if (at(a, i, a.cols()) <= at(b, j, 0)) {
      ++i;
    } else if (at(b, j, b.cols()) <= at(a, i, 0)) {
      ++j;
    } else {
      return true;
    }
    // From here on the rows only repeat the pattern.
    if (same_pitch && i > 1 && j > 1) break;
  }
  return false;
}

inline bool Coincide(AnyConstView a, AnyConstView b) {
  return a.data() == b.data() && a.type() == b.type() && a.rows() == b.rows() &&
         a.cols() == b.cols() && (a.rows() <= 1 || a.stride() == b.stride());
}

// Every argument has memory. Outputs share no element with each other or with `inputs`. They may
// lie exactly on one of `replaceable`, but not partly.
inline void CheckAliasing(Context& ctx, const char* op, std::initializer_list<Argument> outputs,
                          std::initializer_list<Argument> inputs,
                          std::initializer_list<Argument> replaceable = {}) {
  if (StateOf(ctx).planning) return;
  for (const auto& arguments : {outputs, inputs, replaceable}) {
    for (const Argument& argument : arguments) {
      Require(argument.view.data() != nullptr || argument.view.empty(), op, ": ", argument.name,
              " has no memory; deferred parameters need Allocate() first");
    }
  }
  const auto refuse_overlap = [op](const Argument& output, const Argument& other) {
    Require(!Overlap(output.view, other.view), op, ": ", output.name,
            " must not share elements with ", other.name);
    Require(other.scales.empty() || !Overlap(output.view, AsRow(other.scales)), op, ": ",
            output.name, " must not share elements with the scales of ", other.name);
  };
  for (const Argument& output : outputs) {
    for (const Argument* other = outputs.begin(); other != &output; ++other)
      refuse_overlap(output, *other);
    for (const Argument& input : inputs) refuse_overlap(output, input);
    for (const Argument& input : replaceable) {
      if (!Coincide(output.view, input.view)) refuse_overlap(output, input);
    }
  }
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_OPS_CHECK_H_
