// What the attention kernels are given, and how they cut it into tasks.

#ifndef CONTRAFLOW_SIMD_ARGS_ATTENTION_H_
#define CONTRAFLOW_SIMD_ARGS_ATTENTION_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/core/keeping_span.h"
#include "contraflow/core/random.h"
#include "contraflow/core/segments.h"
#include "contraflow/simd/args/common.h"

namespace contraflow {

struct AttentionOptions {
  size_t heads = 1;  // of the queries; the number of KV heads follows from the widths
  bool causal = true;
  float scale = 0;  // 0: 1 / sqrt(head size)
  // A query sees only keys less than this far from its own position; 0: no limit.
  size_t window = 0;
  float softcap = 0;  // scaled scores become cap * tanh(scores / cap); 0: none
  // On the probabilities. The mask's row is query row * heads + head; its column is the key's index
  // in its sequence.
  DropoutMask dropout = {};
  // The sequences among the query rows; empty: all rows are one.
  detail::KeepingSpan<Segment> segments = {};
  // The same sequences among the key rows, if they lie elsewhere or have other lengths. The last
  // query of a sequence has the position of its last key.
  detail::KeepingSpan<Segment> key_segments = {};
  // [query rows, keys of the longest sequence], the same for all heads; zero hides a key.
  MatrixView<const uint8_t> mask = {};
};

namespace detail {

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
  // Tiles have a column for each query. An odd number of cache lines spreads them over all sets.
  static constexpr size_t kTileStride = kMaxQueryBlock + 16;

  AnyConstView q, k, v;
  AttentionOptions options;  // with the scale filled in

  size_t head_size() const { return q.cols() / options.heads; }
  size_t kv_heads() const { return k.cols() / head_size(); }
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

  // Rows of a head are padded to an odd number of cache lines, and to whole vectors of any length.
  size_t head_stride() const { return RoundUp(head_size(), 64) + 16; }

  // Useful flops of one product over all visible pairs.
  double ProductFlops() const {
    double pairs = 0;
    for (size_t i = 0; i < sequences(); ++i) {
      const Sequence s = sequence(i);
      for (size_t query = 0; query < s.queries.length; ++query)
        pairs += static_cast<double>(VisibleKeys(s, {query, query + 1}).size());
    }
    return 2 * pairs * static_cast<double>(q.cols());
  }

  // Larger blocks read keys less often, but waste more at the edges of the mask.
  size_t QueriesPerBlock(const Sequence& s) const {
    return std::min(s.keys.length, reach()) >= 2048 ? kMaxQueryBlock : kMaxQueryBlock / 2;
  }

  // A block of queries or keys of one head fits in this many floats, either way round.
  size_t head_block_floats() const { return head_stride() * kTileStride; }
  static constexpr size_t kTileFloats = kMaxQueryBlock * kTileStride;

  size_t WorkerBytes(size_t head_blocks, size_t tiles) const {
    return head_blocks * BytesFor<float>(head_block_floats()) +
           tiles * BytesFor<float>(kTileFloats) + 8 * BytesFor<float>(kTileStride);
  }
};

struct QueryBlock {
  size_t sequence;
  Range queries;
};

struct AttentionArgs : AttentionShape {
  AnyView out;
  AnyView log_sum_exp;  // [query rows, heads] in f32, or empty

  ScratchSize scratch(size_t /*workers*/) const {
    return {BytesFor<QueryBlock>(q.rows()), WorkerBytes(3, 4)};
  }
  Work work() const { return {2 * ProductFlops(), 0}; }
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
  AnyConstView out, log_sum_exp, dout;
  AnyGradient dq, dk, dv;

  size_t sum_stride() const { return 2 * RoundUp(head_size(), 16); }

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
    const size_t carried = 2 * BytesFor<float>(LongestKeys() * sum_stride());
    return {BytesFor<AttentionSlice>(SlicesPerWave(workers)) +
                2 * BytesFor<size_t>(SlicesPerWave(workers) + 1) +
                BytesFor<float>(WaveFloats(workers)) + carried,
            WorkerBytes(6, 5)};
  }
  Work work() const { return {4 * ProductFlops(), 0}; }
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_SIMD_ARGS_ATTENTION_H_
