// A job once it is planned: its steps, what they leave in the folder, and how it ends when it is
// stopped, diverges or cannot write.

#ifndef CONTRAFLOW_IO_TRAINING_JOB_RUN_H_
#define CONTRAFLOW_IO_TRAINING_JOB_RUN_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/training/best_validation.h"
#include "contraflow/io/training/job_options.h"
#include "contraflow/io/training/run_folder.h"
#include "contraflow/train/trainer.h"

namespace contraflow::detail {

// Why `action` failed, if it did. Without exceptions, a failure ends the program.
template <class Action>
std::optional<std::string> FailureOf(const Action& action) {
#if defined(__cpp_exceptions)
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
#else
  action();
#endif
  return {};
}

class JobRun {
 public:
  // For a run that does not validate on its way, so that it is not kept from starting.
  static constexpr uint64_t kBatchesOfAnEstimate = 16;
  static constexpr uint64_t kBatchesOfATrial = 3;

  // Only rank 0 has a `folder`. All ranks call `find_figures` after each validation.
  JobRun(Trainer& trainer, std::function<io::Figures()> find_figures, RunFolder* folder,
         const io::JobOptions& options, const io::JobCallbacks& callbacks)
      : trainer_(trainer),
        find_figures_(std::move(find_figures)),
        folder_(folder),
        options_(options),
        callbacks_(callbacks),
        validations_(options.best_by) {}

  io::JobResult Run() {
    result_.resumed_from_step = trainer_.step();
    if (trainer_.step() == 0) {
      MeasureBeforeTraining();
    } else {
      RecallValidations();
      CatchUpOnValidation();
      if (IsOutOfPatience()) trainer_.RequestStop();
    }
    trainer_.Run([&](const StepReport& report) { Record(report); });
    result_.step = trainer_.step();
    result_.out_of_patience =
        SumOverRanks(options_.communicator, IsOutOfPatience() ? 1 : 0) != 0 && !trainer_.finished();
    result_.stopped = !result_.out_of_patience &&
                      (!trainer_.finished() || (held_out() != nullptr && !result_.validation_loss));
    result_.tokens_per_second = seconds_ > 0 ? tokens_ / seconds_ : 0;
    RefuseDivergedWeights();
    // A run that is stopped this early has most likely been given the wrong folder.
    const bool spares =
        folder_ != nullptr && result_.stopped && result_.step == 0 && folder_->overwrites();
    if (folder_ != nullptr && !spares) Save();
    return result_;
  }

 private:
  const TrainerOptions& training() const { return trainer_.options(); }
  Objective* held_out() const { return training().validation_objective; }

  void MeasureBeforeTraining() {
    const bool scheduled = training().validate_every != 0 || trainer_.finished();
    const bool is_held_out = held_out() != nullptr;
    Objective& data = is_held_out ? *held_out() : trainer_.objective();
    uint64_t all = data.batches_per_epoch();
    if (training().validation_batches != 0) all = std::min(all, training().validation_batches);
    const uint64_t batches = scheduled && is_held_out ? all : std::min(all, kBatchesOfAnEstimate);
    const std::optional<Loss> loss = trainer_.Evaluate(data, batches);
    if (!loss) return;
    result_.initial_loss = {
        .loss = *loss, .held_out = is_held_out, .whole = is_held_out && batches == all};
    if (callbacks_.on_initial_loss) callbacks_.on_initial_loss(*result_.initial_loss);
    if (scheduled) Record({.validation = is_held_out ? loss : std::nullopt});
  }

  bool IsOutOfPatience() const {
    return options_.patience != 0 && validations_.since_best() >= options_.patience;
  }

  bool KeepsAnEarlierModel() const { return options_.keep_best && validations_.best(); }

  // A kill may have come between the checkpoint of the best step and its model.
  void RecallValidations() {
    if (folder_ == nullptr) return;
    for (const io::Validation& validation : folder_->metrics().kept_validations())
      validations_.Add(validation);
    if (KeepsAnEarlierModel() && validations_.best()->step == trainer_.step()) SaveBest();
  }

  // The checkpoint goes first, so that the model in the folder is never ahead of it.
  void SaveBest() {
    WriteOrTryCheckpoint([&] {
      if (options_.save_every != 0 || options_.resume) folder_->SaveCheckpoint();
      folder_->SaveResult();
    });
  }

  // Once it is in the records.
  void Judge(const io::Validation& validation) {
    if (validations_.Add(validation) && options_.keep_best) SaveBest();
    if (IsOutOfPatience()) trainer_.RequestStop();
  }

  // A stop may have cut short the validation of the step that the run resumes from.
  void CatchUpOnValidation() {
    const uint64_t every = training().validate_every;
    const bool due = trainer_.finished() || (every != 0 && trainer_.step() % every == 0);
    const bool lacking = folder_ != nullptr && folder_->metrics().lacks_validation();
    const double ranks_lacking = SumOverRanks(options_.communicator, lacking ? 1 : 0);
    if (!due || (ranks_lacking == 0 && !trainer_.finished())) return;
    const std::optional<Loss> loss = trainer_.Validate();
    if (!loss) return;
    result_.validation_loss = loss->mean();
    const io::Figures figures = find_figures_();
    if (!lacking) return;
    folder_->metrics().AddValidation(*loss, figures);
    Judge({trainer_.step(), loss->mean(), figures});
  }

  void Record(const StepReport& report) {
    result_.validation_loss =
        report.validation ? std::optional(report.validation->mean()) : std::nullopt;
    if (report.update.outcome != StepOutcome::kApplied) ++result_.steps_not_applied;
    not_finite_in_a_row_ =
        report.update.outcome == StepOutcome::kNotFinite ? not_finite_in_a_row_ + 1 : 0;
    tokens_ += static_cast<double>(report.tokens);
    seconds_ += report.seconds;
    const io::Figures figures = report.validation ? find_figures_() : io::Figures();
    if (folder_ != nullptr) WriteOrTryCheckpoint([&] { WriteRecords(report, figures); });
    if (report.validation) {
      const io::Validation validation = {report.step, report.validation->mean(), figures};
      if (folder_ != nullptr) Judge(validation);
      if (callbacks_.on_validation) callbacks_.on_validation(validation);
    }
    if (callbacks_.on_step) callbacks_.on_step(report);
  }

  void WriteRecords(const StepReport& report, const io::Figures& figures) {
    // A finite gradient shows that the weights from which this step started are sound.
    if (not_finite_in_a_row_ == 0) folder_->ConfirmCheckpoint();
    folder_->metrics().Add(report, figures);
    if (report.step == 0 || trainer_.finished()) return;
    const bool due = options_.save_every != 0 && report.step % options_.save_every == 0;
    if (due) folder_->DraftCheckpoint();
    if (due || report.validation) folder_->DrawChart();
  }

  // No later step can vouch for the last update, so the gradient of the next batch is tried. One
  // unlucky batch must not cost a sound model, so after it come others.
  bool WeightsAreSound() {
    if (not_finite_in_a_row_ >= 2 || trainer_.diverged()) return false;
    Parameters& parameters = trainer_.parameters();
    const uint64_t next = trainer_.step() * training().accumulate * RanksOf(options_.communicator);
    for (uint64_t index = next; index < next + kBatchesOfATrial; ++index) {
      parameters.ClearGradients();
      trainer_.objective().LossAndGradient(trainer_.context(), index, UnobservedPass());
      std::vector<UpdateSlot> slots;
      for (Parameter& parameter : parameters) {
        if (parameter.has_gradient())
          slots.push_back({TrainedValues(parameter), parameter.gradient()});
      }
      if (IsFinite(GradientSquaredNorm(trainer_.context(), slots))) return true;
    }
    return false;
  }

  void RefuseDivergedWeights() {
    if (SumOverRanks(options_.communicator, WeightsAreSound() ? 0 : 1) == 0) return;
    std::string left;
    if (folder_ != nullptr) {
      FailureOf([&] { folder_->DrawChart(); });
      left = folder_->Abandon();
    }
    AwaitRanks(options_.communicator);  // the first rank to fail ends the others
    const uint64_t steps = trainer_.step() - result_.resumed_from_step;
    Require(trainer_.step() != result_.steps_not_applied, options_.model,
            ": the gradient is not finite even before training, so these weights, or the "
            "adapter's, are damaged.",
            left);
    Fail("the run has diverged at step ", trainer_.step(), ": its gradient is not finite, and ",
         result_.steps_not_applied, " of ", steps,
         " steps were not applied. These weights are not saved.", left,
         " Start again with a lower --lr and --overwrite.");
  }

  // The checkpoint goes first: whatever is cut short after it, resuming writes again.
  void Save() {
    result_.train_loss = folder_->metrics().train_loss();
    WriteOrTryCheckpoint([&] {
      if (options_.save_every != 0 || options_.resume || result_.stopped) folder_->SaveCheckpoint();
      folder_->DrawChart();
      if (!KeepsAnEarlierModel()) folder_->SaveResult();
    });
    result_.saved = true;
    const std::optional<io::Validation>& saved =
        KeepsAnEarlierModel() ? validations_.best() : validations_.latest();
    if (KeepsAnEarlierModel()) result_.best_step = saved->step;
    if (!saved || (!KeepsAnEarlierModel() && saved->step != trainer_.step())) return;
    result_.validation_loss = saved->loss;
    result_.validation_figures = saved->figures;
  }

  template <class Action>
  void WriteOrTryCheckpoint(const Action& write) {
    const std::optional<std::string> failure = FailureOf(write);
    if (!failure) return;
    if (trainer_.step() != 0 && WeightsAreSound()) FailureOf([&] { folder_->SaveCheckpoint(); });
    const bool resumable = folder_->saved_step().has_value();
    Fail(*failure, ".", folder_->Abandon(),
         resumable ? " Remove the cause, and add --resume." : "");
  }

  Trainer& trainer_;
  std::function<io::Figures()> find_figures_;
  RunFolder* folder_;
  const io::JobOptions& options_;
  const io::JobCallbacks& callbacks_;
  BestValidation validations_;
  io::JobResult result_;
  uint64_t not_finite_in_a_row_ = 0;
  double tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_JOB_RUN_H_
