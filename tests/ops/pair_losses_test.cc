#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

// `loss` and `vjp` take the arguments of the op and its VJP. With weights, row 1 has none.
OpCase PairLossCase(const char* name, size_t rows, size_t cols, bool weighted, const auto& formula,
                    const auto& loss, const auto& vjp) {
  std::vector<float> weights(weighted ? rows : 0);
  for (size_t row = 0; row < weights.size(); ++row)
    weights[row] = row == 1 ? 0 : 0.5f + static_cast<float>(row % 3);
  const ElementTest hidden = [=](size_t row, size_t /*col*/) { return weighted && row == 1; };
  return {.name = Concat(name, " of [", rows, ", ", cols, "]", weighted ? " with weights" : ""),
          .inputs = {{.name = "x", .rows = rows, .cols = cols, .deviation = 2, .hidden = hidden},
                     {.name = "t",
                      .rows = rows,
                      .cols = cols,
                      .deviation = 0.25f,
                      .mean = 0.5f,
                      .hidden = hidden}},
          .outputs = {{.name = "loss", .rows = 1, .cols = 1, .kind = Kind::kLoss}},
          .twin = [=](const auto& t) { return formula(t[0], t[1], LossOptions{weights}); },
          .forward =
              [=](Context& ctx, Arguments& a) {
                a["loss"].Set(
                    0, 0, static_cast<float>(loss(ctx, a["x"], a["t"], LossOptions{weights}).sum));
              },
          .backward =
              [=](Context& ctx, Arguments& a) {
                vjp(ctx, a["x"], a["t"], a.d("x"), a.d("t"), LossOptions{weights});
              },
          .may_alias = {{"dx", "x"}, {"dx", "t"}, {"dt", "x"}, {"dt", "t"}}};
}

void ExpectPairLoss(const char* name, const auto&... calls) {
  ExpectCorrect(PairLossCase(name, 5, 37, false, calls...));
  ExpectCorrect(PairLossCase(name, 7, 2, true, calls...));
  ExpectCorrect(PairLossCase(name, 0, 5, false, calls...));
  ExpectCorrect(PairLossCase(name, 9, 2100, true, calls...));
  ExpectPromises(PairLossCase(name, 3, 19, true, calls...));
}

TEST(SquaredError, Shapes) {
  ExpectPairLoss(
      "SquaredError", [](const auto&... t) { return twin::SquaredError(t...); },
      [](auto&&... all) { return SquaredError(all...); },
      [](auto&&... all) { return SquaredErrorVJP(all...); });
}

TEST(BinaryCrossEntropy, Shapes) {
  ExpectPairLoss(
      "BinaryCrossEntropy", [](const auto&... t) { return twin::BinaryCrossEntropy(t...); },
      [](auto&&... all) { return BinaryCrossEntropy(all...); },
      [](auto&&... all) { return BinaryCrossEntropyVJP(all...); });
}

TEST(KLDivergence, Shapes) {
  ExpectPairLoss(
      "KLDivergence", [](const auto&... t) { return twin::KLDivergence(t...); },
      [](auto&&... all) { return KLDivergence(all...); },
      [](auto&&... all) { return KLDivergenceVJP(all...); });
}

TEST(PairLosses, CountWhatPyTorchTakesTheMeanOver) {
  Context ctx({.threads = 1});
  const Matrix<float> x(3, 4);
  const float weights[] = {2, 0, 1};
  EXPECT_EQ(SquaredError(ctx, x, x).tokens, 12u);
  EXPECT_EQ(BinaryCrossEntropy(ctx, x, x, {weights}).tokens, 8u);
  EXPECT_EQ(KLDivergence(ctx, x, x, {weights}).tokens, 2u);
  EXPECT_TRUE(
      Refuses([&] { SquaredError(ctx, x, x, {std::span(weights).first(2)}); }, "as many weights"));
}

TEST(BinaryCrossEntropy, KeepsItsDigitsAtConfidentLogits) {
  ForEachTarget([](Context& ctx) {
    float logits[] = {40, -40}, labels[] = {1, 0}, d[2];
    const Loss loss = BinaryCrossEntropyVJP(ctx, View<float, 2>(logits), View<float, 2>(labels),
                                            Overwrite(View<float, 2>(d)), kSkip);
    const double small = std::exp(-40.0);
    EXPECT_NEAR(loss.sum, 2 * small, 1e-5 * small);
    EXPECT_TRUE(Near(View<float, 2>(d), {1, 2, {-small, small}}));
  });
}

TEST(KLDivergence, PassesOverClassesThatTheTargetRulesOut) {
  ForEachTarget([](Context& ctx) {
    float logits[] = {0, 0, 0, -kInfinity}, target[] = {5, 5, -kInfinity, -kInfinity};
    const View<float, 4> x(logits), t(target);
    EXPECT_NEAR(KLDivergenceVJP(ctx, x, t, Overwrite(x), Overwrite(t)).sum, std::log(1.5), 1e-6);
    EXPECT_TRUE(Near(x, {1, 4, {-1 / 6.0, -1 / 6.0, 1 / 3.0, 0}}));
    EXPECT_LT(Largest(t), 1e-6);
  });
}

}  // namespace
}  // namespace contraflow::test
