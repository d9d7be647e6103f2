// Shares attention's backward pass among the workers, as AttentionSlice describes.

#if defined(CONTRAFLOW_SIMD_ATTENTION_ATTENTION_SLICES_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ATTENTION_ATTENTION_SLICES_INL_H_
#undef CONTRAFLOW_SIMD_ATTENTION_ATTENTION_SLICES_INL_H_
#else
#define CONTRAFLOW_SIMD_ATTENTION_ATTENTION_SLICES_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include "contraflow/simd/args/attention.h"
#include "contraflow/simd/attention/attention_vjp-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// The units of one sequence and KV head: its blocks of queries, last first, for each query head.
struct SequenceUnits {
  SequenceUnits(const AttentionShape& of, size_t index)
      : shape(of), sequence(of.sequence(index)), step(of.QueriesPerBlock(sequence)) {}

  size_t blocks() const { return DivideUp(sequence.queries.length, step); }
  size_t size() const { return blocks() * shape.group(); }

  QueryHead operator()(size_t kv_head, size_t unit) const {
    const size_t begin = (blocks() - 1 - unit / shape.group()) * step;
    return {shape,
            sequence,
            {begin, std::min(begin + step, sequence.queries.length)},
            kv_head * shape.group() + unit % shape.group()};
  }

  Range VisibleKeys(Range units) const {
    if (units.empty()) return {};
    return shape.VisibleKeys(
        sequence, {(*this)(0, units.end - 1).queries.begin, (*this)(0, units.begin).queries.end});
  }

  const AttentionShape& shape;
  Sequence sequence;
  size_t step;
};

// The slices that run together. A "run" is those among them of one sequence and KV head.
template <class D>
class SliceWave {
 public:
  SliceWave(Context& ctx, const AttentionVJPArgs& args, ScratchCursor scratch)
      : ctx_(ctx),
        args_(args),
        kernel_(AttentionKernel(ctx, args)),
        capacity_(args.WaveFloats(ctx.threads())),
        shared_(scratch, args, ctx.threads()) {}

  void Add(AttentionSlice slice) {
    const size_t floats = slice.keys.size() * args_.sum_stride();
    if (count_ == most_slices() || used_ + floats > capacity_) Finish();
    if (count_ == 0 || slice.first) shared_.run_starts[runs_++] = count_;
    slice.sums = shared_.sums + std::exchange(used_, used_ + floats);
    shared_.order[count_] = count_;
    shared_.slices[count_++] = slice;
  }

  void Finish() {
    const auto rank = [&](size_t i) {
      return std::pair(shared_.slices[i].keys.size() * shared_.slices[i].units.size(), ~i);
    };
    std::sort(shared_.order, shared_.order + count_,
              [&](size_t a, size_t b) { return rank(a) > rank(b); });
    ctx_.ParallelFor(count_, [&](size_t task, size_t worker) HWY_ATTR {
      Compute(shared_.slices[shared_.order[task]], WorkerScratch(ctx_, worker));
    });

    shared_.run_starts[runs_] = count_;
    const size_t parts = runs_ == 0 ? 0 : DivideUp(4 * ctx_.threads(), runs_);
    const size_t tasks = runs_ == count_ && AllWhole() ? 0 : runs_ * parts;
    ctx_.ParallelFor(tasks, [&](size_t task, size_t worker) HWY_ATTR {
      const std::span<const AttentionSlice> run(
          shared_.slices + shared_.run_starts[task / parts],
          shared_.slices + shared_.run_starts[task / parts + 1]);
      const size_t keys = args_.sequence(run[0].sequence).keys.length, part = task % parts;
      if (Whole(run[0])) return;
      ScratchCursor scratch = WorkerScratch(ctx_, worker);
      const AttentionVJPArgs::PerWorker buffers(scratch, args_);
      Reduce(run, {keys * part / parts, keys * (part + 1) / parts}, buffers.key_total);
    });
    std::swap(shared_.carried_in, shared_.carried_out);
    count_ = runs_ = used_ = 0;
  }

 private:
  size_t most_slices() const { return AttentionVJPArgs::SlicesPerWave(ctx_.threads()); }
  static bool Whole(const AttentionSlice& slice) { return slice.first && slice.last; }
  bool AllWhole() const { return std::all_of(shared_.slices, shared_.slices + count_, Whole); }

  void Compute(const AttentionSlice& slice, ScratchCursor scratch) const {
    std::fill_n(slice.sums, slice.keys.size() * args_.sum_stride(), 0.0f);
    const SequenceUnits units(args_, slice.sequence);
    const AttentionVJPArgs::PerWorker buffers(scratch, args_);
    kernel_.Visit([&](auto kernel) HWY_ATTR {
      for (size_t unit = slice.units.begin; unit < slice.units.end; ++unit)
        AttendBlockVJP<decltype(kernel)>(D(), args_, units(slice.kv_head, unit), slice, buffers);
    });
    if (Whole(slice)) Reduce({&slice, 1}, {0, units.sequence.keys.length}, buffers.key_total);
  }

  // Adds the run's sums in order, onto what earlier waves left. Where waves end changes no bit.
  void Reduce(std::span<const AttentionSlice> run, Range keys, float* buffer) const {
    const D d;
    const size_t stride = args_.sum_stride(), size = args_.head_size(),
                 value_size = args_.value_size();
    const size_t first_row = args_.sequence(run[0].sequence).keys.begin;
    for (size_t key = keys.begin; key < keys.end; ++key) {
      float* total = run.back().last ? buffer : shared_.carried_out + key * stride;
      if (run[0].first) {
        std::fill_n(total, stride, 0.0f);
      } else {
        Convert(d, shared_.carried_in + key * stride, stride, total);
      }
      for (const AttentionSlice& slice : run) {
        if (key >= slice.keys.begin && key < slice.keys.end)
          AddScaled(d, 1, slice.sums + (key - slice.keys.begin) * stride, stride, total);
      }
      if (!run.back().last) continue;
      const size_t row = first_row + key, head = run[0].kv_head;
      Commit(d, total, args_.dk, {row, head * size, size});
      Commit(d, total + args_.dv_offset(), args_.dv, {row, head * value_size, value_size});
    }
  }

  Context& ctx_;
  const AttentionVJPArgs& args_;
  ChosenKernel kernel_;
  size_t capacity_;
  AttentionVJPArgs::Shared shared_;
  size_t count_ = 0, runs_ = 0, used_ = 0;
};

template <class D>
void Run(D /*d*/, Context& ctx, const AttentionVJPArgs& args) {
  const AttentionOptions& options = args.options;
  CommitPadding(args.dq, options.segments);
  for (const AnyGradient& out : {args.dk, args.dv})
    CommitPadding(out, options.key_segments.empty() ? options.segments : options.key_segments);

  // Enough slices for a large machine, and beyond that as few as can be.
  constexpr size_t kEnoughSlices = 96, kLeastUnits = 3, kMostUnits = 16;
  size_t all_units = 0;
  for (size_t s = 0; s < args.sequences(); ++s)
    all_units += SequenceUnits(args, s).size() * args.kv_heads();

  SliceWave<D> wave(ctx, args, SharedScratch(ctx));
  for (size_t s = 0; s < args.sequences(); ++s) {
    const SequenceUnits units(args, s);
    // Short sequences are not worth splitting.
    const size_t least =
        units.sequence.keys.length <= AttentionShape::kMaxQueryBlock ? kMostUnits : kLeastUnits;
    const size_t slices = std::max<size_t>(
        DivideUp(units.size(), std::clamp(all_units / kEnoughSlices, least, kMostUnits)), 1);
    for (size_t kv_head = 0; kv_head < args.kv_heads(); ++kv_head) {
      for (size_t i = 0; i < slices; ++i) {
        const Range range = {units.size() * i / slices, units.size() * (i + 1) / slices};
        wave.Add({.sequence = s,
                  .kv_head = kv_head,
                  .units = range,
                  .keys = units.VisibleKeys(range),
                  .sums = nullptr,
                  .first = i == 0,
                  .last = i + 1 == slices});
      }
    }
  }
  wave.Finish();
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ATTENTION_ATTENTION_SLICES_INL_H_
