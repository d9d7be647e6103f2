// The VJP of the gated delta rule. A task first walks forward, to find the state before each chunk
// and the chunk's updates, and then walks back with the gradient of the state.
//
// A step's decay acts on each path from an earlier step to this or a later one. Its gradient is
// summed over exactly those paths, so nothing cancels, however strong the decay.

#if defined(CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_VJP_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_VJP_INL_H_
#undef CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_VJP_INL_H_
#else
#define CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_VJP_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/gated_delta.h"
#include "contraflow/simd/sequences/gated_delta-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class D>
class DeltaBackward : GatedDeltaVJPArgs::Worker {
 public:
  DeltaBackward(const GatedDeltaVJPArgs& args, size_t key_head, ScratchCursor scratch)
      : Worker(scratch, args), args_(args), c_(args, chunk, key_head) {}

  void Run(Segment sequence) {
    const size_t chunks = DivideUp(sequence.length, GatedDeltaInputs::kChunk),
                 group = args_.group();
    std::fill(states[0], states[group * c_.key_size], 0.0f);
    for (size_t index = 0; index < chunks; ++index) {
      c_.LoadKeys(sequence, index);
      for (size_t member = 0; member < group; ++member) {
        c_.LoadGates(member);
        c_.FindUpdates(State(index, member), Updates(index, member));
        if (index + 1 < chunks)
          c_.Advance(State(index, member), Updates(index, member), State(index + 1, member));
      }
    }

    std::fill(dstates[0], dstates[group * c_.key_size], 0.0f);
    for (size_t index = chunks; index-- > 0;) {
      c_.LoadKeys(sequence, index);
      c_.LoadQueries();
      for (const ChunkMatrix& sums : {dq, dk, dqk, dkk}) std::fill(sums[0], sums[c_.size], 0.0f);
      for (size_t member = 0; member < group; ++member) {
        const ChunkMatrix dstate = dstates.From(member * c_.key_size);
        c_.LoadGates(member);
        c_.FindReads();
        ThroughUpdates(Updates(index, member), dstate);
        ThroughState(State(index, member));
        WithinChunk(Updates(index, member), ThroughDecayedState(State(index, member), dstate));
        if (index != 0) Retreat(dstate);
      }
      CommitQueriesAndKeys();
    }
  }

 private:
  ChunkMatrix State(size_t index, size_t member) const {
    return states.From((index * args_.group() + member) * c_.key_size);
  }
  ChunkMatrix Updates(size_t index, size_t member) const {
    return updates.From((index * args_.group() + member) * GatedDeltaInputs::kChunk);
  }

  // The gradient of beta (v - from_start k S), which the updates are solved for.
  const ChunkMatrix& dtargets() const { return c_.values; }

  // For `rows` rows as wide as the values.
  const ChunkMatrix& Transposed(const ChunkMatrix& matrix, size_t rows) const {
    TransposeFloats(D(), FloatRows(matrix.data, rows, c_.value_size, matrix.stride),
                    transposed.data, transposed.stride);
    return transposed;
  }

  // From dy and the gradient of the next state to dtargets and dv.
  HWY_NOINLINE void ThroughUpdates(const ChunkMatrix& own_updates,
                                   const ChunkMatrix& dstate) const {
    const D d;
    const size_t size = c_.size, key_size = c_.key_size, value_size = c_.value_size;
    for (size_t i = 0; i < size; ++i)
      SetScaled(d, args_.options.scale, Read(d, args_.dy, c_.OfValues(i), dy[i]), value_size,
                dy[i]);
    MultiplyInChunk(d, AsIs(own_updates), Transposed(dstate, key_size), through_state,
                    {size, value_size, key_size}, c_.ValuesIn(args_.x, c_.kThis));
    for (size_t i = 0; i < size; ++i) {
      dlog_after[i] = c_.to_end()[i] * Dot(d, through_state[i], c_.k[i], key_size);
      AddScaled(d, c_.to_end()[i], through_state[i], key_size, dk[i]);
    }

    MultiplyInChunk(d, AsIs(c_.k), dstate, dtargets(), {size, key_size, value_size},
                    c_.ValuesIn(args_.dv.view, c_.kThis));
    c_.ScaleRows(c_.to_end(), dtargets(), dtargets());
    MultiplyInChunk(d, Flipped(c_.reads), dy, dtargets(), {size, size, value_size, true});
    for (size_t i = size - 1; i-- > 0;) {
      Broadcasts later = Flipped(c_.overlaps.From(i + 1));
      later.data += i;
      MultiplyInChunk(d, later, dtargets().From(i + 1), dtargets().From(i),
                      {1, size - i - 1, value_size, /*add=*/true, /*scale=*/-1});
    }
    for (size_t i = 0; i < size; ++i) {
      dbeta[i] = Dot(d, dtargets()[i], Read(d, args_.x, c_.OfValues(i), c_.row), value_size);
      SetScaled(d, c_.beta[i], dtargets()[i], value_size, c_.row);
      Commit(d, c_.row, args_.dv, c_.OfValues(i));
    }
  }

  // What the queries and the keys have read from the state that the chunk began with.
  HWY_NOINLINE void ThroughState(const ChunkMatrix& state) const {
    const D d;
    const ChunkProduct product = {c_.size, c_.value_size, c_.key_size};
    const ChunkMatrix& columns = Transposed(state, c_.key_size);
    MultiplyInChunk(d, AsIs(dy), columns, through_state, product, c_.KeysIn(args_.k, c_.kPrevious));
    for (size_t i = 0; i < c_.size; ++i) {
      dlog_from_start[i] = c_.from_start[i] * Dot(d, through_state[i], c_.q[i], c_.key_size);
      AddScaled(d, c_.from_start[i], through_state[i], c_.key_size, dq[i]);
    }
    MultiplyInChunk(d, AsIs(dtargets()), columns, through_state, product,
                    c_.KeysIn(args_.q, c_.kPrevious));
    for (size_t i = 0; i < c_.size; ++i) {
      const float recalled = c_.from_start[i] * Dot(d, through_state[i], c_.k[i], c_.key_size);
      dbeta[i] -= recalled;
      dlog_from_start[i] -= c_.beta[i] * recalled;
      AddScaled(d, -c_.beta[i] * c_.from_start[i], through_state[i], c_.key_size, dk[i]);
    }
  }

  // The share of each log_decay's gradient that passes from the old state straight to the next.
  HWY_NOINLINE float ThroughDecayedState(const ChunkMatrix& state,
                                         const ChunkMatrix& dstate) const {
    const D d;
    std::fill_n(c_.row, c_.value_size, 0.0f);
    for (size_t i = 0; i < c_.key_size; ++i)
      AddProduct(d, state[i], dstate[i], c_.value_size, c_.row);
    return c_.from_start[c_.size - 1] *
           SumLanes(d, c_.value_size, [&](auto lanes) HWY_ATTR { return lanes.Load(c_.row); });
  }

  // From the pairs of steps to dqk, dkk and the gates. As it walks back, dlog_after[j] gathers the
  // paths from step j to the present step and beyond, and `from_state` those from before the chunk.
  HWY_NOINLINE void WithinChunk(const ChunkMatrix& own_updates, float from_state) const {
    const D d;
    const ChunkProduct product = {c_.size, c_.value_size, c_.size};
    const ChunkMatrix& columns = Transposed(own_updates, c_.size);
    MultiplyInChunk(d, AsIs(dy), columns, dreads, product);
    MultiplyInChunk(d, AsIs(dtargets()), columns, doverlaps,
                    {c_.size, c_.value_size, c_.size, /*add=*/false, /*scale=*/-1});
    for (size_t i = c_.size; i-- > 0;) {
      const auto beta = hn::Set(d, c_.beta[i]);
      auto to_beta = hn::Zero(d), to_decay = hn::Zero(d);
      ForLanes(d, i, [&](auto lanes) HWY_ATTR {
        const auto decay = lanes.Load(c_.decay[i]);
        const auto of_qk = hn::Mul(lanes.Load(dreads[i]), decay);
        const auto of_kk = hn::Mul(lanes.Load(doverlaps[i]), decay);
        const auto of_beta = hn::Mul(of_kk, lanes.Load(c_.kk[i]));
        const auto paths = hn::MulAdd(of_qk, lanes.Load(c_.qk[i]),
                                      hn::MulAdd(of_beta, beta, lanes.Load(dlog_after)));
        lanes.Store(hn::Add(of_qk, lanes.Load(dqk[i])), dqk[i]);
        lanes.Store(hn::MulAdd(of_kk, beta, lanes.Load(dkk[i])), dkk[i]);
        lanes.Store(paths, dlog_after);
        to_beta = hn::Add(to_beta, of_beta);
        to_decay = hn::Add(to_decay, lanes.Pad(paths));
      });
      dqk[i][i] += dreads[i][i];
      from_state += dlog_from_start[i];
      const float dlog_decay = from_state + hn::ReduceSum(d, to_decay);
      dbeta[i] += hn::ReduceSum(d, to_beta);
      Commit(d, &dlog_decay, args_.dlog_decay, c_.OfGates(i));
      Commit(d, &dbeta[i], args_.dbeta, c_.OfGates(i));
    }
  }

  // From the gradient of the next state to that of this one. It uses up dy and dtargets.
  void Retreat(const ChunkMatrix& dstate) const {
    const D d;
    const ChunkProduct product = {c_.key_size, c_.size, c_.value_size, /*add=*/true};
    c_.DecayState(dstate, dstate);
    c_.ScaleRows(c_.from_start, dy, dy);
    for (size_t i = 0; i < c_.size; ++i)
      SetScaled(d, -c_.beta[i] * c_.from_start[i], dtargets()[i], c_.value_size, dtargets()[i]);
    MultiplyInChunk(d, Flipped(c_.q), dy, dstate, product, c_.ValuesIn(args_.dy, c_.kPrevious));
    MultiplyInChunk(d, AsIs(c_.k_transposed), dtargets(), dstate, product);
  }

  void CommitQueriesAndKeys() const {
    const D d;
    const ChunkProduct product = {c_.size, c_.size, c_.key_size, /*add=*/true};
    MultiplyInChunk(d, AsIs(dqk), c_.k, dq, product, c_.KeysIn(args_.dq.view, c_.kThis));
    MultiplyInChunk(d, Flipped(dqk), c_.q, dk, product);
    MultiplyInChunk(d, AsIs(dkk), c_.k, dk, product, c_.KeysIn(args_.dk.view, c_.kThis));
    MultiplyInChunk(d, Flipped(dkk), c_.k, dk, product);
    CommitUnits(c_.q, c_.q_factors, dq, args_.dq);
    CommitUnits(c_.k, c_.k_factors, dk, args_.dk);
  }

  HWY_NOINLINE void CommitUnits(const ChunkMatrix& units, const float* factors,
                                const ChunkMatrix& dunits, const AnyGradient& out) const {
    const D d;
    const size_t size = c_.key_size;
    for (size_t i = 0; i < c_.size && out.wanted(); ++i) {
      if (args_.options.normalize) {
        AddScaled(d, -Dot(d, units[i], dunits[i], size), units[i], size, dunits[i]);
        SetScaled(d, factors[i], dunits[i], size, dunits[i]);
      }
      Write(d, dunits[i], out, c_.OfKeys(i));
    }
  }

  const GatedDeltaVJPArgs& args_;
  DeltaChunk<D> c_;
};

template <class D>
void Run(D /*d*/, Context& ctx, const GatedDeltaVJPArgs& args) {
  for (const AnyGradient& out : {args.dq, args.dk, args.dv, args.dlog_decay, args.dbeta})
    CommitPadding(out, args.segments);
  ForKeyHeads(ctx, args, [&](size_t s, size_t key_head, ScratchCursor scratch) HWY_ATTR {
    DeltaBackward<D>(args, key_head, scratch).Run(args.sequence(s));
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_SEQUENCES_GATED_DELTA_VJP_INL_H_
