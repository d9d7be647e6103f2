// `contraflow train`: prints a TrainingJob's plan, progress and result.

#ifndef CONTRAFLOW_APPS_TRAINER_TRAIN_H_
#define CONTRAFLOW_APPS_TRAINER_TRAIN_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/training_job.h"
#include "loading.h"
#include "machine.h"
#include "outcome.h"
#include "signals.h"

namespace cli {

inline void PrintData(const Flags& flags, const char* title, const cf::io::DataSummary& data) {
  const std::string examples =
      cf::detail::Concat(data.examples, data.examples == 1 ? " example, " : " examples, ");
  Print(flags, title, data.format, ": ", data.examples != 0 ? examples : "", data.counted_tokens,
        " counted tokens");
}

inline void PrintInitialLoss(const Flags& flags, const cf::io::InitialLoss& initial) {
  Print(flags, "loss before training ", Formatted("%.4f", initial.loss.mean()), ", over ",
        initial.whole ? "" : "the first ", initial.loss.tokens,
        initial.held_out ? " held-out " : " training ", UnitOfLoss(flags));
}

inline void PrintPlan(const cf::Context& ctx, const Flags& flags, const cf::io::JobPlan& plan) {
  const cf::io::JobOptions& job = flags.job;
  const size_t ranks = job.communicator != nullptr ? job.communicator->ranks() : 1;
  PrintData(flags, "data     ", plan.training);
  if (plan.validates) PrintData(flags, "held out ", plan.validation);
  Print(flags, "model    ", plan.parameters, " parameters, ", plan.trained_parameters, " trained",
        plan.random_weights ? ", from random weights" : "");
  Print(flags, "run      ", plan.steps, plan.steps == 1 ? " step of " : " steps of ",
        job.batch * job.accumulate * ranks, " x ", plan.length, " tokens (",
        Formatted("%.3g", plan.epochs), " epochs), learning rate ", plan.learning_rate);
  Print(flags, "machine  ", MachineText(ctx), ", ranks ", ranks);
  Print(flags, "memory   ", cf::io::Describe(plan.memory));
  WarnOfLostExamples(flags, plan.examples_cut, plan.examples_skipped, plan.length);
  if (!plan.validates) Warn(flags, "too little data to hold any out for validation");
  Warn(flags, plan.warnings);
}

inline void PrintResumption(const Flags& flags, uint64_t step,
                            const std::vector<std::string>& changes) {
  if (step != 0) Print(flags, "resuming from step ", step);
  for (const std::string& change : changes)
    Warn(flags, change + ", so the run will differ from an unbroken one");
}

inline void PrintResult(const Flags& flags, const cf::io::JobResult& result) {
  const std::optional<cf::io::InitialLoss>& initial = result.initial_loss;
  // Losses over different tokens must differ by more to mean something.
  const std::optional<double> final_loss =
      result.validation_loss ? result.validation_loss : result.train_loss;
  if (initial &&
      final_loss > initial->loss.mean() * (initial->whole && result.validation_loss ? 1 : 1.5)) {
    Warn(flags, "the loss is higher than it was before training; a lower --lr may help");
  }
  if (!result.saved) {
    return Print(flags, "stopped before the first step",
                 cf::io::HoldsResult(flags.job.out) ? "; the earlier result stays" : "");
  }
  if (result.steps_not_applied != 0) {
    Warn(flags,
         cf::detail::Concat(result.steps_not_applied, " of ",
                            result.step - result.resumed_from_step, " steps were not applied"));
  }
  if (result.out_of_patience)
    Print(flags, "ended at step ", result.step, ", since validation had stopped improving");
  Print(flags, "saved ", flags.job.out, " at step ", result.best_step.value_or(result.step),
        result.best_step ? ", the best" : "",
        result.validation_loss ? Formatted(", val_loss %.4f", *result.validation_loss) : "",
        Listed(result.validation_figures, ", val_"),
        result.stopped ? "; stopped early: add --resume to go on" : "");
}

// `figures` holds those of a validation until its step is reported.
inline cf::io::JobCallbacks CallbacksOf(const Flags& flags, cf::io::Figures& figures) {
  cf::io::JobCallbacks callbacks;
  callbacks.on_start = [&](uint64_t step, const std::vector<std::string>& changes) {
    PrintResumption(flags, step, changes);
    flags.host->OnStart(step);
  };
  callbacks.on_initial_loss = [&](const cf::io::InitialLoss& initial) {
    PrintInitialLoss(flags, initial);
    flags.host->OnStart(0);
  };
  callbacks.on_step = [&](const cf::StepReport& report) {
    flags.host->OnStep(report, std::exchange(figures, {}));
  };
  callbacks.on_validation = [&](const cf::io::Validation& validation) {
    figures = validation.figures;
    if (validation.step == 0 && !figures.empty())
      Print(flags, "before training", Listed(figures, "  val_"));
  };
  callbacks.on_reference_batch = [&](uint64_t done, uint64_t batches) {
    flags.host->OnBatch("scoring the reference", done, batches);
  };
  callbacks.on_validation_batch = [&](uint64_t done, uint64_t batches) {
    flags.host->OnBatch("validating", done, batches);
  };
  return callbacks;
}

inline cf::io::JobResult RunForHost(const cf::Context& ctx, const Flags& flags,
                                    cf::io::TrainingJob& job) {
  const std::function<void()> request_stop = [&job] { job.RequestStop(); };
  const struct Ending {
    ~Ending() { host.EndRun(); }
    Host& host;
  } ending = {*flags.host};
  flags.host->BeginRun(job.plan().steps, request_stop);
  if (!Leads(flags)) return job.Run();
  PrintPlan(ctx, flags, job.plan());
  cf::io::Figures figures;
  return job.Run(CallbacksOf(flags, figures));
}

inline Outcome Train(cf::Context& ctx, const Flags& flags) {
  cf::io::TrainingJob job(ctx, flags.job);
  const cf::io::JobPlan& plan = job.plan();
  const cf::io::JobResult result = RunForHost(ctx, flags, job);
  if (Leads(flags)) PrintResult(flags, result);
  Json json = {
      {"train_loss", OrNull(result.train_loss)},
      {"val_loss", OrNull(result.validation_loss)},
      {"tokens_per_s", result.tokens_per_second},
      {"resumed_from_step", result.resumed_from_step},
      {"step", result.step},
      {"stopped", result.stopped},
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
