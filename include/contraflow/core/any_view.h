// A matrix view whose element type and extents are known only at run time. Typed views convert to
// it, so one kernel serves every shape and type, and a model can hold weights as they were stored.

#ifndef CONTRAFLOW_CORE_ANY_VIEW_H_
#define CONTRAFLOW_CORE_ANY_VIEW_H_

#include <cstddef>
#include <type_traits>

#include "contraflow/core/element.h"
#include "contraflow/core/error.h"
#include "contraflow/core/view.h"

namespace contraflow {
namespace detail {

// `Byte` is std::byte or const std::byte.
template <class Byte>
class BasicAnyView {
  template <class T>
  using Qualified = std::conditional_t<std::is_const_v<Byte>, const T, T>;

 public:
  static constexpr size_t kRows = kDynamic;
  static constexpr size_t kCols = kDynamic;

  // Empty; for an optional argument, absent.
  BasicAnyView() = default;

  BasicAnyView(Qualified<void>* data, ElementType type, size_t rows, size_t cols, size_t stride)
      : data_(static_cast<Byte*>(data)), rows_(rows), cols_(cols), stride_(stride), type_(type) {}

  // From a View or a Tensor.
  template <class Typed, class Pointer = decltype(std::declval<Typed&>().data())>
  requires Element<std::remove_pointer_t<Pointer>> &&
      std::is_convertible_v<Pointer, std::add_pointer_t<Qualified<void>>> && requires(Typed& t) {
    t.stride();
  }
  // NOLINTNEXTLINE(google-explicit-constructor,bugprone-forwarding-reference-overload)
  BasicAnyView(Typed&& typed)
      : BasicAnyView(typed.data(), kElementType<std::remove_pointer_t<Pointer>>, typed.rows(),
                     typed.cols(), typed.stride()) {}

  template <class Other>
  requires(std::is_const_v<Byte> && !std::is_const_v<Other>)
      BasicAnyView(const BasicAnyView<Other>& other)  // NOLINT(google-explicit-constructor)
      : BasicAnyView(other.data(), other.type(), other.rows(), other.cols(), other.stride()) {}

  Byte* data() const { return data_; }
  ElementType type() const { return type_; }
  size_t rows() const { return rows_; }
  size_t cols() const { return cols_; }
  size_t stride() const { return stride_; }
  size_t size() const { return rows_ * cols_; }
  size_t bytes() const { return size() * SizeOf(type_); }
  bool empty() const { return size() == 0; }
  bool dense() const { return rows_ <= 1 || stride_ == cols_; }

  // Unchecked.
  Byte* address(size_t row, size_t col = 0) const {
    return data_ + (row * stride_ + col) * SizeOf(type_);
  }

  BasicAnyView Rows(size_t begin, size_t count) const {
    Require(begin <= rows_ && count <= rows_ - begin, "View: ", count, " rows from ", begin,
            " do not fit in ", rows_);
    return {address(begin), type_, count, cols_, stride_};
  }

  BasicAnyView Columns(size_t begin, size_t count) const {
    Require(begin <= cols_ && count <= cols_ - begin, "View: ", count, " columns from ", begin,
            " do not fit in ", cols_);
    return {address(0, begin), type_, rows_, count, stride_};
  }

  // The same dense elements in rows of another length.
  BasicAnyView WithColumns(size_t cols) const {
    Require(dense() && cols != 0 && size() % cols == 0, "View: cannot cut [", rows_, ", ", cols_,
            "] with stride ", stride_, " into rows of ", cols);
    return {data_, type_, size() / cols, cols, cols};
  }

  template <Element T>
  MatrixView<Qualified<T>> As() const {
    Require(type_ == kElementType<T>, "View: the elements are ", NameOf(type_), ", not ",
            NameOf(kElementType<T>));
    return {reinterpret_cast<Qualified<T>*>(data_), {rows_, cols_}, stride_};
  }

  // One element, unchecked. For whole matrices, Copy is much faster.
  float Get(size_t row, size_t col) const {
    return VisitElements(type_, address(row, col),
                         [](const auto* element) { return static_cast<float>(*element); });
  }
  void Set(size_t row, size_t col, float value) const {
    VisitElements(type_, address(row, col), [value](auto* element) { *element = value; });
  }

 private:
  Byte* data_ = nullptr;
  size_t rows_ = 0;
  size_t cols_ = 0;
  size_t stride_ = 0;
  ElementType type_ = ElementType::kF32;
};

}  // namespace detail

using AnyView = detail::BasicAnyView<std::byte>;
using AnyConstView = detail::BasicAnyView<const std::byte>;

// What ops read: a Tensor, a View or an AnyView of f32, bf16 or f16.
template <class T>
concept Input = std::is_convertible_v<const T&, AnyConstView>;

// What ops write: the same, unless its elements are const.
template <class T>
concept Output = std::is_convertible_v<T&, AnyView>;

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_ANY_VIEW_H_
