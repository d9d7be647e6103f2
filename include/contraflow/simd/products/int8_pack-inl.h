// The packing of the int8 kernel. Activations are rounded already and are only laid out here, while
// weights are rounded on their way into the panels, unless their roundings are kept.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_INT8_PACK_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_INT8_PACK_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_INT8_PACK_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_INT8_PACK_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/products/f32_kernel-inl.h"
#include "contraflow/simd/products/int8_columns-inl.h"
#include "contraflow/simd/products/int8_rows-inl.h"
#include "contraflow/simd/products/share-inl.h"
#include "contraflow/simd/products/tile-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// A panel of B holds its words, their trailer, and then the rider's right operand in f32.
template <class Kernel, bool kDot>
struct Int8Packing {
  static constexpr DepthCut Cut(size_t depth) { return Int8Cut(depth); }
  static constexpr size_t Words(size_t depth) { return Int8Words(depth) * (kDot ? 1 : 2); }
  static constexpr size_t PanelWords(size_t depth) {
    return Words(depth) + kUsedTrailerWords + kMostRiderDepth;
  }
  // For dw there are no weights to prefetch, and a wide share writes long runs of the output.
  static constexpr size_t MostColumns(const Term& term) {
    return term.b.int8 != nullptr ? BlockSizes::kMostColumns : Kernel::kBlocks.max_cols;
  }
  static bool RepacksA(const Term& term) { return term.b.int8 != nullptr; }
  static constexpr size_t RunRows(const Operand& /*a*/) { return Kernel::kBlocks.run_rows; }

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
    if constexpr (kDot) return {.data = first, .row_step = words.stride(), .depth_step = 1};
    const size_t count = Int8Words(step.depth.size());
    const size_t stride = OddLineStride(2 * count + kTrailerWords, sizeof(float));
    for (size_t row = 0; row < rows.size(); ++row)
      WidenWords(d, first + row * words.stride(), count, 1, Side::kLeft, buffers.a + row * stride);
    return {.data = buffers.a, .row_step = stride, .depth_step = 1};
  }

  template <class D>
  static Panels PackB(D d, const Step& step, Range cols, const PackingScratch& buffers) {
    const size_t width = PanelWidth<Kernel>(d);
    const Panels panels = PanelsOf(d, step, buffers);
    if (step.term.b.int8 != nullptr) {
      TransposeInto(d, step.MemoryOfB(cols), panels, 0);
    } else if (step.term.b.kept != nullptr) {
      ForKeptVectors(d, step, cols, panels,
                     [](auto tag, float* kept, float* packed, auto flip) HWY_ATTR {
                       hn::StoreU(hn::Xor(hn::LoadU(tag, kept), flip), tag, packed);
                     });
    } else {
      RoundB(d, step, cols, panels, buffers);
    }
    for (size_t col = 0; !kDot && col < cols.size(); col += width) {
      float* panel = ColumnAt<Kernel>(d, panels, col);
      WidenWords(d, panel, Int8Words(step.depth.size()), width, Side::kRight, panel);
    }
    if (step.rider != nullptr) PackRider(d, step, cols, panels, buffers);
    return panels;
  }

  // Writes some columns of the weights of `step` to the place where they are kept.
  template <class D>
  static void Keep(D d, const Step& step, Range cols, const PackingScratch& buffers) {
    const Panels panels = PanelsOf(d, step, buffers);
    RoundB(d, step, cols, panels, buffers);
    ForKeptVectors(d, step, cols, panels,
                   [](auto tag, float* kept, float* packed, auto flip)
                       HWY_ATTR { hn::StoreU(hn::Xor(hn::LoadU(tag, packed), flip), tag, kept); });
  }

 private:
  friend Kernel;
  Int8Packing() = default;

  static constexpr size_t kMostRiderDepth = 16;
  static_assert(kInt8BlockDepth <= PackingScratch::kMostPerWord * Int8Blocks().depth,
                "a stripe of a block must fit the buffer of expanded weights");

  template <class D>
  static Panels PanelsOf(D d, const Step& step, const PackingScratch& buffers) {
    const size_t width = PanelWidth<Kernel>(d);
    return {.data = buffers.b,
            .depth_step = width,
            .panel_step = PanelWords(step.depth.size()) * width};
  }

  template <class D>
  static void RoundB(D d, const Step& step, Range cols, const Panels& panels,
                     const PackingScratch& buffers) {
    const StoredMatrix stored = Stored(step.term.b, step.item, step.depth, cols);
    if (step.term.b.transposed) {
      PackRows(d, stored, panels, buffers);
    } else {
      PackColumns(d, stored, panels, buffers);
    }
  }

  // Calls `copy(tag, kept, packed, the bits in which they differ)` for each vector of a block.
  template <class D, class Copy>
  static HWY_NOINLINE void ForKeptVectors(D d, const Step& step, Range cols, const Panels& panels,
                                          const Copy& copy) {
    const hn::CappedTag<float, kKeptStripColumns> tag;
    const auto flip = hn::BitCast(
        tag, hn::Set(hn::RebindToUnsigned<decltype(tag)>(), kUnsignedRight ? 0x80808080 : 0));
    const size_t words = Int8Words(step.depth.size()), packed_step = panels.depth_step;
    const size_t first_word = KeptBlockWords(step.depth, step.block).begin;
    for (size_t col = cols.begin; col < cols.end; col += hn::Lanes(tag)) {
      auto* kept = reinterpret_cast<float*>(
          step.term.b.kept->address(col / kKeptStripColumns, first_word + col % kKeptStripColumns));
      float* packed = ColumnAt<Kernel>(d, panels, col - cols.begin);
      for (size_t i = 0; i < words; ++i, kept += kKeptStripColumns, packed += packed_step)
        copy(tag, kept, packed, flip);
      for (size_t i = 0; i < kKeptTrailerWords; ++i)
        copy(tag, kept + i * kKeptStripColumns, packed + i * packed_step, hn::Zero(tag));
    }
  }

  // The rider's scale goes into its right operand.
  template <class D>
  static HWY_NOINLINE void PackRider(D d, const Step& step, Range cols, Panels to,
                                     const PackingScratch& buffers) {
    static_assert(Kernel::kTileVectors == F32Kernel::kTileVectors);
    const Term& rider = *step.rider;
    to.data += (Words(step.depth.size()) + kUsedTrailerWords) * to.depth_step;
    const AnyConstView b = Stored(rider.b, step.item, {0, rider.depth()}, cols).elements;
    if (rider.b.transposed) {
      F32Kernel::PackRightTransposed(d, b, to, buffers.transposing);
    } else {
      F32Kernel::PackRight(d, b, to);
    }
    for (size_t col = 0; col < cols.size(); col += to.depth_step) {
      float* panel = ColumnAt<Kernel>(d, to, col);
      SetScaled(d, rider.scale, panel, rider.depth() * to.depth_step, panel);
    }
  }

  // Rows of words become the panels' columns from `first` on.
  template <class D>
  static void TransposeInto(D d, const AnyConstView& words, const Panels& panels, size_t first) {
    for (size_t row = 0; row < words.rows(); row += kSquareSide) {
      Transpose(d, reinterpret_cast<const float*>(words.address(row)), words.stride(),
                std::min(kSquareSide, words.rows() - row), words.cols(),
                ColumnAt<Kernel>(d, panels, first + row), panels.depth_step);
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
    const size_t width = std::min(kInt8StripColumns, PanelWidth<Kernel>(d));
    for (size_t col = 0; col < cols; col += width) {
      const Range strip = {col, std::min(col + width, cols)};
      ColumnRounder<D> rounder(strip.size(), buffers.rotated());
      for (size_t row = 0; row < depth; row += kGroupDepth) {
        const Range group = {row, std::min(row + kGroupDepth, depth)};
        rounder.AddGroup(Expanded(d, Part(b, group, strip), buffers.expanded), {0, group.size()},
                         nullptr);
      }
      rounder.Round(Side::kRight, ColumnAt<Kernel>(d, panels, col), panels.depth_step);
    }
  }

  // From `count` words of four bytes and their trailer, for `width` columns side by side, to twice
  // as many words of two. `to` may be `from`.
  template <class D>
  static HWY_NOINLINE void WidenWords(D d, const float* from, size_t count, size_t width, Side side,
                                      float* to) {
    const hn::RebindToSigned<D> di;
    const size_t size = count * width;
    const int32_t sign_bits = kUnsignedRight && side == Side::kRight ? 0 : 0x00800080;
    std::copy_n(from + size, kUsedTrailerWords * width, to + 2 * size);
    ForLanes(d, size, [=](auto lanes) HWY_ATTR {
      const auto words = hn::BitCast(di, lanes.Load(from));
      const auto widened = [=](auto bytes) HWY_ATTR {
        const auto signs = hn::And(bytes, hn::Set(di, sign_bits));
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

#endif  // CONTRAFLOW_SIMD_PRODUCTS_INT8_PACK_INL_H_
