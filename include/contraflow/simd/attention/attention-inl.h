// Attention's forward pass. A task takes a block of queries of one head through its keys, with a
// running maximum and sum for the softmax.

#if defined(CONTRAFLOW_SIMD_ATTENTION_ATTENTION_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ATTENTION_ATTENTION_INL_H_
#undef CONTRAFLOW_SIMD_ATTENTION_ATTENTION_INL_H_
#else
#define CONTRAFLOW_SIMD_ATTENTION_ATTENTION_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/attention.h"
#include "contraflow/simd/attention/attention_tile-inl.h"
#include "contraflow/simd/attention/lone_query-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// The softmax of a block of queries so far.
class RunningSoftmax {
 public:
  RunningSoftmax(const QueryHead& block, const AttentionArgs::PerWorker& buffers)
      : queries_(block.queries.size()),
        value_size_(block.shape.value_size()),
        softcap_(block.shape.options.softcap),
        max_(buffers.maxima),
        sum_(buffers.sums) {
    std::fill_n(max_, kTileStride, kScoreFloor);
    std::fill_n(sum_, kTileStride, 0.0f);
  }

  // Turns scores into unnormalised probabilities, and shrinks `outputs` (if any) to the new
  // maximum.
  template <class D>
  HWY_NOINLINE void Take(D d, const TileMask mask, size_t keys, float* tile, float* outputs) const {
    const float cap = softcap_;
    for (size_t query = 0; query < queries_; query += hn::Lanes(d)) {
      float* scores = tile + query;
      const auto old_max = hn::LoadU(d, max_ + query);
      auto max = old_max;
      for (size_t key = 0; key < keys; ++key) {
        auto score = hn::LoadU(d, scores + key * kTileStride), slope = score;
        if (cap != 0) score = Softcapped(d, cap, score, slope);
        if (mask.hides())
          score = hn::IfThenElse(mask.Hidden(d, key, query), hn::Set(d, kLowest), score);
        if (cap != 0 || mask.hides()) hn::StoreU(score, d, scores + key * kTileStride);
        max = hn::Max(max, score);
      }
      auto sum = hn::Zero(d);
      for (size_t key = 0; key < keys; ++key) {
        const auto e = Exp(d, hn::Sub(hn::LoadU(d, scores + key * kTileStride), max));
        sum = hn::Add(sum, e);
        hn::StoreU(mask.drops() ? hn::Mul(e, mask.Dropout(d, key, query)) : e, d,
                   scores + key * kTileStride);
      }
      const auto shrink = Exp(d, hn::Sub(old_max, max));
      hn::StoreU(max, d, max_ + query);
      hn::StoreU(hn::MulAdd(hn::LoadU(d, sum_ + query), shrink, sum), d, sum_ + query);
      if (outputs != nullptr) ScaleColumns(d, shrink, outputs + query);
    }
  }

  // A sum is zero, if no key was seen, or at least one.
  template <class D>
  void Normalise(D d, float* outputs) const {
    for (size_t query = 0; query < queries_; query += hn::Lanes(d)) {
      const auto sum = hn::LoadU(d, sum_ + query);
      ScaleColumns(d,
                   hn::IfThenZeroElse(hn::Lt(sum, hn::Set(d, 0.5f)), hn::Div(hn::Set(d, 1), sum)),
                   outputs + query);
    }
  }

  // Bits are compared because -ffast-math may take a NaN for zero.
  float LogSumExp(size_t query) const {
    return std::bit_cast<uint32_t>(sum_[query]) == 0 ? 0 : max_[query] + std::log(sum_[query]);
  }

 private:
  template <class D>
  HWY_INLINE void ScaleColumns(D d, hn::Vec<D> factors, float* columns) const {
    for (size_t i = 0, size = value_size_; i < size; ++i)
      hn::StoreU(hn::Mul(hn::LoadU(d, columns + i * kTileStride), factors), d,
                 columns + i * kTileStride);
  }

  size_t queries_, value_size_;
  float softcap_;
  float *max_, *sum_;
};

template <class Kernel, class D>
HWY_NOINLINE void AttendBlock(D d, const AttentionArgs& args, const QueryHead& block,
                              ScratchCursor scratch) {
  const size_t size = args.head_size(), queries = block.queries.size();
  const AttentionArgs::PerWorker buffers(scratch, args);
  float *outputs = buffers.outputs, *buffer = buffers.head_buffer, *tile = buffers.tile;
  TileMask mask(block, buffers.mask);
  const RunningSoftmax softmax(block, buffers);

  const Panels q = PackQueries<Kernel>(d, block.Of(args.q), buffers.q_columns, buffer);
  bool started = false;
  ForKeyBlocks<Kernel>(block, [&](Range keys, Range next) HWY_ATTR {
    if (!mask.Select(d, keys)) return;
    const AnyConstView k = block.KeysOf(args.k, keys), v = block.KeysOf(args.v, keys);
    MultiplyQueries<Kernel>(d, Kernel::PackLeft(d, k, buffer, args.head_stride()), q, keys.size(),
                            queries, size, {.data = tile, .scale = args.options.scale}, v);
    softmax.Take(d, mask, keys.size(), tile, started ? outputs : nullptr);
    MultiplyDownKeys<Kernel>(d, v, tile, queries, {.data = outputs, .add = started}, buffer,
                             buffers.tile_buffer, block.KeysOf(args.k, next));
    started = true;
  });
  if (!started) std::fill_n(outputs, args.value_size() * kTileStride, 0.0f);
  softmax.Normalise(d, outputs);
  CommitColumns(d, block, outputs, Overwrite(args.out), buffer);
  for (size_t i = 0; !args.log_sum_exp.empty() && i < queries; ++i)
    args.log_sum_exp.Set(block.query_rows().begin + i, block.head, softmax.LogSumExp(i));
}

template <class D>
void Run(D d, Context& ctx, const AttentionArgs& args) {
  CommitPadding(Overwrite(args.out), args.options.segments);
  CommitPadding(Overwrite(args.log_sum_exp), args.options.segments);
  const AttentionArgs::Shared shared = TakeShared(ctx, args);
  LoneQueries<D>(args, shared).Run(ctx);

  QueryBlock* blocks = shared.blocks;
  size_t count = 0;
  for (size_t s = 0; s < args.sequences(); ++s) {
    if (args.IsLone(args.sequence(s))) continue;
    const size_t length = args.sequence(s).queries.length,
                 step = args.QueriesPerBlock(args.sequence(s));
    for (size_t begin = 0; begin < length; begin += step)
      blocks[count++] = {s, {begin, std::min(begin + step, length)}};
  }
  // Later queries see more keys, so they start first.
  std::sort(blocks, blocks + count, [](const QueryBlock& a, const QueryBlock& b) {
    return std::pair(b.queries.end, a.sequence) < std::pair(a.queries.end, b.sequence);
  });
  const size_t heads = args.options.heads;
  const ChosenKernel chosen = AttentionKernel(ctx, args);
  ctx.ParallelFor(count * heads, [&](size_t task, size_t worker) HWY_ATTR {
    const QueryBlock& block = blocks[task / heads];
    chosen.Visit([&](auto kernel) HWY_ATTR {
      AttendBlock<decltype(kernel)>(
          d, args, {args, args.sequence(block.sequence), block.queries, task % heads},
          WorkerScratch(ctx, worker));
    });
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ATTENTION_ATTENTION_INL_H_
