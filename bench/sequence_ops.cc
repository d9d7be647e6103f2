// The ops along sequences, as jobs.

#include <cstddef>
#include <string>
#include <vector>

#include "bench/operands.h"
#include "contraflow/ops/ops.h"

namespace bench {
namespace {

Passes Attention(Job& job) {
  const auto [length, heads, kv_heads, size] = job.shape<4>();
  const size_t value_size = job.number("value") != 0 ? job.number("value") : size;
  const Pair q = Activations(job, length, heads * size);
  const Pair out = Activations(job, length, heads * value_size);
  const Pair k = Activations(job, length, kv_heads * size);
  const Pair v = Activations(job, length, kv_heads * value_size);
  const AnyView saved = job.Floats(length, heads);
  const cf::AttentionOptions options = {.heads = heads,
                                        .causal = !job.has("full"),
                                        .window = job.number("window"),
                                        .softcap = job.has("softcap") ? kSoftcap : 0,
                                        .dropout = {job.has("dropout") ? 0.1f : 0}};
  return {
      [=, &job] { cf::Attention(job.ctx(), q.value, k.value, v.value, out.value, saved, options); },
      [=, &job] {
        cf::AttentionVJP(job.ctx(), q.value, k.value, v.value, out.value, saved, out.gradient,
                         Overwrite(q.gradient), Overwrite(k.gradient), Overwrite(v.gradient),
                         options);
      }};
}

// One query on a cache whose rows hold a key and a value, as a model's do. Its work is the reading.
Passes CachedAttention(Job& job) {
  const auto [length, heads, kv_heads, size] = job.shape<4>();
  const size_t width = kv_heads * size, layers = std::max<size_t>(job.number("layers"), 1);
  const AnyView caches = job.Values(layers * length, 2 * width);
  const AnyView q = job.Values(1, heads * size), out = job.Values(1, heads * size);
  job.figures()["flops"] = 0;
  job.figures()["bytes"] = static_cast<double>(caches.bytes());
  const cf::AttentionOptions options = {.heads = heads, .causal = true};
  return {[=, rows = length, &job] {
    for (size_t layer = 0; layer < layers; ++layer) {
      const AnyView cache = caches.Rows(layer * rows, rows);
      cf::Attention(job.ctx(), q, cache.Columns(0, width), cache.Columns(width, width), out,
                    options);
    }
  }};
}

Passes AdditivePooling(Job& job) {
  const auto [sequences, length, width] = job.shape<3>();
  const std::vector<cf::Segment> segments = cf::PackedSegments(std::vector(sequences, length));
  const Pair v = Weights(job, 1, width), keys = Activations(job, sequences * length, width);
  const Pair values = Activations(job, sequences * length, width);
  const Pair queries = Activations(job, sequences, width), y = Activations(job, sequences, width);
  const AnyView weights = job.Floats(1, sequences * length);
  return {[=, &job] {
            cf::AdditivePooling(job.ctx(), segments, v.value, keys.value, queries.value,
                                values.value, weights, y.value);
          },
          [=, &job] {
            cf::AdditivePoolingVJP(job.ctx(), segments, v.value, keys.value, queries.value,
                                   values.value, weights, y.gradient, Overwrite(v.gradient),
                                   Overwrite(keys.gradient), Overwrite(queries.gradient),
                                   Overwrite(values.gradient));
          }};
}

Passes CausalConvolution(Job& job) {
  const Pair w = Weights(job, 4, job.shape<2>()[1]), bias = Weights(job, 1, job.shape<2>()[1]);
  return Unary(
      [=](auto& ctx, auto x, auto y) { cf::CausalConvolution(ctx, w.value, bias.value, x, y); },
      [=](auto& ctx, auto x, auto, auto dy, auto dx) {
        cf::CausalConvolutionVJP(ctx, w.value, x, dy, Overwrite(w.gradient),
                                 Overwrite(bias.gradient), dx);
      })(job);
}

Passes RgLru(Job& job) {
  const Pair decay = Weights(job, 1, job.shape<2>()[1]), i = Activations(job), r = Activations(job);
  return Unary(
      [=](auto& ctx, auto x, auto h) { cf::RgLru(ctx, decay.value, x, i.value, r.value, h); },
      [=](auto& ctx, auto x, auto h, auto dh, auto dx) {
        cf::RgLruVJP(ctx, decay.value, x, i.value, r.value, h, dh, Overwrite(decay.gradient), dx,
                     Overwrite(i.gradient), Overwrite(r.gradient));
      })(job);
}

Passes GatedDeltaRule(Job& job) {
  const auto [length, heads, key_heads, size] = job.shape<4>();
  const Pair q = Activations(job, length, key_heads * size);
  const Pair k = Activations(job, length, key_heads * size);
  const Pair v = Activations(job, length, heads * size), y = Activations(job, length, heads * size);
  const Pair log_decay = Activations(job, length, heads), beta = Activations(job, length, heads);
  cf::LogSigmoid(job.ctx(), log_decay.value, log_decay.value);
  cf::Scale(job.ctx(), 0.1f, log_decay.value, log_decay.value);
  cf::Sigmoid(job.ctx(), beta.value, beta.value);
  const cf::GatedDeltaOptions options = {.key_heads = key_heads};
  return {[=, &job] {
            cf::GatedDeltaRule(job.ctx(), q.value, k.value, v.value, log_decay.value, beta.value,
                               y.value, options);
          },
          [=, &job] {
            cf::GatedDeltaRuleVJP(job.ctx(), q.value, k.value, v.value, log_decay.value, beta.value,
                                  y.gradient, Overwrite(q.gradient), Overwrite(k.gradient),
                                  Overwrite(v.gradient), Overwrite(log_decay.gradient),
                                  Overwrite(beta.gradient), options);
          }};
}

// `forward(ctx, segments, steps, pooled)` and `backward` of the same, where the last two are Pairs.
auto OverSegments(const auto& forward, const auto& backward) {
  return [=](Job& job) -> Passes {
    const auto [sequences, length, width] = job.shape<3>();
    const std::vector<cf::Segment> segments = cf::PackedSegments(std::vector(sequences, length));
    const Pair steps = Activations(job, sequences * length, width);
    const Pair pooled = Activations(job, sequences, width);
    return {[=, &job] { forward(job.ctx(), segments, steps, pooled); },
            [=, &job] { backward(job.ctx(), segments, steps, pooled); }};
  };
}

}  // namespace

std::vector<Op> SequenceOps() {
  const std::string pooled = "sequences x length x width", channels = "length x channels";
  return {
      {"Attention",
       "length x heads x KV heads x head size; full, window=N, value=SIZE, softcap, dropout",
       {"1024x4x1x64", "1024x4x1x64,bf16", "1024x4x1x64,window=256,softcap",
        "1024x4x1x96,value=64"},
       Attention},
      {"CachedAttention",
       "length x heads x KV heads x head size; layers=N",
       {"4000x9x3x64"},
       CachedAttention,
       false},
      {"CausalConvolution", channels, {"128x768"}, CausalConvolution},
      {"RgLru", channels, {"128x768"}, RgLru},
      {"GatedDeltaRule", "length x heads x key heads x head size", {"512x4x4x128"}, GatedDeltaRule},
      {"AdditivePooling", pooled, {"16x32x128"}, AdditivePooling},
      {"SegmentSum",
       pooled,
       {"16x32x128"},
       OverSegments([](auto& ctx, auto& segments, Pair x,
                       Pair y) { cf::SegmentSum(ctx, segments, x.value, y.value); },
                    [](auto& ctx, auto& segments, Pair x, Pair y) {
                      cf::SegmentSumVJP(ctx, segments, y.gradient, Overwrite(x.gradient));
                    })},
      {"SegmentMean",
       pooled,
       {"16x32x128"},
       OverSegments([](auto& ctx, auto& segments, Pair x,
                       Pair y) { cf::SegmentMean(ctx, segments, x.value, y.value); },
                    [](auto& ctx, auto& segments, Pair x, Pair y) {
                      cf::SegmentMeanVJP(ctx, segments, y.gradient, Overwrite(x.gradient));
                    })},
      {"SegmentMax",
       pooled,
       {"16x32x128"},
       OverSegments([](auto& ctx, auto& segments, Pair x,
                       Pair y) { cf::SegmentMax(ctx, segments, x.value, y.value); },
                    [](auto& ctx, auto& segments, Pair x, Pair y) {
                      cf::SegmentMaxVJP(ctx, segments, x.value, y.gradient, Overwrite(x.gradient));
                    })},
      {"BroadcastRows",
       pooled,
       {"16x32x128"},
       OverSegments([](auto& ctx, auto& segments, Pair y,
                       Pair x) { cf::BroadcastRows(ctx, segments, x.value, y.value); },
                    [](auto& ctx, auto& segments, Pair y, Pair x) {
                      cf::BroadcastRowsVJP(ctx, segments, y.gradient, Overwrite(x.gradient));
                    })},
  };
}

}  // namespace bench
