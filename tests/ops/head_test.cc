// The ops on an OutputHead, with its adapter and its softcap.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"
#include "tests/support/low_rank.h"

namespace contraflow::test {
namespace {

struct HeadCase {
  std::string Describe() const {
    return Concat(" of ", rows, " rows from ", hidden, " to ", vocabulary, ", rank ", adapter.rank,
                  ", dropout ", adapter.dropout, ", softcap ", softcap);
  }

  // Every fifth row is ignored, and holds NaN in x.
  std::vector<Token> Targets() const {
    std::vector<Token> targets(rows, kIgnore);
    for (size_t row = 0; row < rows; ++row) {
      if (row % 5 != 3) targets[row] = static_cast<Token>(Random(1).Below(row, vocabulary));
    }
    return targets;
  }
  static bool Ignored(size_t row, size_t /*col*/) { return row % 5 == 3; }

  std::vector<Operand> Inputs(const ElementTest& unread) const {
    std::vector<Operand> inputs = {{"w", vocabulary, hidden, 0.5f},
                                   {.name = "x", .rows = rows, .cols = hidden, .hidden = unread}};
    adapter.AddInputs(hidden, vocabulary, inputs);
    return inputs;
  }

  OutputHead Of(Arguments& a) const {
    return {.w = a["w"], .adapter = adapter.Of(a), .softcap = softcap};
  }
  HeadGradients GradientsOf(Arguments& a) const {
    return {.dw = a.d("w"), .da = adapter.da(a), .db = adapter.db(a)};
  }

  template <class T>
  testing::Array<T> TrueLogits(const Twin::List<T>& t) const {
    auto factors = t.begin() + 2;
    return twin::Softcap(softcap, adapter.Add(twin::MatMul(t[0], t[1]), t[1], factors));
  }

  template <class T>
  testing::Array<T> TrueLosses(const Twin::List<T>& t) const {
    const testing::Array<T> logits = TrueLogits(t);
    const std::vector<Token> targets = Targets();
    testing::Array<T> losses(1, rows);
    for (size_t row = 0; row < rows; ++row)
      losses[row] = twin::CrossEntropy(logits.Rows(row, 1), std::span(targets).subspan(row, 1));
    return losses;
  }

  OpCase Complete(OpCase op) const {
    op.name += Describe();
    op.cost = rows * vocabulary * (hidden + 40) + 1;
    op.rounds_to_bf16 = true;
    op.stores_in_steps = adapter.rank != 0 || softcap != 0;
    op.f32_gradients = {"dw", "db"};
    return op;
  }

  size_t rows = 0, hidden = 0, vocabulary = 0;
  AdapterCase adapter = {};
  float softcap = 0;
};

const Operand kOneLoss = {.name = "loss", .rows = 1, .cols = 1, .kind = Kind::kLoss};

std::span<float> FloatsOf(AnyView row) { return {row.As<float>().data(), row.size()}; }

OpCase LogitsCase(const HeadCase& h) {
  return h.Complete(
      {.name = "HeadLogits",
       .inputs = h.Inputs({}),
       .outputs = {{"logits", h.rows, h.vocabulary}},
       .twin = [=](const auto& t) { return h.TrueLogits(t); },
       .forward = [=](Context& ctx,
                      Arguments& a) { HeadLogits(ctx, h.Of(a), a["x"], a["logits"]); },
       .backward =
           [=](Context& ctx, Arguments& a) {
             HeadLogitsVJP(ctx, h.Of(a), a["x"], a["logits"], a["dlogits"], h.GradientsOf(a),
                           a.d("x"));
           }});
}

OpCase SummedLossCase(const HeadCase& h) {
  const std::vector<Token> targets = h.Targets();
  return h.Complete(
      {.name = "HeadLoss",
       .inputs = h.Inputs(HeadCase::Ignored),
       .outputs = {kOneLoss},
       .twin = [=](const auto& t) { return twin::CrossEntropy(h.TrueLogits(t), targets); },
       .forward =
           [=](Context& ctx, Arguments& a) {
             a["loss"].Set(0, 0, static_cast<float>(HeadLoss(ctx, h.Of(a), a["x"], targets).sum));
           },
       .backward =
           [=](Context& ctx, Arguments& a) {
             HeadLossVJP(ctx, h.Of(a), a["x"], targets, h.GradientsOf(a), a.d("x"));
           }});
}

OpCase TokenLossesCase(const HeadCase& h) {
  const std::vector<Token> targets = h.Targets();
  const auto ignored = [](size_t /*row*/, size_t col) { return HeadCase::Ignored(col, 0); };
  return h.Complete(
      {.name = "TokenLosses",
       .inputs = h.Inputs(HeadCase::Ignored),
       .outputs =
           {{.name = "losses", .rows = 1, .cols = h.rows, .kind = Kind::kF32, .hidden = ignored}},
       .twin = [=](const auto& t) { return h.TrueLosses(t); },
       .forward =
           [=](Context& ctx, Arguments& a) {
             TokenLosses(ctx, h.Of(a), a["x"], targets, FloatsOf(a["losses"]));
           },
       .backward =
           [=](Context& ctx, Arguments& a) {
             std::vector<float> again(h.rows);
             TokenLossesVJP(ctx, TokenLosses(ctx, h.Of(a), a["x"], targets, again),
                            FloatsOf(a["dlosses"]), h.GradientsOf(a), a.d("x"));
           }});
}

// The square of a weighted sum of the sequences' mean losses, so that each slope needs them all.
// With a frozen head, dw comes from a call of its own.
OpCase SequenceLossCase(const HeadCase& h, const std::vector<Segment>& segments, bool frozen) {
  const std::vector<Token> targets = h.Targets();
  const ElementTest padding = Padding(segments);
  const auto weight = [](size_t s) { return s % 2 == 0 ? 1.0 : -0.25; };
  const auto formula = [=]<class T>(const testing::Array<T>& losses) {
    T sum = 0;
    for (size_t s = 0; s < segments.size(); ++s) {
      const auto own = std::span(targets).subspan(segments[s].begin, segments[s].length);
      const auto counted = std::ranges::count_if(own, [](Token id) { return id != kIgnore; });
      for (size_t row = segments[s].begin; row < segments[s].end(); ++row)
        sum += losses[row] * (weight(s) / static_cast<double>(counted));
    }
    return sum * sum;
  };
  const auto run = [=](Context& ctx, Arguments& a, const HeadGradients& gradients, AnyGradient dx) {
    double sum = 0;
    const auto find_slopes = [&](std::span<const Loss> losses, std::span<float> slopes) {
      const detail::KernelFloatMode
          nearest;  // this runs in the caller's mode, which a test changes
      for (size_t s = 0; s < losses.size(); ++s) sum += weight(s) * losses[s].mean();
      for (size_t s = 0; s < losses.size(); ++s)
        slopes[s] = static_cast<float>(2 * sum * weight(s) / static_cast<double>(losses[s].tokens));
    };
    SequenceLossVJP(ctx, h.Of(a), a["x"], targets, segments, find_slopes, gradients, dx);
    return static_cast<float>(sum * sum);
  };
  return h.Complete(
      {.name = Concat("SequenceLossVJP of ", segments.size(), frozen ? ", frozen," : ""),
       .inputs = h.Inputs([=](size_t row, size_t col) {
         return HeadCase::Ignored(row, col) || padding(row, col);
       }),
       .outputs = {kOneLoss},
       .twin = [=](const auto& t) { return formula(h.TrueLosses(t)); },
       .forward = [=](Context& ctx, Arguments& a) { a["loss"].Set(0, 0, run(ctx, a, {}, kSkip)); },
       .backward =
           [=](Context& ctx, Arguments& a) {
             HeadGradients gradients = h.GradientsOf(a);
             if (frozen) run(ctx, a, {.dw = std::exchange(gradients.dw, kSkip)}, kSkip);
             run(ctx, a, gradients, a.d("x"));
           }});
}

void ForEachKindOfHead(const std::function<void(const HeadCase&)>& check) {
  for (const float softcap : {0.0f, 3.0f}) {
    check({9, 13, 37, {}, softcap});
    check({2, 21, 19, {.rank = 3}, softcap});
    check({11, 7, 33, {.rank = 2, .dropout = 0.25f}, softcap});
  }
}

// A chunk holds 512 counted rows.
const HeadCase kTwoChunks = {701, 7, 11, {.rank = 2, .dropout = 0.25f}, 3};
const HeadCase kSquareHead = {5, 5, 5, {.rank = 2}, 3};

TEST(HeadLogits, WithAdapterAndSoftcap) {
  ForEachKindOfHead([](const HeadCase& h) { ExpectCorrect(LogitsCase(h)); });
  ExpectCorrect(LogitsCase({0, 5, 7, {.rank = 2}, 3}));
}

TEST(HeadLogits, LargerThanAChunk) { ExpectCorrect(LogitsCase(kTwoChunks)); }

TEST(HeadLogits, Promises) { ExpectPromises(LogitsCase(kSquareHead)); }

TEST(HeadLoss, WithAdapterAndSoftcap) {
  ForEachKindOfHead([](const HeadCase& h) { ExpectCorrect(SummedLossCase(h)); });
  ExpectPromises(SummedLossCase(kSquareHead));
}

TEST(TokenLosses, WithAdapterAndSoftcap) {
  ForEachKindOfHead([](const HeadCase& h) { ExpectCorrect(TokenLossesCase(h)); });
  ExpectCorrect(TokenLossesCase({0, 5, 7, {.rank = 2}, 3}));
}

TEST(TokenLosses, LargerThanAChunk) { ExpectCorrect(TokenLossesCase(kTwoChunks)); }

TEST(TokenLosses, Promises) { ExpectPromises(TokenLossesCase(kSquareHead)); }

TEST(TokenLosses, KeptLogitsSpareWorkAndChangeNoBit) {
  OpCase op = TokenLossesCase(kTwoChunks);
  Trial trial(op);
  const std::vector<Token> targets = kTwoChunks.Targets();
  const auto run = [&](Context& ctx, bool evict, double& flops) {
    op.backward = [&](Context& /*ctx*/, Arguments& a) {
      std::vector<float> losses(targets.size());
      const OutputHead head = kTwoChunks.Of(a);
      const SavedTokenLosses saved = TokenLosses(ctx, head, a["x"], targets, losses);
      if (evict) HeadLoss(ctx, a["w"], a["w"], std::vector<Token>(kTwoChunks.vocabulary));
      Profile profile;
      ctx.set_profile(&profile);
      TokenLossesVJP(ctx, saved, FloatsOf(a["dlosses"]), kTwoChunks.GradientsOf(a), a.d("x"));
      ctx.set_profile(nullptr);
      flops = 0;
      for (const auto& entry : profile.entries()) flops += entry.flops;
    };
    return trial.Run(ctx);
  };
  ForEachTarget([&](Context& ctx) {
    double kept = 0, evicted = 0;
    ExpectSameBits(run(ctx, false, kept), run(ctx, true, evicted), "from kept logits");
    EXPECT_LT(kept, evicted);
  });
}

TEST(TokenLosses, NeverTakeTheLogitsOfAnotherContextAtTheSameAddress) {
  Matrix<float> w(7, 5), x(3, 5), other = x, dx = x, expected = x;
  testing::FillNormal(w, Random(1));
  testing::FillNormal(x, Random(2));
  const std::vector<Token> targets = {1, 2, 3};
  std::vector<float> losses(3);
  std::optional<Context> ctx(std::in_place);
  const SavedTokenLosses saved = TokenLosses(*ctx, {w}, x, targets, losses);
  TokenLosses(ctx.emplace(), {w}, other, targets, losses);
  TokenLossesVJP(*ctx, saved, std::vector<float>(3, 1), {}, Overwrite(dx));
  HeadLossVJP(*ctx, w, x, targets, kSkip, Overwrite(expected));
  EXPECT_TRUE(Near(dx, expected));
}

TEST(SequenceLoss, WithAdapterAndSoftcap) {
  ForEachKindOfHead([](const HeadCase& h) {
    ExpectCorrect(SequenceLossCase(h, {{0, 1}, {1, 0}, {h.rows / 2, h.rows / 2}}, false));
  });
  ExpectPromises(SequenceLossCase(kSquareHead, {{0, 2}, {2, 3}}, false));
}

TEST(SequenceLoss, LargerThanAChunk) {
  const std::vector<Segment> segments = {{2, 30}, {32, 0}, {40, 655}};
  ExpectCorrect(SequenceLossCase(kTwoChunks, segments, false));
  ExpectCorrect(SequenceLossCase(kTwoChunks, segments, true));
  ExpectCorrect(SequenceLossCase({701, 7, 11}, {{0, 350}, {350, 351}}, true));
}

TEST(SequenceLoss, AFrozenHeadComputesItsLogitsOnce) {
  Context ctx({.threads = 1});
  Matrix<float> w(11, 7), x(2000, 7), dx = x;
  const std::vector<Token> targets(x.rows());
  const auto flops_of = [&](const std::function<void()>& call) {
    Profile profile;
    ctx.set_profile(&profile);
    call();
    ctx.set_profile(nullptr);
    double flops = 0;
    for (const auto& entry : profile.entries()) flops += entry.flops;
    return flops;
  };
  const auto ones = [](auto /*losses*/, std::span<float> slopes) { slopes[0] = 1; };
  EXPECT_EQ(flops_of([&] { SequenceLossVJP(ctx, {w}, x, targets, {}, ones, {}, Overwrite(dx)); }),
            flops_of([&] { HeadLossVJP(ctx, w, x, targets, kSkip, Overwrite(dx)); }));
}

// All of these logits would take 8 GiB.
TEST(TokenLosses, NeverHoldAllTheLogits) {
  Context ctx({.threads = 2});
  StateOf(ctx).planning = true;
  const MatrixView<float> w(nullptr, 262'144, 64), x(nullptr, 8193, 64);
  const std::vector<Token> targets(x.rows());
  std::vector<float> losses(x.rows());
  TokenLossesVJP(ctx, TokenLosses(ctx, {w}, x, targets, losses), losses, {Overwrite(w)},
                 Overwrite(x));
  SequenceLossVJP(
      ctx, {w}, x, targets, {}, [](auto /*losses*/, auto /*slopes*/) {}, {}, Overwrite(x));
  EXPECT_LT(StateOf(ctx).scratch.shared + StateOf(ctx).temporaries.peak(), size_t{264} << 20);
}

}  // namespace
}  // namespace contraflow::test
