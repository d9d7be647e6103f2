// The optimizer's sweeps. All tensors are cut into equal chunks, which share one parallel region.

#if defined(CONTRAFLOW_SIMD_ROWS_OPTIMIZER_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_OPTIMIZER_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_OPTIMIZER_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_OPTIMIZER_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>

#include "contraflow/simd/args/optimizer.h"
#include "contraflow/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Calls `body(chunk, slot, elements)` in parallel.
template <class Body>
void ForChunks(Context& ctx, std::span<const UpdateSlot> slots, size_t* first_chunks,
               const Body& body) {
  first_chunks[0] = 0;
  for (size_t i = 0; i < slots.size(); ++i)
    first_chunks[i + 1] = first_chunks[i] + DivideUp(slots[i].gradient.size(), kSlotChunk);
  const size_t chunks = first_chunks[slots.size()];
  // Neighbouring chunks go to one worker, so that its streams through memory stay long.
  size_t run = std::clamp<size_t>(chunks / (16 * ctx.threads()), 1, 64);
  // A small network stays in one core's cache.
  size_t elements = 0;
  for (const UpdateSlot& slot : slots) elements += slot.gradient.size();
  if (elements <= 2 * kSlotChunk) run = chunks + 1;
  ctx.ParallelFor(DivideUp(chunks, run), [&](size_t task, size_t /*worker*/) HWY_ATTR {
    for (size_t chunk = task * run; chunk < std::min(chunks, (task + 1) * run); ++chunk) {
      const auto i = static_cast<size_t>(
          std::upper_bound(first_chunks, first_chunks + slots.size(), chunk) - first_chunks - 1);
      const size_t begin = (chunk - first_chunks[i]) * kSlotChunk;
      body(chunk, slots[i], Range{begin, std::min(begin + kSlotChunk, slots[i].gradient.size())});
    }
  });
}

template <class D>
void Run(D d, Context& ctx, const SquaredNormArgs& args) {
  ScratchCursor shared = SharedScratch(ctx);
  const SlotBuffers buffers(shared, args.slots);
  ForChunks(ctx, args.slots, buffers.first_chunks,
            [&](size_t chunk, const UpdateSlot& slot, Range range) HWY_ATTR {
              const float* g = slot.gradient.data() + range.begin;
              buffers.sums[chunk] = Dot(d, g, g, range.size());
            });
  *args.sum = std::accumulate(buffers.sums, buffers.sums + CountChunks(args.slots), 0.0);
}

template <class D>
void Run(D d, Context& ctx, const AdamWArgs& args) {
  ScratchCursor shared = SharedScratch(ctx);
  const SlotBuffers buffers(shared, args.slots);
  ForChunks(ctx, args.slots, buffers.first_chunks,
            [&](size_t /*chunk*/, const UpdateSlot& slot, Range range) HWY_ATTR {
              const float* gradient = slot.gradient.data() + range.begin;
              float* value = slot.value.data() + range.begin;
              float* first = slot.first_moment.data() + range.begin;
              float* second = slot.second_moment.data() + range.begin;
              const float rate = args.learning_rate * slot.learning_rate_multiplier;
              const float kept = 1 - rate * args.weight_decay * slot.decay_multiplier;
              ForLanes(d, range.size(), [=, a = args](auto lanes) HWY_ATTR {
                const auto g = hn::Mul(lanes.Load(gradient), hn::Set(d, a.gradient_scale));
                const auto m = hn::MulAdd(lanes.Load(first), hn::Set(d, a.beta1),
                                          hn::Mul(g, hn::Set(d, 1 - a.beta1)));
                const auto v = hn::MulAdd(lanes.Load(second), hn::Set(d, a.beta2),
                                          hn::Mul(hn::Mul(g, hn::Set(d, 1 - a.beta2)), g));
                const auto size = hn::MulAdd(SquareRoot(d, v), hn::Set(d, a.root_second_correction),
                                             hn::Set(d, a.epsilon));
                lanes.Store(hn::NegMulAdd(hn::Div(m, size), hn::Set(d, rate * a.first_correction),
                                          hn::Mul(lanes.Load(value), hn::Set(d, kept))),
                            value);
                lanes.Store(m, first);
                lanes.Store(v, second);
              });
            });
}

template <class D>
void Run(D d, Context& ctx, const SgdArgs& args) {
  ScratchCursor shared = SharedScratch(ctx);
  const SlotBuffers buffers(shared, args.slots);
  ForChunks(ctx, args.slots, buffers.first_chunks,
            [&](size_t /*chunk*/, const UpdateSlot& slot, Range range) HWY_ATTR {
              const float* gradient = slot.gradient.data() + range.begin;
              float* value = slot.value.data() + range.begin;
              float* velocity =
                  args.momentum != 0 ? slot.first_moment.data() + range.begin : nullptr;
              const float rate = args.learning_rate * slot.learning_rate_multiplier;
              const float decay = args.weight_decay * slot.decay_multiplier;
              ForLanes(d, range.size(), [=, a = args](auto lanes) HWY_ATTR {
                const auto w = lanes.Load(value);
                auto step = hn::MulAdd(w, hn::Set(d, decay),
                                       hn::Mul(lanes.Load(gradient), hn::Set(d, a.gradient_scale)));
                if (velocity != nullptr) {
                  step = hn::MulAdd(lanes.Load(velocity), hn::Set(d, a.momentum), step);
                  lanes.Store(step, velocity);
                }
                lanes.Store(hn::NegMulAdd(step, hn::Set(d, rate), w), value);
              });
            });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_OPTIMIZER_INL_H_
