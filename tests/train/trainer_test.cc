#include "contraflow/train/trainer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

#include "contraflow/train/timing.h"
#include "tests/train/near_floats.h"
#include "tests/train/small_run.h"

namespace contraflow::train_test {
namespace {

TEST(TokenBatchesTest, EachEpochHasEveryTargetOnceInAnOrderOfItsOwn) {
  std::vector<Token> tokens(59);
  std::iota(tokens.begin(), tokens.end(), 0);
  TokenBatches data(tokens, 2, 7);
  const auto targets_of = [&](uint64_t epoch) {
    std::vector<Token> targets;
    Batch batch;
    for (uint64_t i = 0; i < data.batches_per_epoch(); ++i) {
      data.Fill(epoch * data.batches_per_epoch() + i, batch);
      EXPECT_LE(batch.size(), data.limits().tokens);
      for (size_t t = 0; t < batch.size(); ++t)
        EXPECT_EQ(batch.targets()[t], batch.tokens()[t] + 1);
      targets.insert(targets.end(), batch.targets().begin(), batch.targets().end());
    }
    return targets;
  };
  const std::vector<Token> first = targets_of(0);
  EXPECT_TRUE(std::is_permutation(first.begin(), first.end(), tokens.begin() + 1, tokens.end()));
  EXPECT_NE(targets_of(1), first);
  EXPECT_EQ(targets_of(0), first);
  EXPECT_NE(TokenBatches(tokens, 2, 7, 1).fingerprint(), data.fingerprint());
  EXPECT_THROW(TokenBatches({1}, 2, 7), Error);
  EXPECT_THROW(TokenBatches(tokens, 0, 7), Error);
}

TEST(TrainerTest, LearnsAndValidatesAtIntervalsAndAtTheEnd) {
  TokenBatches validation(Cycle(30), 3, 9);
  for (const Precision precision : {Precision::kF32, Precision::kBF16, Precision::kInt8}) {
    SmallRun run(
        {.steps = 70, .learning_rate = {0.03f}, .validation = &validation, .validate_every = 30},
        {precision});
    std::vector<uint64_t> validated;
    const StepReport last = run.trainer.Run([&](const StepReport& report) {
      if (report.validation) validated.push_back(report.step);
    });
    EXPECT_EQ(validated, (std::vector<uint64_t>{30, 60, 70}));
    const Loss loss = Evaluate(run.ctx, run.model, validation);
    EXPECT_EQ(last.validation.value_or(Loss()).sum, loss.sum);
    EXPECT_EQ(loss.tokens, 29u);
    EXPECT_LT(loss.mean(), 0.1);
  }
}

// A mean of the batches' means would differ, since they count 14 or fewer tokens.
TEST(TrainerTest, AccumulatedBatchesEqualOneLargeBatch) {
  Config config = kSmallModel;
  config.residual_dropout = 0;
  TrainerOptions options = {.learning_rate = {1, 0}, .optimizer = {OptimizerKind::kSgd}};
  SmallRun whole(options, {}, config, 9);
  options.accumulate = 5;
  SmallRun parts(options, {}, config, 2);
  const StepReport expected = whole.trainer.Step();
  const StepReport report = parts.trainer.Step();
  EXPECT_EQ(report.loss.tokens, 58u);
  EXPECT_NEAR(report.loss.mean(), expected.loss.mean(), 1e-6);
  EXPECT_NEAR(report.update.gradient_norm, expected.update.gradient_norm, 1e-5);
  EXPECT_TRUE(NearFloats(Weights(parts.model), Weights(whole.model), 1e-6));
}

TEST(TrainerTest, StoppingAndValidatingChangeNoBit) {
  SmallRun unbroken({.steps = 6});
  unbroken.trainer.Run();
  TokenBatches validation(Cycle(30), 3, 9);
  SmallRun run({.steps = 6, .validation = &validation, .validate_every = 1});
  const auto stop_at_two = [&](const StepReport& report) {
    if (report.step == 2) run.trainer.RequestStop();
  };
  EXPECT_EQ(run.trainer.Run(stop_at_two).step, 2u);
  EXPECT_EQ(run.trainer.Run(stop_at_two).step, 6u);
  EXPECT_EQ(Weights(run.model), Weights(unbroken.model));
}

TEST(TrainerTest, EachBatchAndSeedHasItsOwnDropout) {
  const auto loss_at = [](uint64_t step, uint64_t seed) {
    SmallRun run({.seed = seed}, {}, kSmallModel, 9);  // each batch is the whole data
    run.trainer.set_step(step);
    return run.trainer.Step().loss.mean();
  };
  EXPECT_EQ(loss_at(0, 0), loss_at(0, 0));
  EXPECT_NE(loss_at(0, 0), loss_at(0, 1));
  EXPECT_GT(std::abs(loss_at(0, 0) - loss_at(1, 0)), 1e-4);
}

TEST(TrainerTest, AGradientThatIsNotFiniteIsReportedAndNotApplied) {
  SmallRun run({});
  const std::vector<float> before = Weights(run.model);
  const AnyView gain = run.model.parameters().at("norm.weight").value();
  const float kept = gain.Get(0, 0);
  gain.Set(0, 0, std::numeric_limits<float>::quiet_NaN());
  EXPECT_EQ(run.trainer.Step().update.outcome, StepOutcome::kNotFinite);
  gain.Set(0, 0, kept);
  EXPECT_EQ(Weights(run.model), before);
  EXPECT_EQ(run.trainer.Step().update.outcome, StepOutcome::kApplied);
}

TEST(TrainerTest, RefusesWhatCannotBeTrained) {
  EXPECT_THROW(SmallRun({.accumulate = 0}), Error);
  EXPECT_THROW(SmallRun({.learning_rate = {-1}}), Error);
  EXPECT_THROW(SmallRun({}, {.weights = InitialWeights::kDeferred}), Error);
  SmallRun run({});
  const std::vector<float> before = Weights(run.model);
  TokenBatches out_of_range({1, 2, 11, 3}, 1, 3);
  EXPECT_THROW(Trainer(run.ctx, run.model, out_of_range).Step(), Error);
  EXPECT_EQ(Weights(run.model), before);
  run.model.parameters().Freeze("*");
  EXPECT_THROW(Trainer(run.ctx, run.model, run.data), Error);
}

TEST(TrainerTest, PlansItsMemoryBeforeTheWeightsExist) {
  SmallRun run({});
  Model<> deferred(kSmallModel, {.weights = InitialWeights::kDeferred});
  const TrainingMemory memory = Trainer::PlanMemory(run.ctx, deferred, run.data);
  EXPECT_FALSE(deferred.parameters().allocated());
  EXPECT_EQ(memory.total(), Trainer::PlanMemory(run.ctx, run.model, run.data).total());
  EXPECT_GE(memory.optimizer, 2 * sizeof(float) * Weights(run.model).size());
  TokenBatches longer(Cycle(300), 4, 70);
  EXPECT_GT(Trainer::PlanMemory(run.ctx, deferred, run.data, {.validation = &longer}).total(),
            memory.total());
}

TEST(TimingTest, CountsUsefulWork) {
  Config config = kSmallModel;
  config.mixers[1] = Mixer::kLocalAttention;
  config.window = 2;
  Model<> model(config);
  constexpr double kWeights = 11 * 10 + 2 * (2 * 8 * 10 + 2 * 4 * 10 + 3 * 13 * 10);
  constexpr double kPairs = (1 + 2 + 3 + 4) + (1 + 2 + 2 + 2);
  EXPECT_EQ(StepFlops(model, 3, 4), 3 * (6 * kWeights * 4 + 12 * 8 * kPairs));
  model.parameters().Freeze("*");
  EXPECT_EQ(StepFlops(model, 3, 4), 3 * (4 * kWeights * 4 + 12 * 8 * kPairs));
}

TEST(TimingTest, TimesAndProfilesOnlyTheStepsAfterTheWarmUp) {
  Context ctx;
  Model<> model(kSmallModel);
  Profile profile;
  const Timing timing = TimeTraining(ctx, model, {2, 5, 3, 1, &profile});
  EXPECT_EQ(timing.seconds.size(), 3u);
  EXPECT_EQ(timing.tokens, 10u);
  EXPECT_EQ(profile.entries().back().op, "AdamWUpdate");
  EXPECT_EQ(profile.entries().back().calls, 3u);
  EXPECT_EQ(TimeDecoding(ctx, model, {2, 5, 3}).tokens, 2u);
  EXPECT_EQ((Timing{{4, 1, 9, 2}}.median()), 3);
}

}  // namespace
}  // namespace contraflow::train_test
