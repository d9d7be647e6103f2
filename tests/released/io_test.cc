// Model folders, the tokenizer, data sets and jobs. The numbers are those that the release gives.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io.h"
#include "contraflow/io/checkpoint.h"
#include "contraflow/io/dataset.h"
#include "contraflow/io/memory.h"
#include "contraflow/io/metrics.h"
#include "contraflow/io/tokenizer.h"
#include "contraflow/io/training_job.h"
#include "tests/released/support.h"

namespace released::files {
namespace {

namespace io = cf::io;

class Io : public WithContext {
 protected:
  Io() { fs::create_directories(folder); }
  ~Io() override { fs::remove_all(folder); }

  fs::path Write(const char* name, std::string_view text) const {
    std::ofstream(folder / name, std::ios::binary) << text;
    return folder / name;
  }

  double LossOf(cf::AnyModel&& model) { return model.Evaluate(ctx, TwoSequences()).mean(); }

  // A model that reads bytes, and a text for it.
  io::JobOptions Job(const char* out) const {
    cf::Config config = kTiny;
    config.vocabulary = 256;
    if (!fs::exists(folder / "model")) io::SaveModel(cf::Model<>(config), folder / "model");
    return {.model = folder / "model",
            .data = Write("text.txt",
                          "the cat sat on the mat, and the rat sat on the hat of the cat\n"),
            .out = folder / out,
            .batch = 2,
            .length = 8,
            .steps = 4,
            .learning_rate = 0.01f};
  }

  const fs::path folder =
      fs::temp_directory_path() / ("contraflow-released-" + std::to_string(std::random_device()()));
  const fs::path base = kFiles / "base";
};

TEST_F(Io, Models) {
  const fs::path saved = folder / "model";
  const double loss = LossOf(cf::Model<kTiny>());
  EXPECT_FALSE(io::HoldsResult(saved));
  io::SaveModel(cf::Model<kTiny>(), saved);
  EXPECT_TRUE(io::HoldsResult(saved) && io::ReadConfig(saved) == kTiny);
  EXPECT_EQ(LossOf(io::LoadModel(saved)), loss);
  cf::Model<kTiny> fixed({.seed = 1});
  io::LoadWeights(fixed, saved);
  const cf::Loss sum = fixed.LossAndGradient(ctx, TwoSequences());
  EXPECT_PRED2(Close, sum.mean(), loss);
  io::SaveGradients(fixed, sum, folder / "gradients.safetensors");
  EXPECT_GT(fs::file_size(folder / "gradients.safetensors"), 4000U);

  io::SaveModel(fixed, folder / "narrow", {cf::ElementType::kBF16});
  const io::LoadOptions deferred = {.model = {.weights = cf::InitialWeights::kDeferred},
                                    .freeze = {"*"}};
  cf::Model<> narrow = io::LoadModel(folder / "narrow", deferred);
  EXPECT_FALSE(narrow.parameters().allocated());
  io::LoadWeights(narrow, folder / "narrow", deferred);
  EXPECT_EQ(narrow.parameters()[0].value().type(), cf::ElementType::kBF16);
  EXPECT_NEAR(narrow.Evaluate(ctx, TwoSequences()).mean(), loss, 0.1);

  fs::remove(saved / "model.safetensors");
  EXPECT_THROW(io::LoadModel(saved), cf::Error);
  EXPECT_EQ(LossOf(io::LoadModel(saved, {.allow_random_weights = true})), loss);
  EXPECT_EQ(io::ReadEndTokens(base), Tokens{0});
}

TEST_F(Io, Adapters) {
  io::SaveModel(cf::Model<kTiny>(), folder / "model");
  cf::Model<> model = io::LoadModel(folder / "model", {.model = {.lora = {.rank = 2}}});
  model.parameters().at("layers.0.mlp.up_proj.lora_B.weight").value().Set(1, 1, 3);
  const double loss = model.Evaluate(ctx, TwoSequences()).mean();
  EXPECT_PRED2(Close, loss, 2.95882);
  io::SaveAdapter(model, folder / "adapter");
  io::SaveModel(model, folder / "merged");
  EXPECT_PRED2(Close, LossOf(io::LoadModel(folder / "model", {.adapter = folder / "adapter"})),
               loss);
  EXPECT_PRED2(Close, LossOf(io::LoadModel(folder / "merged")), loss);
}

TEST_F(Io, Tokenizer) {
  const io::Tokenizer tokenizer = io::LoadTokenizer(base, 20);
  const Tokens ids = tokenizer.Encode("ab c");
  EXPECT_EQ(ids, (Tokens{1, 3, 4, 14, 5}));
  EXPECT_EQ(tokenizer.Encode("a</s>", io::SpecialTokens::kOmit), (Tokens{3, 2}));
  EXPECT_EQ(tokenizer.Decode(ids), "ab c");
  EXPECT_EQ(tokenizer.Decode(ids, io::SpecialTokens::kInclude), "<s>ab c");
  EXPECT_EQ(ToVector(tokenizer.end_tokens()).at(0), 2);
  EXPECT_EQ(io::StreamDecoder(tokenizer, ids).Push(2), "");
  EXPECT_EQ(io::StreamDecoder(tokenizer, ids, io::SpecialTokens::kInclude).Push(2), "</s>");

  io::StreamDecoder bytes(io::LoadTokenizer(Job("out").model, 256));
  EXPECT_EQ(bytes.Push(0xC3), "");
  EXPECT_EQ(bytes.Push(0xA9), "\xC3\xA9");
  EXPECT_EQ(bytes.Finish(), "");
  EXPECT_EQ(io::Printable("a\n\x07"), "a\n\\x07");
}

TEST_F(Io, Text) {
  const io::Dataset text = io::LoadDataset(Write("text.txt", "a bad cafe had a fed egg head"),
                                           io::LoadTokenizer(base, 20));
  const io::DataSplit split = io::HoldOut(text);
  EXPECT_TRUE(text.is_text() && text.size() == 30 && split.training.size() == 27 &&
              split.validation.value().size() == 3);
  const io::DataSplit by_name = {.training = text, .validation = split.training},
                      by_place = {text, split.training};
  EXPECT_EQ(by_name.validation.value().size(), by_place.validation.value().size());

  io::ShuffledBatches shuffled(text, {2, 3}, /*seed=*/1);
  cf::Batch batch;
  shuffled.Fill(6, batch);
  EXPECT_EQ(ToVector(batch.tokens()), (Tokens{3, 8, 7, 10, 7, 3}));
  EXPECT_EQ(shuffled.fingerprint(), 3430345990486100458U);
}

TEST_F(Io, Examples) {
  const fs::path file = Write("rows.jsonl", R"({"prompt": "a", "completion": "b"}
{"text": "cd"}
{"input_ids": [5, 6, 7, 8, 9], "labels": [5, -100, 7, 8, 9]}
{"input_ids": [5]}
)");
  io::SequentialBatches sequential(io::LoadDataset(file, base, 20), {.sequences = 4, .length = 4});
  const io::DatasetBatches& batches = sequential;
  EXPECT_TRUE(batches.examples_cut() == 1 && batches.examples_skipped() == 1);
  EXPECT_TRUE(batches.batches_per_epoch() == 1 && batches.limits().tokens == 11);
  cf::Batch batch;
  sequential.Fill(0, batch);
  constexpr cf::Token kNone = cf::kIgnore;
  EXPECT_EQ(ToVector(batch.tokens()), (Tokens{1, 3, 4, 2, 1, 5, 6, 5, 6, 7, 8}));
  EXPECT_EQ(ToVector(batch.targets()),
            (Tokens{kNone, 4, 2, kNone, 5, 6, kNone, kNone, 7, 8, kNone}));
  EXPECT_EQ(sequential.fingerprint(), 3208763476301473704U);
}

TEST_F(Io, Memory) {
  const cf::TrainingMemory memory = {{1000, 1000, 1000, 1000}, 1000, 1000};
  EXPECT_FALSE(io::Describe(memory).empty());
  io::RequireRoom(memory, {});
  io::RequireRoom(memory, {}, /*limit=*/6000, /*sharers=*/2);
  EXPECT_THROW(io::RequireRoom(memory, {}, 5999), cf::Error);
  // The figures are absent on some systems.
  for (const std::optional<io::MemoryRoom>& room :
       {io::AvailableMemory(), io::AvailableMemory(2)}) {
    EXPECT_TRUE(!room || (room->bytes > 0 && !room->bound.empty()));
  }
  EXPECT_GT(io::PeakMemory().value_or(1), 0U);
}

TEST_F(Io, Metrics) {
  {
    io::MetricsLog log(folder / "metrics.csv", /*steps=*/3);
    log.Add({.step = 1, .loss = {6, 2}, .seconds = 1});
    log.Add({.step = 2, .loss = {4, 2}, .seconds = 1});
    EXPECT_EQ(log.train_loss(), 2.0);
    log.SaveChart(folder / "loss.svg");
  }
  EXPECT_GT(fs::file_size(folder / "loss.svg"), 0U);
  EXPECT_EQ(io::MetricsLog(folder / "metrics.csv", 3, /*resumed_step=*/1).train_loss(), 3.0);
  std::string header;
  std::ifstream(folder / "metrics.csv") >> header;
  EXPECT_TRUE(
      header.starts_with("step,train_loss,val_loss,learning_rate,gradient_norm,tokens_per_s"));
}

TEST_F(Io, Checkpoint) {
  cf::Model<> model(kTiny);
  cf::TokenBatches data(Text(), 2, 5);
  cf::Trainer trainer(ctx, model, data);
  io::Checkpoint checkpoint(trainer, folder / "run.checkpoint");
  trainer.Step();
  checkpoint.Save();
  const double second = trainer.Step().loss.sum;
  EXPECT_EQ(checkpoint.Restore(), std::vector<std::string>());
  EXPECT_EQ(trainer.Step().loss.sum, second);
}

TEST_F(Io, TrainingJob) {
  EXPECT_EQ(io::DefaultLength(kTiny), 512U);
  io::TrainingJob whole(ctx, Job("whole"));
  const io::JobPlan& plan = whole.plan();
  EXPECT_TRUE(plan.steps == 4 && plan.epochs == 1 && plan.length == 8 &&
              plan.learning_rate == 0.01f);
  EXPECT_TRUE(plan.validates && !plan.random_weights &&
              plan.trained_parameters == plan.parameters && plan.memory.total() > 0);
  const io::JobResult result = whole.Run();
  EXPECT_TRUE(result.step == 4 && result.steps_not_applied == 0 && result.tokens_per_second > 0);
  EXPECT_PRED2(Close, result.train_loss.value(), 5.34568);
  EXPECT_PRED2(Close, result.validation_loss.value(), 4.75492);
  for (const char* name : {"config.json", "model.safetensors", "metrics.csv", "loss.svg"}) {
    EXPECT_TRUE(fs::exists(folder / "whole" / name)) << name;
  }
  EXPECT_THROW(io::TrainingJob(ctx, Job("whole")), cf::Error);

  io::JobOptions options = Job("parts");
  options.resume = true;
  io::TrainingJob stopped(ctx, options);
  const auto stop = [&](const cf::StepReport& report) {
    if (report.step == 1) stopped.RequestStop();
  };
  EXPECT_EQ(stopped.Run({.on_step = stop}).step, 1U);
  uint64_t started = 0, validated = 0;
  const io::JobResult resumed =
      io::TrainingJob(ctx, options)
          .Run({.on_start = [&](uint64_t step, const std::vector<std::string>&) { started = step; },
                .on_validation_batch = [&](uint64_t, uint64_t) { ++validated; }});
  EXPECT_TRUE(started == 1 && resumed.resumed_from_step == 1 && validated > 0);
  EXPECT_EQ(resumed.train_loss, result.train_loss);
}

TEST_F(Io, TrainingJobDefaults) {
  const io::JobOptions files = Job("out");
  io::JobOptions options = {files.model, files.data, files.out};
  EXPECT_EQ(io::TrainingJob(ctx, options).plan().learning_rate, 5e-5f);
  options.lora.rank = 2;
  io::TrainingJob job(ctx, options);
  EXPECT_TRUE(job.plan().learning_rate == 1e-3f && job.plan().length == 512 &&
              job.plan().steps == 1);
  EXPECT_PRED2(Close, job.Run().validation_loss.value(), 4.96803);
  EXPECT_EQ(io::LoadModel(files.model, {.adapter = files.out}).options().lora.rank, 2U);
}

}  // namespace
}  // namespace released::files
