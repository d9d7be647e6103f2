#include "contraflow/train/optimizer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "contraflow/train/schedule.h"
#include "tests/support/expect.h"
#include "tests/train/near_floats.h"

namespace contraflow::train_test {
namespace {

using Floats = std::vector<float>;

constexpr OptimizerOptions kPlainSgd = {
    .kind = OptimizerKind::kSgd, .momentum = 0, .weight_decay = 0, .clip = 0};

class OptimizerTest : public ::testing::Test {
 protected:
  // Two parameters of one element, both 1.
  OptimizerTest() {
    for (const char* name : {"a", "b"}) parameters.Add({name, 1, 1, {.mean = 1}});
    parameters.Initialize(0);
  }

  Update Step(Optimizer& optimizer, const Floats& gradients, float rate, size_t count = 1) {
    for (size_t i = 0; i < gradients.size(); ++i) {
      parameters[i].NextGradient();
      std::ranges::fill(parameters[i].gradient(), gradients[i]);
    }
    return optimizer.Step(ctx, rate, count);
  }

  void ExpectValues(const Floats& expected) {
    const Floats values = {parameters[0].value().Get(0, 0), parameters[1].value().Get(0, 0)};
    EXPECT_TRUE(NearFloats(values, expected, 1e-6));
  }

  Context ctx;
  Parameters parameters;
};

TEST_F(OptimizerTest, NormalisesByTheCountThenClipsTheGlobalNorm) {
  OptimizerOptions options = kPlainSgd;
  options.clip = 1;
  Optimizer optimizer(parameters, options);
  EXPECT_DOUBLE_EQ(Step(optimizer, {3, 4}, 1, 10).gradient_norm, 0.5);
  ExpectValues({0.7f, 0.6f});
  EXPECT_DOUBLE_EQ(Step(optimizer, {30, 40}, 1, 10).gradient_norm, 5);
  ExpectValues({0.1f, -0.2f});
  EXPECT_FALSE(parameters[0].has_gradient());
}

// The values are those of torch.optim in float64.
TEST_F(OptimizerTest, AdamWFollowsPyTorch) {
  Optimizer optimizer(parameters, {.clip = 0});
  Step(optimizer, {1, -2}, 0.1f);
  Step(optimizer, {3, 0.5f}, 0.1f);
  ExpectValues({0.7894875f, 1.126141f});
}

TEST_F(OptimizerTest, SgdWithMomentumFollowsPyTorch) {
  Optimizer optimizer(parameters, {.kind = OptimizerKind::kSgd, .clip = 0});
  Step(optimizer, {1, -2}, 0.1f);
  Step(optimizer, {3, 0.5f}, 0.1f);
  ExpectValues({0.4821f, 1.2991f});
}

TEST_F(OptimizerTest, FollowsEachParametersMultipliers) {
  parameters[0].set_learning_rate_multiplier(2);
  parameters[1].set_decay_multiplier(0);
  OptimizerOptions options = kPlainSgd;
  options.weight_decay = 0.5f;
  Optimizer optimizer(parameters, options);
  Step(optimizer, {1, 1}, 0.1f);
  ExpectValues({0.7f, 0.9f});
}

TEST_F(OptimizerTest, AStepThatIsNotAppliedLeavesNoTrace) {
  using Limits = std::numeric_limits<float>;
  Optimizer optimizer(parameters, {.clip = 0});
  Step(optimizer, {1, -2}, 0.1f);
  for (const float bad : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
    EXPECT_EQ(Step(optimizer, {1, bad}, 0.1f).outcome, StepOutcome::kNotFinite);
  }
  EXPECT_EQ(Step(optimizer, {0, 0}, 0.1f, 0).outcome, StepOutcome::kNothingCounted);
  Step(optimizer, {3, 0.5f}, 0.1f);
  ExpectValues({0.7894875f, 1.126141f});
}

TEST_F(OptimizerTest, AFrozenParameterHasNoStateAndDoesNotDecay) {
  const size_t both = Optimizer::Bytes(parameters);
  parameters.Freeze("b");
  EXPECT_EQ(Optimizer::Bytes(parameters), both / 2);
  Optimizer optimizer(parameters);
  EXPECT_TRUE(optimizer.moment(1, 0).empty());
  Step(optimizer, {1, 1}, 0.1f);
  ExpectValues({0.89f, 1});

  parameters.Unfreeze("b");
  const auto step = [&] { Step(optimizer, {1, 1}, 0.1f); };
  EXPECT_TRUE(test::Refuses(step, "b was added or unfrozen"));
  ExpectValues({0.89f, 1});
}

TEST_F(OptimizerTest, RefusesSettingsThatMakeNoSense) {
  for (const OptimizerOptions& options : std::vector<OptimizerOptions>{
           {.momentum = 1}, {.beta2 = -1}, {.epsilon = 0}, {.weight_decay = -1}, {.clip = -1}}) {
    EXPECT_THROW(Optimizer(parameters, options), Error);
  }
  Optimizer optimizer(parameters);
  EXPECT_THROW(Step(optimizer, {1, 1}, std::numeric_limits<float>::quiet_NaN()), Error);
  ExpectValues({1, 1});
}

TEST(ScheduleTest, RisesThenFollowsHalfACosine) {
  const auto rates = [](const Schedule& schedule, uint64_t steps) {
    Floats all;
    for (uint64_t step = 1; step <= steps; ++step) all.push_back(schedule.Rate(step, steps));
    return all;
  };
  EXPECT_TRUE(NearFloats(rates({2, 2, 0}, 5), {1, 2, 1.5f, 0.5f, 0}, 1e-6));
  EXPECT_TRUE(NearFloats(rates({2, 0, 0.5f}, 3), {2, 1.5f, 1}, 1e-6));
  EXPECT_TRUE(NearFloats(rates({2, 4}, 2), {0.5f, 1}, 1e-6));
  EXPECT_TRUE(NearFloats(rates({2}, 1), {2}, 1e-6));
  EXPECT_FLOAT_EQ(Schedule{1}.Rate(50, 2000), 0.5f);
  EXPECT_FLOAT_EQ(Schedule{1}.Rate(3000, 2000), 0.1f);
}

TEST_F(OptimizerTest, RefusesAParameterThatWasNeverInitialised) {
  Parameter& late = parameters.Add({"late", 2, 3, {.deviation = 1}});
  Optimizer optimizer(parameters, kPlainSgd);
  const auto step = [&] { Step(optimizer, {1, 1, 1}, 0.1f); };
  EXPECT_TRUE(test::Refuses(step, "late was never initialised"));
  late.Freeze(ElementType::kBF16);
  EXPECT_TRUE(test::Refuses(step, "late was never initialised"));
  ExpectValues({1, 1});
  late.Initialize(0);
  step();
  ExpectValues({0.9f, 0.9f});
}

TEST_F(OptimizerTest, TakesZerosThatAreMeantAndValuesSetByHand) {
  parameters.Add({"bias", 1, 3});
  const AnyView zeroed = parameters.Add({"zeroed", 1, 3, {.deviation = 1}}).value();
  for (size_t i = 0; i < zeroed.size(); ++i) zeroed.Set(0, i, 0);
  parameters.Add({"sparse", 1, 3, {.deviation = 1}}).value().Set(0, 2, 1);
  parameters.Add({"unused", 1, 3, {.deviation = 1}});
  Optimizer optimizer(parameters, kPlainSgd);
  EXPECT_EQ(Step(optimizer, {1, 1, 1, 1, 1}, 0.5f).outcome, StepOutcome::kApplied);
  EXPECT_EQ(zeroed.Get(0, 0), -0.5f);
}

}  // namespace
}  // namespace contraflow::train_test
