// Every op of the library as a job: its tensors, its forward pass and its VJP.

#include "contraflow/ops/ops.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "bench/job.h"
#include "contraflow/core/tensor.h"

namespace bench {
namespace {

using cf::AnyView;
using cf::kSkip;
using cf::Overwrite;

constexpr size_t kHeadSize = 64;
constexpr float kSoftcap = 30;

std::span<float> Flat(AnyView view) { return {view.As<float>().data(), view.size()}; }

cf::View<float, cf::kDynamic, cf::kDynamic, cf::kDynamic> Stack(AnyView view, size_t items) {
  return {Flat(view).data(), {items, view.rows() / items, view.cols()}, view.cols()};
}

// A matrix and its gradient.
struct Pair {
  AnyView value;
  AnyView gradient;
};

Pair Activations(Job& job, size_t rows, size_t cols) {
  return {job.Values(rows, cols), job.Values(rows, cols)};
}
Pair Activations(Job& job) { return Activations(job, job.shape<2>()[0], job.shape<2>()[1]); }
Pair Weights(Job& job, size_t rows, size_t cols) {
  return {job.Values(rows, cols), job.Floats(rows, cols)};
}

// tokens x in x out. The options `dx` and `dw` leave the VJP that one product.
Passes MatMul(Job& job) {
  const auto [tokens, in, out] = job.shape<3>();
  const Pair w = Weights(job, out, in), x = Activations(job, tokens, in);
  const Pair y = Activations(job, tokens, out);
  if (job.has("denormal")) std::fill_n(Flat(y.gradient).data(), tokens * out, 1e-40f);
  const cf::AnyGradient dw = job.has("dx") ? kSkip : Overwrite(w.gradient);
  const cf::AnyGradient dx = job.has("dw") ? kSkip : Overwrite(x.gradient);
  return {[=, &job] { cf::MatMul(job.ctx(), w.value, x.value, y.value, job.precision()); },
          [=, &job] {
            cf::MatMulVJP(job.ctx(), w.value, x.value, y.gradient, dw, dx, job.precision());
          }};
}

// tokens x heads x in x out
Passes MultiHeadMatMul(Job& job) {
  const auto [tokens, heads, in, out] = job.shape<4>();
  const Pair w = Weights(job, heads * out, in), x = Activations(job, tokens, heads * in);
  const Pair y = Activations(job, tokens, out);
  const auto stack = Stack(w.value, heads);
  return {[=, &job] { cf::MultiHeadMatMul(job.ctx(), stack, x.value, y.value); },
          [=, &job] {
            cf::MultiHeadMatMulVJP(job.ctx(), stack, x.value, y.gradient, Overwrite(w.gradient),
                                   Overwrite(x.gradient));
          }};
}

Passes BlockDiagonalMatMul(Job& job) {
  const auto [tokens, heads, in, out] = job.shape<4>();
  const Pair w = Weights(job, heads * out, in), x = Activations(job, tokens, heads * in);
  const Pair y = Activations(job, tokens, heads * out);
  const auto stack = Stack(w.value, heads);
  return {[=, &job] { cf::BlockDiagonalMatMul(job.ctx(), stack, {}, x.value, y.value); },
          [=, &job] {
            cf::BlockDiagonalMatMulVJP(job.ctx(), stack, x.value, y.gradient, Overwrite(w.gradient),
                                       kSkip, Overwrite(x.gradient));
          }};
}

// items x m x k x n
Passes BatchedMatMul(Job& job) {
  const auto [items, m, k, n] = job.shape<4>();
  const Pair a = Activations(job, items * m, k), b = Activations(job, items * k, n);
  const Pair y = Activations(job, items * m, n);
  const auto stack = [count = items](AnyView view) { return Stack(view, count); };
  return {[=, &job] {
            cf::BatchedMatMul(job.ctx(), 1, stack(a.value), stack(b.value), stack(y.value));
          },
          [=, &job] {
            cf::BatchedMatMulVJP(job.ctx(), 1, stack(a.value), stack(b.value), stack(y.gradient),
                                 Overwrite(a.gradient), Overwrite(b.gradient));
          }};
}

// length x heads x KV heads x head size, causal
Passes Attention(Job& job) {
  const auto [length, heads, kv_heads, size] = job.shape<4>();
  const Pair q = Activations(job, length, heads * size),
             out = Activations(job, length, heads * size);
  const Pair k = Activations(job, length, kv_heads * size);
  const Pair v = Activations(job, length, kv_heads * size);
  const AnyView saved = job.Floats(length, heads);
  const cf::AttentionOptions options = {.heads = heads,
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

// tokens x hidden x vocabulary
Passes HeadLoss(Job& job) {
  const auto [tokens, hidden, vocabulary] = job.shape<3>();
  const Pair w = Weights(job, vocabulary, hidden), x = Activations(job, tokens, hidden);
  const auto targets = job.Tokens(tokens, vocabulary);
  return {[=, &job] { cf::HeadLoss(job.ctx(), w.value, x.value, targets); },
          [=, &job] {
            cf::HeadLossVJP(job.ctx(), w.value, x.value, targets, Overwrite(w.gradient),
                            Overwrite(x.gradient));
          }};
}

// The same shape. The VJP's time includes the op, whose logits it may use.
Passes TokenLosses(Job& job) {
  const auto [tokens, hidden, vocabulary] = job.shape<3>();
  const Pair w = Weights(job, vocabulary, hidden), x = Activations(job, tokens, hidden);
  const auto targets = job.Tokens(tokens, vocabulary);
  const std::span<float> losses = Flat(job.Floats(1, tokens)),
                         dlosses = Flat(job.Floats(1, tokens));
  const auto forward = [=, &job] {
    return cf::TokenLosses(job.ctx(), {.w = w.value}, x.value, targets, losses);
  };
  return {forward, [=, &job] {
            cf::TokenLossesVJP(job.ctx(), forward(), dlosses, {.dw = Overwrite(w.gradient)},
                               Overwrite(x.gradient));
          }};
}

// The same shape, with a softcap.
Passes HeadLogits(Job& job) {
  const auto [tokens, hidden, vocabulary] = job.shape<3>();
  const Pair w = Weights(job, vocabulary, hidden), x = Activations(job, tokens, hidden);
  const Pair logits = Activations(job, tokens, vocabulary);
  const cf::OutputHead head = {.w = w.value, .softcap = kSoftcap};
  return {[=, &job] { cf::HeadLogits(job.ctx(), head, x.value, logits.value); },
          [=, &job] {
            cf::HeadLogitsVJP(job.ctx(), head, x.value, logits.value, logits.gradient,
                              {.dw = Overwrite(w.gradient)}, Overwrite(x.gradient));
          }};
}

// sequences x length x width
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

// The shape of all the rest is rows x columns.

// `forward(ctx, x, y)` and `backward(ctx, x, y, dy, dx)`.
auto Unary(const auto& forward, const auto& backward) {
  return [=](Job& job) -> Passes {
    const Pair x = Activations(job), y = Activations(job);
    return {
        [=, &job] { forward(job.ctx(), x.value, y.value); },
        [=, &job] { backward(job.ctx(), x.value, y.value, y.gradient, Overwrite(x.gradient)); }};
  };
}

// `forward(ctx, a, b, y)` and `backward(ctx, a, b, dy, da, db)`.
auto Binary(const auto& forward, const auto& backward) {
  return [=](Job& job) -> Passes {
    const Pair a = Activations(job), b = Activations(job), y = Activations(job);
    return {[=, &job] { forward(job.ctx(), a.value, b.value, y.value); },
            [=, &job] {
              backward(job.ctx(), a.value, b.value, y.gradient, Overwrite(a.gradient),
                       Overwrite(b.gradient));
            }};
  };
}

auto Activate(cf::Activation f) {
  return Unary(
      [f](auto& ctx, auto x, auto y) { cf::Activate(ctx, f, x, y); },
      [f](auto& ctx, auto x, auto, auto dy, auto dx) { cf::ActivateVJP(ctx, f, x, dy, dx); });
}

auto GatedActivate(cf::Activation f) {
  return Binary([f](auto& ctx, auto... views) { cf::GatedActivate(ctx, f, views...); },
                [f](auto& ctx, auto... views) { cf::GatedActivateVJP(ctx, f, views...); });
}

Passes RMSNorm(Job& job) {
  const Pair w = Weights(job, 1, job.shape<2>()[1]);
  return Unary([=](auto& ctx, auto x, auto y) { cf::RMSNorm(ctx, w.value, x, y); },
               [=](auto& ctx, auto x, auto, auto dy, auto dx) {
                 cf::RMSNormVJP(ctx, w.value, x, dy, Overwrite(w.gradient), dx);
               })(job);
}

Passes LayerNorm(Job& job) {
  const auto [rows, cols] = job.shape<2>();
  const Pair gain = Weights(job, 1, cols), bias = Weights(job, 1, cols);
  const AnyView mean = job.Floats(1, rows), scale = job.Floats(1, rows);
  return Unary([=](auto& ctx, auto x,
                   auto y) { cf::LayerNorm(ctx, gain.value, bias.value, x, y, mean, scale); },
               [=](auto& ctx, auto x, auto, auto dy, auto dx) {
                 cf::LayerNormVJP(ctx, gain.value, x, mean, scale, dy, Overwrite(gain.gradient),
                                  Overwrite(bias.gradient), dx);
               })(job);
}

Passes Rope(Job& job) {
  std::vector<int32_t> positions(job.shape<2>()[0]);
  std::iota(positions.begin(), positions.end(), 0);
  const cf::RopeOptions options = {.head_size = kHeadSize};
  return Unary([=](auto& ctx, auto x, auto y) { cf::Rope(ctx, positions, x, y, options); },
               [=](auto& ctx, auto, auto, auto dy, auto dx) {
                 cf::RopeVJP(ctx, positions, dy, dx, options);
               })(job);
}

Passes CrossEntropy(Job& job) {
  const Pair x = Activations(job);
  const auto targets = job.Tokens(x.value.rows(), x.value.cols());
  return {[=, &job] { cf::CrossEntropy(job.ctx(), x.value, targets); },
          [=, &job] { cf::CrossEntropyVJP(job.ctx(), x.value, targets, Overwrite(x.gradient)); }};
}

// The table has as many rows as there are tokens.
Passes Embedding(Job& job) {
  const auto [rows, cols] = job.shape<2>();
  const Pair table = Weights(job, rows, cols), y = Activations(job);
  const auto tokens = job.Tokens(rows, rows);
  return {[=, &job] { cf::Embedding(job.ctx(), table.value, tokens, y.value); },
          [=, &job] {
            cf::EmbeddingVJP(job.ctx(), tokens, y.gradient, cf::Accumulate(table.gradient));
          }};
}

Passes AddPositions(Job& job) {
  const auto [rows, cols] = job.shape<2>();
  const Pair table = Weights(job, rows, cols), x = Activations(job);
  const auto positions = job.Tokens(rows, rows);
  return {[=, &job] { cf::AddPositions(job.ctx(), table.value, positions, x.value); },
          [=, &job] {
            cf::AddPositionsVJP(job.ctx(), positions, x.gradient, cf::Accumulate(table.gradient));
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

std::vector<cf::UpdateSlot> OneSlot(Job& job) {
  const auto floats = [&] { return Flat(job.Floats(job.shape<2>()[0], job.shape<2>()[1])); };
  const cf::UpdateSlot slot = {floats(), floats(), floats(), floats()};
  for (float& square : slot.second_moment) square *= square;
  return {slot};
}

Passes GradientSquaredNorm(Job& job) {
  return {[slots = OneSlot(job), &job] { cf::GradientSquaredNorm(job.ctx(), slots); }};
}

Passes SgdUpdate(Job& job) {
  return {[slots = OneSlot(job), &job] { cf::SgdUpdate(job.ctx(), slots, {.momentum = 0.9f}); }};
}

Passes AdamWUpdate(Job& job) {
  std::vector<cf::UpdateSlot> slots = OneSlot(job);
  if (job.has("denormal")) {
    // Zero gradients let the first moment decay past the smallest normal number.
    slots[0].gradient = job.Keep<cf::Tensor<float, cf::kDynamic>>(slots[0].value.size());
    for (int i = 0; i < 2000; ++i) cf::AdamWUpdate(job.ctx(), slots, {});
  }
  return {[slots, &job] { cf::AdamWUpdate(job.ctx(), slots, {}); }};
}

}  // namespace

std::vector<Op> LibraryOps() {
  using Function = cf::Activation;
  const std::string in_cache = "128x768";
  constexpr cf::DropoutMask kMask = {0.1f};
  return {
      {"MatMul",
       {"512x576x1536", "512x576x1536,bf16", "64x128x128", "64x128x128,denormal"},
       MatMul},
      {"MultiHeadMatMul", {"256x8x64x512"}, MultiHeadMatMul},
      {"BlockDiagonalMatMul", {"256x8x128x128"}, BlockDiagonalMatMul},
      {"BatchedMatMul", {"8x256x64x256"}, BatchedMatMul},
      {"Attention",
       {"1024x4x1x64", "1024x4x1x64,bf16", "1024x4x1x64,window=256,softcap"},
       Attention},
      {"HeadLoss", {"256x256x4096"}, HeadLoss},
      {"TokenLosses", {"256x256x4096"}, TokenLosses},
      {"HeadLogits", {"256x256x4096"}, HeadLogits},
      {"AdditivePooling", {"16x32x128"}, AdditivePooling},
      {"RMSNorm", {in_cache}, RMSNorm},
      {"LayerNorm", {in_cache}, LayerNorm},
      {"Softmax",
       {in_cache},
       Unary([](auto& ctx, auto x, auto y) { cf::Softmax(ctx, x, y); },
             [](auto& ctx, auto, auto y, auto dy, auto dx) { cf::SoftmaxVJP(ctx, y, dy, dx); })},
      {"CrossEntropy", {in_cache}, CrossEntropy},
      {"Gelu", {in_cache}, Activate(Function::kGeluTanh)},
      {"GeluErf", {in_cache}, Activate(Function::kGeluErf)},
      {"Silu", {in_cache}, Activate(Function::kSilu)},
      {"Tanh", {in_cache}, Activate(Function::kTanh)},
      {"Sigmoid", {in_cache}, Activate(Function::kSigmoid)},
      {"GatedGelu", {in_cache}, GatedActivate(Function::kGeluTanh)},
      {"GatedSilu", {in_cache}, GatedActivate(Function::kSilu)},
      {"Softcap",
       {in_cache},
       Unary([](auto& ctx, auto x, auto y) { cf::Softcap(ctx, kSoftcap, x, y); },
             [](auto& ctx, auto x, auto, auto dy, auto dx) {
               cf::SoftcapVJP(ctx, kSoftcap, x, dy, dx);
             })},
      {"Rope", {in_cache}, Rope},
      {"Dropout",
       {in_cache},
       Unary([=](auto& ctx, auto x, auto y) { cf::Dropout(ctx, kMask, x, y); },
             [=](auto& ctx, auto, auto, auto dy, auto dx) { cf::DropoutVJP(ctx, kMask, dy, dx); })},
      {"Copy",
       {in_cache},
       Unary([](auto& ctx, auto x, auto y) { cf::Copy(ctx, x, y); },
             [](auto& ctx, auto, auto, auto dy, auto dx) { cf::CopyVJP(ctx, dy, dx); })},
      {"Scale",
       {in_cache},
       Unary([](auto& ctx, auto x, auto y) { cf::Scale(ctx, 2, x, y); },
             [](auto& ctx, auto, auto, auto dy, auto dx) { cf::ScaleVJP(ctx, 2, dy, dx); })},
      {"Add",
       {in_cache},
       Binary([](auto& ctx, auto... views) { cf::Add(ctx, views...); },
              [](auto& ctx, auto, auto, auto... views) { cf::AddVJP(ctx, views...); })},
      {"Multiply",
       {in_cache},
       Binary([](auto& ctx, auto... views) { cf::Multiply(ctx, views...); },
              [](auto& ctx, auto... views) { cf::MultiplyVJP(ctx, views...); })},
      {"Embedding", {in_cache}, Embedding},
      {"AddPositions", {in_cache}, AddPositions},
      {"CausalConvolution", {in_cache}, CausalConvolution},
      {"RgLru", {in_cache}, RgLru},
      {"GradientSquaredNorm", {in_cache}, GradientSquaredNorm, false},
      {"AdamWUpdate", {in_cache, in_cache + ",denormal"}, AdamWUpdate, false},
      {"SgdUpdate", {in_cache}, SgdUpdate, false},
  };
}

}  // namespace bench
