// The Trainer with objectives of a user's own, alone and on ranks that are threads.

#include "contraflow/train/objective.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "contraflow/train/trainer.h"
#include "tests/support/expect.h"
#include "tests/train/near_floats.h"
#include "tests/train/own_objectives.h"
#include "tests/train/small_run.h"
#include "tests/train/thread_ranks.h"

namespace contraflow::train_test {
namespace {

TEST(ObjectiveTest, ANetworkWithoutAModelLearnsAndValidatesWithItsOwnFigures) {
  Context ctx({.threads = 1});
  SignNetwork network;
  SignObjective training(network), validation(network, 1);
  Trainer trainer(ctx, network.parameters, training,
                  {.steps = 150,
                   .learning_rate = {.peak = 0.05f},
                   .validate_every = 50,
                   .validation_objective = &validation});
  const StepReport last = trainer.Run();
  EXPECT_EQ(last.validation.value().tokens, 40U);
  EXPECT_LT(last.validation.value().mean(), 0.15);
  EXPECT_TRUE(validation.right >= 38 && validation.right <= 40) << validation.right;
  EXPECT_LE(training.right, SignObjective::kPoints);

  // The gradients that the default Evaluate leaves behind reach no update.
  SignNetwork other;
  SignObjective unvalidated(other);
  Trainer(ctx, other.parameters, unvalidated, {.steps = 150, .learning_rate = {.peak = 0.05f}})
      .Run();
  EXPECT_EQ(Weights(other.parameters), Weights(network.parameters));
}

TEST(ObjectiveTest, TheNextTokenObjectiveGivesTheBitsOfAModelsTrainer) {
  TokenBatches held_out(Cycle(30), 3, 9);
  SmallRun run({.steps = 4, .accumulate = 2, .validation = &held_out});
  const StepReport expected = run.trainer.Run();

  Model<> model(kSmallModel);
  NextTokenObjective training(model, run.data), validation(model, held_out);
  const StepReport report =
      Trainer(run.ctx, model.parameters(), training,
              {.steps = 4, .accumulate = 2, .validation_objective = &validation})
          .Run();
  EXPECT_EQ(report.tokens, expected.tokens);
  EXPECT_EQ(report.validation.value().sum, expected.validation.value().sum);
  EXPECT_EQ(Weights(model), Weights(run.model));
}

TEST(ObjectiveTest, AFunctionThatDivergesEndsTheRun) {
  Context ctx({.threads = 1});
  Parameters parameters;
  Parameter& only = parameters.Add({.name = "only", .cols = 1});
  Trainer trainer(ctx, parameters, [&](Context&, uint64_t, const PassOptions&) {
    only.NextGradient().view.Set(0, 0, std::numeric_limits<float>::infinity());
    return Loss{.tokens = 1};
  });
  EXPECT_EQ(trainer.Run().step, 10U);
  EXPECT_TRUE(trainer.diverged());
  EXPECT_EQ(Weights(parameters), std::vector<float>{0});
}

TEST(ObjectiveTest, RefusesWhatItWouldIgnoreOrFailOnLater) {
  using test::Refuses;
  SmallRun run({});
  UnevenObjective own(Reporting::kNever);
  const auto trainer = [&](const TrainerOptions& options) {
    return Trainer(run.ctx, own.parameters, own, options);
  };
  EXPECT_TRUE(Refuses([&] { trainer({.validation = &run.data}); }, "set validation_objective"));
  EXPECT_TRUE(Refuses([&] { trainer({.validation_objective = &own}); }, "batches_per_epoch"));
  EXPECT_TRUE(Refuses([&] { SmallRun({.validation = &run.data, .validation_objective = &own}); },
                      "not both"));
  EXPECT_TRUE(Refuses([&] { trainer({}).model(); }, "not made from a model"));
  EXPECT_TRUE(Refuses([&] { trainer({}).data(); }, "not made from a model"));
  EXPECT_TRUE(Refuses([&] { Trainer(run.ctx, own.parameters, LossFunction()); }, "is empty"));
  SignNetwork network;
  SignObjective sign(network);
  EXPECT_TRUE(
      Refuses([&] { Trainer(run.ctx, network.parameters, sign, {.validation_objective = &sign}); },
              "overwrite the step's figures"));
  own.parameters.Freeze("*");
  EXPECT_TRUE(Refuses([&] { trainer({}); }, "nothing to train"));
}

template <class Train>
void ExpectRanksTrainAsOne(size_t ranks, size_t batches, const Train& train) {
  std::vector<std::vector<float>> weights(ranks);
  OnRanks(ranks, [&](ThreadRank& rank) { weights[rank.rank()] = train(batches, &rank); });
  for (const std::vector<float>& other : weights) EXPECT_EQ(other, weights[0]);
  EXPECT_TRUE(NearFloats(weights[0], train(ranks * batches, nullptr), 1e-5));
}

TEST(ObjectiveTest, RanksMatchOneProcessWhateverTheirBatchesReachAndReport) {
  for (const Reporting reporting : kReportings) {
    SCOPED_TRACE(static_cast<int>(reporting));
    const auto train = [&](size_t batches, Communicator* communicator) {
      return TrainUnevenly(reporting, batches, communicator);
    };
    ExpectRanksTrainAsOne(2, 1, train);
    ExpectRanksTrainAsOne(3, 1, train);
    ExpectRanksTrainAsOne(2, 2, train);
  }
}

TEST(ObjectiveTest, RanksMatchOneProcessWhenAModelRunsTwiceInABatch) {
  ExpectRanksTrainAsOne(2, 1, TrainOnPairs);
  ExpectRanksTrainAsOne(3, 2, TrainOnPairs);
}

TEST(ObjectiveTest, OnlyAReportThatCameTooEarlyRepeatsAStep) {
  for (const Reporting reporting : {Reporting::kAll, Reporting::kTooEarly}) {
    OnRanks(2, [&](ThreadRank& rank) {
      Context ctx({.threads = 1});
      UnevenObjective objective(reporting);
      Trainer(ctx, objective.parameters, objective, {.steps = 20, .communicator = &rank}).Run();
      EXPECT_EQ(objective.calls, reporting == Reporting::kAll ? 20U : 21U);
    });
  }
}

TEST(ObjectiveTest, AModelsGradientsTravelDuringItsBackwardPassBesideAnUnreportedHead) {
  OnRanks(2, [&](ThreadRank& rank) {
    Context ctx({.threads = 1});
    Model<> model(kSmallModel);
    Parameter& head = model.parameters().Add({.name = "head", .cols = 5});
    TokenBatches data(Cycle(59), 2, 7);
    NextTokenObjective text(model, data);
    size_t under_way = 0;
    const auto with_head = [&](Context& context, uint64_t index, const PassOptions& pass) {
      detail::GiveZeroGradient(head);
      const Loss loss = text.LossAndGradient(context, index, pass);
      under_way = rank.under_way();
      return loss;
    };
    Trainer(ctx, model.parameters(), with_head, {.steps = 2, .communicator = &rank}).Run();
    EXPECT_EQ(under_way, detail::GradientExchange::kBuckets - 1);
  });
}

TEST(ObjectiveTest, FiguresAreTotalsOverTheRanks) {
  const auto figures = [](size_t batches, Communicator* communicator) {
    Context ctx({.threads = 1});
    SignNetwork network;
    SignObjective training(network), validation(network, 1);
    Trainer(ctx, network.parameters, training,
            {.steps = 2,
             .accumulate = batches,
             .communicator = communicator,
             .validation_objective = &validation})
        .Run();
    return std::vector<double>{training.right, validation.right};
  };
  const std::vector<double> expected = figures(3, nullptr);
  EXPECT_GT(std::ranges::min(expected), 0);
  OnRanks(3, [&](ThreadRank& rank) { EXPECT_EQ(figures(1, &rank), expected); });
}

}  // namespace
}  // namespace contraflow::train_test
