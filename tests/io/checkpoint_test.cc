#include "contraflow/io/checkpoint.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tests/io/text_fixtures.h"
#include "tests/train/small_run.h"

namespace contraflow::train_test {
namespace {

using text_test::ExpectError;

class CheckpointTest : public text_test::FolderTest {
 protected:
  std::filesystem::path file() const { return folder() / "state"; }

  std::string SaveAtStepThree(SmallRun& run) const {
    io::Checkpoint checkpoint(run.trainer, file(), {{"colour", "red"}});
    for (int i = 0; i < 3; ++i) run.trainer.Step();
    checkpoint.Save();
    return detail::ReadFile(file(), 1 << 20);
  }

  std::vector<std::string> Restore(SmallRun& run, const char* colour = "red") const {
    return io::Checkpoint(run.trainer, file(), {{"colour", colour}}).Restore();
  }

  void ExpectRefusal(SmallRun&& run, const char* cause, const char* colour = "red") const {
    const std::vector<float> before = Weights(run.model);
    ExpectError([&] { Restore(run, colour); }, cause);
    EXPECT_EQ(Weights(run.model), before);
    EXPECT_EQ(run.trainer.step(), 0u);
  }
};

TEST_F(CheckpointTest, ARestoredRunGoesOnToTheSameBits) {
  for (const OptimizerOptions& optimizer :
       std::vector<OptimizerOptions>{{}, {OptimizerKind::kSgd}, {OptimizerKind::kSgd, 0}}) {
    for (const ModelOptions& model : std::vector<ModelOptions>{
             {},
             {.precision = Precision::kBF16, .lora = {.rank = 2, .dropout = 0.1f}},
             {.precision = Precision::kInt8}}) {
      const TrainerOptions options = {.steps = 8, .optimizer = optimizer};
      SmallRun unbroken(options, model), resumed(options, model);
      SaveAtStepThree(unbroken);
      EXPECT_TRUE(Restore(resumed).empty());
      EXPECT_EQ(resumed.trainer.step(), 3u);
      EXPECT_EQ(resumed.trainer.Run().loss.sum, unbroken.trainer.Run().loss.sum);
      EXPECT_EQ(Weights(resumed.model), Weights(unbroken.model));
    }
  }
}

TEST_F(CheckpointTest, NamesWhatHasChanged) {
  SmallRun first({});
  SaveAtStepThree(first);
  ExpectRefusal(SmallRun({}), "colour has changed from red to blue", "blue");
  ExpectRefusal(SmallRun({.optimizer = {.clip = 2}}), "clip has changed from 1 to 2");
  ExpectRefusal(SmallRun({.accumulate = 2}), "accumulate");
  ExpectRefusal(SmallRun({}, {}, kSmallModel, 3), "the training data has changed");
  ExpectRefusal(SmallRun({.steps = 2}), "it is at step 3");
  Config wider = kSmallModel;
  wider.intermediate += 1;
  ExpectRefusal(SmallRun({}, {}, wider), "has the shape");

  SmallRun longer({.steps = 2000});
  EXPECT_EQ(Restore(longer), std::vector<std::string>{"steps has changed from 1000 to 2000"});
}

TEST_F(CheckpointTest, AnAdapterNeedsTheSameBaseWeights) {
  SmallRun first({}, {.lora = {.rank = 2}});
  SaveAtStepThree(first);
  ExpectRefusal(SmallRun({}, {.lora = {.rank = 2}, .seed = 1}), "frozen part of the model");
}

TEST_F(CheckpointTest, RefusesAFileThatIsCutOffOrFromALaterRelease) {
  SmallRun first({});
  std::string contents = SaveAtStepThree(first);
  Write("state", contents.substr(0, contents.size() - 1));
  ExpectRefusal(SmallRun({}), "cut off");
  Write("state", contents.replace(contents.find(R"("rules":"2")"), 11, R"("rules":"3")"));
  ExpectRefusal(SmallRun({}), "rules of version 3, which this release does not know");
  Write("state", contents.replace(contents.find(R"("version":"2")"), 13, R"("version":"3")"));
  ExpectRefusal(SmallRun({}), "has version 3, and this release reads versions 1 to 2");
}

TEST_F(CheckpointTest, ASettingThatAFileLacksHasItsDefault) {
  SmallRun first({}), second({});
  io::Checkpoint(first.trainer, file()).Save();
  EXPECT_TRUE(io::Checkpoint(second.trainer, file(), {{"append-eos", "off"}}).Restore().empty());
  ExpectError(
      [&] {
        io::Checkpoint(second.trainer, file(), {{"append-eos", "on"}}).Restore();
      },
      "append-eos has changed from off to on");
  EXPECT_EQ(io::RulesOf(file()), io::kLatestRules);
}

// Files hold these ids, so none may change.
TEST_F(CheckpointTest, StoresItsSettingsUnderStableIds) {
  SmallRun run({});
  io::Checkpoint(run.trainer, file(),
                 {{"batch", "2"},
                  {"seq", "7"},
                  {"append-eos", "on"},
                  {"steps", "mine"},
                  {"config.json's n_embd", "4"}})
      .Save();
  std::string ids;
  const detail::SafetensorsReader reader(file());
  for (const auto& setting : detail::CheckpointHeader(reader).settings())
    ids += setting.first + " ";
  EXPECT_EQ(ids,
            "accumulate append_eos batch beta2 bf16_method clip config.n_embd data epsilon "
            "final_lr_share "
            "first_weights frozen_weights lora_dropout lora_rank lora_scale lr momentum optimizer "
            "own.steps precision "
            "ranks seed seq steps target trained_choice validation_data warmup weight_decay ");
}

}  // namespace
}  // namespace contraflow::train_test
