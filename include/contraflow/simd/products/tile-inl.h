// The one micro-kernel behind every matrix product: a tile of sums held in registers, fed by
// broadcasts from A and vectors from B. Both operands are made of 32-bit words. A `Kernel` is one
// of the descriptors in kernel_list-inl.h, and says what a word holds and how two are multiplied.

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

#include "contraflow/simd/args/peak.h"
#include "contraflow/simd/products/lookahead.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// The vectors in each row of a tile of six rows. With 16 registers, only two fit.
inline constexpr size_t kVectorsInSixRows = HWY_ARCH_X86 && HWY_MAX_BYTES < 64 ? 2 : 4;

inline constexpr size_t kWordBytes = sizeof(float);

// The elements in a word follow each other along the depth.
template <class Kernel>
inline constexpr size_t kPerWord = kWordBytes / sizeof(typename Kernel::Packed);

template <class Kernel>
constexpr size_t WordsFor(size_t depth) {
  return DivideUp(depth, kPerWord<Kernel>);
}

template <class Kernel, class D>
HWY_INLINE size_t PanelWidth(D d) {
  return Kernel::kTileVectors * hn::Lanes(d);
}

template <class Kernel, class D>
size_t CountTiles(D d, size_t rows, size_t cols) {
  return DivideUp(rows, Kernel::kTileRows) * DivideUp(cols, PanelWidth<Kernel>(d));
}

// The left operand: word k of row i is at data[i * row_step + k * depth_step].
struct Broadcasts {
  const float* data;
  size_t row_step;
  size_t depth_step;
};

// The right operand, in panels of one tile's width.
struct Panels {
  float* data;
  size_t depth_step;
  size_t panel_step;
};

// The first word of column `col`.
template <class Kernel, class D>
HWY_INLINE float* ColumnAt(D d, const Panels& panels, size_t col) {
  return panels.data + col / PanelWidth<Kernel>(d) * panels.panel_step +
         col % PanelWidth<Kernel>(d);
}

// out = start + scale a b
struct Block {
  Broadcasts a = {};
  Panels b = {};
  size_t rows = 0, cols = 0, words = 0;
  AnyView out;  // of a type that the kernel stores
  const float* start = nullptr;
  size_t start_stride = 0;
  float scale = 1;
  AnyConstView rider = {};  // the left operand of Step::rider; its right one is packed with b
};

// As bytes, because the word may be two bf16 that lie where they were written.
template <class D>
HWY_INLINE hn::Vec<D> BroadcastWord(D d, const float* word) {
  uint32_t bits = 0;
  std::memcpy(&bits, word, sizeof bits);
  return hn::BitCast(d, hn::Set(hn::RebindToUnsigned<D>(), bits));
}

template <class Kernel, size_t kVectors, class D, size_t... kI, class... Sums>
HWY_INLINE void RunTile(D d, const Block& block, size_t row, size_t col, Upcoming upcoming,
                        std::index_sequence<kI...> indices, Sums... sums) {
  const size_t n = hn::Lanes(d);
  const size_t row_step = block.a.row_step, a_step = block.a.depth_step,
               b_step = block.b.depth_step;
  const float* a = block.a.data + row * row_step;
  const float* b = ColumnAt<Kernel>(d, block.b, col);
  for (size_t left = block.words; left != 0;) {
    upcoming.FetchOne();
    for (const size_t rest = left - std::min<size_t>(left, 8); left != rest;
         --left, a += a_step, b += b_step) {
      ((sums = Kernel::MulAdd(d, BroadcastWord(d, a + kI / kVectors * row_step),
                              hn::LoadU(d, b + kI % kVectors * n), sums)),
       ...);
    }
  }
  Kernel::template StoreTile<kVectors>(d, block, row, col, indices, sums...);
}

// GCC's early scheduling loads all broadcasts at once, and then has to spill sums on NEON. Its
// elimination of partial redundancies makes it spill every integer sum.
#if HWY_ARCH_ARM && HWY_COMPILER_GCC_ACTUAL
#define CONTRAFLOW_DETAIL_TILE \
  HWY_NOINLINE __attribute__((optimize("no-schedule-insns", "no-tree-pre")))
#elif HWY_COMPILER_GCC_ACTUAL
#define CONTRAFLOW_DETAIL_TILE HWY_NOINLINE __attribute__((optimize("no-tree-pre")))
#else
#define CONTRAFLOW_DETAIL_TILE HWY_NOINLINE
#endif

// The sums are a parameter pack because SVE vectors cannot sit in an array.
template <class Kernel, size_t kVectors, class D, size_t... kI>
CONTRAFLOW_DETAIL_TILE void Tile(D d, const Block& block, size_t row, size_t col, Upcoming upcoming,
                                 std::index_sequence<kI...> indices) {
  RunTile<Kernel, kVectors>(
      d, block, row, col, upcoming, indices,
      (static_cast<void>(kI), hn::Zero(hn::Rebind<typename Kernel::Sum, D>()))...);
}

// Gives the last, partial vector of some rows a whole one to work in.
template <size_t kMostRows, class D>
class EdgeTile {
 public:
  HWY_NOINLINE EdgeTile(const Block& whole, size_t row, size_t rows, size_t col, float* b)
      : out_(Part(whole.out, {row, row + rows}, {col, whole.cols})), block_(whole) {
    block_.a.data += row * whole.a.row_step;
    block_.b.data = b;
    block_.rider = Part(whole.rider, {row, row + rows}, {0, whole.rider.cols()});
    block_.rows = rows;
    block_.cols = kWidth;
    block_.out = FloatRows(sums_, rows, kWidth, kWidth);
    block_.start_stride = kWidth;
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

  float sums_[kMostRows * kWidth];
  AnyView out_;
  Block block_;
};

template <class Kernel, size_t kRows, class D, class Ahead>
HWY_INLINE void MultiplyRows(D d, const Block& block, size_t row, const Ahead& ahead) {
  constexpr size_t kTileVectors = Kernel::kTileVectors;
  const size_t n = hn::Lanes(d);
  size_t col = 0;
  for (; col + kTileVectors * n <= block.cols; col += kTileVectors * n) {
    Tile<Kernel, kTileVectors>(d, block, row, col, ahead(row, col),
                               std::make_index_sequence<kRows * kTileVectors>());
  }
  if (col + 2 * n <= block.cols) {
    Tile<Kernel, 2>(d, block, row, col, ahead(row, col), std::make_index_sequence<kRows * 2>());
    col += 2 * n;
  }
  for (; col < block.cols; col += n) {
    const auto indices = std::make_index_sequence<kRows>();
    if (col + n <= block.cols) {
      Tile<Kernel, 1>(d, block, row, col, ahead(row, col), indices);
    } else {
      EdgeTile<Kernel::kTileRows, D> edge(block, row, kRows, col,
                                          ColumnAt<Kernel>(d, block.b, col));
      Tile<Kernel, 1>(d, edge.block(), 0, 0, ahead(row, col), indices);
      edge.Commit();
    }
  }
}

// Rows of A stay in the first-level cache while the panels of B stream past them. `ahead(row, col)`
// says what each tile should fetch.
template <class Kernel, class D, class Ahead>
HWY_NOINLINE void Multiply(D d, const Block& block, const Ahead& ahead) {
  static_assert(Kernel::kTileRows >= 4 && Kernel::kTileRows <= 8,
                "tiles of 4, 2 and 1 rows finish a block");
  size_t row = 0;
  for (; row + Kernel::kTileRows <= block.rows; row += Kernel::kTileRows)
    MultiplyRows<Kernel, Kernel::kTileRows>(d, block, row, ahead);
  if (row + 4 <= block.rows) MultiplyRows<Kernel, 4>(d, block, std::exchange(row, row + 4), ahead);
  if (row + 2 <= block.rows) MultiplyRows<Kernel, 2>(d, block, std::exchange(row, row + 2), ahead);
  if (row < block.rows) MultiplyRows<Kernel, 1>(d, block, row, ahead);
}

// Multiplies, and meanwhile fetches `soon`.
template <class Kernel, class D>
void MultiplyAndFetch(D d, const Block& block, const AnyConstView& soon) {
  Lookahead lookahead(soon, CountTiles<Kernel>(d, block.rows, block.cols));
  Upcoming::Storage spans;
  Multiply<Kernel>(d, block, [&](size_t /*row*/, size_t /*col*/) HWY_ATTR {
    Upcoming upcoming(spans);
    lookahead.AddShare(upcoming);
    return upcoming;
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_TILE_INL_H_
