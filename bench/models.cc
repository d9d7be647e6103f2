// Jobs on whole models, named `Op/folder/sequences x length`. The weights are random.

#include <cstddef>
#include <span>
#include <vector>

#include "bench/job.h"
#include "bench/makespan.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/train/timing.h"

namespace bench {
namespace {

// With the option `bf16`, frozen weights are held in bf16, as after loading such a checkpoint.
cf::Model<>& RandomModel(Job& job, bool frozen) {
  const cf::ModelOptions options = {
      .precision = job.has("bf16") ? cf::Precision::kBF16 : cf::Precision::kF32,
      .recompute = job.has("recompute"),
      .lora = {.rank = job.number("lora")},
      .weights = cf::InitialWeights::kDeferred};
  auto& model = job.Keep<cf::Model<>>(cf::detail::ReadDescription(job.subject()).config, options);
  if (frozen) model.parameters().Freeze("*");
  for (cf::Parameter& parameter : model.parameters()) {
    if (parameter.frozen() && job.has("bf16")) parameter.Freeze(cf::ElementType::kBF16);
  }
  model.parameters().Allocate();
  model.parameters().Initialize(0);
  return model;
}

// Forward, backward, clipping and AdamW.
Call TrainingStep(Job& job, cf::Context& ctx) {
  const auto [sequences, length] = job.shape<2>();
  cf::Model<>& model = RandomModel(job, /*frozen=*/false);
  auto& data =
      job.Keep<cf::detail::RandomBatches>(model.config(), cf::TimingOptions{sequences, length});
  job.figures()["flops"] = cf::StepFlops(model, sequences, length);
  job.figures()["planned_bytes"] =
      static_cast<double>(cf::Trainer::PlanMemory(ctx, model, data).total());
  const cf::TrainerOptions options = {.learning_rate = {.peak = 1e-4f, .warmup = 0}};
  return [&trainer = job.Keep<cf::Trainer>(ctx, model, data, options)] {
    cf::detail::Require(trainer.Step().update.outcome == cf::StepOutcome::kApplied,
                        "a step was timed without its update");
  };
}

Passes Step(Job& job) { return {TrainingStep(job, job.ctx())}; }

// Fills an empty cache, one token at a time.
Passes Decode(Job& job) {
  const auto [sequences, length] = job.shape<2>();
  cf::Model<>& model = RandomModel(job, /*frozen=*/true);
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
  return {
      {.name = "Step", .shapes = {}, .build = Step, .has_vjp = false, .takes_folder = true},
      {.name = "Decode", .shapes = {}, .build = Decode, .has_vjp = false, .takes_folder = true},
      {.name = "Balance", .shapes = {}, .build = Balance, .has_vjp = false, .takes_folder = true}};
}

}  // namespace bench
