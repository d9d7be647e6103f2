// What the attention kernels are given, and how they cut it into tasks.

#ifndef CONTRAFLOW_SIMD_ARGS_ATTENTION_H_
#define CONTRAFLOW_SIMD_ARGS_ATTENTION_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "contraflow/core/attention_options.h"
#include "contraflow/core/segments.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

// A sequence's rows among the queries and among the keys.
struct Sequence {
  Segment queries;
  Segment keys;

  // The position of query `index` among the keys; negative before the first key.
  ptrdiff_t position(size_t index) const {
    return static_cast<ptrdiff_t>(index + keys.length) - static_cast<ptrdiff_t>(queries.length);
  }
};

struct AttentionShape {
  static constexpr size_t kMaxQueryBlock = 128;
  static constexpr size_t kKeyBlock = 96;
  static constexpr size_t kLoneKeyBlock = 128;
  // Tiles have a column for each query.
  static constexpr size_t kTileStride = OddLineStride(kMaxQueryBlock, sizeof(float));

  AnyConstView q, k, v;
  AttentionOptions options;  // with the scale filled in

  size_t head_size() const { return q.cols() / options.heads; }
  size_t kv_heads() const { return k.cols() / head_size(); }
  size_t value_size() const { return v.cols() / kv_heads(); }
  size_t group() const { return options.heads / kv_heads(); }
  size_t sequences() const { return std::max<size_t>(options.segments.size(), 1); }

  Sequence sequence(size_t i) const {
    if (options.segments.empty())
      return {{0, q.rows()},
              options.key_segments.empty() ? Segment{0, k.rows()} : options.key_segments[0]};
    return {options.segments[i],
            (options.key_segments.empty() ? options.segments : options.key_segments)[i]};
  }

  // The keys that causality and the window let any of `queries` see.
  Range VisibleKeys(const Sequence& s, Range queries) const {
    const auto keys = static_cast<ptrdiff_t>(s.keys.length);
    const auto reach = static_cast<ptrdiff_t>(this->reach());
    const ptrdiff_t end =
        std::clamp<ptrdiff_t>(s.position(queries.end - 1) + (options.causal ? 1 : reach), 0, keys);
    const ptrdiff_t begin = std::clamp<ptrdiff_t>(s.position(queries.begin) - reach + 1, 0, end);
    return {static_cast<size_t>(begin), static_cast<size_t>(end)};
  }

  // The window, or a distance that no pair exceeds.
  size_t reach() const { return std::min(options.window - 1, q.rows() + k.rows()) + 1; }

  // Rows of a head are padded to whole vectors of any length.
  size_t head_stride() const {
    return OddLineStride(RoundUp(std::max(head_size(), value_size()), 64), sizeof(float));
  }

  // Useful flops of a product with the keys and one with the values, over all visible pairs.
  double ProductFlops() const {
    double pairs = 0;
    for (size_t i = 0; i < sequences(); ++i) {
      const Sequence s = sequence(i);
      for (size_t query = 0; query < s.queries.length; ++query)
        pairs += static_cast<double>(VisibleKeys(s, {query, query + 1}).size());
    }
    return 2 * pairs * static_cast<double>(options.heads * (head_size() + value_size()));
  }

  // Larger blocks read keys less often, but waste more at the edges of the mask.
  size_t QueriesPerBlock(const Sequence& s) const {
    return std::min(s.keys.length, reach()) >= 2048 ? kMaxQueryBlock : kMaxQueryBlock / 2;
  }

  // Whether the sequence is a step of decoding: one query, which would leave a tile nearly empty.
  bool IsLone(const Sequence& s) const {
    return s.queries.length == 1 && s.keys.length > 1 && options.mask.data() == nullptr &&
           options.dropout.rate == 0;
  }

  // A block of queries or keys of one head fits in this many floats, either way round.
  size_t head_block_floats() const { return head_stride() * kTileStride; }
  static constexpr size_t kTileFloats = kMaxQueryBlock * kTileStride;
};

// What hides or drops the scores of one tile.
struct TileMaskScratch {
  explicit TileMaskScratch(ScratchCursor& scratch)
      : rows(scratch.Take(AttentionShape::kTileFloats)),
        given(scratch.Take(AttentionShape::kTileFloats)),
        low_bits(scratch.Take<uint32_t>(AttentionShape::kTileStride)),
        high_bits(scratch.Take<uint32_t>(AttentionShape::kTileStride)) {}

  float *rows, *given;             // the caller's mask, and its transpose
  uint32_t *low_bits, *high_bits;  // each query's key for dropout
};

struct QueryBlock {
  size_t sequence;
  Range queries;
};

// Some keys of a sequence with one query. Each has a softmax of its own, and those are then merged.
struct KeyChunk {
  size_t sequence;
  Range keys;
};

struct AttentionArgs : AttentionShape {
  struct Shared {
    Shared(ScratchCursor& scratch, const AttentionArgs& args)
        : blocks(scratch.Take<QueryBlock>(args.q.rows())),
          chunks(scratch.Take<KeyChunk>(args.MostChunks())),
          first_chunks(scratch.Take<size_t>(args.MostChunks() + 1)),
          partials(scratch.Take(args.MostChunks() * args.options.heads * args.partial_stride())) {}
    QueryBlock* blocks;
    KeyChunk* chunks;
    size_t* first_chunks;  // of each sequence that has any, and then the end
    float* partials;       // for each chunk and head: the weighted values, the maximum and the sum
  };
  struct PerWorker {
    PerWorker(ScratchCursor& scratch, const AttentionShape& shape)
        : q_columns(scratch.Take(shape.head_block_floats())),
          outputs(scratch.Take(shape.head_block_floats())),
          head_buffer(scratch.Take(shape.head_block_floats())),
          tile(scratch.Take(kTileFloats)),
          tile_buffer(scratch.Take(kTileFloats)),
          mask(scratch),
          maxima(scratch.Take(kTileStride)),
          sums(scratch.Take(kTileStride)) {}

    float *q_columns, *outputs, *head_buffer, *tile, *tile_buffer;
    TileMaskScratch mask;
    float *maxima, *sums;
  };

  struct LoneWorker {
    LoneWorker(ScratchCursor& scratch, const AttentionShape& shape)
        : q(scratch.Take(shape.q.cols())),
          squares(scratch.Take(shape.options.heads * kFloatsPerLine * kFloatsPerLine)),
          scores(scratch.Take(shape.options.heads * kLoneKeyBlock)),
          total(scratch.Take(shape.value_size())) {}
    float *q, *squares, *scores, *total;
  };

  AnyView out;
  AnyView log_sum_exp;  // [query rows, heads] in f32, or empty

  size_t partial_stride() const { return RoundUp(value_size() + 2, kFloatsPerLine); }
  size_t MostChunks() const {
    if (options.key_segments.empty() && (!options.segments.empty() || q.rows() != 1)) return 0;
    return k.rows() / kLoneKeyBlock + sequences();
  }

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<Shared>(*this),
            .per_worker = std::max(BytesOf<PerWorker>(*this), BytesOf<LoneWorker>(*this))};
  }
  Work work() const { return {.flops = ProductFlops()}; }
};

// A task of the backward pass: some (query block, head) units of one sequence and KV head, with its
// own sums of dK and dV. Slices depend on shapes alone and are added in order, so that one long
// sequence with one KV head can use every core and still give the same bits.
struct AttentionSlice {
  size_t sequence;
  size_t kv_head;
  Range units;
  Range keys;
  float* sums;       // dK then dV, for each key
  bool first, last;  // of its sequence and KV head
};

struct AttentionVJPArgs : AttentionShape {
  // One wave of slices, and the sums that pass from one wave to the next.
  struct Shared {
    Shared(ScratchCursor& scratch, const AttentionVJPArgs& args, size_t workers)
        : slices(scratch.Take<AttentionSlice>(SlicesPerWave(workers))),
          run_starts(scratch.Take<size_t>(SlicesPerWave(workers) + 1)),
          order(scratch.Take<size_t>(SlicesPerWave(workers))),
          sums(scratch.Take(args.WaveFloats(workers))),
          carried_in(scratch.Take(args.LongestKeys() * args.sum_stride())),
          carried_out(scratch.Take(args.LongestKeys() * args.sum_stride())) {}

    AttentionSlice* slices;
    size_t *run_starts, *order;
    float *sums, *carried_in, *carried_out;
  };

  struct PerWorker {
    PerWorker(ScratchCursor& scratch, const AttentionVJPArgs& args)
        : head_buffer(scratch.Take(args.head_block_floats())),
          dq(scratch.Take(args.head_block_floats())),
          tile(scratch.Take(kTileFloats)),
          dtile(scratch.Take(kTileFloats)),
          tile_buffer(scratch.Take(kTileFloats)),
          log_sum_exps(scratch.Take(kTileStride)),
          deltas(scratch.Take(kTileStride)),
          mask(scratch),
          q_columns(scratch.Take(args.head_block_floats())),
          q_rows(scratch.Take(args.head_block_floats())),
          dout_columns(scratch.Take(args.head_block_floats())),
          dout_rows(scratch.Take(args.head_block_floats())),
          key_total(scratch.Take(args.sum_stride())) {}

    float *head_buffer, *dq, *tile, *dtile, *tile_buffer, *log_sum_exps, *deltas;
    TileMaskScratch mask;
    float *q_columns, *q_rows, *dout_columns, *dout_rows;
    float* key_total;  // dK then dV of one key, over all slices
  };

  AnyConstView out, log_sum_exp, dout;
  AnyGradient dq, dk, dv;

  size_t dv_offset() const { return RoundUp(head_size(), kFloatsPerLine); }
  size_t sum_stride() const { return dv_offset() + RoundUp(value_size(), kFloatsPerLine); }

  size_t LongestKeys() const {
    size_t longest = 0;
    for (size_t i = 0; i < sequences(); ++i) longest = std::max(longest, sequence(i).keys.length);
    return longest;
  }

  // Slices run in waves, which bounds their memory: it grows linearly with the length.
  static size_t SlicesPerWave(size_t workers) { return 64 * workers; }
  size_t WaveFloats(size_t workers) const {
    const size_t slice = LongestKeys() * sum_stride();
    return workers * std::max(4 * slice, size_t{1} << 17) + std::min(16 * slice, size_t{1} << 20);
  }

  ScratchSize scratch(size_t workers) const {
    return {.shared = BytesOf<Shared>(*this, workers), .per_worker = BytesOf<PerWorker>(*this)};
  }
  Work work() const { return {.flops = 2 * ProductFlops()}; }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_ATTENTION_H_
