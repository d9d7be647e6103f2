// The matrices that twins and the gradient checker work on: plain values in double or complex.

#ifndef CONTRAFLOW_TESTING_ARRAY_H_
#define CONTRAFLOW_TESTING_ARRAY_H_

#include <complex>
#include <cstddef>
#include <utility>
#include <vector>

#include "contraflow/core/any_view.h"
#include "contraflow/core/error.h"
#include "contraflow/core/random.h"
#include "contraflow/core/weights.h"

namespace contraflow::testing {

using Complex = std::complex<double>;

// Dense and row-major. A vector is one row; a stack [items, rows, cols] is [items * rows, cols].
template <class T>
class Array {
 public:
  Array() = default;

  // Zeros.
  Array(size_t rows, size_t cols)
      : rows_(rows), cols_(cols), values_(detail::CheckedProduct(rows, cols)) {}

  Array(size_t rows, size_t cols, std::vector<T> values)
      : rows_(rows), cols_(cols), values_(std::move(values)) {
    detail::Require(values_.size() == rows * cols, "Array: ", values_.size(),
                    " values do not fill [", rows, ", ", cols, "]");
  }

  // A copy of a Tensor, a View or an AnyView, or of the values of any weights.
  template <WeightInput Source>
  Array(const Source& source)  // NOLINT(google-explicit-constructor): nothing is lost
      : Array(source.rows(), source.cols()) {
    const Weights& values = source;
    for (size_t row = 0; row < rows_; ++row) {
      for (size_t col = 0; col < cols_; ++col) (*this)(row, col) = values.Get(row, col);
    }
  }

  // From real to complex.
  template <class U>
  explicit Array(const Array<U>& other)
      : rows_(other.rows()), cols_(other.cols()), values_(other.begin(), other.end()) {}

  size_t rows() const { return rows_; }
  size_t cols() const { return cols_; }
  size_t size() const { return values_.size(); }
  bool empty() const { return values_.empty(); }

  auto begin() { return values_.begin(); }
  auto begin() const { return values_.begin(); }
  auto end() { return values_.end(); }
  auto end() const { return values_.end(); }

  // Unchecked.
  T& operator()(size_t row, size_t col) { return values_[row * cols_ + col]; }
  const T& operator()(size_t row, size_t col) const { return values_[row * cols_ + col]; }
  T& operator[](size_t index) { return values_[index]; }
  const T& operator[](size_t index) const { return values_[index]; }

  // These return copies.
  Array Rows(size_t begin, size_t count) const { return Block(begin, count, 0, cols_); }
  Array Columns(size_t begin, size_t count) const { return Block(0, rows_, begin, count); }
  Array Reshaped(size_t rows, size_t cols) const { return {rows, cols, values_}; }

 private:
  Array Block(size_t top, size_t rows, size_t left, size_t cols) const {
    detail::Require(top <= rows_ && rows <= rows_ - top && left <= cols_ && cols <= cols_ - left,
                    "Array: [", rows, ", ", cols, "] from (", top, ", ", left,
                    ") does not fit in [", rows_, ", ", cols_, "]");
    Array block(rows, cols);
    for (size_t i = 0; i < block.size(); ++i) block[i] = (*this)(top + i / cols, left + i % cols);
    return block;
  }

  size_t rows_ = 0;
  size_t cols_ = 0;
  std::vector<T> values_;
};

// Fills a Tensor or a view with normal values. Constant inputs hide most wrong gradients.
void FillNormal(Output auto&& destination, Random random, float deviation = 1, float mean = 0) {
  const AnyView view = destination;
  for (size_t i = 0; i < view.size(); ++i) {
    view.Set(i / view.cols(), i % view.cols(), mean + deviation * random.Normal(i));
  }
}

}  // namespace contraflow::testing

namespace contraflow::detail {

template <class T, class U>
void RequireSameShape(const char* what, const testing::Array<T>& a, const testing::Array<U>& b) {
  Require(a.rows() == b.rows() && a.cols() == b.cols(), what, ": the shapes [", a.rows(), ", ",
          a.cols(), "] and [", b.rows(), ", ", b.cols(), "] differ");
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_TESTING_ARRAY_H_
