// Ranks as threads, so that these need no MPI. tests/python/test_mpi.py runs the real thing.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "contraflow/train/communicator.h"
#include "contraflow/train/trainer.h"
#include "tests/train/near_floats.h"
#include "tests/train/small_run.h"
#include "tests/train/thread_ranks.h"

namespace contraflow::train_test {
namespace {

void ExpectRanksMatchOneProcess(size_t ranks, const ModelOptions& model_options) {
  TokenBatches validation(Cycle(30), 1, 9);
  const TrainerOptions options = {.steps = 3,
                                  .accumulate = 2 * ranks,
                                  .learning_rate = {0.5f},
                                  .optimizer = {OptimizerKind::kSgd},
                                  .validation = &validation};
  SmallRun one(options, model_options);
  const StepReport expected = one.trainer.Run();

  std::vector<std::vector<float>> weights(ranks);
  OnRanks(ranks, [&](ThreadRank& rank) {
    TokenBatches own_validation = validation;
    TrainerOptions own = options;
    own.accumulate = 2;
    own.validation = &own_validation;
    own.communicator = &rank;
    SmallRun run(own, model_options);
    const StepReport report = run.trainer.Run();
    EXPECT_EQ(report.loss.tokens, expected.loss.tokens);
    EXPECT_NEAR(report.loss.mean(), expected.loss.mean(), 1e-5);
    EXPECT_NEAR(report.validation.value_or(Loss()).mean(),
                expected.validation.value_or(Loss()).mean(), 1e-5);
    weights[rank.rank()] = Weights(run.model);
  });
  for (const std::vector<float>& other : weights) EXPECT_EQ(other, weights[0]);
  EXPECT_TRUE(NearFloats(weights[0], Weights(one.model), 1e-5));
}

TEST(DataParallelTest, RanksWithUnequalTokenCountsMatchOneProcess) {
  ExpectRanksMatchOneProcess(2, {});
  ExpectRanksMatchOneProcess(3, {.recompute = true});
  ExpectRanksMatchOneProcess(2, {.lora = {.rank = 2, .dropout = 0.1f}});
}

// The second batch is empty, and the third counts nothing.
class MostlyIdleBatches final : public BatchSource {
 public:
  void Fill(uint64_t index, Batch& batch) override {
    batch.Clear();
    if (index % 3 == 0) batch.Add(Cycle(5));
    if (index % 3 == 2) batch.Add(Cycle(3), std::vector<Token>(3, kIgnore));
  }
  uint64_t batches_per_epoch() const override { return 3; }
  BatchLimits limits() const override { return {5, 5}; }
};

TEST(DataParallelTest, ARankWithNothingToCountTakesPart) {
  const auto step = [](Communicator* communicator) {
    Context ctx({.threads = 1});
    Model<> model(kSmallModel);
    MostlyIdleBatches data;
    Trainer trainer(ctx, model, data, {.communicator = communicator});
    EXPECT_EQ(trainer.Step().loss.tokens, 4u);
    return Weights(model);
  };
  const std::vector<float> expected = step(nullptr);
  OnRanks(3, [&](ThreadRank& rank) { EXPECT_EQ(step(&rank), expected); });
}

TEST(DataParallelTest, AllStartFromRankZeroAndStopWhenOneIsAsked) {
  std::vector<std::vector<float>> weights(2);
  OnRanks(2, [&](ThreadRank& rank) {
    SmallRun run({.communicator = &rank}, {.seed = rank.rank()});
    if (rank.rank() == 0) run.trainer.set_step(5);
    run.trainer.Synchronize();
    const StepReport last = run.trainer.Run([&](const StepReport& report) {
      if (rank.rank() == 1 && report.step == 7) run.trainer.RequestStop();
    });
    EXPECT_EQ(last.step, 7u);
    weights[rank.rank()] = Weights(run.model);
  });
  EXPECT_EQ(weights[0], weights[1]);
}

}  // namespace
}  // namespace contraflow::train_test
