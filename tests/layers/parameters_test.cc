#include "contraflow/layers/parameters.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "contraflow/ops/ops.h"
#include "tests/support/expect.h"

namespace contraflow::test {
namespace {

TEST(NameMatches, GoesByWholeParts) {
  const char* name = "layers.12.mlp.up_proj.bias";
  for (const char* pattern :
       {name, "*", "layers.12", "mlp", "bias", "*_proj.bias", "layers.*.up_proj"}) {
    EXPECT_TRUE(NameMatches(pattern, name)) << pattern;
  }
  for (const char* pattern :
       {"", ".", "layers.1", "2.mlp", "proj", "mlp.bias", "*.weight", "mlp."}) {
    EXPECT_FALSE(NameMatches(pattern, name)) << pattern;
  }
}

TEST(Parameters, StartingValuesDependOnSeedAndNameAlone) {
  const ParameterSpec spec = {"w", 100, 101, {.mean = 1, .deviation = 0.3f, .spread = 0.6f}};
  Parameters alone, crowded;
  crowded.Add({"other", 100, 101, spec.initializer});
  for (Parameters* parameters : {&alone, &crowded}) {
    EXPECT_EQ(Largest(parameters->Add(spec).value()), 0);
    parameters->Initialize(3);
  }
  const Values values = alone.at("w").value();
  EXPECT_TRUE(SameBits(crowded.at("w").value(), values));
  EXPECT_FALSE(SameBits(crowded.at("other").value(), values));
  alone.Initialize(4);
  EXPECT_FALSE(SameBits(alone.at("w").value(), values));

  double mean = 0, variance = 0;
  for (const double value : values) {
    mean += value / 10100;
    variance += (value - 1) * (value - 1) / 10100;
  }
  EXPECT_NEAR(mean, 1, 0.02);
  EXPECT_NEAR(variance, 0.3 * 0.3 + 0.6 * 0.6 / 3, 0.01);
}

TEST(Parameters, AGradientIsOverwrittenOnceThenAccumulated) {
  Parameters parameters;
  Parameter& w = parameters.Add({"w", 2, 3});
  EXPECT_TRUE(w.gradient().empty());
  EXPECT_EQ(w.NextGradient().mode, GradientMode::kOverwrite);
  EXPECT_EQ(w.NextGradient().mode, GradientMode::kAccumulate);
  EXPECT_EQ(w.gradient().size(), 6u);
  parameters.ClearGradients();
  EXPECT_EQ(w.NextGradient().mode, GradientMode::kOverwrite);
  w.Freeze();
  EXPECT_EQ(w.NextGradient().mode, GradientMode::kSkip);
  EXPECT_FALSE(w.has_gradient());
}

TEST(Parameters, OnlyFrozenValuesAreNarrow) {
  Parameters parameters;
  Parameter& w = parameters.Add({"w", 1, 3});
  w.value().Set(0, 2, 1.00390625f + 0x1p-20f);
  w.Freeze(ElementType::kBF16);
  EXPECT_EQ(w.value().bytes(), 6u);
  parameters.Unfreeze("w");
  EXPECT_EQ(w.value().As<float>()(0, 2), 1.0078125f);
}

TEST(Parameters, RefusesUnknownAndRepeatedNames) {
  Parameters parameters;
  parameters.Add({"head.weight", 2, 3});
  EXPECT_EQ(parameters.Find("head"), nullptr);
  EXPECT_TRUE(Refuses([&] { parameters.at("tail"); }, "tail"));
  EXPECT_TRUE(Refuses([&] { parameters.Freeze("hea"); }, "hea"));
  EXPECT_TRUE(Refuses([&] { parameters.Add({"head.weight", 1, 1}); }, "already"));
  EXPECT_EQ(parameters.size(), 1u);
}

TEST(Parameters, AValueTooLargeForItsNewTypeIsRefused) {
  Parameters parameters;
  Parameter& w = parameters.Add({"head.weight", 1, 3});
  w.value().Set(0, 0, 1.0001f);
  w.NextGradient();
  for (const float value : {65520.0f, -7e4f, 1e30f}) {
    w.value().Set(0, 2, value);
    EXPECT_TRUE(
        Refuses([&] { w.Freeze(ElementType::kF16); }, "head.weight cannot be stored in f16"));
    EXPECT_TRUE(SameBits(w.value(), {1, 3, {1.0001f, 0, value}}));
    EXPECT_TRUE(!w.frozen() && w.has_gradient());
  }
  w.value().Set(0, 2, 3.4e38f);
  EXPECT_TRUE(Refuses([&] { w.Freeze(ElementType::kBF16); }, "bf16"));

  w.value().Set(0, 1, kInfinity);
  w.value().Set(0, 2, 65519);
  w.Freeze(ElementType::kF16);
  EXPECT_TRUE(SameBits(w.value(), {1, 3, {1, kInfinity, 65504}}));
}

TEST(Parameters, ReattachingKeepsTheValueAndWorksOnce) {
  Parameters parameters;
  Parameter& loaded = parameters.Add({.name = "head.weight", .cols = 2, .decay_multiplier = 3});
  parameters.Add({"other", 1, 2});
  loaded.value().Set(0, 1, 5);
  const ParameterSpec spec = {"head.weight", 1, 2, {.mean = 7}};
  EXPECT_TRUE(Refuses([&] { parameters.Reattach("tail"); }, "tail"));
  parameters.Reattach("head");
  EXPECT_TRUE(Refuses([&] { parameters.Add({"head.weight", 2, 1}); }, "[1, 2], not [2, 1]"));
  EXPECT_TRUE(Refuses([&] { parameters.Add({"other", 1, 2}); }, "already"));
  EXPECT_EQ(&parameters.Add(spec), &loaded);
  EXPECT_TRUE(Refuses([&] { parameters.Add(spec); }, "already"));
  EXPECT_TRUE(SameBits(loaded.value(), {1, 2, {0, 5}}));
  EXPECT_EQ(loaded.decay_multiplier(), 3);
  loaded.Initialize(0);
  EXPECT_TRUE(SameBits(loaded.value(), {1, 2, {7, 7}}));
}

// A weight whose gradient was 1 in an earlier step, and is 1 after each good call.
class NextGradientTest : public ::testing::Test {
 protected:
  NextGradientTest() {
    std::ranges::fill(x, 1.0f);
    dy(0, 0) = 1;
    GoodCall(w.NextGradient());
    parameters.ClearGradients();
  }

  void GoodCall(AnyGradient dw) { MatMulVJP(ctx, w.value(), x, dy, dw, kSkip); }

  void RefusedCall() {
    const auto call = [&] { MatMulVJP(ctx, w.value(), dy, dy, w.NextGradient(), kSkip); };
    EXPECT_TRUE(Refuses(call, "columns"));
  }

  AssertionResult GradientIs(double value) const {
    return SameBits(detail::AsRow(w.gradient()), {1, 3, {value, value, value}});
  }

  Context ctx;
  Parameters parameters;
  Parameter& w = parameters.Add({"w", 1, 3});
  Matrix<float> x{1, 3}, dy{1, 1};
};

TEST_F(NextGradientTest, ARefusedCallAddsNothing) {
  RefusedCall();
  GoodCall(w.NextGradient());
  EXPECT_TRUE(GradientIs(1));
  RefusedCall();
  GoodCall(w.NextGradient());
  EXPECT_TRUE(GradientIs(2));
}

TEST_F(NextGradientTest, ARefusedCallAloneLeavesZeros) {
  RefusedCall();
  EXPECT_TRUE(GradientIs(0));
}

TEST_F(NextGradientTest, MayBeWrittenByHand) {
  const AnyView view = w.NextGradient().view;
  for (size_t i = 0; i < 3; ++i) view.Set(0, i, 5);
  GoodCall(w.NextGradient());
  EXPECT_TRUE(GradientIs(6));
}

TEST_F(NextGradientTest, MayBeAskedForAhead) {
  const AnyGradient first = w.NextGradient(), second = w.NextGradient();
  GoodCall(first);
  GoodCall(second);
  EXPECT_TRUE(GradientIs(2));
}

// The same stack, as a parameter's value and with three extents.
class StackedParameterTest : public ::testing::Test {
 protected:
  StackedParameterTest() {
    parameters.Initialize(0);
    Copy(ctx, w.value(), stack);
    testing::FillNormal(x, Random(1));
  }

  // `forward(w, y)` and `backward(w, dy, dw)` give the same with either.
  template <class Y>
  void ExpectSame(const auto& forward, const auto& backward) {
    Y y, expected;
    forward(w.value(), y);
    forward(stack, expected);
    EXPECT_GT(Largest(expected), 0);
    EXPECT_TRUE(SameBits(y, expected));
    backward(std::as_const(w).value(), y, w.NextGradient());
    backward(stack, y, Overwrite(dstack));
    EXPECT_TRUE(SameBits(MatrixView<float>(w.gradient().data(), 12, 5), dstack));
  }

  Context ctx;
  Parameters parameters;
  Parameter& w = parameters.Add({"w", 3 * 4, 5, {.deviation = 1}});
  Tensor<float, 3, 4, 5> stack, dstack;
  Tensor<float, 7, 3 * 5> x;
};

TEST_F(StackedParameterTest, MultiHeadMatMul) {
  ExpectSame<Tensor<float, 7, 4>>(
      [&](const auto& weights, auto& y) { MultiHeadMatMul(ctx, weights, x, y); },
      [&](const auto& weights, const auto& dy, auto dw) {
        MultiHeadMatMulVJP(ctx, weights, x, dy, dw, kSkip);
      });
  for (const size_t cols : {0u, 4u, 14u, 20u, 25u}) {
    Matrix<float> wrong(7, cols), y(7, 4);
    EXPECT_TRUE(Refuses([&] { MultiHeadMatMul(ctx, w.value(), wrong, y); }, "does not take x"));
  }
}

TEST_F(StackedParameterTest, BlockDiagonalMatMul) {
  ExpectSame<Tensor<float, 7, 12>>(
      [&](const auto& weights, auto& y) { BlockDiagonalMatMul(ctx, weights, {}, x, y); },
      [&](const auto& weights, const auto& dy, auto dw) {
        BlockDiagonalMatMulVJP(ctx, weights, x, dy, dw, kSkip, kSkip);
      });
}

TEST_F(StackedParameterTest, BatchedMatMul) {
  const View<const float, 3, 7, 5> a(x.data());
  ExpectSame<Tensor<float, 3, 7, 4>>(
      [&](const auto& b, auto& y) { BatchedMatMul(ctx, 1, a, b, y, kTransposed); },
      [&](const auto& b, const auto& dy, auto db) {
        BatchedMatMulVJP(ctx, 1, a, b, dy, kSkip, db, kTransposed);
      });
  Tensor<float, 3, 7, 5> wrong;
  EXPECT_TRUE(Refuses([&] { BatchedMatMul(ctx, 1, a, w.value(), wrong); }, "b [3, 4, 5]"));
}

}  // namespace
}  // namespace contraflow::test
