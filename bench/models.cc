// Jobs on whole models, named `Op/folder/sequences x length`. The weights are those of the folder
// or GGUF file, and random if there are none.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "bench/job.h"
#include "bench/makespan.h"
#include "contraflow/io/load.h"
#include "contraflow/io/model_folder/timing_weights.h"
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
  model.parameters().Allocate();
  for (cf::Parameter& parameter : model.parameters()) {
    if (!parameter.borrowed()) parameter.Initialize(0);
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

// Forward, backward, clipping and AdamW. The option `own_loss` takes the SequenceObjective.
Call TrainingStep(Job& job, cf::Context& ctx) {
  const auto [sequences, length] = job.shape<2>();
  cf::Model<>& model = ModelOf(job, /*frozen=*/false);
  auto& data =
      job.Keep<cf::detail::RandomBatches>(model.config(), cf::TimingOptions{sequences, length});
  job.figures()["flops"] = cf::StepFlops(model, sequences, length);
  job.figures()["planned_bytes"] =
      static_cast<double>(cf::Trainer::PlanMemory(ctx, model, data).total());
  const cf::TrainerOptions options = {.learning_rate = {.peak = 1e-4f, .warmup = 0}};
  cf::Trainer& trainer =
      job.has("own_loss") ? job.Keep<cf::Trainer>(ctx, model.parameters(),
                                                  job.Keep<SequenceObjective>(model, data), options)
                          : job.Keep<cf::Trainer>(ctx, model, data, options);
  return [&trainer] {
    cf::detail::Require(trainer.Step().update.outcome == cf::StepOutcome::kApplied,
                        "a step was timed without its update");
  };
}

Passes Step(Job& job) { return {TrainingStep(job, job.ctx())}; }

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
  const auto of_folder = [](const char* name, const char* options, Passes (*build)(Job&)) {
    return Op{
        .name = name,
        .usage =
            std::string("FOLDER/sequences x length; lora=RANK, recompute, head, copied") + options,
        .shapes = {},
        .build = build,
        .has_vjp = false,
        .takes_folder = true};
  };
  return {of_folder("Step", ", own_loss", Step), of_folder("Decode", "", Decode),
          of_folder("Balance", ", own_loss, workers=N", Balance)};
}

}  // namespace bench
