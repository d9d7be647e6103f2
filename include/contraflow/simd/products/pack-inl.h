// Turns matrices of any element type into the words that the tile reads. Widening, rounding and
// transposing all happen here, and nowhere else in a product.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "contraflow/simd/args/product_blocks.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/products/share-inl.h"
#include "contraflow/simd/products/tile-inl.h"
#include "contraflow/simd/products/transpose-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

inline Panels PanelsAt(const SharedPanels& shared, size_t depth, size_t col) {
  return {shared.At(depth, col), shared.depth_step, shared.panel_step};
}

// The packing of a kernel that converts each element on its own, to Kernel::Packed.
template <class Kernel>
struct ElementwisePacking {
  static constexpr DepthCut Cut(size_t depth) {
    return {depth, Kernel::kBlocks.depth * kPerWord<Kernel>, kFloatsPerLine * kPerWord<Kernel>};
  }
  static constexpr size_t Words(size_t depth) { return WordsFor<Kernel>(depth); }
  static constexpr size_t PanelWords(size_t depth) { return Words(depth); }

  static constexpr size_t MostColumns(const Term& /*term*/) { return Kernel::kBlocks.max_cols; }

  static bool RepacksA(const Term& term) {
    const StoredMatrix& a = term.a.stored;
    if (term.a.shared != nullptr) return false;
    if (NeedsExpanding(a) || a.elements.type() != kElementType<typename Kernel::Packed>)
      return true;
    return term.a.transposed && !ColumnsServeAsRows(a.elements);
  }
  static size_t RunRows(const Operand& a) {
    if (NeedsExpanding(a.stored)) return PackingScratch::kStripeRows;
    return a.transposed ? Kernel::kBlocks.run_rows : Kernel::kBlocks.run_rows / 2;
  }

  template <class D>
  static HWY_INLINE Broadcasts PackA(D d, const Step& step, Range rows,
                                     const PackingScratch& buffers) {
    const Operand& a = step.term.a;
    if (a.shared != nullptr) {
      return {.data = a.shared->At(step.depth.begin, rows.begin),
              .row_step = 1,
              .depth_step = a.shared->depth_step};
    }
    const AnyConstView elements =
        Expanded(d, Stored(a, step.item, rows, step.depth), buffers.expanded);
    if (a.transposed) return PackLeftTransposed(d, elements, buffers.a);
    return PackLeft(d, elements, buffers.a, OddLineStride(Words(step.depth.size()), sizeof(float)));
  }

  template <class D>
  static HWY_INLINE Panels PackB(D d, const Step& step, Range cols, const PackingScratch& buffers) {
    const Operand& b = step.term.b;
    if (b.shared != nullptr) return PanelsAt(*b.shared, step.depth.begin, cols.begin);
    const size_t width = PanelWidth<Kernel>(d);
    const Panels panels = {
        .data = buffers.b, .depth_step = width, .panel_step = Words(step.depth.size()) * width};
    PackInto(d, Stored(b, step.item, step.depth, cols), b.transposed, panels, buffers);
    return panels;
  }

  // A block of a right operand, in any form.
  template <class D>
  static HWY_NOINLINE void PackInto(D d, const StoredMatrix& stored, bool transposed, Panels panels,
                                    const PackingScratch& buffers) {
    const auto pack = [&](const AnyConstView& rows, size_t first) HWY_ATTR {
      Panels to = panels;
      if (transposed) {
        to.data = ColumnAt<Kernel>(d, panels, first);
        PackRightTransposed(d, rows, to, buffers.transposing);
      } else {
        to.data += Words(first) * panels.depth_step;
        PackRight(d, rows, to);
      }
    };
    ForExpanded(d, stored, transposed ? kSquareSide : PackingScratch::kStripeRows, buffers.expanded,
                pack);
  }

  // `source` as a left operand, with the depth along its rows. It is used where it lies if it can
  // be, and else converted into `buffer`.
  template <class D>
  static HWY_NOINLINE Broadcasts PackLeft(D d, const AnyConstView& source, float* buffer,
                                          size_t buffer_stride) {
    using Packed = typename Kernel::Packed;
    constexpr size_t kGroup = kPerWord<Kernel>;
    const size_t cols = source.cols();
    if (source.type() == kElementType<Packed> && cols % kGroup == 0 &&
        source.stride() % kGroup == 0 &&
        reinterpret_cast<uintptr_t>(source.data()) % sizeof(float) == 0) {
      return {.data = reinterpret_cast<const float*>(source.data()),
              .row_step = source.stride() / kGroup,
              .depth_step = 1};
    }
    WithElements(source, 0, 0, [&](const auto* from) HWY_ATTR {
      for (size_t row = 0, stride = source.stride(); row < source.rows(); ++row) {
        auto* to = reinterpret_cast<Packed*>(buffer + row * buffer_stride);
        Convert(d, from + row * stride, cols, to);
        if (cols % kGroup != 0)
          std::memset(static_cast<void*>(to + cols), 0, (kGroup - cols % kGroup) * sizeof(Packed));
      }
    });
    return {.data = buffer, .row_step = buffer_stride, .depth_step = 1};
  }

  // The transpose of `source` as a left operand, where it lies if it can be.
  template <class D>
  static Broadcasts PackLeftTransposed(D d, const AnyConstView& source, float* buffer) {
    if (ColumnsServeAsRows(source)) {
      return {.data = reinterpret_cast<const float*>(source.data()),
              .row_step = 1,
              .depth_step = source.stride()};
    }
    const size_t step =
        std::max(OddLineStride(source.cols(), sizeof(float)), RoundUp(source.cols(), hn::Lanes(d)));
    PackRight(d, source, {.data = buffer, .depth_step = step, .panel_step = PanelWidth<Kernel>(d)});
    return {.data = buffer, .row_step = 1, .depth_step = step};
  }

  // `source` as a right operand, with the depth down its columns. Writes whole vectors.
  template <class D>
  static HWY_NOINLINE void PackRight(D d, const AnyConstView& source, Panels to) {
    constexpr size_t kRowsAhead = 8;
    const size_t rows = source.rows(), cols = source.cols(), stride = source.stride();
    WithElements(source, 0, 0, [=](const auto* from) HWY_ATTR {
      for (size_t row = 0; row < rows; row += kPerWord<Kernel>) {
        const auto* first = from + row * stride;
        const size_t offset = row / kPerWord<Kernel> * to.depth_step;
        ForLanes(d, cols, [=](auto lanes) HWY_ATTR {
          for (size_t i = 0; i < kPerWord<Kernel>; ++i)
            FetchAhead(first + lanes.at, (kRowsAhead + i) * stride, 1);
          hn::StoreU(Kernel::LoadWords(lanes, first, stride, rows - row), d,
                     ColumnAt<Kernel>(d, to, lanes.at) + offset);
        });
      }
    });
  }

  // The transpose of `source` as a right operand. `buffer` holds kSquareSide of its rows, padded
  // to whole cache lines.
  template <class D>
  static HWY_NOINLINE void PackRightTransposed(D d, const AnyConstView& source, Panels to,
                                               float* buffer) {
    static_assert(kSquareSide <= PackingScratch::kStripeRows);
    const size_t words = WordsFor<Kernel>(source.cols());
    for (size_t row = 0; row < source.rows(); row += kSquareSide) {
      const Range rows = {row, std::min(row + kSquareSide, source.rows())};
      const Broadcasts from = PackLeft(d, Part(source, rows, {0, source.cols()}), buffer,
                                       RoundUp(words, kFloatsPerLine));
      Transpose(d, from.data, from.row_step, rows.size(), words, ColumnAt<Kernel>(d, to, row),
                to.depth_step);
    }
  }

 private:
  friend Kernel;
  ElementwisePacking() = default;

  // If each element is a word already, unless a column falls into a few cache sets.
  static bool ColumnsServeAsRows(const AnyConstView& source) {
    return kPerWord<Kernel> == 1 && source.type() == kElementType<typename Kernel::Packed> &&
           !CrowdsCacheSets(source.stride(), sizeof(float));
  }
};

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_
