// The products, and the ops on a head, as jobs.

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "bench/operands.h"
#include "contraflow/ops/ops.h"

namespace bench {
namespace {

cf::View<float, cf::kDynamic, cf::kDynamic, cf::kDynamic> Stack(AnyView view, size_t items) {
  return {Flat(view).data(), {items, view.rows() / items, view.cols()}, view.cols()};
}

// The options `dx` and `dw` leave the VJP that one product.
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

// Three projections of one input, as for Q, K and V.
Passes Projections(Job& job) {
  const auto [tokens, in, out] = job.shape<3>();
  const size_t rank = job.number("lora");
  const Pair x = Activations(job, tokens, in);
  std::vector<cf::Projection> forward;
  std::vector<cf::ProjectionVJP> backward;
  while (forward.size() < 3) {
    const Pair w = Weights(job, out, in), y = Activations(job, tokens, out);
    cf::Projection& there = forward.emplace_back(
        cf::Projection{.w = w.value, .y = y.value, .precision = job.precision()});
    cf::ProjectionVJP& back = backward.emplace_back(cf::ProjectionVJP{
        .w = w.value, .dy = y.gradient, .dw = Overwrite(w.gradient), .precision = job.precision()});
    if (rank == 0) continue;
    there.adapter = back.adapter = {.a = job.Floats(rank, in), .b = job.Floats(out, rank)};
    back.u = there.u = job.Values(tokens, rank);
    back.dw = kSkip;
    back.da = Overwrite(job.Floats(rank, in));
    back.db = Overwrite(job.Floats(out, rank));
  }
  return {[=, &job] { cf::Projections(job.ctx(), x.value, forward); },
          [=, &job] { cf::ProjectionsVJP(job.ctx(), x.value, backward, Overwrite(x.gradient)); }};
}

Passes MultiHeadMatMul(Job& job) {
  const auto [tokens, heads, in, out] = job.shape<4>();
  const Pair w = Weights(job, heads * out, in), x = Activations(job, tokens, heads * in);
  const Pair y = Activations(job, tokens, out);
  return {[=, &job] { cf::MultiHeadMatMul(job.ctx(), w.value, x.value, y.value); },
          [=, &job] {
            cf::MultiHeadMatMulVJP(job.ctx(), w.value, x.value, y.gradient, Overwrite(w.gradient),
                                   Overwrite(x.gradient));
          }};
}

Passes BlockDiagonalMatMul(Job& job) {
  const auto [tokens, heads, in, out] = job.shape<4>();
  const Pair w = Weights(job, heads * out, in), x = Activations(job, tokens, heads * in);
  const Pair y = Activations(job, tokens, heads * out);
  return {[=, &job] { cf::BlockDiagonalMatMul(job.ctx(), w.value, {}, x.value, y.value); },
          [=, &job] {
            cf::BlockDiagonalMatMulVJP(job.ctx(), w.value, x.value, y.gradient,
                                       Overwrite(w.gradient), kSkip, Overwrite(x.gradient));
          }};
}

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

Passes HeadLoss(Job& job) {
  const auto [tokens, hidden, vocabulary] = job.shape<3>();
  const Pair w = Weights(job, vocabulary, hidden), x = Activations(job, tokens, hidden);
  const auto targets = job.Tokens(tokens, vocabulary);
  const cf::OutputHead head = {.w = w.value, .precision = job.precision()};
  return {[=, &job] { cf::HeadLoss(job.ctx(), head, x.value, targets); },
          [=, &job] {
            cf::HeadLossVJP(job.ctx(), head, x.value, targets, {.dw = Overwrite(w.gradient)},
                            Overwrite(x.gradient));
          }};
}

// The VJP's time includes the op, whose logits it may use.
Passes TokenLosses(Job& job) {
  const auto [tokens, hidden, vocabulary] = job.shape<3>();
  const Pair w = Weights(job, vocabulary, hidden), x = Activations(job, tokens, hidden);
  const auto targets = job.Tokens(tokens, vocabulary);
  const cf::OutputHead head = {.w = w.value, .precision = job.precision()};
  const std::span<float> losses = Flat(job.Floats(1, tokens)),
                         dlosses = Flat(job.Floats(1, tokens));
  const auto forward = [=, &job] {
    return cf::TokenLosses(job.ctx(), head, x.value, targets, losses);
  };
  return {forward, [=, &job] {
            cf::TokenLossesVJP(job.ctx(), forward(), dlosses, {.dw = Overwrite(w.gradient)},
                               Overwrite(x.gradient));
          }};
}

Passes HeadLogits(Job& job) {
  const auto [tokens, hidden, vocabulary] = job.shape<3>();
  const Pair w = Weights(job, vocabulary, hidden), x = Activations(job, tokens, hidden);
  const Pair logits = Activations(job, tokens, vocabulary);
  const cf::OutputHead head = {.w = w.value, .softcap = kSoftcap, .precision = job.precision()};
  return {[=, &job] { cf::HeadLogits(job.ctx(), head, x.value, logits.value); },
          [=, &job] {
            cf::HeadLogitsVJP(job.ctx(), head, x.value, logits.value, logits.gradient,
                              {.dw = Overwrite(w.gradient)}, Overwrite(x.gradient));
          }};
}

}  // namespace

std::vector<Op> ProductOps() {
  const std::string heads = "tokens x heads x in x out", head = "tokens x hidden x vocabulary";
  return {
      {"MatMul",
       "tokens x in x out; dx, dw, denormal",
       {"512x576x1536", "512x576x1536,bf16", "64x128x128", "64x128x128,denormal"},
       MatMul},
      {"Projections",
       "tokens x in x out, three times; lora=RANK",
       {"512x576x576,lora=8"},
       Projections},
      {"MultiHeadMatMul", heads, {"256x8x64x512"}, MultiHeadMatMul},
      {"BlockDiagonalMatMul", heads, {"256x8x128x128"}, BlockDiagonalMatMul},
      {"BatchedMatMul", "items x m x k x n", {"8x256x64x256"}, BatchedMatMul},
      {"HeadLoss", head, {"256x256x4096"}, HeadLoss},
      {"TokenLosses", head, {"256x256x4096"}, TokenLosses},
      {"HeadLogits", head, {"256x256x4096"}, HeadLogits},
  };
}

}  // namespace bench
