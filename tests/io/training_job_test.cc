// tests/python drives the job through the command. These are the parts that it cannot reach.

#include "contraflow/io/training_job.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "contraflow/io/memory.h"
#include "contraflow/io/metrics.h"
#include "tests/io/text_fixtures.h"

namespace contraflow::train_test {
namespace {

class TrainingJobTest : public text_test::FolderTest {
 protected:
  // Holds a config, a text, and the checkpoint that release 0.1 wrote for these options at step 3.
  static std::filesystem::path Version1() { return "tests/io/checkpoint_v1"; }

  io::JobOptions Options(const char* out) const {
    return {.model = Version1(),
            .data = Version1() / "data.jsonl",
            .out = folder() / out,
            .batch = 2,
            .length = 8,
            .steps = 6,
            .learning_rate = 0.05f,
            .resume = true};
  }

  io::JobResult RunUntil(uint64_t step, const io::JobOptions& options) {
    io::TrainingJob job(ctx, options);
    return job.Run({.on_step = [&](const StepReport& report) {
      if (report.step == step) job.RequestStop();
    }});
  }

  std::string Contents(const char* name) const {
    return detail::ReadFile(folder() / name, 1 << 20);
  }

  Context ctx;
};

// Never write that file again: users' checkpoints are like it.
TEST_F(TrainingJobTest, AVersion1CheckpointStillResumes) {
  std::filesystem::create_directory(folder() / "old");
  std::filesystem::copy(Version1() / "training.checkpoint", folder() / "old");
  const io::JobResult resumed = RunUntil(6, Options("old"));
  const io::JobResult fresh = RunUntil(6, Options("new"));
  EXPECT_EQ(resumed.resumed_from_step, 3u);
  EXPECT_NEAR(resumed.train_loss.value_or(0), fresh.train_loss.value_or(1), 1e-4);
  EXPECT_NEAR(resumed.validation_loss.value_or(0), fresh.validation_loss.value_or(1), 1e-4);
}

TEST_F(TrainingJobTest, StoppedAndResumedItSavesTheSameModel) {
  EXPECT_EQ(RunUntil(2, Options("broken")).step, 2u);
  EXPECT_EQ(RunUntil(6, Options("broken")).resumed_from_step, 2u);
  RunUntil(6, Options("whole"));
  EXPECT_EQ(Contents("broken/model.safetensors"), Contents("whole/model.safetensors"));
}

TEST_F(TrainingJobTest, PlansWithoutWriting) {
  io::JobOptions options = Options("out");
  options.steps.reset();
  options.epochs = 3;
  options.freeze = {"embed_tokens"};
  const io::JobPlan plan = io::TrainingJob(ctx, options).plan();
  EXPECT_EQ(plan.steps, 6u);
  EXPECT_EQ(plan.parameters - plan.trained_parameters, 8u * 4);
  EXPECT_EQ(plan.examples_cut, 1u);
  EXPECT_TRUE(plan.random_weights);
  options.memory_limit = plan.memory.total() - 1;
  text_test::ExpectError([&] { io::TrainingJob(ctx, options).plan(); }, "not enough memory");
  EXPECT_TRUE(std::filesystem::is_empty(folder()));
}

TEST_F(TrainingJobTest, AResultThatAppearsAfterPlanningStays) {
  io::JobOptions options = Options("out");
  options.resume = false;
  io::TrainingJob late(ctx, options);
  RunUntil(6, options);
  text_test::ExpectError([&] { late.Run(); }, "holds an earlier result");
}

TEST_F(TrainingJobTest, MetricsTakeAValidationThatWasCutShort) {
  const std::string header = "step,train_loss,val_loss,learning_rate,gradient_norm,tokens_per_s\n";
  Write("metrics.csv", header + "0,,4,,,\r\n1,0.1,,1e-05,nan,9\r\n");
  io::MetricsLog log(folder() / "metrics.csv", 2, 1);
  ASSERT_TRUE(log.lacks_validation());
  log.AddValidation({7, 2});
  EXPECT_FALSE(log.lacks_validation());
  log.Add({2, {3, 2}, {StepOutcome::kApplied, 0.25}, 0.1f, 8, 0.5});
  EXPECT_EQ(Contents("metrics.csv"),
            header + "0,,4,,,\n1,0.1,3.5,1e-05,nan,9\n2,1.5,,0.1,0.25,16\n");
}

TEST_F(TrainingJobTest, MetricsDropTheRowsAfterTheCheckpoint) {
  const std::string header = "step,train_loss,val_loss,learning_rate,gradient_norm,tokens_per_s\n";
  Write("metrics.csv", header + "0,,4,,,\n1,3,,0.1,1,9\n2,2.5,,0.1,1,9\n1");
  io::MetricsLog log(folder() / "metrics.csv", 2, 1);
  EXPECT_EQ(log.train_loss(), 3);
  log.Add({2, {3, 2}, {StepOutcome::kApplied, 0.25}, 0.1f, 8, 0.5, Loss{7, 4}});
  EXPECT_EQ(Contents("metrics.csv"), header + "0,,4,,,\n1,3,,0.1,1,9\n2,1.5,1.75,0.1,0.25,16\n");
}

TEST_F(TrainingJobTest, TheChartHasOnlyFiniteCoordinates) {
  using Limits = std::numeric_limits<double>;
  for (const std::vector<double>& losses : std::vector<std::vector<double>>{
           {}, {0}, {2, 2}, {1, Limits::quiet_NaN(), Limits::infinity(), 1e30}}) {
    io::MetricsLog log(folder() / "metrics.csv", losses.size());
    uint64_t step = 0;
    for (const double loss : losses) log.Add({.step = ++step, .loss = {loss, 1}, .seconds = 1});
    log.SaveChart(folder() / "loss.svg");
    const std::string svg = Contents("loss.svg");
    for (const char* word : {"nan", "inf"}) EXPECT_EQ(svg.find(word), std::string::npos) << svg;
    EXPECT_TRUE(svg.ends_with("</svg>\n"));
  }
}

TEST_F(TrainingJobTest, TheRoomIsTheLeastThatAnyLimitLeaves) {
  const auto room_after = [&](const std::filesystem::path& file, const char* contents,
                              size_t sharers = 1) {
    std::filesystem::create_directories(folder() / file.parent_path());
    Write(file.string(), contents);
    return detail::RoomSurvey(folder(), sharers).least().value_or(io::MemoryRoom{1, ""}).bytes;
  };
  EXPECT_EQ(room_after("proc/self/cgroup", "4:memory:/old\n0::/a/b\n"), 1u);
  EXPECT_EQ(room_after("proc/meminfo", "MemFree: 1 kB\nMemAvailable:  9 kB\nSwapFree: 1 kB\n"),
            10240u);
  EXPECT_EQ(room_after("sys/fs/cgroup/a/b/memory.max", "max\n", 2), 5120u);
  EXPECT_EQ(room_after("sys/fs/cgroup/a/memory.max", "8000\n"), 8000u);
  EXPECT_EQ(room_after("sys/fs/cgroup/a/memory.stat", "anon 1000\nfile 6000\n"), 7000u);
  EXPECT_EQ(room_after("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "6000\n"), 6000u);
  EXPECT_EQ(room_after("proc/self/limits", "Max data size unlimited\nMax address space 50 60\n"),
            50u);
}

}  // namespace
}  // namespace contraflow::train_test
