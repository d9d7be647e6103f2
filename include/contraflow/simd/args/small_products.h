// What the kernels of small products are given. All is f32, and is read where it lies. The products
// are too short to repay packing, scratch or another thread.

#ifndef CONTRAFLOW_SIMD_ARGS_SMALL_PRODUCTS_H_
#define CONTRAFLOW_SIMD_ARGS_SMALL_PRODUCTS_H_

#include <cstddef>

#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

// Up to these sizes the small kernels are the faster ones.
inline constexpr size_t kMostSmallDepth = 128;
inline constexpr size_t kMostSmallWeights = size_t{128} * 128;
inline constexpr size_t kMostSmallMultiplyAdds = size_t{64} * 64 * 64;

// Smaller than a view, because copying the arguments is a good part of such a product. Null:
// absent.
template <class Float>
struct SmallMatrix {
  Float* row(size_t index) const { return data + index * stride; }

  Float* data = nullptr;
  size_t stride = 0;
};

struct SmallGradient : SmallMatrix<float> {
  bool accumulates = false;
};

struct SmallShape : WithoutScratch {
  Work WorkOf(int products) const {
    return {.flops = 2 * products * static_cast<double>(rows * in * out)};
  }

  size_t rows, in, out;
};

// y = x w' + bias
struct SmallMatMulArgs : SmallShape {
  SmallMatrix<const float> w, bias, x;
  SmallMatrix<float> y;

  Work work() const { return WorkOf(1); }
};

struct SmallMatMulVJPArgs : SmallShape {
  SmallMatrix<const float> w, x, dy;
  SmallGradient dw, dbias, dx;

  Work work() const { return WorkOf(int{dw.data != nullptr} + int{dx.data != nullptr}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_SMALL_PRODUCTS_H_
