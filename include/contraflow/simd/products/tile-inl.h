// The one micro-kernel behind every matrix product: a tile of sums held in registers, fed by
// broadcasts from A and vectors from B. Both operands are made of 32-bit words.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_TILE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_TILE_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_TILE_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_TILE_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "contraflow/core/context.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/products/lookahead.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Each word is an f32.
struct Singles {
  static constexpr size_t kPerWord = 1;

  template <class D>
  static HWY_INLINE hn::Vec<D> MulAdd(D d, const float* a, const float* b, hn::Vec<D> sum) {
    return hn::MulAdd(hn::Set(d, *a), hn::LoadU(d, b), sum);
  }
};

// Each word is two bf16 that follow each other along the depth.
struct Pairs {
  static constexpr size_t kPerWord = 2;

  template <class D>
  static HWY_INLINE hn::Vec<D> MulAdd(D d, const float* a, const float* b, hn::Vec<D> sum) {
    const hn::Repartition<hwy::bfloat16_t, D> halves;
    uint32_t word = 0;
    std::memcpy(&word, a, sizeof word);
    auto odd = hn::Zero(d);
    const auto even = hn::ReorderWidenMulAccumulate(
        d, hn::BitCast(halves, hn::Set(hn::RebindToUnsigned<D>(), word)),
        hn::BitCast(halves, hn::LoadU(d, b)), sum, odd);
    return hn::RearrangeToOddPlusEven(even, odd);
  }
};

// Emulating the dot product is slower than widening, so only the tests do it: they can then check
// both paths on any CPU.
#ifdef CONTRAFLOW_DETAIL_EMULATE_BF16_DOT
inline constexpr bool kHasPairs = HWY_TARGET != HWY_SCALAR;
#else
inline constexpr bool kHasPairs = HWY_NATIVE_DOT_BF16;
#endif

// Calls `function(Pairs())` or `function(Singles())`. The bf16 dot product doubles the rate on Zen
// and Graviton, but halves it on Sapphire Rapids and Apple's cores.
template <class Function>
HWY_INLINE void WithFormat([[maybe_unused]] Context& ctx, [[maybe_unused]] bool narrow,
                           const Function& function) {
  if constexpr (kHasPairs) {
    constexpr bool kDotIsFaster =
        HWY_NATIVE_DOT_BF16 && (HWY_TARGET & (HWY_AVX3_ZEN4 | HWY_SVE_256)) != 0;
    const Bf16Method method = StateOf(ctx).bf16_method;
    if (narrow && (method == Bf16Method::kDot || (method == Bf16Method::kAuto && kDotIsFaster)))
      return function(Pairs());
  }
  function(Singles());
}

// With 16 registers, only two vectors of each row fit.
inline constexpr size_t kTileVectors = HWY_ARCH_X86 && HWY_MAX_BYTES < 64 ? 2 : 4;

template <class D>
HWY_INLINE size_t PanelWidth(D d) {
  return kTileVectors * hn::Lanes(d);
}

template <class D>
size_t CountTiles(D d, size_t rows, size_t cols) {
  return DivideUp(rows, GemmBlocks::kTileRows) * DivideUp(cols, PanelWidth(d));
}

// The left operand: word k of row i is at data[i * row_step + k * depth_step].
struct Broadcasts {
  const float* data;
  size_t row_step;
  size_t depth_step;
};

// The right operand, in panels of one tile's width.
struct Panels {
  template <class D>
  HWY_INLINE float* At(D d, size_t col) const {
    return data + col / PanelWidth(d) * panel_step + col % PanelWidth(d);
  }

  float* data;
  size_t depth_step;
  size_t panel_step;
};

// out = start + scale a b
struct Block {
  Broadcasts a;
  Panels b;
  size_t rows, cols, words;
  AnyView out;  // f32 or bf16
  const float* start = nullptr;
  size_t start_stride = 0;
  float scale = 1;
};

template <class Format, size_t kVectors, class D, size_t... kI, class... Sums>
HWY_INLINE void RunTile(D d, const Block& block, size_t row, size_t col, Upcoming upcoming,
                        std::index_sequence<kI...> /*indices*/, Sums... sums) {
  const size_t n = hn::Lanes(d);
  const size_t row_step = block.a.row_step, a_step = block.a.depth_step,
               b_step = block.b.depth_step;
  const float* a = block.a.data + row * row_step;
  const float* b = block.b.At(d, col);
  for (size_t left = block.words; left != 0;) {
    upcoming.FetchOne();
    for (const size_t rest = left - std::min<size_t>(left, 8); left != rest;
         --left, a += a_step, b += b_step) {
      ((sums = Format::MulAdd(d, a + kI / kVectors * row_step, b + kI % kVectors * n, sums)), ...);
    }
  }

  const auto lanes = [=](size_t i, size_t stride) HWY_ATTR {
    return WholeLanes<D>{i / kVectors * stride + i % kVectors * n};
  };
  const auto scale = hn::Set(d, block.scale);
  if (block.start != nullptr) {
    const float* start = block.start + row * block.start_stride + col;
    ((sums = hn::MulAdd(sums, scale, lanes(kI, block.start_stride).Load(start))), ...);
  } else if (block.scale != 1) {
    ((sums = hn::Mul(sums, scale)), ...);
  }
  const size_t stride = block.out.stride();
  std::byte* out = block.out.address(row, col);
  if (block.out.type() == ElementType::kF32) {
    (lanes(kI, stride).Store(sums, reinterpret_cast<float*>(out)), ...);
  } else {
    (lanes(kI, stride).Store(sums, reinterpret_cast<bf16*>(out)), ...);
  }
}

// GCC's early scheduling loads all broadcasts at once, and then has to spill sums on NEON.
#if HWY_ARCH_ARM && HWY_COMPILER_GCC_ACTUAL
#define CONTRAFLOW_DETAIL_TILE HWY_NOINLINE __attribute__((optimize("no-schedule-insns")))
#else
#define CONTRAFLOW_DETAIL_TILE HWY_NOINLINE
#endif

// The sums are a parameter pack because SVE vectors cannot sit in an array.
template <class Format, size_t kVectors, class D, size_t... kI>
CONTRAFLOW_DETAIL_TILE void Tile(D d, const Block& block, size_t row, size_t col, Upcoming upcoming,
                                 std::index_sequence<kI...> indices) {
  RunTile<Format, kVectors>(d, block, row, col, upcoming, indices,
                            (static_cast<void>(kI), hn::Zero(d))...);
}

// Gives the last, partial vector of some rows a whole one to work in.
template <class D>
class EdgeTile {
 public:
  HWY_NOINLINE EdgeTile(const Block& whole, size_t row, size_t rows, size_t col)
      : out_(Part(whole.out, {row, row + rows}, {col, whole.cols})),
        block_{{whole.a.data + row * whole.a.row_step, whole.a.row_step, whole.a.depth_step},
               {whole.b.At(D(), col), whole.b.depth_step, 0},
               rows,
               kWidth,
               whole.words,
               FloatRows(sums_, rows, kWidth, kWidth),
               nullptr,
               kWidth,
               whole.scale} {
    if (whole.start == nullptr) return;
    block_.start = sums_;
    for (size_t i = 0; i < rows; ++i)
      hn::StoreU(hn::LoadN(D(), whole.start + (row + i) * whole.start_stride + col, out_.cols()),
                 D(), sums_ + i * kWidth);
  }

  const Block& block() const { return block_; }

  HWY_NOINLINE void Commit() const {
    for (size_t i = 0; i < out_.rows(); ++i)
      Write(D(), sums_ + i * kWidth, Overwrite(out_), {i, 0, out_.cols()});
  }

 private:
  static constexpr size_t kWidth = HWY_MAX_LANES_D(D);

  float sums_[GemmBlocks::kTileRows * kWidth];
  AnyView out_;
  Block block_;
};

template <class Format, size_t kRows, class D, class Ahead>
HWY_INLINE void MultiplyRows(D d, const Block& block, size_t row, const Ahead& ahead) {
  const size_t n = hn::Lanes(d);
  size_t col = 0;
  for (; col + kTileVectors * n <= block.cols; col += kTileVectors * n) {
    Tile<Format, kTileVectors>(d, block, row, col, ahead(row, col),
                               std::make_index_sequence<kRows * kTileVectors>());
  }
  if (col + 2 * n <= block.cols) {
    Tile<Format, 2>(d, block, row, col, ahead(row, col), std::make_index_sequence<kRows * 2>());
    col += 2 * n;
  }
  for (; col < block.cols; col += n) {
    const auto indices = std::make_index_sequence<kRows>();
    if (col + n <= block.cols) {
      Tile<Format, 1>(d, block, row, col, ahead(row, col), indices);
    } else {
      EdgeTile<D> edge(block, row, kRows, col);
      Tile<Format, 1>(d, edge.block(), 0, 0, ahead(row, col), indices);
      edge.Commit();
    }
  }
}

// Rows of A stay in the first-level cache while the panels of B stream past them. `ahead(row, col)`
// says what each tile should fetch.
template <class Format, class D, class Ahead>
HWY_NOINLINE void Multiply(D d, const Block& block, const Ahead& ahead) {
  size_t row = 0;
  for (; row + GemmBlocks::kTileRows <= block.rows; row += GemmBlocks::kTileRows)
    MultiplyRows<Format, GemmBlocks::kTileRows>(d, block, row, ahead);
  if (row + 4 <= block.rows) MultiplyRows<Format, 4>(d, block, std::exchange(row, row + 4), ahead);
  if (row + 2 <= block.rows) MultiplyRows<Format, 2>(d, block, std::exchange(row, row + 2), ahead);
  if (row < block.rows) MultiplyRows<Format, 1>(d, block, row, ahead);
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_TILE_INL_H_
