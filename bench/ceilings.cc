// What the machine can do at best, on each SIMD target: multiply-adds that never leave the
// registers, and a plain loop over memory.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "bench/job.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/ceilings.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#ifndef CONTRAFLOW_BENCH_STREAMS_
#define CONTRAFLOW_BENCH_STREAMS_
namespace bench {

struct Streams {
  std::vector<const float*> read;
  std::vector<float*> written;
  std::vector<float*> updated;  // both
};

}  // namespace bench
#endif

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;

// Enough independent sums to hide the latency, and few enough to stay in registers.
constexpr size_t kSums = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 12 : 24;
constexpr size_t kRepeats = 8192;
constexpr bool kHasInt8Dot = (HWY_TARGET & cf::detail::kInt8DotTargets) != 0;

// These return their flops. `value` is unknown to the compiler and takes the result, so that
// nothing folds away.
template <class... Sums>
HWY_INLINE size_t RepeatMulAdd(float& value, Sums... sums) {
  const auto half = hn::Set(Tag(), value);
  for (size_t i = 0; i < kRepeats; ++i) ((sums = hn::MulAdd(sums, half, half)), ...);
  value = (hn::ReduceSum(Tag(), sums) + ...);
  return 2 * kRepeats * sizeof...(sums) * hn::Lanes(Tag());
}

// Without a bf16 dot product, bf16 is widened and its peak is that of f32. The same holds on
// AVX3_SPR, where the dot product has only half that rate.
template <class... Sums>
HWY_INLINE size_t RepeatDot(float& value, Sums... sums) {
#if HWY_NATIVE_DOT_BF16 && HWY_TARGET != HWY_AVX3_SPR
  const auto half = hn::Set(Tag(), value);
  const auto pairs = hn::ReorderDemote2To(hn::Repartition<hwy::bfloat16_t, Tag>(), half, half);
  auto unused = hn::Zero(Tag());
  for (size_t i = 0; i < kRepeats; ++i) {
    ((sums = hn::ReorderWidenMulAccumulate(Tag(), pairs, pairs, sums, unused)), ...);
  }
  value = (hn::ReduceSum(Tag(), sums) + ...);
  return 4 * kRepeats * sizeof...(sums) * hn::Lanes(Tag());
#else
  return RepeatMulAdd(value, sums...);
#endif
}

// Without a dot product of bytes, int8 multiplies pairs of 16 bits and adds their sums. There each
// sum is also an operand, or the compiler would multiply only once.
template <class Sum>
HWY_INLINE Sum AddIntegerProducts(Sum sum, [[maybe_unused]] Sum operand) {
  const hn::RebindToSigned<Tag> di;
#if HWY_TARGET == HWY_SCALAR
  return hn::MulAdd(sum, operand, hn::Set(di, 1));
#else
  if constexpr (kHasInt8Dot) {
    const hn::Repartition<std::conditional_t<HWY_ARCH_X86, uint8_t, int8_t>, Tag> first;
    return hn::SumOfMulQuadAccumulate(di, hn::BitCast(first, operand),
                                      hn::BitCast(hn::Repartition<int8_t, Tag>(), operand), sum);
  } else {
    const hn::Repartition<int16_t, Tag> pairs;
    return hn::Add(
        sum, hn::WidenMulPairwiseAdd(di, hn::BitCast(pairs, sum), hn::BitCast(pairs, operand)));
  }
#endif
}

template <class... Sums>
HWY_INLINE size_t RepeatInt8(float& value, Sums... sums) {
  const hn::RebindToSigned<Tag> di;
  const auto operand = hn::BitCast(di, hn::Set(Tag(), value));
  const volatile size_t repeats = kRepeats;  // with a known count, GCC copies the sums about
  for (size_t i = 0, end = repeats; i < end; ++i) ((sums = AddIntegerProducts(sums, operand)), ...);
  value = (hn::ReduceSum(Tag(), hn::ConvertTo(Tag(), sums)) + ...);
  const size_t per_lane = kHasInt8Dot ? 4 : HWY_TARGET == HWY_SCALAR ? 1 : 2;
  return 2 * per_lane * kRepeats * sizeof...(sums) * hn::Lanes(Tag());
}

// As in the library's tile, GCC would spill the integer sums.
template <size_t... kIndex>
#if HWY_COMPILER_GCC_ACTUAL
__attribute__((optimize("no-tree-pre")))
#endif
HWY_NOINLINE size_t
Repeat(cf::Precision precision, float& value, std::index_sequence<kIndex...> /*sums*/) {
  switch (precision) {
    case cf::Precision::kF32:
      return RepeatMulAdd(value, hn::Set(Tag(), value + kIndex)...);
    case cf::Precision::kBF16:
      return RepeatDot(value, hn::Set(Tag(), value + kIndex)...);
    case cf::Precision::kInt8:
      return RepeatInt8(value, hn::Set(hn::RebindToSigned<Tag>(), kIndex)...);
  }
  return 0;
}

size_t MultiplyInRegisters(cf::Precision precision, float& value) {
  return Repeat(precision, value, std::make_index_sequence<kSums>());
}

float MoveBytes(const Streams& streams, size_t begin, size_t end) {
  auto bits = hn::Zero(Tag());
  for (size_t i = begin; i + hn::Lanes(Tag()) <= end; i += hn::Lanes(Tag())) {
    auto v = hn::Zero(Tag());
    for (const float* in : streams.read) v = hn::Add(v, hn::Load(Tag(), in + i));
    for (float* out : streams.written) hn::Store(v, Tag(), out + i);
    for (float* both : streams.updated) {
      hn::Store(hn::Sub(v, hn::Load(Tag(), both + i)), Tag(), both + i);
    }
    bits = hn::Or(bits, v);
  }
  return hn::ReduceSum(Tag(), bits);
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {
namespace {

HWY_EXPORT(MultiplyInRegisters);
HWY_EXPORT(MoveBytes);

size_t TargetIndex(cf::Context& ctx) {
  hwy::ChosenTarget chosen;
  chosen.Update(StateOf(ctx).target);
  return chosen.GetIndex();
}

// The shape is the number of tasks.
Passes Peak(Job& job) {
  const size_t tasks = job.shape<1>()[0];
  const auto task = [multiply = HWY_DISPATCH_TABLE(MultiplyInRegisters)[TargetIndex(job.ctx())],
                     precision = job.precision()](size_t /*task*/, size_t /*worker*/) {
    float value = 0.5f;
    return multiply(precision, value);
  };
  job.figures()["flops"] = static_cast<double>(tasks * task(0, 0));
  return {[=, &ctx = job.ctx()] { ctx.ParallelFor(tasks, task); }};
}

// The options count the matrices that it `reads`, `writes` and `updates`.
Passes PlainLoop(Job& job) {
  constexpr size_t kChunk = 65536;
  const size_t size = job.shape<2>()[0] * job.shape<2>()[1];
  const auto add = [&](auto& list, const char* option) {
    while (list.size() < job.number(option)) list.push_back(job.Floats(1, size).As<float>().data());
    return list.size();
  };
  Streams streams;
  const size_t passes = add(streams.read, "reads") + add(streams.written, "writes") +
                        2 * add(streams.updated, "updates");
  job.figures()["bytes"] = static_cast<double>(passes * size * sizeof(float));
  const auto move = HWY_DISPATCH_TABLE(MoveBytes)[TargetIndex(job.ctx())];
  return {[=, &ctx = job.ctx()] {
    ctx.ParallelFor(cf::detail::DivideUp(size, kChunk), [&](size_t task, size_t /*worker*/) {
      move(streams, task * kChunk, std::min(size, (task + 1) * kChunk));
    });
  }};
}

}  // namespace

std::vector<Op> Ceilings() {
  return {{"Peak", "tasks", {"64", "64,bf16", "64,int8"}, Peak, false},
          {"PlainLoop",
           "rows x columns; reads=N, writes=N, updates=N",
           {"32768x1024,reads=1,writes=1"},
           PlainLoop,
           false}};
}

}  // namespace bench
#endif
