// A non-owning array whose extents are each fixed at compile time or given at run time. Rows (the
// last dimension) are contiguous and lie `stride` elements apart, at any alignment.

#ifndef CONTRAFLOW_CORE_VIEW_H_
#define CONTRAFLOW_CORE_VIEW_H_

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <type_traits>

#include "contraflow/core/error.h"

namespace contraflow {

inline constexpr size_t kDynamic = ~size_t{0};

template <class T, size_t... kExtents>
class View;

namespace detail {

constexpr bool MayEqual(size_t a, size_t b) { return a == kDynamic || b == kDynamic || a == b; }

constexpr size_t StaticProduct(size_t a, size_t b) {
  return a == kDynamic || b == kDynamic ? kDynamic : a * b;
}

constexpr size_t StaticQuotient(size_t a, size_t b) {
  return a == kDynamic || b == kDynamic || b == 0 ? kDynamic : a / b;
}

constexpr size_t StaticSum(size_t a, size_t b) {
  return a == kDynamic || b == kDynamic ? kDynamic : a + b;
}

template <class T, size_t kFirst, size_t... kRest>
struct WithoutFirstExtent {
  using Type = View<T, kRest...>;
};

}  // namespace detail

template <class T, size_t... kExtents>
class View {
 public:
  static constexpr size_t kRank = sizeof...(kExtents);
  static_assert(kRank >= 1 && kRank <= 3, "a view has one to three extents");
  using Extents = std::array<size_t, kRank>;
  static constexpr Extents kStaticExtents = {kExtents...};
  static constexpr size_t kDynamicRank = (size_t{kExtents == kDynamic} + ...);

  // Ops see a matrix: the last extent counts columns, and all others together count rows.
  static constexpr size_t kCols = kStaticExtents[kRank - 1];
  static constexpr size_t kRows =
      kRank == 1
          ? 1
          : detail::StaticProduct(kStaticExtents[0], kRank == 3 ? kStaticExtents[kRank / 2] : 1);

  constexpr View() = default;

  // Dense. Takes the dynamic extents, or all of them.
  template <std::integral... Sizes>
  requires(sizeof...(Sizes) == kDynamicRank ||
           sizeof...(Sizes) == kRank) explicit View(T* data, Sizes... sizes)
      : View(data, Complete(sizes...), Complete(sizes...).back()) {}

  View(T* data, const Extents& extents, size_t stride)
      : data_(data), extents_(extents), stride_(stride) {
    size_t bytes = sizeof(T);
    for (size_t i = 0; i < kRank; ++i) {
      detail::Require(detail::MayEqual(kStaticExtents[i], extents[i]), "View: extent ", i, " is ",
                      extents[i], " but its type says ", kStaticExtents[i]);
      bytes = detail::CheckedProduct(bytes, i + 1 == kRank ? stride : extents[i]);
    }
    detail::Require(stride >= cols(), "View: a stride of ", stride, " is shorter than a row of ",
                    cols());
  }

  // Adds const, or changes which extents are static.
  template <class U, size_t... kOther>
  requires(sizeof...(kOther) == kRank && std::is_convertible_v<U (*)[], T (*)[]>)
      View(const View<U, kOther...>& other)  // NOLINT(google-explicit-constructor)
      : View(other.data(), other.extents(), other.stride()) {
    static_assert((detail::MayEqual(kExtents, kOther) && ...), "View: static extents differ");
  }

  T* data() const { return data_; }
  const Extents& extents() const { return extents_; }
  size_t extent(size_t i) const {
    return kStaticExtents[i] == kDynamic ? extents_[i] : kStaticExtents[i];
  }
  size_t cols() const { return extent(kRank - 1); }
  size_t rows() const { return kRank == 1 ? 1 : extent(0) * (kRank == 3 ? extent(kRank / 2) : 1); }
  size_t size() const { return rows() * cols(); }
  size_t stride() const { return stride_; }

  template <std::integral... Indices>
  requires(sizeof...(Indices) == kRank) T& operator()(Indices... indices) const {
    const Extents at = {static_cast<size_t>(indices)...};
    size_t row = 0;
    for (size_t i = 0; i + 1 < kRank; ++i) row = row * extent(i) + at[i];
    return data_[row * stride_ + at.back()];
  }

  // An element of a vector, a row of a matrix, or a matrix of a stack.
  decltype(auto) operator[](size_t index) const {
    if constexpr (kRank == 1) {
      return data_[index];
    } else {
      using Slice = typename detail::WithoutFirstExtent<T, kExtents...>::Type;
      typename Slice::Extents rest;
      std::copy(extents_.begin() + 1, extents_.end(), rest.begin());
      return Slice(data_ + index * (kRank == 3 ? extent(1) : 1) * stride_, rest, stride_);
    }
  }

  template <size_t kCount = kDynamic>
  requires(kRank == 2) View<T, kCount, kCols> Rows(size_t begin, size_t count = kCount)
  const {
    detail::Require(begin <= rows() && count <= rows() - begin, "View: ", count, " rows from ",
                    begin, " do not fit in ", rows());
    return {data_ + begin * stride_, {count, cols()}, stride_};
  }

  template <size_t kCount = kDynamic>
  requires(kRank == 2) View<T, kRows, kCount> Columns(size_t begin, size_t count = kCount)
  const {
    detail::Require(begin <= cols() && count <= cols() - begin, "View: ", count, " columns from ",
                    begin, " do not fit in ", cols());
    return {data_ + begin, {rows(), count}, stride_};
  }

 private:
  template <class... Sizes>
  static constexpr Extents Complete(Sizes... sizes) {
    const std::array<size_t, sizeof...(Sizes)> given = {static_cast<size_t>(sizes)...};
    Extents extents = kStaticExtents;
    auto next = given.begin();
    for (size_t& extent : extents) {
      if (extent == kDynamic || given.size() == kRank) extent = *next++;
    }
    return extents;
  }

  T* data_ = nullptr;
  Extents extents_ = {(kExtents == kDynamic ? 0 : kExtents)...};
  size_t stride_ = kCols == kDynamic ? 0 : kCols;
};

template <class T>
using MatrixView = View<T, kDynamic, kDynamic>;

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_VIEW_H_
