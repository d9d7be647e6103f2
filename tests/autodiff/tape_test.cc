// What a tape keeps, skips and refuses.

#include <gtest/gtest.h>

#include <algorithm>
#include <complex>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "contraflow/tape.h"
#include "tests/layers/formulas.h"
#include "tests/support/contexts.h"

namespace contraflow::test {
namespace {

class TapeTest : public ::testing::Test {
 protected:
  TapeTest() {
    Scramble(parameters_);
    testing::FillNormal(x_, Random(1));
  }

  Value<4, 3> Logits() { return second_(Tanh(first_(tape_.Constant(x_)))); }
  TapeLoss Forward() { return CrossEntropy(Logits(), labels_); }

  // The multiply-adds of the backward products.
  double BackwardWork() {
    tape_.Clear();
    const TapeLoss loss = Forward();
    Profile profile;
    ctx_.set_profile(&profile);
    tape_.Backward(loss);
    ctx_.set_profile(nullptr);
    double flops = 0;
    for (const Profile::Entry& entry : profile.entries()) flops += entry.flops;
    return flops / 2;
  }

  Context ctx_{{.threads = 1}};
  Tape tape_{ctx_};
  Parameters parameters_;
  StaticLinear<5, 7> first_{parameters_, "first", {.bias = true}};
  StaticLinear<7, 3> second_{parameters_, "second"};
  Tensor<float, 4, 5> x_;
  std::vector<Token> labels_ = {2, 0, kIgnore, 1};
};

TEST_F(TapeTest, AStaticNetworkHasTheGradientOfItsTwin) {
  const auto formula = [&](const Named& all) {
    const Exact hidden = twin::Tanh(Affine(all, "first", Exact(Values(x_))));
    return twin::CrossEntropy(twin::MatMul(all.at("second.weight"), hidden), labels_);
  };
  EXPECT_EQ(tape_.Backward(Forward()).tokens, 3u);
  const testing::GradientReport report = testing::CheckParameters(formula, parameters_);
  EXPECT_TRUE(report.ok()) << report;
}

TEST_F(TapeTest, StepsAddToTheGradientsUntilThoseAreCleared) {
  tape_.Backward(Forward());
  const Outcome once = GradientsOf(parameters_);
  tape_.Clear();
  tape_.Backward(Forward());
  for (const auto& [name, twice] : GradientsOf(parameters_))
    EXPECT_TRUE(Near(twice, twin::Scale(2, once.at(name)))) << name;
}

TEST_F(TapeTest, ItSkipsWhatNoTrainedParameterNeeds) {
  constexpr double kFirst = 4 * 5 * 7, kSecond = 4 * 7 * 3;
  EXPECT_EQ(BackwardWork(), kFirst + 2 * kSecond);
  parameters_.Freeze("first");
  EXPECT_EQ(BackwardWork(), kSecond);
  parameters_.Unfreeze("first.bias");
  parameters_.Freeze("second");
  EXPECT_EQ(BackwardWork(), kSecond);
}

TEST_F(TapeTest, ABranchThatTheLossDoesNotReachGetsNoGradient) {
  const Value<4, 7> hidden = first_(tape_.Constant(x_));
  second_(hidden);
  tape_.Backward(Sum(hidden + Detach(hidden)));
  EXPECT_FALSE(parameters_.at("second.weight").has_gradient());
  EXPECT_EQ(parameters_.at("first.bias").gradient()[0], 4);
}

TEST_F(TapeTest, ItOwnsWhatItWasGiven) {
  tape_.Backward(Forward());
  const Outcome expected = GradientsOf(parameters_);
  parameters_.ClearGradients();
  tape_.Clear();
  const TapeLoss loss = Forward();
  testing::FillNormal(x_, Random(), kNaN);
  labels_ = std::vector<Token>(100, 0);
  tape_.Backward(loss);
  for (const auto& [name, values] : GradientsOf(parameters_))
    EXPECT_TRUE(SameBits(values, expected.at(name))) << name;
}

TEST_F(TapeTest, AVariableKeepsItsGradientAndValuesOutlastBackward) {
  const Value<4, 5> x = tape_.Variable(x_), unused = tape_.Variable(x_), square = x * x;
  EXPECT_TRUE(Refuses([&] { tape_.GradientOf(x); }, "needs Backward"));
  tape_.Backward(square + square, x_);
  const Values given = x_, squares = twin::Multiply(given, given);
  EXPECT_TRUE(Near(tape_.GradientOf(x), twin::Scale(4, squares)));
  EXPECT_EQ(Largest(tape_.GradientOf(unused)), 0);
  EXPECT_TRUE(Near(square.view(), squares));
  EXPECT_TRUE(Refuses([&] { tape_.GradientOf(square); }, "only a Variable"));
}

TEST_F(TapeTest, AFrozenWeightMayBeNarrow) {
  const Values wide = Logits().view();
  parameters_.at("second.weight").Freeze(ElementType::kBF16);
  tape_.Clear();
  EXPECT_TRUE(Near(Logits().view(), wide, 0x1p-7));
  tape_.Backward(Forward());
  EXPECT_TRUE(parameters_.at("first.weight").has_gradient());
}

TEST_F(TapeTest, ItsPrecisionReachesTheProducts) {
  Tape narrow(ctx_, {.precision = Precision::kInt8});
  const Values exact = first_(tape_.Constant(x_)).view(),
               rounded = first_(narrow.Constant(x_)).view();
  EXPECT_TRUE(Near(rounded, exact, 0.03));
  EXPECT_FALSE(Near(rounded, exact));
}

TEST_F(TapeTest, EachDropoutHasItsOwnMaskAndNeedsAGenerator) {
  const auto both = [&](const std::optional<Random>& dropout) {
    tape_.Clear(dropout);
    const Value<4, 5> x = tape_.Constant(x_);
    return std::vector<Values>{Dropout(0.5f, x).view(), Dropout(0.5f, x).view()};
  };
  EXPECT_TRUE(SameBits(both({})[0], x_));
  const std::vector<Values> dropped = both(Random(1));
  EXPECT_FALSE(SameBits(dropped[0], dropped[1]));
  EXPECT_TRUE(SameBits(both(Random(1))[1], dropped[1]));
}

TEST_F(TapeTest, ValuesOfOtherStepsAndTapesAreRefused) {
  const Value<4, 3> old = Logits();
  const TapeLoss old_loss = Forward();
  tape_.Clear();
  EXPECT_TRUE(Refuses([&] { Logits() + old; }, "earlier step"));
  EXPECT_TRUE(Refuses([&] { old(0, 0); }, "earlier step"));
  EXPECT_TRUE(Refuses([&] { tape_.Backward(old_loss); }, "earlier step"));
  EXPECT_TRUE(Refuses([&] { Tanh(Value<>()); }, "empty"));

  auto other = std::make_unique<Tape>(ctx_);
  const Value<4, 5> foreign = other->Variable(x_);
  EXPECT_TRUE(Refuses([&] { tape_.Constant(x_) + foreign; }, "different tapes"));
  EXPECT_TRUE(Refuses([&] { tape_.Backward(Sum(foreign)); }, "another tape"));
  other = nullptr;
  EXPECT_TRUE(Refuses([&] { Tanh(foreign); }, "no longer exists"));
}

TEST_F(TapeTest, AStepHasOneBackward) {
  const TapeLoss loss = Forward();
  tape_.Backward(loss);
  EXPECT_TRUE(Refuses([&] { tape_.Backward(loss); }, "call Clear"));
  EXPECT_TRUE(Refuses([&] { Tanh(loss); }, "call Clear"));
  EXPECT_TRUE(Refuses([&] { tape_.Constant(x_); }, "call Clear"));
}

TEST_F(TapeTest, FreezingAfterTheForwardPassIsRefusedBeforeAnyGradientChanges) {
  parameters_.Freeze("first");
  const TapeLoss loss = Forward();
  parameters_.Unfreeze("first");
  EXPECT_TRUE(Refuses([&] { tape_.Backward(loss); }, "frozen or unfrozen"));
  EXPECT_TRUE(GradientsOf(parameters_).empty());
}

TEST_F(TapeTest, AnUpdateBeforeBackwardIsRefused) {
  Optimizer optimizer(parameters_);
  tape_.Backward(Forward());
  tape_.Clear();
  const TapeLoss loss = Forward();
  optimizer.Step(ctx_, 1e-2f);
  EXPECT_TRUE(Refuses([&] { tape_.Backward(loss); }, "optimizer"));
}

TEST_F(TapeTest, ALossWithNothingToTrainIsRefused) {
  parameters_.Freeze("*");
  EXPECT_TRUE(Refuses([&] { tape_.Backward(Forward()); }, "no trained parameter"));
}

TEST_F(TapeTest, DynamicShapesAreCheckedWhenRunningAndTheTapeGoesOn) {
  const Value<> wrong = tape_.Constant(Matrix<float>(4, 6));
  EXPECT_TRUE(Refuses([&] { first_(wrong); }, "6 columns, but its type says 5"));
  EXPECT_TRUE(Refuses([&] { wrong + tape_.Constant(x_); }, "columns"));
  EXPECT_TRUE(Refuses([&] { SliceColumns(wrong, 4, 3); }, "do not fit"));
  EXPECT_TRUE(Refuses([&] { SliceRows(wrong, 1); }, "needs its count"));
  EXPECT_TRUE(Refuses([&] { wrong(4, 0); }, "do not fit"));
  EXPECT_TRUE(Refuses([&] { StaticParameter<7, 4>{parameters_.at("first.weight")}; },
                      "first.weight has 5 columns"));
  EXPECT_TRUE(
      Refuses([&] { StaticLinear<2, 3>(parameters_, "third", {.in = 4}); }, "its type says 2"));
  EXPECT_EQ(tape_.Backward(Forward()).tokens, 3u);
}

TEST_F(TapeTest, ItIsAnObjectiveWithValidation) {
  const auto forward = [&](Tape& tape, uint64_t /*index*/) {
    return CrossEntropy(second_(Dropout(0.1f, Tanh(first_(tape.Constant(x_))))), labels_);
  };
  TapeObjective training(forward), validation(forward, {}, /*batches_per_epoch=*/1);
  const double before = Forward().loss().mean();
  const StepReport end =
      Trainer(ctx_, parameters_, training,
              {.steps = 100, .learning_rate = {.peak = 3e-2f}, .validation_objective = &validation})
          .Run();
  tape_.Clear();
  EXPECT_EQ(end.validation->mean(), Forward().loss().mean());
  EXPECT_LT(end.validation->mean(), before / 10);
}

TEST_F(TapeTest, ArithmeticHasTheGradientOfItsTwin) {
  Parameters list;
  const StaticParameter<3, 5> first(list, "a", {.deviation = 0.5f}),
      second(list, "b", {.deviation = 0.5f});
  const StaticParameter<1, 1> factor(list, "f", {.mean = 0.7f});
  list.Initialize(0);
  const auto formula = [](const Named& all) {
    testing::Complex sum = 0;
    for (size_t i = 0; i < 15; ++i) {
      const testing::Complex a = all.at("a")[i], b = all.at("b")[i];
      sum += all.at("f")[0] * std::log(1.0 + std::exp(a)) / std::sqrt(b * b + 2.0) +
             3.0 / (5.0 - a) + (b - 1.0) / 4.0;
    }
    return sum;
  };
  ForEachTarget([&](Context& ctx) {
    Tape tape(ctx);
    const Value<3, 5> a = tape.Use(first), b = tape.Use(second);
    Value<3, 5> y = Scale(factor, Log(1 + Exp(a))) / Sqrt(b * b + 2);
    y += 3 / (5 - a) + (b - 1) / 4;
    list.ClearGradients();
    const Loss loss = tape.Backward(Sum(y));
    Named point;
    for (const Parameter& parameter : list)
      point[parameter.name()] = Exact(Values(parameter.value()));
    EXPECT_NEAR(loss.sum, formula(point).real(), 1e-5);
    const testing::GradientReport report = testing::CheckParameters(formula, list);
    EXPECT_TRUE(report.ok()) << report;
  });
}

TEST_F(TapeTest, PooledLossesAddTheirSumsAndCounts) {
  const TapeLoss one = Forward();
  TapeLoss pooled;
  pooled += one;
  pooled += Forward();
  EXPECT_EQ(pooled(0, 0), 2 * one(0, 0));
  EXPECT_EQ(tape_.Backward(pooled).sum, 2 * one.loss().sum);
  EXPECT_EQ(pooled.loss().tokens, 6u);
}

TEST_F(TapeTest, AGradientThatAVJPLeavesAloneIsZero) {
  const auto first_of = [](const Value<4, 5>& one, const Value<4, 5>& other) {
    return Record<4, 5>(
        {4, 5}, [](Context& ctx, auto a, auto, auto y) { Copy(ctx, a, y); },
        [](Context& ctx, auto, auto, auto, auto dy, auto da, auto) { CopyVJP(ctx, dy, da); }, one,
        other);
  };
  const Value<4, 5> a = tape_.Variable(x_), b = tape_.Variable(x_);
  tape_.Backward(-(-first_of(first_of(a, a), b)), x_);
  EXPECT_TRUE(SameBits(tape_.GradientOf(a), x_));
  EXPECT_EQ(Largest(tape_.GradientOf(b)), 0);
}

TEST_F(TapeTest, RisingBatchesLeaveNoOutgrownMemoryBehind) {
  constexpr size_t kCols = 1 << 15;
  for (size_t rows = 600; rows <= 700; rows += 10) {
    tape_.Clear();
    for (const size_t each : {size_t{1}, rows, size_t{1}, rows}) tape_.Keep(each, kCols);
    EXPECT_LT(StateOf(tape_).recording.memory().capacity(), 4 * rows * kCols * sizeof(float));
  }
}

TEST_F(TapeTest, AFrozenWeightThatMovesBeforeBackwardIsRefused) {
  parameters_.Freeze("second");
  const TapeLoss loss = Forward();
  parameters_.at("second.weight").Freeze(ElementType::kBF16);
  EXPECT_TRUE(Refuses([&] { tape_.Backward(loss); }, "another type"));
}

TEST_F(TapeTest, AnObjectiveThatWouldTrainNothingIsRefused) {
  Parameters others;
  const StaticLinear<3, 3> other(others, "other");
  others.Initialize(0);
  TapeObjective two_lists([&](Tape& tape, uint64_t /*index*/) {
    return CrossEntropy(other(second_(first_(tape.Constant(x_)))), labels_);
  });
  EXPECT_TRUE(Refuses([&] { Trainer(ctx_, parameters_, two_lists, {.steps = 1}).Run(); },
                      "other.weight is trained, but is not among"));
  others.Freeze("*");
  EXPECT_EQ(Trainer(ctx_, parameters_, two_lists, {.steps = 1}).Run().step, 1u);

  TapeObjective detached(
      [&](Tape& tape, uint64_t /*index*/) { return Sum(Detach(first_(tape.Constant(x_)))); });
  EXPECT_TRUE(Refuses([&] { Trainer(ctx_, parameters_, detached, {.steps = 1}).Run(); },
                      "no trained parameter"));
}

TEST_F(TapeTest, ItKeepsListsAndNeverCopiesALayer) {
  static_assert(!std::is_copy_constructible_v<StaticMlp<4>> &&
                std::is_move_constructible_v<StaticMlp<4>>);
  const Sequences sequences = {.segments = PackedSegments(std::vector<size_t>{1, 3})};
  EXPECT_EQ(SegmentMean(sequences.segments, Logits()).rows(), 2u);
  EXPECT_TRUE(std::ranges::equal(tape_.KeepList(labels_), labels_));
}

}  // namespace
}  // namespace contraflow::test
