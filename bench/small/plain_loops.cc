#include "bench/small/plain_loops.h"

#include <array>
#include <cstddef>
#include <vector>

namespace bench {
namespace {

enum Way { kDots, kLocalSums, kSumsInPlace, kDepthOutermost, kTransposeFirst };

// out [rows, cols] = a b. With kFlipA a is stored as [depth, rows], and with kFlipB b as [cols,
// depth].
template <Way kWay, size_t kRows, size_t kDepth, size_t kCols, bool kFlipA, bool kFlipB>
void Multiply(const float* __restrict a, const float* __restrict b, float* __restrict out) {
  const auto term = [=](size_t row, size_t k, size_t col) {
    return a[kFlipA ? k * kRows + row : row * kDepth + k] *
           b[kFlipB ? col * kDepth + k : k * kCols + col];
  };
  if constexpr (kWay == kDots) {
    for (size_t row = 0; row < kRows; ++row) {
      for (size_t col = 0; col < kCols; ++col) {
        float sum = 0;
        for (size_t k = 0; k < kDepth; ++k) sum += term(row, k, col);
        out[row * kCols + col] = sum;
      }
    }
  } else if constexpr (kWay == kLocalSums) {
    for (size_t row = 0; row < kRows; ++row) {
      float sums[kCols] = {};
      for (size_t k = 0; k < kDepth; ++k) {
        for (size_t col = 0; col < kCols; ++col) sums[col] += term(row, k, col);
      }
      for (size_t col = 0; col < kCols; ++col) out[row * kCols + col] = sums[col];
    }
  } else if constexpr (kWay == kTransposeFirst) {
    float plain[kDepth * kCols];
    for (size_t k = 0; k < kDepth; ++k) {
      for (size_t col = 0; col < kCols; ++col)
        plain[k * kCols + col] = b[kFlipB ? col * kDepth + k : k * kCols + col];
    }
    Multiply<kDots, kRows, kDepth, kCols, kFlipA, false>(a, plain, out);
  } else {
    constexpr bool kByRows = kWay == kSumsInPlace;
    for (size_t i = 0; i < kRows * kCols; ++i) out[i] = 0;
    for (size_t i = 0; i < (kByRows ? kRows : kDepth); ++i) {
      for (size_t j = 0; j < (kByRows ? kDepth : kRows); ++j) {
        const size_t row = kByRows ? i : j, k = kByRows ? j : i;
        for (size_t col = 0; col < kCols; ++col) out[row * kCols + col] += term(row, k, col);
      }
    }
  }
}

template <size_t kRows, size_t kIn, size_t kOut, Way... kWays>
std::array<Loops, 2> InEveryWay() {
  using P = const Product&;
  return {
      Loops{{{+[](P p) { Multiply<kWays, kRows, kIn, kOut, false, false>(p.x, p.w, p.y); }...},
             {+[](P p) { Multiply<kWays, kRows, kOut, kIn, false, true>(p.dy, p.w, p.dx); }...},
             {+[](P p) { Multiply<kWays, kIn, kRows, kOut, true, false>(p.x, p.dy, p.dw); }...}}},
      Loops{{{+[](P p) { Multiply<kWays, kRows, kIn, kOut, false, true>(p.x, p.w, p.y); }...},
             {+[](P p) { Multiply<kWays, kRows, kOut, kIn, false, false>(p.dy, p.w, p.dx); }...},
             {+[](P p) { Multiply<kWays, kOut, kRows, kIn, true, false>(p.dy, p.x, p.dw); }...}}}};
}

}  // namespace

template <size_t kRows, size_t kIn, size_t kOut>
std::array<Loops, 2> PlainLoops() {
  return InEveryWay<kRows, kIn, kOut, kDots, kLocalSums, kSumsInPlace, kDepthOutermost,
                    kTransposeFirst>();
}

#define CONTRAFLOW_BENCH_INSTANTIATE(rows, in, out) \
  template std::array<Loops, 2> PlainLoops<rows, in, out>();
CONTRAFLOW_BENCH_SMALL_SHAPES(CONTRAFLOW_BENCH_INSTANTIATE)

}  // namespace bench
