// Checkpoints of networks and objectives of a user's own.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "contraflow/io/checkpoint.h"
#include "tests/io/text_fixtures.h"
#include "tests/train/own_objectives.h"
#include "tests/train/thread_ranks.h"

namespace contraflow::train_test {
namespace {

class OwnCheckpointTest : public text_test::FolderTest {
 protected:
  std::filesystem::path file() const { return folder() / "state"; }

  // Saves at step 3 of 8, or goes on from there.
  std::vector<float> Train(SignNetwork& network, SignObjective& objective,
                           Communicator* communicator = nullptr) const {
    Context ctx({.threads = 1});
    Trainer trainer(ctx, network.parameters, objective, {.steps = 8, .communicator = communicator});
    io::Checkpoint checkpoint(trainer, file());
    const bool leads = detail::RankOf(communicator) == 0;
    if (leads && std::filesystem::exists(file())) checkpoint.Restore();
    trainer.Synchronize();
    trainer.Run([&](const StepReport& report) {
      if (leads && report.step == 3) checkpoint.Save();
    });
    return Weights(network.parameters);
  }

  // A resumed run owes nothing to its own starting weights.
  std::vector<float> TrainFromSeed(uint64_t seed, Communicator* communicator = nullptr) const {
    SignNetwork network(6, seed);
    SignObjective objective(network);
    return Train(network, objective, communicator);
  }

  void ExpectRefusal(SignNetwork& network, SignObjective objective, const char* cause) const {
    const std::vector<float> before = Weights(network.parameters);
    text_test::ExpectError([&] { Train(network, objective); }, cause);
    EXPECT_EQ(Weights(network.parameters), before);
  }
};

TEST_F(OwnCheckpointTest, ARestoredRunGoesOnToTheSameBits) {
  const std::vector<float> unbroken = TrainFromSeed(0);
  EXPECT_EQ(TrainFromSeed(1), unbroken);
}

TEST_F(OwnCheckpointTest, RanksGoOnToTheSameBits) {
  std::vector<std::vector<float>> unbroken(3);
  OnRanks(3, [&](ThreadRank& rank) { unbroken[rank.rank()] = TrainFromSeed(0, &rank); });
  OnRanks(3,
          [&](ThreadRank& rank) { EXPECT_EQ(TrainFromSeed(1 + rank.rank(), &rank), unbroken[0]); });
}

TEST_F(OwnCheckpointTest, RefusesAnotherNetworkOrOtherData) {
  TrainFromSeed(0);
  SignNetwork same, wider(7), longer, partly_frozen;
  ExpectRefusal(same, SignObjective(same, 1), "the training data has changed");
  ExpectRefusal(wider, SignObjective(wider), "has the shape [6, 3], where [7, 3] is expected");
  longer.parameters.Add({.name = "third", .cols = 2});
  ExpectRefusal(longer, SignObjective(longer), "The saved run did not train \"third\"");
  partly_frozen.parameters.Freeze("first");
  ExpectRefusal(partly_frozen, SignObjective(partly_frozen), "also trained \"first.weight\"");
}

TEST_F(OwnCheckpointTest, AnObjectivesSettingMayShareItsNameWithTheTrainers) {
  SignNetwork network;
  SignObjective objective(network);
  objective.stated = {{"seed", "1"}};
  Train(network, objective);
  objective.stated = {{"seed", "2"}};
  text_test::ExpectError([&] { Train(network, objective); },
                         "the objective's seed has changed from 1 to 2");
}

TEST_F(OwnCheckpointTest, AModelsSettingsGuardTheRunOfAFunction) {
  Context ctx({.threads = 1});
  const auto with_alpha = [&](float alpha, const auto& use) {
    Model<> model(kSmallModel, {.lora = {.rank = 2, .alpha = alpha}});
    Trainer trainer(ctx, model.parameters(), [](auto&&...) { return Loss(); });
    io::Checkpoint checkpoint(trainer, file(), ModelSettings(model));
    use(checkpoint);
  };
  with_alpha(2, [](io::Checkpoint& checkpoint) { checkpoint.Save(); });
  with_alpha(4, [](io::Checkpoint& checkpoint) {
    text_test::ExpectError([&] { checkpoint.Restore(); }, "has changed from 1 to 2");
  });
}

TEST_F(OwnCheckpointTest, TheNextTokenObjectiveResumesTheRunOfAModelsTrainer) {
  const ModelOptions options = {.precision = Precision::kBF16, .lora = {.rank = 2}};
  SmallRun run({.steps = 4}, options);
  io::Checkpoint checkpoint(run.trainer, file());
  run.trainer.Step();
  checkpoint.Save();

  Model<> model(kSmallModel, options);
  NextTokenObjective objective(model, run.data);
  Trainer trainer(run.ctx, model.parameters(), objective, {.steps = 4});
  EXPECT_TRUE(io::Checkpoint(trainer, file()).Restore().empty());
  EXPECT_EQ(trainer.Run().loss.sum, run.trainer.Run().loss.sum);
}

}  // namespace
}  // namespace contraflow::train_test
