// The way to the small kernels, for weights with static extents. It takes only calls that are
// plainly in order, and is quick to see that. The general op computes or refuses all others.

#ifndef CONTRAFLOW_OPS_SMALL_MATMUL_H_
#define CONTRAFLOW_OPS_SMALL_MATMUL_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "contraflow/core/any_view.h"
#include "contraflow/core/gradient.h"
#include "contraflow/core/precision.h"
#include "contraflow/simd/args/small_products.h"
#include "contraflow/simd/launch.h"

namespace contraflow::detail {

template <class W>
concept SmallWeights = Input<W> && W::kRows != 0 && W::kCols != 0 &&
                       W::kCols <=
                           kMostSmallDepth&& StaticProduct(W::kRows, W::kCols) <= kMostSmallWeights;

// An argument that should be f32 [rows, cols], and the bytes from its first element to its last.
template <class Float>
struct SmallArgument {
  SmallArgument() = default;

  template <class Byte>
  HWY_INLINE SmallArgument(const BasicAnyView<Byte>& view, size_t rows, size_t cols)
      : matrix{reinterpret_cast<Float*>(view.data()), view.stride()},
        begin(reinterpret_cast<uintptr_t>(view.data())),
        end(begin + ((rows - 1) * view.stride() + cols) * sizeof(float)),
        fits(view.type() == ElementType::kF32 && view.rows() == rows && view.cols() == cols &&
             begin != 0) {}

  template <class... Others>
  HWY_INLINE bool FitsApartFrom(const Others&... others) const {
    return fits && ((end <= others.begin || others.end <= begin) && ...);
  }

  SmallMatrix<Float> matrix;
  uintptr_t begin = 0, end = 0;
  bool fits = true;
};

using SmallInput = SmallArgument<const float>;

struct SmallResult : SmallArgument<float> {
  HWY_INLINE SmallResult(const auto& given, size_t rows, size_t cols)
      : SmallArgument(given.wanted() ? SmallArgument(given.view, rows, cols) : SmallArgument()),
        accumulates(given.mode == GradientMode::kAccumulate) {}

  HWY_INLINE SmallGradient gradient() const { return {matrix, accumulates}; }

  bool accumulates;
};

template <class W>
constexpr bool SuitsSmallKernels(size_t rows, Precision precision) {
  return precision == Precision::kF32 && rows != 0 &&
         rows <= kMostSmallMultiplyAdds / (W::kRows * W::kCols);
}

// These two return whether they have taken the call.

template <SmallWeights W>
HWY_INLINE bool TrySmallMatMul(Runner auto& ctx, const W& weights, const AnyConstView& given_bias,
                               const AnyConstView& input, const AnyView& output,
                               Precision precision) {
  const size_t rows = input.rows(), in = W::kCols, out = W::kRows;
  const SmallInput w(AnyConstView(weights), out, in), x(input, rows, in);
  const SmallInput bias = given_bias.empty() ? SmallInput() : SmallInput(given_bias, 1, out);
  const SmallArgument<float> y(output, rows, out);
  if (!SuitsSmallKernels<W>(rows, precision) || !w.fits || !x.fits || !bias.fits ||
      !y.FitsApartFrom(w, x, bias))
    return false;
  Launch(ctx, "MatMul",
         SmallMatMulArgs{{{}, rows, in, out}, w.matrix, bias.matrix, x.matrix, y.matrix});
  return true;
}

template <SmallWeights W>
HWY_INLINE bool TrySmallMatMulVJP(Runner auto& ctx, const W& weights, const AnyConstView& input,
                                  const AnyConstView& upstream, const auto& of_weights,
                                  const auto& of_bias, const auto& of_input, Precision precision) {
  const size_t rows = input.rows(), in = W::kCols, out = W::kRows;
  const SmallInput w(AnyConstView(weights), out, in), x(input, rows, in), dy(upstream, rows, out);
  const SmallResult dw(of_weights, out, in), dbias(of_bias, 1, out), dx(of_input, rows, in);
  if (!SuitsSmallKernels<W>(rows, precision) || !w.fits || !x.fits || !dy.fits ||
      !dw.FitsApartFrom(w, x, dy) || !dbias.FitsApartFrom(w, x, dy, dw) ||
      !dx.FitsApartFrom(w, x, dy, dw, dbias))
    return false;
  Launch(ctx, "MatMulVJP",
         SmallMatMulVJPArgs{{{}, rows, in, out},
                            w.matrix,
                            x.matrix,
                            dy.matrix,
                            dw.gradient(),
                            dbias.gradient(),
                            dx.gradient()});
  return true;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_OPS_SMALL_MATMUL_H_
