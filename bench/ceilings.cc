// What the machine can do at best, on each SIMD target: multiply-adds that never leave the
// registers, and a plain loop over memory.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "bench/job.h"
#include "contraflow/simd/args/peak.h"
#include "contraflow/simd/launch.h"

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

HWY_EXPORT(MoveBytes);

size_t TargetIndex(cf::Context& ctx) {
  hwy::ChosenTarget chosen;
  chosen.Update(StateOf(ctx).target);
  return chosen.GetIndex();
}

// The shape is the number of tasks.
Passes Peak(Job& job) {
  const cf::detail::PeakArgs args = {{}, job.precision(), job.shape<1>()[0], &job.Keep<double>()};
  return {[=, &ctx = job.ctx()] { Launch(ctx, "Peak", args); }};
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
