// The ops on rows and on single elements, and the optimizers, as jobs.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "bench/operands.h"
#include "contraflow/core/tensor.h"
#include "contraflow/ops/ops.h"

namespace bench {
namespace {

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
  constexpr size_t kHeadSize = 64;
  const cf::RopeOptions options = {.head_size = job.shape<2>()[1] % kHeadSize == 0 ? kHeadSize : 0};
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

// `forward(ctx, x, target)` and `backward(ctx, x, target, dx, dtarget)`.
auto PairLoss(const auto& forward, const auto& backward) {
  return Unary(
      [=](auto& ctx, auto x, auto target) { forward(ctx, x, target); },
      [=](auto& ctx, auto x, auto target, auto, auto dx) { backward(ctx, x, target, dx, kSkip); });
}

Passes Transpose(Job& job) {
  const Pair x = Activations(job), y = Activations(job, x.value.cols(), x.value.rows());
  return {[=, &job] { cf::Transpose(job.ctx(), x.value, y.value); },
          [=, &job] { cf::TransposeVJP(job.ctx(), y.gradient, Overwrite(x.gradient)); }};
}

// Both parts have the job's shape.
Passes ConcatenateColumns(Job& job) {
  const Pair a = Activations(job), b = Activations(job);
  const Pair y = Activations(job, a.value.rows(), 2 * a.value.cols());
  return {[=, &job] { cf::ConcatenateColumns(job.ctx(), a.value, b.value, y.value); },
          [=, &job] {
            cf::ConcatenateColumnsVJP(job.ctx(), y.gradient, Overwrite(a.gradient),
                                      Overwrite(b.gradient));
          }};
}

Passes ConcatenateRows(Job& job) {
  const Pair a = Activations(job), b = Activations(job);
  const Pair y = Activations(job, 2 * a.value.rows(), a.value.cols());
  return {[=, &job] { cf::ConcatenateRows(job.ctx(), a.value, b.value, y.value); },
          [=, &job] {
            cf::ConcatenateRowsVJP(job.ctx(), y.gradient, Overwrite(a.gradient),
                                   Overwrite(b.gradient));
          }};
}

Passes GatherRows(Job& job) {
  const auto rows = job.Tokens(job.shape<2>()[0], job.shape<2>()[0]);
  return Unary(
      [=](auto& ctx, auto x, auto y) { cf::GatherRows(ctx, rows, x, y); },
      [=](auto& ctx, auto, auto, auto dy, auto dx) { cf::GatherRowsVJP(ctx, rows, dy, dx); })(job);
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

// Its usual shape stays in the cache.
Op OnRows(const char* name, std::function<Passes(Job&)> build, bool has_vjp = true) {
  return {name, "rows x columns", {"128x768"}, std::move(build), has_vjp};
}

}  // namespace

std::vector<Op> RowOps() {
  using Function = cf::Activation;
  constexpr cf::DropoutMask kMask = {0.1f};
  return {
      OnRows("RMSNorm", RMSNorm),
      OnRows("LayerNorm", LayerNorm),
      OnRows("Softmax", Unary([](auto& ctx, auto x, auto y) { cf::Softmax(ctx, x, y); },
                              [](auto& ctx, auto, auto y, auto dy, auto dx) {
                                cf::SoftmaxVJP(ctx, y, dy, dx);
                              })),
      OnRows("LogSoftmax", Unary([](auto& ctx, auto x, auto y) { cf::LogSoftmax(ctx, x, y); },
                                 [](auto& ctx, auto, auto y, auto dy, auto dx) {
                                   cf::LogSoftmaxVJP(ctx, y, dy, dx);
                                 })),
      OnRows("L2Normalize", Unary([](auto& ctx, auto x, auto y) { cf::L2Normalize(ctx, x, y); },
                                  [](auto& ctx, auto x, auto, auto dy, auto dx) {
                                    cf::L2NormalizeVJP(ctx, x, dy, dx);
                                  })),
      OnRows("CrossEntropy", CrossEntropy),
      OnRows("SquaredError",
             PairLoss([](auto& ctx, auto... views) { cf::SquaredError(ctx, views...); },
                      [](auto& ctx, auto... views) { cf::SquaredErrorVJP(ctx, views...); })),
      OnRows("BinaryCrossEntropy",
             PairLoss([](auto& ctx, auto... views) { cf::BinaryCrossEntropy(ctx, views...); },
                      [](auto& ctx, auto... views) { cf::BinaryCrossEntropyVJP(ctx, views...); })),
      OnRows("KLDivergence",
             PairLoss([](auto& ctx, auto... views) { cf::KLDivergence(ctx, views...); },
                      [](auto& ctx, auto... views) { cf::KLDivergenceVJP(ctx, views...); })),
      OnRows("Gelu", Activate(Function::kGeluTanh)),
      OnRows("GeluErf", Activate(Function::kGeluErf)),
      OnRows("Silu", Activate(Function::kSilu)),
      OnRows("Tanh", Activate(Function::kTanh)),
      OnRows("Sigmoid", Activate(Function::kSigmoid)),
      OnRows("Relu", Activate(Function::kRelu)),
      OnRows("ReluSquared", Activate(Function::kReluSquared)),
      OnRows("LogSigmoid", Unary([](auto& ctx, auto x, auto y) { cf::LogSigmoid(ctx, x, y); },
                                 [](auto& ctx, auto x, auto, auto dy, auto dx) {
                                   cf::LogSigmoidVJP(ctx, x, dy, dx);
                                 })),
      OnRows("Exp",
             Unary([](auto& ctx, auto x, auto y) { cf::Exp(ctx, x, y); },
                   [](auto& ctx, auto x, auto, auto dy, auto dx) { cf::ExpVJP(ctx, x, dy, dx); })),
      OnRows("Log",
             Unary([](auto& ctx, auto x, auto y) { cf::Log(ctx, x, y); },
                   [](auto& ctx, auto x, auto, auto dy, auto dx) { cf::LogVJP(ctx, x, dy, dx); })),
      OnRows("Sqrt",
             Unary([](auto& ctx, auto x, auto y) { cf::Sqrt(ctx, x, y); },
                   [](auto& ctx, auto x, auto, auto dy, auto dx) { cf::SqrtVJP(ctx, x, dy, dx); })),
      OnRows("Reciprocal", Unary([](auto& ctx, auto x, auto y) { cf::Reciprocal(ctx, x, y); },
                                 [](auto& ctx, auto x, auto, auto dy, auto dx) {
                                   cf::ReciprocalVJP(ctx, x, dy, dx);
                                 })),
      OnRows("GatedGelu", GatedActivate(Function::kGeluTanh)),
      OnRows("GatedSilu", GatedActivate(Function::kSilu)),
      OnRows("Softcap", Unary([](auto& ctx, auto x, auto y) { cf::Softcap(ctx, kSoftcap, x, y); },
                              [](auto& ctx, auto x, auto, auto dy, auto dx) {
                                cf::SoftcapVJP(ctx, kSoftcap, x, dy, dx);
                              })),
      OnRows("Rope", Rope),
      OnRows("Dropout", Unary([=](auto& ctx, auto x, auto y) { cf::Dropout(ctx, kMask, x, y); },
                              [=](auto& ctx, auto, auto, auto dy, auto dx) {
                                cf::DropoutVJP(ctx, kMask, dy, dx);
                              })),
      OnRows("Copy",
             Unary([](auto& ctx, auto x, auto y) { cf::Copy(ctx, x, y); },
                   [](auto& ctx, auto, auto, auto dy, auto dx) { cf::CopyVJP(ctx, dy, dx); })),
      OnRows("Scale",
             Unary([](auto& ctx, auto x, auto y) { cf::Scale(ctx, 2, x, y); },
                   [](auto& ctx, auto, auto, auto dy, auto dx) { cf::ScaleVJP(ctx, 2, dy, dx); })),
      OnRows("Add",
             Binary([](auto& ctx, auto... views) { cf::Add(ctx, views...); },
                    [](auto& ctx, auto, auto, auto... views) { cf::AddVJP(ctx, views...); })),
      OnRows("Multiply", Binary([](auto& ctx, auto... views) { cf::Multiply(ctx, views...); },
                                [](auto& ctx, auto... views) { cf::MultiplyVJP(ctx, views...); })),
      OnRows("Transpose", Transpose),
      OnRows("ConcatenateColumns", ConcatenateColumns),
      OnRows("ConcatenateRows", ConcatenateRows),
      OnRows("GatherRows", GatherRows),
      OnRows("Embedding", Embedding),
      OnRows("AddPositions", AddPositions),
      OnRows("GradientSquaredNorm", GradientSquaredNorm, false),
      {"AdamWUpdate",
       "rows x columns; denormal",
       {"128x768", "128x768,denormal"},
       AdamWUpdate,
       false},
      OnRows("SgdUpdate", SgdUpdate, false),
  };
}

}  // namespace bench
