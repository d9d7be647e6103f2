// Attention for sequences with one query, as in cached decoding. Its speed is that of reading the
// keys and values, so the query heads of a group share one reading, and the keys are cut among the
// workers.

#if defined(CONTRAFLOW_SIMD_ATTENTION_LONE_QUERY_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ATTENTION_LONE_QUERY_INL_H_
#undef CONTRAFLOW_SIMD_ATTENTION_LONE_QUERY_INL_H_
#else
#define CONTRAFLOW_SIMD_ATTENTION_LONE_QUERY_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/attention.h"
#include "contraflow/simd/products/lookahead.h"
#include "contraflow/simd/products/transpose-inl.h"
#include "contraflow/simd/rows/pointwise-inl.h"
#include "contraflow/simd/rows/rows-inl.h"
#include "contraflow/simd/rows/softmax-inl.h"
#include "contraflow/simd/target_table.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

using ScoreTag = hn::CappedTag<float, kSquareSide>;

// Four rows of keys or values, which are four streams from memory. Past the end, the last repeats.
template <class T>
struct FourRows {
  FourRows(const AnyConstView& all, size_t first, size_t step) {
    for (size_t i = 0; i < 4; ++i)
      rows[i] = reinterpret_cast<const T*>(all.address(std::min(first + i * step, all.rows() - 1)));
  }
  const T* rows[4];
};

// Some KV heads of one chunk, with their query heads. Both passes walk along whole rows of the
// cache, since a narrow strip of it would fall into a few cache sets.
struct LonePart {
  AnyConstView k, v;
  size_t kv_heads, group, size, value_size;
  const float* q;
  float* scores;  // kLoneKeyBlock for each head
  float* partials;
  size_t partial_stride;
};

// Each head's products with kSquareSide keys are summed across lanes together.
template <class D, class T>
HWY_NOINLINE void ScoreKeys(D d, const LonePart part, float* squares) {
  constexpr size_t kRows = std::max<size_t>(kSquareSide, 4), kSquare = kRows * kSquareSide,
                   kStep = kRows / 4;
  for (size_t first = 0; first < part.k.rows(); first += kRows) {
    for (size_t i = 0; i < kStep; ++i) {
      const FourRows<T> keys(part.k, first + i, kStep);
      const float* q = part.q;
      float* to = squares + i * kSquareSide;
      for (size_t col = 0; col < part.k.cols(); col += part.size) {
        for (const T* row : keys.rows) FetchAhead(row + col, kRows * part.k.stride(), part.size);
        for (size_t j = 0; j < part.group; ++j, q += part.size, to += kSquare) {
          auto s0 = hn::Zero(d), s1 = s0, s2 = s0, s3 = s0;
          ForLanes(d, part.size, [&](auto lanes) HWY_ATTR {
            const auto query = lanes.Load(q);
            s0 = hn::MulAdd(query, lanes.Load(keys.rows[0] + col), s0);
            s1 = hn::MulAdd(query, lanes.Load(keys.rows[1] + col), s1);
            s2 = hn::MulAdd(query, lanes.Load(keys.rows[2] + col), s2);
            s3 = hn::MulAdd(query, lanes.Load(keys.rows[3] + col), s3);
          });
          hn::StoreU(s0, d, to);
          hn::StoreU(s1, d, to + kStep * kSquareSide);
          hn::StoreU(s2, d, to + 2 * kStep * kSquareSide);
          hn::StoreU(s3, d, to + 3 * kStep * kSquareSide);
        }
      }
    }
    for (size_t head = 0; head < part.kv_heads * part.group; ++head) {
      for (size_t row = 0; row < kRows; row += kSquareSide) {
        hn::StoreU(SumsOfRows<1>(d, squares + head * kSquare + row * kSquareSide), d,
                   part.scores + head * AttentionShape::kLoneKeyBlock + first + row);
      }
    }
  }
}

// The scores past the last key are zero.
template <class D, class T>
HWY_NOINLINE void AddWeightedValues(D d, const LonePart part) {
  const size_t quarter = DivideUp(part.v.rows(), 4);
  for (size_t key = 0; key < quarter; ++key) {
    const FourRows<T> values(part.v, key, quarter);
    const float* weights = part.scores + key;
    float* sums = part.partials;
    for (size_t col = 0; col < part.v.cols(); col += part.value_size) {
      for (const T* row : values.rows) FetchAhead(row + col, 4 * part.v.stride(), part.value_size);
      for (size_t j = 0; j < part.group;
           ++j, weights += AttentionShape::kLoneKeyBlock, sums += part.partial_stride) {
        const auto w0 = hn::Set(d, weights[0]), w1 = hn::Set(d, weights[quarter]),
                   w2 = hn::Set(d, weights[2 * quarter]), w3 = hn::Set(d, weights[3 * quarter]);
        ForLanes(d, part.value_size, [&, sums, col, values](auto lanes) HWY_ATTR {
          auto sum = hn::MulAdd(w0, lanes.Load(values.rows[0] + col), lanes.Load(sums));
          sum = hn::MulAdd(w1, lanes.Load(values.rows[1] + col), sum);
          sum = hn::MulAdd(w2, lanes.Load(values.rows[2] + col), sum);
          lanes.Store(hn::MulAdd(w3, lanes.Load(values.rows[3] + col), sum), sums);
        });
      }
    }
  }
}

template <class D>
class LoneQueries {
 public:
  LoneQueries(const AttentionArgs& args, const AttentionArgs::Shared& shared)
      : args_(args), shared_(shared) {
    for (size_t s = 0; s < args.sequences(); ++s) {
      if (!args.IsLone(args.sequence(s))) continue;
      const Range keys = args.VisibleKeys(args.sequence(s), {0, 1});
      shared.first_chunks[sequences_++] = chunks_;
      for (size_t key = keys.begin; key < keys.end; key += AttentionShape::kLoneKeyBlock)
        shared.chunks[chunks_++] = {s,
                                    {key, std::min(key + AttentionShape::kLoneKeyBlock, keys.end)}};
    }
    shared.first_chunks[sequences_] = chunks_;
  }

  void Run(Context& ctx) const {
    if (chunks_ == 0) return;
    const size_t heads = args_.options.heads, kv_heads = args_.kv_heads();
    const size_t parts = std::min(kv_heads, DivideUp(ctx.threads(), chunks_));
    ctx.ParallelFor(chunks_ * parts, [&](size_t task, size_t worker) HWY_ATTR {
      const size_t part = task % parts;
      Attend(task / parts, {kv_heads * part / parts, kv_heads * (part + 1) / parts},
             WorkerScratch(ctx, worker));
    });
    const size_t step = RowsPerTask(chunks_ / sequences_ * args_.value_size());
    ForRanges(ctx, sequences_ * heads, step, [&](Range range, ScratchCursor scratch) HWY_ATTR {
      const AttentionArgs::LoneWorker buffers(scratch, args_);
      for (size_t i = range.begin; i < range.end; ++i)
        Merge({shared_.first_chunks[i / heads], shared_.first_chunks[i / heads + 1]}, i % heads,
              buffers.total);
    });
  }

 private:
  float* Partial(size_t chunk, size_t head) const {
    return shared_.partials + (chunk * args_.options.heads + head) * args_.partial_stride();
  }

  void Attend(size_t chunk, Range kv_heads, ScratchCursor scratch) const {
    const AttentionArgs::LoneWorker buffers(scratch, args_);
    const Sequence sequence = args_.sequence(shared_.chunks[chunk].sequence);
    const Range keys = shared_.chunks[chunk].keys;
    const Range rows = {sequence.keys.begin + keys.begin, sequence.keys.begin + keys.end};
    const size_t size = args_.head_size(), value_size = args_.value_size(), group = args_.group();
    const size_t first_head = kv_heads.begin * group, heads = kv_heads.size() * group;
    const LonePart part = {
        .k = Part(args_.k, rows, {kv_heads.begin * size, kv_heads.end * size}),
        .v = Part(args_.v, rows, {kv_heads.begin * value_size, kv_heads.end * value_size}),
        .kv_heads = kv_heads.size(),
        .group = group,
        .size = size,
        .value_size = value_size,
        .q = Read(D(), args_.q, {sequence.queries.begin, first_head * size, heads * size},
                  buffers.q),
        .scores = buffers.scores,
        .partials = Partial(chunk, first_head),
        .partial_stride = args_.partial_stride()};

    WithElements(part.k, 0, 0, [&]<class T>(const T*) HWY_ATTR {
      ScoreKeys<ScoreTag, T>(ScoreTag(), part, buffers.squares);
    });
    std::fill_n(part.partials, heads * part.partial_stride, 0.0f);
    for (size_t head = 0; head < heads; ++head)
      Weigh(part.scores + head * AttentionShape::kLoneKeyBlock, keys.size(),
            part.partials + head * part.partial_stride + value_size);
    WithElements(part.v, 0, 0,
                 [&]<class T>(const T*) HWY_ATTR { AddWeightedValues<D, T>(D(), part); });
  }

  // Turns products into unnormalised probabilities, and writes their maximum and their sum.
  void Weigh(float* scores, size_t keys, float* max_and_sum) const {
    const D d;
    SetScaled(d, args_.options.scale, scores, keys, scores);
    if (const float cap = args_.options.softcap; cap != 0) {
      ForLanes(d, keys, [=](auto lanes) HWY_ATTR {
        auto slope = hn::Zero(d);
        lanes.Store(Softcapped(d, cap, lanes.Load(scores), slope), scores);
      });
    }
    const Exponentials found = Exponentiate(d, scores, keys, scores, scores);
    std::fill(scores + keys, scores + RoundUp(keys, 4), 0.0f);
    max_and_sum[0] = found.max;
    max_and_sum[1] = static_cast<float>(found.sum);
  }

  void Merge(Range chunks, size_t head, float* total) const {
    const D d;
    const size_t size = args_.value_size();
    float max = kScoreFloor, sum = 0;
    for (size_t chunk = chunks.begin; chunk < chunks.end; ++chunk)
      max = std::max(max, Partial(chunk, head)[size]);
    std::fill_n(total, size, 0.0f);
    for (size_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      const float* partial = Partial(chunk, head);
      const float weight = hn::GetLane(Exp(d, hn::Set(d, partial[size] - max)));
      AddScaled(d, weight, partial, size, total);
      sum += weight * partial[size + 1];
    }
    // Bits are compared because -ffast-math may take a NaN for zero.
    const bool saw_nothing = std::bit_cast<uint32_t>(sum) == 0;
    SetScaled(d, saw_nothing ? 0 : 1 / sum, total, size, total);
    const size_t row = args_.sequence(shared_.chunks[chunks.begin].sequence).queries.begin;
    Write(d, total, Overwrite(args_.out), {row, head * size, size});
    if (!args_.log_sum_exp.empty())
      args_.log_sum_exp.Set(row, head, saw_nothing ? 0 : max + std::log(sum));
  }

  const AttentionArgs& args_;
  AttentionArgs::Shared shared_;
  size_t sequences_ = 0, chunks_ = 0;
};

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ATTENTION_LONE_QUERY_INL_H_
