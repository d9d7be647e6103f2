// The gated delta rule, a chunk of steps at a time, so that all its work is in products. For a
// chunk that begins with the state S, where `decay[i][j]` is what is left at step i of a write at
// step j:
//
//   overlaps = beta (k k' * decay), below the diagonal      reads = q k' * decay
//   (1 + overlaps) updates = beta (v - from_start k S)
//   y = from_start q S + reads updates
//   S <- from_start[last] S + k' (decay[last] updates)
//
// Decays are multiplied up step by step. Differences of summed logarithms would lose the small ones
// after a large one. A task takes one head of keys through one sequence.

#if defined(CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_INL_H_
#undef CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_INL_H_
#else
#define CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/gated_delta.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/products/f32_kernel-inl.h"
#include "contraflow/simd/products/tile-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

inline Broadcasts AsIs(const ChunkMatrix& a) { return {a.data, a.stride, 1}; }
inline Broadcasts Flipped(const ChunkMatrix& a) { return {a.data, 1, a.stride}; }

struct ChunkProduct {
  size_t rows, depth, cols;
  bool add = false;  // to what is there
  float scale = 1;
};

// out (+)= scale a b. The state is never rounded, so this is f32 whatever the operands were.
// `soon` is fetched meanwhile, since no hardware prefetcher follows the columns of one head.
template <class D>
HWY_NOINLINE void MultiplyInChunk(D d, Broadcasts a, const ChunkMatrix& b, const ChunkMatrix& out,
                                  const ChunkProduct& product, const AnyConstView& soon = {}) {
  MultiplyAndFetch<F32Kernel>(
      d,
      {.a = a,
       .b = {.data = b.data, .depth_step = b.stride, .panel_step = PanelWidth<F32Kernel>(d)},
       .rows = product.rows,
       .cols = product.cols,
       .words = product.depth,
       .out = FloatRows(out.data, product.rows, product.cols, out.stride),
       .start = product.add ? out.data : nullptr,
       .start_stride = out.stride,
       .scale = product.scale},
      soon);
}

// One chunk of one head of keys, and of one of its heads of values at a time.
template <class D>
class DeltaChunk : public GatedDeltaInputs::ChunkBuffers {
 public:
  DeltaChunk(const GatedDeltaInputs& args, const ChunkBuffers& buffers, size_t key_head)
      : ChunkBuffers(buffers),
        key_size(args.key_size()),
        value_size(args.value_size()),
        args_(args),
        key_head_(key_head) {}

  // Moves to a chunk of `sequence`.
  void LoadKeys(Segment sequence, size_t chunk) {
    constexpr size_t kChunk = GatedDeltaInputs::kChunk;
    sequence_ = sequence;
    first_row_ = sequence.begin + chunk * kChunk;
    size = std::min(kChunk, sequence.end() - first_row_);
    LoadUnits(args_.k, k, k_factors);
    TransposeFloats(D(), FloatRows(k.data, size, key_size, k.stride), k_transposed.data,
                    k_transposed.stride);
    MultiplyInChunk(D(), AsIs(k), k_transposed, kk, {size, key_size, size});
  }

  void LoadQueries() const {
    LoadUnits(args_.q, q, q_factors);
    MultiplyInChunk(D(), AsIs(q), k_transposed, qk, {size, key_size, size});
  }

  // Moves to one of the heads of values that share these keys.
  HWY_NOINLINE void LoadGates(size_t member) {
    const D d;
    head_ = key_head_ * args_.group() + member;
    for (size_t i = 0; i < size; ++i) {
      beta[i] = args_.beta.Get(first_row_ + i, head_);
      from_start[i] = args_.log_decay.Get(first_row_ + i, head_);
    }
    ForLanes(d, size,
             [&](auto lanes) HWY_ATTR { lanes.Store(Exp(d, lanes.Load(from_start)), from_start); });
    ForLanes(d, size, [&](auto lanes) HWY_ATTR {
      const auto steps = hn::Iota(d, static_cast<float>(lanes.at));
      auto left = hn::Zero(d);
      for (size_t i = 0; i < size; ++i) {
        const auto is_now = hn::Eq(steps, hn::Set(d, static_cast<float>(i)));
        left = hn::IfThenElse(is_now, hn::Set(d, 1), hn::Mul(left, hn::Set(d, from_start[i])));
        lanes.Store(left, decay[i]);
        lanes.Store(hn::Mul(hn::Mul(left, hn::Set(d, beta[i])), lanes.Load(kk[i])), overlaps[i]);
      }
    });
    for (size_t i = 1; i < size; ++i) from_start[i] *= from_start[i - 1];
  }

  // After LoadQueries and LoadGates.
  void FindReads() const {
    for (size_t i = 0; i < size; ++i) {
      ForLanes(D(), size, [&](auto lanes) HWY_ATTR {
        lanes.Store(hn::Mul(lanes.Load(qk[i]), lanes.Load(decay[i])), reads[i]);
      });
    }
  }

  // Substitution stays accurate with repeated keys, where a series for the inverse would not.
  HWY_NOINLINE void FindUpdates(const ChunkMatrix& state, const ChunkMatrix& updates) const {
    const D d;
    MultiplyInChunk(d, AsIs(k), state, updates, {size, key_size, value_size},
                    ValuesIn(args_.x, kThis));
    for (size_t i = 0; i < size; ++i) {
      const float* v = Read(d, args_.x, OfValues(i), row);
      const float left = from_start[i], strength = beta[i];
      float* update = updates[i];
      ForLanes(d, value_size, [=](auto lanes) HWY_ATTR {
        const auto error = hn::NegMulAdd(hn::Set(d, left), lanes.Load(update), lanes.Load(v));
        lanes.Store(hn::Mul(hn::Set(d, strength), error), update);
      });
    }
    for (size_t i = 1; i < size; ++i) {
      MultiplyInChunk(d, AsIs(overlaps.From(i)), updates, updates.From(i),
                      {1, i, value_size, /*add=*/true, /*scale=*/-1});
    }
  }

  // `next` may be `state`.
  void Advance(const ChunkMatrix& state, const ChunkMatrix& updates,
               const ChunkMatrix& next) const {
    ScaleRows(to_end(), updates, values);
    DecayState(state, next);
    MultiplyInChunk(D(), AsIs(k_transposed), values, next, {key_size, size, value_size, true},
                    KeysIn(args_.k, kNext));
  }

  // Both are for matrices as wide as the values.
  void ScaleRows(const float* factors, const ChunkMatrix& from, const ChunkMatrix& to) const {
    for (size_t i = 0; i < size; ++i) SetScaled(D(), factors[i], from[i], value_size, to[i]);
  }
  void DecayState(const ChunkMatrix& from, const ChunkMatrix& to) const {
    for (size_t i = 0; i < key_size; ++i)
      SetScaled(D(), from_start[size - 1], from[i], value_size, to[i]);
  }

  const float* to_end() const { return decay[size - 1]; }

  // What a chunk has of an argument.
  enum Which : uint8_t { kPrevious, kThis, kNext };
  AnyConstView KeysIn(AnyConstView all, Which chunk) const { return PartOf(all, chunk, OfKeys(0)); }
  AnyConstView ValuesIn(AnyConstView all, Which chunk) const {
    return PartOf(all, chunk, OfValues(0));
  }

  // Where a step lies in the op's arguments.
  Piece OfKeys(size_t i) const { return {first_row_ + i, key_head_ * key_size, key_size}; }
  Piece OfValues(size_t i) const { return {first_row_ + i, head_ * value_size, value_size}; }
  Piece OfGates(size_t i) const { return {first_row_ + i, head_, 1}; }

  size_t key_size, value_size;
  size_t size = 0;  // in steps

 private:
  AnyConstView PartOf(AnyConstView all, Which chunk, Piece head) const {
    constexpr size_t kChunk = GatedDeltaInputs::kChunk;
    const size_t end = first_row_ + chunk * kChunk;
    if (all.empty() || end == sequence_.begin || end - kChunk >= sequence_.end()) return {};
    return Part(all, {end - kChunk, std::min(end, sequence_.end())},
                {head.col, head.col + head.size});
  }

  HWY_NOINLINE void LoadUnits(const AnyConstView& all, const ChunkMatrix& to,
                              float* factors) const {
    const D d;
    for (size_t i = 0; i < size; ++i) Widen(d, all, OfKeys(i), to[i]);
    if (!args_.options.normalize) return;
    for (size_t i = 0; i < size; ++i) factors[i] = Dot(d, to[i], to[i], key_size);
    ForLanes(d, size, [&](auto lanes) HWY_ATTR {
      const auto squares = hn::Add(lanes.Load(factors), hn::Set(d, args_.options.epsilon));
      lanes.Store(hn::Div(hn::Set(d, 1), SquareRoot(d, squares)), factors);
    });
    for (size_t i = 0; i < size; ++i) SetScaled(d, factors[i], to[i], key_size, to[i]);
  }

  const GatedDeltaInputs& args_;
  size_t key_head_;
  Segment sequence_;
  size_t first_row_ = 0, head_ = 0;
};

// Calls `body(sequence, head of keys, worker's scratch)` in parallel, for sequences that have rows.
template <class Body>
void ForKeyHeads(Context& ctx, const GatedDeltaInputs& args, const Body& body) {
  const size_t heads = args.options.key_heads;
  ctx.ParallelFor(args.sequences() * heads, [&](size_t task, size_t worker) HWY_ATTR {
    if (args.sequence(task / heads).length != 0)
      body(task / heads, task % heads, WorkerScratch(ctx, worker));
  });
}

template <class D>
void Run(D d, Context& ctx, const GatedDeltaArgs& args) {
  CommitPadding(Overwrite(args.y), args.segments);
  const size_t key_size = args.key_size(), value_size = args.value_size();
  const size_t state_rows = args.group() * key_size;
  const bool carried = !args.state.lengths.empty();
  ForKeyHeads(ctx, args, [&](size_t s, size_t key_head, ScratchCursor scratch) HWY_ATTR {
    const GatedDeltaArgs::Worker w(scratch, args);
    const auto carried_row = [&](size_t row) HWY_ATTR {
      return args.state.values.data() + s * args.state.values.stride() +
             (key_head * state_rows + row) * value_size;
    };
    if (carried && args.state.lengths[s] != 0) {
      for (size_t i = 0; i < state_rows; ++i) Convert(d, carried_row(i), value_size, w.states[i]);
    } else {
      std::fill(w.states[0], w.states[state_rows], 0.0f);
    }

    DeltaChunk<D> c(args, w.chunk, key_head);
    for (size_t chunk = 0; chunk * args.kChunk < args.sequence(s).length; ++chunk) {
      c.LoadKeys(args.sequence(s), chunk);
      c.LoadQueries();
      for (size_t member = 0; member < args.group(); ++member) {
        const ChunkMatrix state = w.states.From(member * key_size), y = c.values;
        const float scale = args.options.scale;
        c.LoadGates(member);
        c.FindReads();
        c.FindUpdates(state, w.updates);
        MultiplyInChunk(d, AsIs(c.q), state, y, {c.size, key_size, value_size, false, scale},
                        c.KeysIn(args.q, c.kNext));
        c.ScaleRows(c.from_start, y, y);
        MultiplyInChunk(d, AsIs(c.reads), w.updates, y, {c.size, c.size, value_size, true, scale},
                        c.ValuesIn(args.y, c.kThis));
        for (size_t i = 0; i < c.size; ++i) Write(d, y[i], Overwrite(args.y), c.OfValues(i));
        c.Advance(state, w.updates, state);
      }
    }

    for (size_t i = 0; carried && i < state_rows; ++i)
      Convert(d, w.states[i], value_size, carried_row(i));
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_INL_H_
