// Optimizers, the Trainer and its interfaces. The numbers are those that the release gives.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/contraflow.h"
#include "contraflow/train/timing.h"
#include "tests/released/support.h"

namespace released::training {
namespace {

// These two override only what they must, so a new pure virtual function breaks them.
class OwnBatches : public cf::BatchSource {
 public:
  void Fill(uint64_t /*index*/, cf::Batch& batch) override { batch = TwoSequences(); }
  uint64_t batches_per_epoch() const override { return 2; }
  cf::BatchLimits limits() const override { return {11, 7}; }
};

class OneRank : public cf::Communicator {
 public:
  size_t rank() const override { return 0; }
  size_t ranks() const override { return 1; }
  void Sum(std::span<double> /*values*/) override {}
  void Broadcast(std::span<std::byte> /*bytes*/) override {}
  void StartSum(std::span<const float> values, std::span<float> sums) override {
    std::copy(values.begin(), values.end(), sums.begin());
  }
  void FinishOldestSum() override {}
};

// And these override the rest.
class MarkedBatches : public OwnBatches {
 public:
  uint64_t fingerprint() const override { return 7; }
};

class PolledRank : public OneRank {
 public:
  size_t ranks_here() const override { return 1; }
  void Poll() override {}
};

class Training : public WithContext {
 protected:
  cf::Model<> model{kTiny};
};

TEST_F(Training, Schedule) {
  const cf::Schedule schedule = {2, 4, 0.5f};
  EXPECT_TRUE(schedule.Rate(1, 10) == 0.5f && schedule.Rate(4, 10) == 2 &&
              schedule.Rate(10, 10) == 1);
  EXPECT_PRED2(Close, schedule.Rate(6, 10), 1.75);
  EXPECT_PRED2(Close, cf::Schedule{.peak = 1}.Rate(1, 100), 0.2);
}

TEST_F(Training, Optimizer) {
  cf::Optimizer adam(model.parameters());
  adam.Reserve(ctx);
  const cf::Loss loss = model.LossAndGradient(ctx, TwoSequences());
  const cf::Update update = adam.Step(ctx, 0.01f, loss.tokens);
  EXPECT_EQ(update.outcome, cf::StepOutcome::kApplied);
  EXPECT_PRED2(Close, update.gradient_norm, 2.41895);
  EXPECT_EQ(adam.Step(ctx, 0.01f, 0).outcome, cf::StepOutcome::kNothingCounted);
  const std::span<float> moment = adam.moment(0, 1);
  EXPECT_TRUE(adam.updates() == 1 && moment.size() == 88 && moment[9] > 0);
  adam.set_updates(5);
  EXPECT_EQ(adam.updates(), 5U);

  const cf::OptimizerOptions options = {.kind = cf::OptimizerKind::kSgd, .clip = 0};
  EXPECT_LT(cf::Optimizer::Bytes(model.parameters(), options),
            cf::Optimizer::Bytes(model.parameters()));
  cf::Optimizer sgd(model.parameters(), options);
  model.LossAndGradient(ctx, TwoSequences());
  sgd.Step(ctx, 0.001f);
  EXPECT_PRED2(Close, model.Evaluate(ctx, TwoSequences()).mean(), 2.54621);
}

TEST_F(Training, TokenBatches) {
  cf::TokenBatches data(Text(), /*sequences=*/2, /*length=*/3, /*seed=*/1);
  EXPECT_TRUE(data.batches_per_epoch() == 7 && data.limits().tokens == 6 &&
              data.limits().sequence_length == 3);
  cf::Batch batch;
  data.Fill(8, batch);
  EXPECT_EQ(ToVector(batch.tokens()), (Tokens{9, 4, 1, 5, 3, 3}));
  EXPECT_EQ(cf::TokenBatches(Text(), 2, 3).fingerprint(), 17426938137260673804U);
}

TEST_F(Training, WholeDataSets) {
  OwnBatches data;
  OneRank alone;
  cf::Communicator& communicator = alone;
  communicator.Poll();
  EXPECT_TRUE(data.fingerprint() == 0 && communicator.ranks_here() == 1);
  const double sum = 2 * model.Evaluate(ctx, TwoSequences()).sum;
  EXPECT_PRED2(Close, cf::Evaluate(ctx, model, data).sum, sum);
  EXPECT_PRED2(Close, cf::Evaluate(ctx, model, data, &communicator).sum, sum);
  EXPECT_PRED2(Close, cf::LossAndGradient(ctx, model, data).sum, sum);
  EXPECT_PRED2(Close, cf::LossAndGradient(ctx, model, data, &communicator).sum, sum);
  EXPECT_PRED2(Close, model.parameters().at("norm.weight").gradient()[1], 3.68707);
}

TEST_F(Training, Trainer) {
  cf::TokenBatches data(Text(), 2, 5);
  MarkedBatches validation;
  PolledRank communicator;
  size_t validated = 0;
  const cf::TrainerOptions options = {
      .steps = 4,
      .accumulate = 2,
      .learning_rate = {.peak = 0.01f},
      .seed = 1,
      .validation = &validation,
      .validate_every = 2,
      .validation_batches = 1,
      .on_validation_batch = [&](uint64_t, uint64_t) { ++validated; },
      .communicator = &communicator};
  const cf::TrainingMemory memory = cf::Trainer::PlanMemory(ctx, model, data, options);
  EXPECT_EQ(memory.total(), memory.model.total() + memory.optimizer + memory.network);
  EXPECT_EQ(cf::Trainer::PlanMemory(ctx, model, data).optimizer, memory.optimizer);

  cf::Trainer trainer(ctx, model, data, options);
  EXPECT_TRUE(&trainer.context() == &ctx && &trainer.model() == &model &&
              &trainer.data() == &data && trainer.options().steps == 4);
  trainer.Synchronize();
  const cf::StepReport first = trainer.Run([&](const cf::StepReport&) { trainer.RequestStop(); });
  EXPECT_TRUE(first.step == 1 && first.tokens == 20 && first.learning_rate == 0.01f &&
              !first.validation && !trainer.finished());
  EXPECT_PRED2(Close, first.loss.mean(), 2.50273);

  const cf::StepReport last = trainer.Run();
  EXPECT_TRUE(trainer.finished() && trainer.step() == 4 && trainer.optimizer().updates() == 4 &&
              validated == 2);
  EXPECT_PRED2(Close, last.loss.mean(), 2.02204);
  EXPECT_PRED2(Close, last.validation.value().mean(), 2.96871);
  EXPECT_EQ(trainer.Validate().value().sum, last.validation.value().sum);
  trainer.set_step(1);
  EXPECT_EQ(trainer.Step().step, 2U);
  EXPECT_FALSE(cf::Trainer(ctx, model, data).Validate());
}

TEST_F(Training, Timing) {
  const cf::Timing known = {{3, 1, 8}, 5};
  EXPECT_TRUE(known.total() == 12 && known.median() == 3);
  EXPECT_PRED2(Close, cf::StepFlops(model, 2, 4), 54144);
  cf::Profile profile;
  const cf::TimingOptions options = {2, 4, 3, 1, &profile};
  EXPECT_GT(cf::PlanTimedTraining(ctx, model, options).total(), 0U);
  const cf::Timing steps = cf::TimeTraining(ctx, model, options);
  EXPECT_TRUE(steps.seconds.size() == 3 && steps.tokens == 8 && !profile.entries().empty());
  EXPECT_EQ(cf::TimeDecoding(ctx, model, options).tokens, 2U);
}

}  // namespace
}  // namespace released::training
