// `contraflow train`: prints a TrainingJob's plan, progress and result.

#ifndef CONTRAFLOW_APPS_TRAINER_TRAIN_H_
#define CONTRAFLOW_APPS_TRAINER_TRAIN_H_

#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/printable.h"
#include "contraflow/io/training_job.h"
#include "loading.h"
#include "machine.h"
#include "outcome.h"
#include "progress.h"
#include "signals.h"

namespace cli {

inline void PrintData(const char* title, const cf::io::DataSummary& data) {
  std::printf("%-8s %s: ", title, data.format.c_str());
  if (data.examples != 0)
    std::printf("%zu example%s, ", data.examples, data.examples == 1 ? "" : "s");
  std::printf("%zu counted tokens\n", data.counted_tokens);
}

inline void PrintInitialLoss(const Flags& flags, const cf::io::InitialLoss& initial) {
  std::printf("loss before training %.4f, over %s%zu %s %s\n", initial.loss.mean(),
              initial.whole ? "" : "the first ", initial.loss.tokens,
              initial.held_out ? "held-out" : "training", UnitOfLoss(flags));
  std::fflush(stdout);
}

inline void PrintPlan(const cf::Context& ctx, const cf::io::JobOptions& job,
                      const cf::io::JobPlan& plan) {
  const size_t ranks = job.communicator != nullptr ? job.communicator->ranks() : 1;
  PrintData("data", plan.training);
  if (plan.validates) PrintData("held out", plan.validation);
  std::printf("model    %zu parameters, %zu trained%s\n", plan.parameters, plan.trained_parameters,
              plan.random_weights ? ", from random weights" : "");
  std::printf("run      %" PRIu64 " step%s of %zu x %zu tokens (%.3g epochs), learning rate %g\n",
              plan.steps, plan.steps == 1 ? "" : "s", job.batch * job.accumulate * ranks,
              plan.length, plan.epochs, static_cast<double>(plan.learning_rate));
  std::printf("machine  %s, ranks %zu\n", MachineText(ctx).c_str(), ranks);
  std::printf("memory   %s\n", cf::io::Describe(plan.memory).c_str());
  std::fflush(stdout);
  WarnOfLostExamples(plan.examples_cut, plan.examples_skipped, plan.length);
  if (!plan.validates) Warn("too little data to hold any out for validation");
  Warn(plan.warnings);
}

inline void PrintResumption(uint64_t step, const std::vector<std::string>& changes) {
  if (step != 0) std::printf("resuming from step %" PRIu64 "\n", step);
  std::fflush(stdout);
  for (const std::string& change : changes) {
    std::fprintf(stderr, "warning: %s, so the run will differ from an unbroken one\n",
                 change.c_str());
  }
}

inline void PrintResult(const Flags& flags, const cf::io::JobResult& result) {
  const std::optional<cf::io::InitialLoss>& initial = result.initial_loss;
  // Losses over different tokens must differ by more to mean something.
  const std::optional<double> final_loss =
      result.validation_loss ? result.validation_loss : result.train_loss;
  if (initial &&
      final_loss > initial->loss.mean() * (initial->whole && result.validation_loss ? 1 : 1.5)) {
    Warn("the loss is higher than it was before training; a lower --lr may help");
  }
  if (!result.saved) {
    std::printf("stopped before the first step%s\n",
                cf::io::HoldsResult(flags.job.out) ? "; the earlier result stays" : "");
    return;
  }
  if (result.steps_not_applied != 0) {
    std::fprintf(stderr, "warning: %" PRIu64 " of %" PRIu64 " steps were not applied\n",
                 result.steps_not_applied, result.step - result.resumed_from_step);
  }
  if (result.out_of_patience)
    std::printf("ended at step %" PRIu64 ", since validation had stopped improving\n", result.step);
  std::printf("saved %s at step %" PRIu64 "%s", cf::io::Printable(flags.job.out.string()).c_str(),
              result.best_step.value_or(result.step), result.best_step ? ", the best" : "");
  if (result.validation_loss) std::printf(", val_loss %.4f", *result.validation_loss);
  std::fputs(Listed(result.validation_figures, ", val_").c_str(), stdout);
  std::puts(result.stopped ? "; stopped early: add --resume to go on" : "");
}

inline Outcome Train(cf::Context& ctx, const Flags& flags) {
  cf::io::TrainingJob job(ctx, flags.job);
  const cf::io::JobPlan& plan = job.plan();
  const StopOnSignal stop(job);
  Progress progress(plan.steps, flags.job.communicator == nullptr);
  cf::io::JobCallbacks callbacks;
  std::string figures;  // of the step that is about to be reported
  if (Leads(flags)) {
    PrintPlan(ctx, flags.job, plan);
    callbacks.on_start = [&](uint64_t step, const std::vector<std::string>& changes) {
      PrintResumption(step, changes);
      progress.Start(step);
    };
    callbacks.on_initial_loss = [&](const cf::io::InitialLoss& initial) {
      progress.EraseBar();
      PrintInitialLoss(flags, initial);
      progress.Start(0);
    };
    callbacks.on_step = [&](const cf::StepReport& report) {
      progress.OnStep(report, std::exchange(figures, ""));
    };
    callbacks.on_validation = [&](const cf::io::Validation& validation) {
      figures = Listed(validation.figures, "  val_");
      if (validation.step == 0 && !figures.empty())
        std::printf("before training%s\n", figures.c_str());
    };
    callbacks.on_reference_batch = [&](uint64_t done, uint64_t batches) {
      progress.OnBatch("scoring the reference", done, batches);
    };
    callbacks.on_validation_batch = [&](uint64_t done, uint64_t batches) {
      progress.OnBatch("validating", done, batches);
    };
  }

  const cf::io::JobResult result = job.Run(callbacks);
  progress.EraseBar();
  if (Leads(flags)) PrintResult(flags, result);
  Json json = {
      {"train_loss", OrNull(result.train_loss)},
      {"val_loss", OrNull(result.validation_loss)},
      {"tokens_per_s", result.tokens_per_second},
      {"resumed_from_step", result.resumed_from_step},
      {"step", result.step},
      {"steps_not_applied", result.steps_not_applied},
      {"initial_loss", result.initial_loss ? Json(result.initial_loss->loss.mean()) : Json()},
      {"format", plan.training.format},
      {"examples", plan.training.examples},
      {"counted_tokens", plan.training.counted_tokens},
      {"examples_skipped", plan.examples_skipped},
      {"examples_cut", plan.examples_cut},
      {"estimate_mib", MiB(plan.memory.total())},
      {"peak_mib", PeakMiB()}};
  for (const auto& [name, value] : result.validation_figures) json["val_" + name] = value;
  if (result.best_step) json["best_step"] = *result.best_step;
  return {json, result.stopped ? StopOnSignal::ExitStatus() : 0};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_TRAIN_H_
