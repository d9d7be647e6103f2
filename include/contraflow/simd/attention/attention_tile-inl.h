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

#include "contraflow/simd/args/attention.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/products/pack-inl.h"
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
  Range columns(size_t index) const {
    return {index * shape.head_size(), (index + 1) * shape.head_size()};
  }

  // This block's part of q, out or their gradients.
  template <class Byte>
  BasicAnyView<Byte> Of(const BasicAnyView<Byte>& all) const {
    return Part(all, query_rows(), columns(head));
  }

  // The part of k or v for some keys of the sequence.
  AnyConstView KeysOf(const AnyConstView& all, Range keys) const {
    return Part(all, {sequence.keys.begin + keys.begin, sequence.keys.begin + keys.end},
                columns(head / shape.group()));
  }

  const AttentionShape& shape;
  Sequence sequence;
  Range queries;
  size_t head;
};

// A buffer with a column for each query, as the right operand of a product.
template <class D>
Panels QueryColumns(D d, float* data) {
  return {data, kTileStride, PanelWidth(d)};
}

// A block of queries or their gradients, transposed into dense panels.
template <class Format, class D>
Panels PackQueries(D d, const AnyConstView& source, float* to, float* buffer) {
  const size_t width = std::min(PanelWidth(d), AttentionShape::kMaxQueryBlock);
  const Panels panels = {to, width, width * source.cols()};
  AlongRowsAsColumns<Format>(d, source, panels, buffer);
  return panels;
}

// Multiplies, and meanwhile fetches `soon`.
template <class Format, class D>
void MultiplyAndFetch(D d, const Block& block, const AnyConstView& soon) {
  Lookahead lookahead(soon, CountTiles(d, block.rows, block.cols));
  Upcoming::Storage spans;
  Multiply<Format>(d, block, [&](size_t /*row*/, size_t /*col*/) HWY_ATTR {
    Upcoming upcoming(spans);
    lookahead.AddShare(upcoming);
    return upcoming;
  });
}

// out = scale a b, for b with a column for each query. `add` keeps what `out` held.
template <class Format, class D>
void MultiplyQueries(D d, Broadcasts a, Panels b, size_t rows, size_t queries, size_t depth,
                     float* out, float scale, bool add, const AnyConstView& soon) {
  const size_t cols = RoundUp(queries, hn::Lanes(d));
  MultiplyAndFetch<Format>(
      d,
      {a, b, rows, cols, DivideUp(depth, Format::kPerWord), FloatRows(out, rows, cols, kTileStride),
       add ? out : nullptr, kTileStride, scale},
      soon);
}

// out (+)= source' tile, for `source` [keys, head size] and `tile` [keys, queries].
template <class Format, class D>
void MultiplyDownKeys(D d, const AnyConstView& source, float* tile, size_t queries, float* out,
                      bool add, float* head_buffer, float* tile_buffer, float scale,
                      const AnyConstView& soon) {
  if constexpr (Format::kPerWord == 2) {
    DownColumns<Format>(d, FloatRows(tile, source.rows(), queries, kTileStride),
                        QueryColumns(d, tile_buffer));
    tile = tile_buffer;
  }
  MultiplyQueries<Format>(d, DownColumnsAsRows<Format>(d, source, head_buffer),
                          QueryColumns(d, tile), source.cols(), queries, source.rows(), out, scale,
                          add, soon);
}

// Commits `columns` [head size, queries] to a block's part of `out`.
template <class D>
void CommitColumns(D d, const QueryHead& block, float* columns, const AnyGradient& out,
                   float* buffer) {
  const size_t size = block.shape.head_size(), stride = block.shape.head_stride();
  const AnyGradient part = {block.Of(out.view), out.mode};
  const Piece all = {0, 0, size};
  float* rows = Destination(part, all, buffer);
  AlongRowsAsColumns<Singles>(d, FloatRows(columns, size, block.queries.size(), kTileStride),
                              {rows, rows == buffer ? stride : part.view.stride(), PanelWidth(d)},
                              nullptr);
  for (size_t i = 0; rows == buffer && i < block.queries.size(); ++i)
    Write(d, buffer + i * stride, part, {i, 0, size});
}

// Which scores of a block are hidden or dropped. Takes two tiles and two rows of scratch.
class TileMask {
 public:
  TileMask(const QueryHead& block, ScratchCursor& scratch)
      : block_(block),
        options_(block.shape.options),
        rows_(scratch.Take(AttentionShape::kTileFloats)),
        given_(scratch.Take(AttentionShape::kTileFloats)),
        low_(scratch.Take<uint32_t>(kTileStride)),
        high_(scratch.Take<uint32_t>(kTileStride)),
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
      AlongRowsAsColumns<Singles>(d, FloatRows(rows_, queries, keys.size(), kTileStride),
                                  QueryColumns(d, given_), nullptr);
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
template <class Body>
HWY_INLINE void ForKeyBlocks(const QueryHead& block, const Body& body) {
  const Range keys = block.shape.VisibleKeys(block.sequence, block.queries);
  if (keys.empty()) return;
  const size_t step =
      RoundUp(DivideUp(keys.size(), DivideUp(keys.size(), AttentionShape::kKeyBlock)),
              2 * GemmBlocks::kTileRows);
  const auto at = [&](size_t begin) {
    return Range{std::min(begin, keys.end), std::min(begin + step, keys.end)};
  };
  for (size_t begin = keys.begin; begin < keys.end; begin += step)
    body(at(begin), at(begin + step));
}

inline bool TakesBf16(const AttentionShape& shape) {
  return shape.q.type() == ElementType::kBF16 && shape.k.type() == ElementType::kBF16 &&
         shape.v.type() == ElementType::kBF16;
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ATTENTION_ATTENTION_TILE_INL_H_
