// Gives the tensors of an OpCase static extents, which choose the kernels for small shapes.

#ifndef CONTRAFLOW_TESTS_SUPPORT_AS_STATIC_H_
#define CONTRAFLOW_TESTS_SUPPORT_AS_STATIC_H_

#include <cstddef>

#include "contraflow/core/any_view.h"

namespace contraflow::test {

// Unlike a View, it keeps its element type, and any other shape that a test has given it.
template <size_t kStaticRows, size_t kStaticCols>
struct AsStatic : AnyView {
  static constexpr size_t kRows = kStaticRows;
  static constexpr size_t kCols = kStaticCols;
};

template <size_t kCols>
using StaticWidth = AsStatic<kDynamic, kCols>;

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_SUPPORT_AS_STATIC_H_
