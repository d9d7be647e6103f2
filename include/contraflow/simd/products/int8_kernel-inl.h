// The product kernel for int8: each word is four rounded elements, and the sums are int32. Its left
// operand is rounded beforehand, and weights are rounded as they are packed.
//
// A target without a dot product of bytes widens them to 16 bits and multiplies pairs. That is
// exact, whereas x86's multiplication of pairs of bytes would saturate.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "contraflow/core/targets.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/products/epilogue-inl.h"
#include "contraflow/simd/products/f32_kernel-inl.h"
#include "contraflow/simd/products/int8_rounding-inl.h"
#include "contraflow/simd/products/share-inl.h"
#include "contraflow/simd/products/tile-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

struct Int8Kernel {
  static constexpr bool kHasDot = (HWY_TARGET & kInt8DotTargets) != 0;

  using Packed = std::conditional_t<kHasDot, int8_t, int16_t>;
  using Sum = int32_t;
  static constexpr size_t kTileRows = 6;
  static constexpr size_t kTileVectors = kVectorsInSixRows;
  static constexpr BlockSizes kBlocks = BlockSizesFor(Precision::kInt8, HWY_MAX_BYTES);

  static constexpr DepthCut Cut(size_t depth) { return Int8Cut(depth); }
  static constexpr size_t Words(size_t depth) { return Int8Words(depth) * (kHasDot ? 1 : 2); }
  static constexpr size_t PanelWords(size_t depth) {
    return Words(depth) + kUsedTrailerWords + kMostRiderDepth;
  }
  static constexpr size_t RunRows(const Operand& /*a*/) { return kBlocks.run_rows; }

  // Whether `next` can ride on `term`. An adapter's term then costs no pass over the output.
  static bool Carries(const Term& term, const Term& next) {
    const auto is_bare = [](const Operand& matrix) {
      return matrix.int8 == nullptr && !NeedsExpanding(matrix.stored);
    };
    return term.a.int8 != nullptr && term.depth() != 0 && next.depth() <= kMostRiderDepth &&
           is_bare(next.a) && is_bare(next.b) && !next.a.transposed &&
           next.a.stored.elements.type() == ElementType::kF32;
  }

  template <class D>
  static Broadcasts PackA(D d, const Step& step, Range rows, const PackingScratch& buffers) {
    const AnyConstView words = step.MemoryOfA(rows);
    const auto* first = reinterpret_cast<const float*>(words.data());
    if constexpr (kHasDot) return {.data = first, .row_step = words.stride(), .depth_step = 1};
    const size_t count = Int8Words(step.depth.size());
    const size_t stride = OddLineStride(2 * count + kTrailerWords, sizeof(float));
    for (size_t row = 0; row < rows.size(); ++row)
      WidenWords(d, first + row * words.stride(), count, 1, buffers.a + row * stride);
    return {.data = buffers.a, .row_step = stride, .depth_step = 1};
  }

  template <class D>
  static Panels PackB(D d, const Step& step, Range cols, const PackingScratch& buffers) {
    const size_t width = PanelWidth<Int8Kernel>(d);
    const Panels panels = {.data = buffers.b,
                           .depth_step = width,
                           .panel_step = PanelWords(step.depth.size()) * width};
    const Operand& b = step.term.b;
    if (b.int8 != nullptr) {
      TransposeInto(d, step.MemoryOfB(cols), panels, 0);
    } else if (b.transposed) {
      PackRows(d, Stored(b, step.item, step.depth, cols), panels, buffers);
    } else {
      PackColumns(d, Stored(b, step.item, step.depth, cols), panels, buffers);
    }
    for (size_t col = 0; !kHasDot && col < cols.size(); col += width) {
      float* panel = ColumnAt<Int8Kernel>(d, panels, col);
      WidenWords(d, panel, Int8Words(step.depth.size()), width, panel);
    }
    if (step.rider != nullptr) PackRider(d, step, cols, panels, buffers);
    return panels;
  }

  template <class D, class Sums>
  static HWY_INLINE Sums MulAdd(D d, const float* a, const float* b, Sums sums) {
    const hn::RebindToSigned<D> di;
    const auto left = hn::Set(di, WordAt(a));
    const auto right = hn::BitCast(di, hn::LoadU(d, b));
#if HWY_TARGET == HWY_SCALAR
    const auto low = [](auto v) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(v)); };
    return hn::MulAdd(low(left), low(right),
                      hn::MulAdd(hn::ShiftRight<16>(left), hn::ShiftRight<16>(right), sums));
#else
    const hn::Repartition<Packed, D> packed;
    if constexpr (kHasDot) {
      const hn::Repartition<std::conditional_t<kUnsignedRight, uint8_t, int8_t>, D> of_right;
      return hn::SumOfMulQuadAccumulate(di, hn::BitCast(of_right, right), hn::BitCast(packed, left),
                                        sums);
    } else {
      return hn::Add(
          sums, hn::WidenMulPairwiseAdd(di, hn::BitCast(packed, left), hn::BitCast(packed, right)));
    }
#endif
  }

  static constexpr bool Stores(ElementType type) { return FloatEpilogue::Stores(type); }

  template <size_t kVectors, class D, size_t... kI, class... Sums>
  static HWY_INLINE void StoreTile(D d, const Block& block, size_t row, size_t col,
                                   std::index_sequence<kI...> indices, Sums... sums) {
    const hn::RebindToSigned<D> di;
    const float* row_trailers = block.a.data + row * block.a.row_step + block.words;
    const size_t step = block.b.depth_step;
    const float* column_trailers = ColumnAt<Int8Kernel>(d, block.b, col) + block.words * step;
    const auto scaled = [&](size_t i, auto sum) HWY_ATTR {
      const float* of_row = row_trailers + i / kVectors * block.a.row_step;
      const float* of_columns = column_trailers + i % kVectors * hn::Lanes(d);
      const auto both = [=](size_t word) HWY_ATTR {
        return hn::Mul(hn::Set(d, of_row[word]), hn::LoadU(d, of_columns + word * step));
      };
      if constexpr (kUnsignedRight) sum = hn::Add(sum, hn::Set(di, WordAt(of_row + kOffsetWord)));
      return hn::MulAdd(hn::ConvertTo(d, sum), both(kScaleWord), both(kMeanWord));
    };
    AddRiderAndStore<kVectors>(d, block, row, col, column_trailers + kUsedTrailerWords * step,
                               indices, scaled(kI, sums)...);
  }

 private:
  static constexpr size_t kMostRiderDepth = 16;

  template <size_t kVectors, class D, size_t... kI, class... Sums>
  static HWY_INLINE void AddRiderAndStore(D d, const Block& block, size_t row, size_t col,
                                          const float* b, std::index_sequence<kI...> indices,
                                          Sums... sums) {
    const auto* a = reinterpret_cast<const float*>(block.rider.address(row));
    const size_t n = hn::Lanes(d), row_step = block.rider.stride(), b_step = block.b.depth_step;
    for (size_t left = block.rider.cols(); left != 0; --left, ++a, b += b_step)
      ((sums = F32Kernel::MulAdd(d, a + kI / kVectors * row_step, b + kI % kVectors * n, sums)),
       ...);
    FloatEpilogue::StoreTile<kVectors>(d, block, row, col, indices, sums...);
  }

  // The rider's right operand goes behind the trailers in f32, with its scale.
  template <class D>
  static HWY_NOINLINE void PackRider(D d, const Step& step, Range cols, Panels to,
                                     const PackingScratch& buffers) {
    static_assert(kTileVectors == F32Kernel::kTileVectors);
    const Term& rider = *step.rider;
    to.data += (Words(step.depth.size()) + kUsedTrailerWords) * to.depth_step;
    const AnyConstView b = Stored(rider.b, step.item, {0, rider.depth()}, cols).elements;
    if (rider.b.transposed) {
      F32Kernel::PackRightTransposed(d, b, to, buffers.transposing);
    } else {
      F32Kernel::PackRight(d, b, to);
    }
    for (size_t col = 0; col < cols.size(); col += to.depth_step) {
      float* panel = ColumnAt<Int8Kernel>(d, to, col);
      SetScaled(d, rider.scale, panel, rider.depth() * to.depth_step, panel);
    }
  }

  static HWY_INLINE int32_t WordAt(const float* word) {
    int32_t bits = 0;
    std::memcpy(&bits, word, sizeof bits);
    return bits;
  }

  // Rows of words become the panels' columns from `first` on.
  template <class D>
  static void TransposeInto(D d, const AnyConstView& words, const Panels& panels, size_t first) {
    for (size_t row = 0; row < words.rows(); row += kSquareSide) {
      Transpose(d, reinterpret_cast<const float*>(words.address(row)), words.stride(),
                std::min(kSquareSide, words.rows() - row), words.cols(),
                ColumnAt<Int8Kernel>(d, panels, first + row), panels.depth_step);
    }
  }

  template <class D>
  static HWY_NOINLINE void PackRows(D d, const StoredMatrix& b, const Panels& panels,
                                    const PackingScratch& buffers) {
    const size_t rows = b.elements.rows(), depth = b.elements.cols();
    const size_t words = Int8Words(depth) + kTrailerWords;
    for (size_t row = 0; row < rows; row += kSquareSide) {
      const Range stripe = {row, std::min(row + kSquareSide, rows)};
      RoundRows(d, Expanded(d, Part(b, stripe, {0, depth}), buffers.expanded), Side::kRight,
                buffers.rotated(), buffers.transposing, words);
      TransposeInto(d, FloatRows(buffers.transposing, stripe.size(), words, words), panels, row);
    }
  }

  template <class D>
  static HWY_NOINLINE void PackColumns(D d, const StoredMatrix& b, const Panels& panels,
                                       const PackingScratch& buffers) {
    const size_t depth = b.elements.rows(), cols = b.elements.cols();
    const size_t width = std::min(kInt8StripColumns, PanelWidth<Int8Kernel>(d));
    for (size_t col = 0; col < cols; col += width) {
      const Range strip = {col, std::min(col + width, cols)};
      ColumnRounder<D> rounder(strip.size(), buffers.rotated());
      for (size_t row = 0; row < depth; row += kGroupDepth) {
        const Range group = {row, std::min(row + kGroupDepth, depth)};
        rounder.AddGroup(Expanded(d, Part(b, group, strip), buffers.expanded), {0, group.size()},
                         nullptr);
      }
      rounder.Round(Side::kRight, ColumnAt<Int8Kernel>(d, panels, col), panels.depth_step);
    }
  }

  // From `count` words of four bytes and their trailer, for `width` columns side by side, to twice
  // as many words of two. `to` may be `from`.
  template <class D>
  static HWY_NOINLINE void WidenWords(D d, const float* from, size_t count, size_t width,
                                      float* to) {
    const hn::RebindToSigned<D> di;
    const size_t size = count * width;
    std::copy_n(from + size, kUsedTrailerWords * width, to + 2 * size);
    ForLanes(d, size, [=](auto lanes) HWY_ATTR {
      const auto words = hn::BitCast(di, lanes.Load(from));
      const auto widened = [=](auto bytes) HWY_ATTR {
        const auto signs = hn::And(bytes, hn::Set(di, 0x00800080));
        const auto extension = hn::Sub(hn::ShiftLeft<9>(signs), hn::ShiftLeft<1>(signs));
        return hn::BitCast(d, hn::OrAnd(extension, bytes, hn::Set(di, 0x00FF00FF)));
      };
      lanes.Store(widened(words), to);
      lanes.Store(widened(hn::ShiftRight<8>(words)), to + size);
    });
  }
};

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_
