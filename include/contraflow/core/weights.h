// The matrix that a product or a lookup reads its weights from. It owns nothing, so it may lie in
// a mapped file or in another library's memory.

#ifndef CONTRAFLOW_CORE_WEIGHTS_H_
#define CONTRAFLOW_CORE_WEIGHTS_H_

#include <cstddef>

#include "contraflow/core/any_view.h"

namespace contraflow {

class Weights {
 public:
  static constexpr size_t kRows = kDynamic;
  static constexpr size_t kCols = kDynamic;

  // Empty; for an optional argument, absent.
  Weights() = default;
  template <Input T>
  Weights(const T& elements) : stored_(elements) {}  // NOLINT(google-explicit-constructor)

  size_t rows() const { return stored_.rows(); }
  size_t cols() const { return stored_.cols(); }
  bool empty() const { return stored_.empty(); }
  AnyConstView stored() const { return stored_; }

 private:
  AnyConstView stored_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_WEIGHTS_H_
