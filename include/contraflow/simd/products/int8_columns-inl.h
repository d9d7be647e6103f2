// Rotates and rounds one block of a depth that runs down the columns of its source.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_INT8_COLUMNS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_INT8_COLUMNS_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_INT8_COLUMNS_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_INT8_COLUMNS_INL_H_
#endif

#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/product_blocks.h"
#include "contraflow/simd/products/int8_rounding-inl.h"
#include "contraflow/simd/products/lookahead.h"
#include "contraflow/simd/products/rotation-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Rounds a strip of columns, whose rows arrive a group at a time.
template <class D>
class ColumnRounder {
 public:
  // `rotated` holds a block's depth of such strips.
  ColumnRounder(size_t cols, float* rotated) : cols_(cols), rotated_(rotated) {
    for (size_t col = 0; col < cols; col += hn::Lanes(Tag()))
      hn::StoreU(LeastMagnitude(Tag()), Signed(), largest_ + col);
  }

  // `rows` of the strip `source`, or with `picked`, the rows that it names at those places.
  HWY_NOINLINE void AddGroup(const AnyConstView& source, Range rows, const size_t* picked) {
    float* group = rotated_ + depth_ * kWidth;
    depth_ += kGroupDepth;
    WithElements(source, 0, 0, [&](const auto* from) HWY_ATTR {
      RotateNeighbours(from, source.stride(), rows, picked, cols_, group);
    });
    const Tag d;
    for (size_t col = 0, cols = cols_; col < cols; col += hn::Lanes(d)) {
      auto largest = hn::LoadU(Signed(), largest_ + col);
      for (size_t row = 0; row < 8; ++row) {
        constexpr size_t kStep = 8 * kWidth;
        float* at = group + row * kWidth + col;
        auto v0 = hn::LoadU(d, at), v1 = hn::LoadU(d, at + kStep);
        auto v2 = hn::LoadU(d, at + 2 * kStep), v3 = hn::LoadU(d, at + 3 * kStep);
        auto v4 = hn::LoadU(d, at + 4 * kStep), v5 = hn::LoadU(d, at + 5 * kStep);
        auto v6 = hn::LoadU(d, at + 6 * kStep), v7 = hn::LoadU(d, at + 7 * kStep);
        Butterfly(v0, v1, v2, v3, v4, v5, v6, v7);
        StoreEach(d, at, kStep, v0, v1, v2, v3, v4, v5, v6, v7);
        if (row == 0) v0 = v1;  // the group's sum counts once it is centred
        largest = hn::Max(largest, LargestMagnitude(d, v0, v1, v2, v3, v4, v5, v6, v7));
      }
      hn::StoreU(largest, Signed(), largest_ + col);
    }
  }

  // Writes whole vectors of words, and then of the trailer, each `step` after the last.
  HWY_NOINLINE void Round(Side side, float* to, size_t step) const {
    const Tag d;
    const size_t groups = depth_ / kGroupDepth;
    for (size_t col = 0; col < cols_; col += hn::Lanes(d)) {
      float *rotated = rotated_ + col, *out = to + col;
      auto largest = hn::LoadU(Signed(), largest_ + col);
      const auto mean =
          Centre(d, rotated, kGroupDepth * kWidth, groups, hn::FirstN(d, kWidth), side, largest);
      const auto inverse = hn::Div(hn::Set(d, 127), hn::BitCast(d, largest));
      auto excess = hn::Zero(Signed());
      for (size_t group = 0; group < groups; ++group, rotated += kGroupDepth * kWidth) {
        for (size_t word = 0; word < kGroupWords; ++word, out += step) {
          const auto words =
              RoundWords(d, rotated + word * kWidth, kGroupWords * kWidth, inverse, side);
          hn::StoreU(hn::BitCast(d, words), d, out);
          if (side == Side::kLeft) excess = AddExcess(Signed(), excess, words);
        }
      }
      hn::StoreU(ScaleFor(d, hn::BitCast(d, largest)), d, out + kScaleWord * step);
      hn::StoreU(mean, d, out + kMeanWord * step);
      hn::StoreU(hn::BitCast(d, hn::Neg(excess)), d, out + kOffsetWord * step);
    }
  }

 private:
  static constexpr size_t kWidth = kInt8StripColumns;
  using Tag = hn::CappedTag<float, kWidth>;
  using Signed = hn::RebindToSigned<Tag>;

  template <class T>
  static HWY_NOINLINE void RotateNeighbours(const T* from, size_t stride, Range rows,
                                            const size_t* picked, size_t cols, float* to) {
    static constexpr T kZeros[kWidth] = {};
    constexpr size_t kRowsAhead = 8;  // no hardware prefetcher follows a column
    const size_t lanes = hn::Lanes(Tag());
    for (size_t first = rows.begin; first < rows.begin + kGroupDepth;
         first += 8, to += 8 * kWidth) {
      const T* eight[8];
      HWY_UNROLL(8)
      for (size_t i = 0; i < 8; ++i) {
        const size_t row = first + i;
        eight[i] =
            row >= rows.end ? kZeros : from + (picked != nullptr ? picked[row] : row) * stride;
        FetchAhead(eight[i], kRowsAhead * stride, kWidth);
        FetchAhead(eight[i], kWidth, 1);  // for the next strip
      }
      size_t col = 0;
      for (; col + lanes <= cols; col += lanes) RotateEight(WholeLanes<Tag>{col}, eight, to);
      if (col < cols) RotateEight(Lanes<Tag, true>{col, cols - col}, eight, to);
    }
  }

  template <bool kTail, class T>
  static HWY_INLINE void RotateEight(Lanes<Tag, kTail> lanes, const T* const* rows, float* to) {
    auto v0 = lanes.Load(rows[0]), v1 = lanes.Load(rows[1]), v2 = lanes.Load(rows[2]);
    auto v3 = lanes.Load(rows[3]), v4 = lanes.Load(rows[4]), v5 = lanes.Load(rows[5]);
    auto v6 = lanes.Load(rows[6]), v7 = lanes.Load(rows[7]);
    Butterfly(v0, v1, v2, v3, v4, v5, v6, v7);
    StoreEach(Tag(), to + lanes.at, kWidth, v0, v1, v2, v3, v4, v5, v6, v7);
  }

  size_t cols_, depth_ = 0;
  float* rotated_;
  int32_t largest_[kWidth];
};

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_INT8_COLUMNS_INL_H_
