// MatMul and its VJP for small f32 matrices, on the calling thread. The gradients are tiles over
// the operands as they lie. In y the depth runs along the rows of both operands, so a strip of
// weights is transposed on the stack, or for very few rows the sums are transposed in registers.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_SMALL_PRODUCTS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_SMALL_PRODUCTS_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_SMALL_PRODUCTS_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_SMALL_PRODUCTS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <utility>

#include "contraflow/simd/args/small_products.h"
#include "contraflow/simd/products/small_tile-inl.h"
#include "contraflow/simd/products/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// The dot products of x with kSquareSide rows of weights.
template <class D, size_t... kCol, class... Sums>
HWY_INLINE hn::Vec<D> SumDots(D d, const float* x, const float* w, size_t stride, size_t depth,
                              std::index_sequence<kCol...> /*cols*/, Sums... sums) {
  size_t at = 0;
  for (; at + kSquareSide <= depth; at += kSquareSide)
    ((sums = hn::MulAdd(hn::LoadU(d, x + at), hn::LoadU(d, w + kCol * stride + at), sums)), ...);
  if (const Lanes<D, true> tail = {at, depth - at}; tail.count != 0)
    ((sums = hn::MulAdd(tail.Load(x), tail.Load(w + kCol * stride), sums)), ...);
  float square[kSquareSide * kSquareSide];
  (hn::StoreU(sums, d, square + kCol * kSquareSide), ...);
  return SumsOfRows<1>(d, square);
}

template <class D, size_t... kCol>
HWY_NOINLINE void SmallRowByDots(D d, const SmallMatMulArgs& args, size_t row,
                                 std::index_sequence<kCol...> cols) {
  const float *x = args.x.row(row), *bias = args.bias.data;
  float* y = args.y.row(row);
  const size_t depth = args.in, stride = args.w.stride, outputs = args.out;
  size_t col = 0;
  for (; col + kSquareSide <= outputs; col += kSquareSide) {
    const auto dots = SumDots(d, x, args.w.row(col), stride, depth, cols,
                              (static_cast<void>(kCol), hn::Zero(d))...);
    hn::StoreU(bias != nullptr ? hn::Add(dots, hn::LoadU(d, bias + col)) : dots, d, y + col);
  }
  for (; col < outputs; ++col) {
    auto sum = hn::Zero(d);
    ForLanes(d, depth, [&, w = args.w.row(col)](auto lanes) HWY_ATTR {
      sum = hn::MulAdd(lanes.Load(x), lanes.Load(w), sum);
    });
    y[col] = hn::ReduceSum(d, sum) + (bias != nullptr ? bias[col] : 0);
  }
}

// Up to kSquareSide rows of weights become columns of `to`, which has room for whole squares.
template <class D>
HWY_INLINE void TransposeSmall(D d, const SmallMatMulArgs& args, Range rows, float* to,
                               size_t to_stride) {
  const auto indices = std::make_index_sequence<kSquareSide>();
  const size_t squares = rows.size() == kSquareSide ? args.in / kSquareSide : 0;
  TransposeSquares(d, args.w.row(rows.begin), args.w.stride, squares, to, to_stride, indices);
  for (size_t at = squares * kSquareSide; at < args.in; at += kSquareSide) {
    float square[kSquareSide * kSquareSide];
    for (size_t i = 0; i < kSquareSide; ++i) {
      const auto row = i < rows.size() ? hn::LoadN(d, args.w.row(rows.begin + i) + at, args.in - at)
                                       : hn::Zero(d);
      hn::StoreU(row, d, square + i * kSquareSide);
    }
    TransposeSquares(d, square, kSquareSide, 1, to + at * to_stride, to_stride, indices);
  }
}

template <class D>
void Run(D d, Context& /*ctx*/, const SmallMatMulArgs& args) {
  const hn::CappedTag<hn::TFromD<D>, kSquareSide> side;
  constexpr size_t kFewRows = 2, kWidth = 32;
  if (args.rows <= kFewRows) {
    for (size_t row = 0; row < args.rows; ++row)
      SmallRowByDots(side, args, row, std::make_index_sequence<kSquareSide>());
    return;
  }
  HWY_ALIGN float strip[kMostSmallDepth * kWidth];
  for (size_t first = 0; first < args.out; first += kWidth) {
    const size_t cols = std::min(kWidth, args.out - first);
    for (size_t col = 0; col < cols; col += kSquareSide)
      TransposeSmall(side, args, {first + col, first + std::min(col + kSquareSide, cols)},
                     strip + col, kWidth);
    MultiplySmall(d,
                  {.a = {.data = args.x.data, .row_step = args.x.stride, .depth_step = 1},
                   .b = strip,
                   .b_stride = kWidth,
                   .start = args.bias.data != nullptr ? args.bias.data + first : nullptr,
                   .start_stride = 0,
                   .out = args.y.data + first,
                   .out_stride = args.y.stride,
                   .rows = args.rows,
                   .depth = args.in},
                  cols);
  }
}

// out [rows, cols] (+)= a [rows, depth] b
template <class D>
HWY_INLINE void SmallGradientOf(D d, Broadcasts a, const SmallMatrix<const float>& b,
                                const SmallGradient& out, size_t rows, size_t depth, size_t cols) {
  if (out.data == nullptr) return;
  MultiplySmall(d,
                {.a = a,
                 .b = b.data,
                 .b_stride = b.stride,
                 .start = out.accumulates ? out.data : nullptr,
                 .start_stride = out.stride,
                 .out = out.data,
                 .out_stride = out.stride,
                 .rows = rows,
                 .depth = depth},
                cols);
}

template <class D>
void Run(D d, Context& /*ctx*/, const SmallMatMulVJPArgs& args) {
  static constexpr float kOne = 1;
  const Broadcasts dy = {.data = args.dy.data, .row_step = args.dy.stride, .depth_step = 1};
  const Broadcasts dy_transposed = {
      .data = args.dy.data, .row_step = 1, .depth_step = args.dy.stride};
  const Broadcasts ones = {.data = &kOne, .row_step = 0, .depth_step = 0};
  SmallGradientOf(d, dy, args.w, args.dx, args.rows, args.out, args.in);
  SmallGradientOf(d, dy_transposed, args.x, args.dw, args.out, args.rows, args.in);
  SmallGradientOf(d, ones, args.dy, args.dbias, 1, args.rows, args.out);
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_SMALL_PRODUCTS_INL_H_
