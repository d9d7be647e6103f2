// What attention's forward and backward passes share. A tile of scores has a row for each key and a
// lane for each query, so the softmax needs no sum across lanes.

#if defined(CONTRAFLOW_SIMD_ATTENTION_ATTENTION_TILE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ATTENTION_ATTENTION_TILE_INL_H_
#undef CONTRAFLOW_SIMD_ATTENTION_ATTENTION_TILE_INL_H_
#else
#define CONTRAFLOW_SIMD_ATTENTION_ATTENTION_TILE_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "contraflow/simd/args/attention.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/products/kernel_list-inl.h"
#include "contraflow/simd/products/tile-inl.h"
#include "contraflow/simd/rows/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

inline constexpr size_t kTileStride = AttentionShape::kTileStride;

// One block of queries of one head.
struct QueryHead {
  Range query_rows() const {
    return {sequence.queries.begin + queries.begin, sequence.queries.begin + queries.end};
  }
  static Range Columns(size_t index, size_t size) { return {index * size, (index + 1) * size}; }

  // This block's part of q, out or their gradients.
  template <class Byte>
  BasicAnyView<Byte> Of(const BasicAnyView<Byte>& all) const {
    return Part(all, query_rows(), Columns(head, all.cols() / shape.options.heads));
  }

  // The part of k or v for some keys of the sequence.
  AnyConstView KeysOf(const AnyConstView& all, Range keys) const {
    return Part(all, {sequence.keys.begin + keys.begin, sequence.keys.begin + keys.end},
                Columns(head / shape.group(), all.cols() / shape.kv_heads()));
  }

  const AttentionShape& shape;
  Sequence sequence;
  Range queries;
  size_t head;
};

// A buffer with a column for each query, as the right operand of a product.
template <class Kernel, class D>
Panels QueryColumns(D d, float* data) {
  return {.data = data, .depth_step = kTileStride, .panel_step = PanelWidth<Kernel>(d)};
}

// A block of queries or their gradients, transposed into dense panels.
template <class Kernel, class D>
Panels PackQueries(D d, const AnyConstView& source, float* to, float* buffer) {
  const size_t width = std::min(PanelWidth<Kernel>(d), AttentionShape::kMaxQueryBlock);
  const Panels panels = {.data = to, .depth_step = width, .panel_step = width * source.cols()};
  Kernel::PackRightTransposed(d, source, panels, buffer);
  return panels;
}

// Where a product with a column for each query goes.
struct QuerySums {
  float* data;
  float scale = 1;
  bool add = false;  // to what is there
};

// out [rows, queries] (+)= scale a b
template <class Kernel, class D>
void MultiplyQueries(D d, Broadcasts a, Panels b, size_t rows, size_t queries, size_t depth,
                     QuerySums out, const AnyConstView& soon) {
  const size_t cols = RoundUp(queries, hn::Lanes(d));
  const Block block = {.a = a,
                       .b = b,
                       .rows = rows,
                       .cols = cols,
                       .words = WordsFor<Kernel>(depth),
                       .out = FloatRows(out.data, rows, cols, kTileStride),
                       .start = out.add ? out.data : nullptr,
                       .start_stride = kTileStride,
                       .scale = out.scale};
  MultiplyAndFetch<Kernel>(d, block, soon);
}

// out (+)= scale source' tile, for `source` [keys, head size] and `tile` [keys, queries].
template <class Kernel, class D>
void MultiplyDownKeys(D d, const AnyConstView& source, float* tile, size_t queries, QuerySums out,
                      float* head_buffer, float* tile_buffer, const AnyConstView& soon) {
  if constexpr (!std::is_same_v<typename Kernel::Packed, float>) {
    Kernel::PackRight(d, FloatRows(tile, source.rows(), queries, kTileStride),
                      QueryColumns<Kernel>(d, tile_buffer));
    tile = tile_buffer;
  }
  MultiplyQueries<Kernel>(d, Kernel::PackLeftTransposed(d, source, head_buffer),
                          QueryColumns<Kernel>(d, tile), source.cols(), queries, source.rows(), out,
                          soon);
}

// Commits `columns` [head size, queries] to a block's part of `out`.
template <class D>
void CommitColumns(D d, const QueryHead& block, float* columns, const AnyGradient& out,
                   float* buffer) {
  const AnyGradient part = {block.Of(out.view), out.mode};
  const size_t size = part.view.cols(), stride = block.shape.head_stride();
  const Piece all = {0, 0, size};
  float* rows = Destination(part, all, buffer);
  TransposeFloats(d, FloatRows(columns, size, block.queries.size(), kTileStride), rows,
                  rows == buffer ? stride : part.view.stride());
  for (size_t i = 0; rows == buffer && i < block.queries.size(); ++i)
    Write(d, buffer + i * stride, part, {i, 0, size});
}

// Which scores of a block are hidden or dropped.
class TileMask {
 public:
  TileMask(const QueryHead& block, const TileMaskScratch& buffers)
      : block_(block),
        options_(block.shape.options),
        rows_(buffers.rows),
        given_(buffers.given),
        low_(buffers.low_bits),
        high_(buffers.high_bits),
        first_position_(static_cast<int32_t>(block.sequence.position(block.queries.begin))),
        reach_(static_cast<int32_t>(block.shape.reach())),
        least_distance_(options_.causal ? 0 : 1 - reach_) {
    for (size_t i = 0; drops() && i < block.queries.size(); ++i) {
      const uint64_t bits = options_.dropout.random.Bits(
          (block.query_rows().begin + i) * options_.heads + block.head);
      low_[i] = static_cast<uint32_t>(bits);
      high_[i] = static_cast<uint32_t>(bits >> 32);
    }
  }

  // Moves to the tile of `keys`. False if the caller's mask hides all of it.
  template <class D>
  bool Select(D d, Range keys) {
    const size_t queries = block_.queries.size();
    first_key_ = static_cast<int32_t>(keys.begin);
    const int32_t nearest = first_position_ - static_cast<int32_t>(keys.end - 1);
    const int32_t farthest = first_position_ + static_cast<int32_t>(queries - 1) - first_key_;
    hides_ = nearest < least_distance_ || farthest >= reach_ || options_.mask.data() != nullptr;
    if (options_.mask.data() == nullptr) return true;
    float shown = 0;
    for (size_t i = 0; i < queries; ++i) {
      float* row = rows_ + i * kTileStride;
      Convert(d, &options_.mask(block_.query_rows().begin + i, keys.begin), keys.size(), row);
      shown += Dot(d, row, row, keys.size());
    }
    if (shown != 0)
      TransposeFloats(d, FloatRows(rows_, queries, keys.size(), kTileStride), given_, kTileStride);
    return shown != 0;
  }

  bool hides() const { return hides_; }
  bool drops() const { return options_.dropout.rate != 0; }

  // For the tile's row `key` and the lanes from `query` on.
  template <class D>
  HWY_INLINE hn::Mask<D> Hidden(D d, size_t key, size_t query) const {
    const hn::RebindToSigned<D> di;
    const auto distance = hn::Iota(
        di, first_position_ + static_cast<int32_t>(query) - first_key_ - static_cast<int32_t>(key));
    const auto hidden = hn::RebindMask(d, hn::Or(hn::Lt(distance, hn::Set(di, least_distance_)),
                                                 hn::Gt(distance, hn::Set(di, reach_ - 1))));
    if (options_.mask.data() == nullptr) return hidden;
    return hn::Or(hidden, hn::Eq(hn::LoadU(d, given_ + key * kTileStride + query), hn::Zero(d)));
  }

  template <class D>
  HWY_INLINE hn::Vec<D> Dropout(D d, size_t key, size_t query) const {
    const hn::RebindToUnsigned<D> du;
    return DropoutFactor(
        d, options_.dropout.rate, hn::LoadU(du, low_ + query), hn::LoadU(du, high_ + query),
        hn::Set(du, static_cast<uint32_t>(first_key_) + static_cast<uint32_t>(key)));
  }

 private:
  const QueryHead& block_;
  const AttentionOptions& options_;
  float *rows_, *given_;
  uint32_t *low_, *high_;
  int32_t first_position_, reach_, least_distance_;
  int32_t first_key_ = 0;
  bool hides_ = false;
};

// Calls `body(keys, next keys)` for even blocks of the keys that `block` may see.
template <class Kernel, class Body>
HWY_INLINE void ForKeyBlocks(const QueryHead& block, const Body& body) {
  constexpr size_t kUnit = 2 * Kernel::kTileRows;
  static_assert(RoundUp(AttentionShape::kKeyBlock, kUnit) <= AttentionShape::kMaxQueryBlock,
                "a block of keys must fit the rows of a tile of scores");
  const Range keys = block.shape.VisibleKeys(block.sequence, block.queries);
  if (keys.empty()) return;
  const size_t step =
      RoundUp(DivideUp(keys.size(), DivideUp(keys.size(), AttentionShape::kKeyBlock)), kUnit);
  const auto at = [&](size_t begin) {
    return Range{std::min(begin, keys.end), std::min(begin + step, keys.end)};
  };
  for (size_t begin = keys.begin; begin < keys.end; begin += step)
    body(at(begin), at(begin + step));
}

// Operands are rounded only if q, k and v all allow it.
inline ChosenKernel AttentionKernel(Context& ctx, const AttentionShape& shape) {
  const ProductPrecision precision = PrecisionOf(shape.q);
  const bool agreed = PrecisionOf(shape.k) == precision && PrecisionOf(shape.v) == precision;
  return {ctx, agreed ? precision : ProductPrecision::kF32};
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ATTENTION_ATTENTION_TILE_INL_H_
