// Jobs on whole models, named `Op/folder/sequences x length`. The weights are those of the folder
// or GGUF file, and random if there are none.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "bench/job.h"
#include "bench/makespan.h"
#include "contraflow/io/load.h"
#include "contraflow/io/model_folder/timing_weights.h"
#include "contraflow/train/classification_objective.h"
#include "contraflow/train/timing.h"

namespace bench {
namespace {

// With `bf16` or `int8`, frozen weights are held in bf16, as after loading such a checkpoint. With
// `head`, the head has a softcap, and LoRA adapts it too.
cf::Model<>& RandomModel(Job& job, cf::ModelOptions options, bool frozen) {
  cf::Config config = cf::io::ReadConfig(job.subject());
  options.weights = cf::InitialWeights::kDeferred;
  if (job.has("head")) {
    config.final_softcap = 30;
    options.lora.targets = {"*_proj", "lm_head"};
  }
  auto& model = job.Keep<cf::Model<>>(config, options);
  if (frozen) model.parameters().Freeze("*");
  for (cf::Parameter& parameter : model.parameters()) {
    if (parameter.frozen()) parameter.Freeze(cf::detail::ActivationType(job.precision()));
  }
  cf::detail::LendRandomWeights(model);
  model.parameters().Allocate(job.ctx());
  for (cf::Parameter& parameter : model.parameters()) {
    if (!parameter.borrowed()) parameter.Initialize(job.ctx(), 0);
  }
  return model;
}

cf::Model<>& ModelOf(Job& job, bool frozen) {
  const cf::ModelOptions options = {.precision = job.precision(),
                                    .recompute = job.has("recompute"),
                                    .lora = {.rank = job.number("lora")}};
  if (!cf::detail::HasWeights(job.subject())) return RandomModel(job, options, frozen);
  cf::io::LoadOptions loading = {.model = options, .frozen = {.mapped = !job.has("copied")}};
  if (frozen) loading.freeze = {"*"};
  return job.Keep<cf::Model<>>(cf::io::LoadModel(job.subject(), loading));
}

// A loss of a user's own: the sum of the squares of the sequences' mean cross-entropies.
class SequenceObjective final : public cf::Objective {
 public:
  SequenceObjective(cf::Model<>& model, cf::BatchSource& data)
      : model_(model), data_(data), d_hidden_(data.limits().tokens, model.config().hidden) {}

  cf::Loss LossAndGradient(cf::Context& ctx, uint64_t index, const cf::PassOptions& pass) override {
    data_.Fill(index, batch_);
    cf::Loss loss;
    const auto find_slopes = [&](std::span<const cf::Loss> losses, std::span<float> slopes) {
      for (size_t s = 0; s < losses.size(); ++s) {
        const double mean = losses[s].mean();
        loss += {.sum = mean * mean, .tokens = 1};
        slopes[s] = static_cast<float>(2 * mean / static_cast<double>(losses[s].tokens));
      }
    };
    const auto hidden = model_.Forward(ctx, batch_, pass);
    cf::SequenceLossVJP(ctx, model_.head(pass.dropout), hidden, batch_.targets(), batch_.segments(),
                        find_slopes, model_.NextHeadGradients(), cf::Overwrite(d_hidden_));
    model_.Backward(ctx, d_hidden_);
    return loss;
  }

  void Reserve(cf::Context& ctx) override { model_.Reserve(ctx, data_.limits()); }

 private:
  cf::Model<>& model_;
  cf::BatchSource& data_;
  cf::Batch batch_;
  cf::Matrix<float> d_hidden_;
};

const cf::TrainerOptions kTraining = {.learning_rate = {.peak = 1e-4f, .warmup = 0}};

Call StepOf(cf::Trainer& trainer) {
  return [&trainer] {
    cf::detail::Require(trainer.Step().update.outcome == cf::StepOutcome::kApplied,
                        "a step was timed without its update");
  };
}

// Forward, backward, clipping and AdamW. The option `own_loss` takes the SequenceObjective.
Call TrainingStep(Job& job, cf::Context& ctx) {
  const auto [sequences, length] = job.shape<2>();
  cf::Model<>& model = ModelOf(job, /*frozen=*/false);
  auto& data =
      job.Keep<cf::detail::RandomBatches>(model.config(), cf::TimingOptions{sequences, length});
  job.figures()["flops"] = cf::StepFlops(model, sequences, length);
  job.figures()["planned_bytes"] =
      static_cast<double>(cf::Trainer::PlanMemory(ctx, model, data).total());
  cf::Trainer& trainer =
      job.has("own_loss")
          ? job.Keep<cf::Trainer>(ctx, model.parameters(), job.Keep<SequenceObjective>(model, data),
                                  kTraining)
          : job.Keep<cf::Trainer>(ctx, model, data, kTraining);
  return StepOf(trainer);
}

Passes Step(Job& job) { return {TrainingStep(job, job.ctx())}; }

class OneBatch final : public cf::BatchSource {
 public:
  OneBatch(cf::Batch batch, size_t longest) : batch_(std::move(batch)), longest_(longest) {}

  void Fill(uint64_t /*index*/, cf::Batch& batch) override { batch = batch_; }
  uint64_t batches_per_epoch() const override { return 1; }
  cf::BatchLimits limits() const override { return {batch_.size(), longest_}; }

 private:
  cf::Batch batch_;
  size_t longest_;
};

// The lengths of the texts are evenly spread.
Passes ClassifierStep(Job& job) {
  constexpr size_t kClasses = 4;
  const auto [texts, shortest, longest] = job.shape<3>();
  cf::detail::Require(0 < shortest && shortest <= longest, "the lengths must rise from 1 or more");
  cf::Model<>& model = ModelOf(job, /*frozen=*/false);
  cf::Parameter& head = model.parameters().Add(
      {"classifier.weight", kClasses, model.config().hidden, {.deviation = 0.02f}});
  model.parameters().Add({.name = "classifier.bias", .cols = kClasses, .decay_multiplier = 0});
  model.parameters().Allocate();
  head.Initialize(0);
  cf::Batch batch;
  for (size_t i = 0; i < texts; ++i) {
    const size_t length = shortest + i * (longest - shortest) / std::max<size_t>(texts - 1, 1);
    batch.Add(job.Tokens(length, model.config().vocabulary),
              std::vector(length, static_cast<cf::Token>(i % kClasses)));
  }
  auto& objective = job.Keep<cf::ClassificationObjective>(
      model, head, job.Keep<OneBatch>(std::move(batch), longest));
  return {StepOf(job.Keep<cf::Trainer>(job.ctx(), model.parameters(), objective, kTraining))};
}

// Fills an empty cache, one token at a time.
Passes Decode(Job& job) {
  const auto [sequences, length] = job.shape<2>();
  cf::Model<>& model = ModelOf(job, /*frozen=*/true);
  auto& cache = job.Keep<cf::Cache>(model.config(), cf::CacheOptions{sequences, length});
  const cf::AnyView logits = job.Floats(sequences, model.config().vocabulary);
  const std::vector tokens(sequences, job.Tokens(1, model.config().vocabulary));
  return {[=, &job, &model, &cache] {
    for (size_t i = 0; i < cache.sequences(); ++i) cache.Clear(i);
    for (size_t i = 0; i < cache.capacity(); ++i) model.Decode(job.ctx(), cache, tokens, logits);
  }};
}

// Simulates a step on as many as the option `workers` says. Each call refines the figures.
Passes Balance(Job& job) {
  auto& executor = job.Keep<RecordingExecutor>(job.ctx(), job.number("workers"));
  return {[step = TrainingStep(job, executor.ctx()), &executor, &figures = job.figures()] {
    executor.Record(step);
    const Makespan makespan = executor.Simulate();
    figures["work_s"] = makespan.work;
    figures["makespan_s"] = makespan.elapsed;
    figures["serial_s"] = makespan.serial;
    for (const auto& [stage, seconds] : makespan.idle_by_stage)
      figures["idle_s " + stage] = seconds;
  }};
}

}  // namespace

std::vector<Op> WholeModels() {
  const auto of_folder = [](const char* name, const char* options, Passes (*build)(Job&),
                            const char* shape = "sequences x length") {
    return Op{.name = name,
              .usage = cf::detail::Concat("FOLDER/", shape, "; lora=RANK, recompute, head, copied",
                                          options),
              .shapes = {},
              .build = build,
              .has_vjp = false,
              .takes_folder = true};
  };
  return {of_folder("Step", ", own_loss", Step), of_folder("Decode", "", Decode),
          of_folder("Balance", ", own_loss, workers=N", Balance),
          of_folder("ClassifierStep", "", ClassifierStep, "texts x shortest x longest")};
}

}  // namespace bench
