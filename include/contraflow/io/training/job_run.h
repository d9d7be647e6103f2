// A job once it is planned: its steps, what they leave in the folder, and how it ends when it is
// stopped, diverges or cannot write.

#ifndef CONTRAFLOW_IO_TRAINING_JOB_RUN_H_
#define CONTRAFLOW_IO_TRAINING_JOB_RUN_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>

#include "contraflow/core/error.h"
#include "contraflow/io/training/job_data.h"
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
  // Only rank 0 has a `folder`.
  JobRun(Trainer& trainer, JobData& data, RunFolder* folder, const io::JobOptions& options,
         const io::JobCallbacks& callbacks)
      : trainer_(trainer), data_(data), folder_(folder), options_(options), callbacks_(callbacks) {}

  io::JobResult Run() {
    result_.resumed_from_step = trainer_.step();
    if (trainer_.step() == 0) {
      MeasureBeforeTraining();
    } else {
      CatchUpOnValidation();
    }
    trainer_.Run([&](const StepReport& report) { Record(report); });
    result_.step = trainer_.step();
    result_.stopped = !trainer_.finished() || (data_.validation && !result_.validation_loss);
    result_.tokens_per_second = seconds_ > 0 ? tokens_ / seconds_ : 0;
    RefuseDivergedWeights();
    if (folder_ != nullptr) Save();
    return result_;
  }

 private:
  // For a run that does not validate on its way, so that it is not kept from starting.
  static constexpr uint64_t kBatchesOfAnEstimate = 16;

  const TrainerOptions& training() const { return trainer_.options(); }

  void MeasureBeforeTraining() {
    const bool scheduled = training().validate_every != 0 || trainer_.finished();
    BatchSource& data =
        data_.validation ? static_cast<BatchSource&>(*data_.validation) : data_.training;
    uint64_t all = data.batches_per_epoch();
    if (training().validation_batches != 0) all = std::min(all, training().validation_batches);
    const bool held_out = data_.validation.has_value();
    const uint64_t batches = scheduled && held_out ? all : std::min(all, kBatchesOfAnEstimate);
    const std::optional<Loss> loss = trainer_.Evaluate(data, batches);
    if (!loss) return;
    result_.initial_loss = {*loss, held_out, held_out && batches == all};
    if (callbacks_.on_initial_loss) callbacks_.on_initial_loss(*result_.initial_loss);
    if (scheduled) Record({.validation = held_out ? loss : std::nullopt});
  }

  // A stop may have cut short the validation of the step that the run resumes from.
  void CatchUpOnValidation() {
    const uint64_t every = training().validate_every;
    const bool due = trainer_.finished() || (every != 0 && trainer_.step() % every == 0);
    const bool lacking = folder_ != nullptr && folder_->metrics().lacks_validation();
    double ranks_lacking = lacking ? 1 : 0;
    if (options_.communicator != nullptr) options_.communicator->Sum({&ranks_lacking, 1});
    if (!due || (ranks_lacking == 0 && !trainer_.finished())) return;
    const std::optional<Loss> loss = trainer_.Validate();
    if (!loss) return;
    result_.validation_loss = loss->mean();
    if (lacking) folder_->metrics().AddValidation(*loss);
  }

  void Record(const StepReport& report) {
    result_.validation_loss =
        report.validation ? std::optional(report.validation->mean()) : std::nullopt;
    if (report.update.outcome != StepOutcome::kApplied) ++result_.steps_not_applied;
    not_finite_in_a_row_ =
        report.update.outcome == StepOutcome::kNotFinite ? not_finite_in_a_row_ + 1 : 0;
    tokens_ += static_cast<double>(report.tokens);
    seconds_ += report.seconds;
    if (folder_ != nullptr) WriteOrTryCheckpoint([&] { WriteRecords(report); });
    if (callbacks_.on_step) callbacks_.on_step(report);
  }

  void WriteRecords(const StepReport& report) {
    // A finite gradient shows that the weights from which this step started are sound.
    if (not_finite_in_a_row_ == 0) folder_->ConfirmCheckpoint();
    folder_->metrics().Add(report);
    if (report.step == 0 || trainer_.finished()) return;
    const bool due = options_.save_every != 0 && report.step % options_.save_every == 0;
    if (due) folder_->DraftCheckpoint();
    if (due || report.validation) folder_->DrawChart();
  }

  // Empty if the weights are worth saving. No later step can vouch for the last update, so a batch
  // is tried.
  std::string Divergence() {
    const uint64_t steps = trainer_.step() - result_.resumed_from_step;
    const bool stuck = not_finite_in_a_row_ >= 2 || (steps == 1 && not_finite_in_a_row_ == 1);
    if (stuck || trainer_.diverged()) {
      return Concat("its gradient is not finite, and ", result_.steps_not_applied, " of ", steps,
                    " steps were not applied");
    }
    Batch batch;
    data_.training.Fill(0, batch);
    return IsFinite(trainer_.model().Evaluate(trainer_.context(), batch).sum)
               ? ""
               : "its loss is not finite";
  }

  void RefuseDivergedWeights() {
    const std::string divergence = Divergence();
    double ranks_diverged = divergence.empty() ? 0 : 1;
    if (options_.communicator != nullptr) options_.communicator->Sum({&ranks_diverged, 1});
    if (ranks_diverged == 0) return;
    std::string kept;
    if (folder_ != nullptr) {
      FailureOf([&] { folder_->DrawChart(); });
      if (const auto step = folder_->saved_step())
        kept = Concat(", and the checkpoint of step ", *step, " is kept");
    }
    Fail("the run has diverged at step ", trainer_.step(), divergence.empty() ? "" : ": ",
         divergence, ". These weights are not saved", kept, ". Start again with a lower --lr");
  }

  // The checkpoint goes first: whatever is cut short after it, resuming writes again.
  void Save() {
    result_.train_loss = folder_->metrics().train_loss();
    WriteOrTryCheckpoint([&] {
      if (options_.save_every != 0 || options_.resume || result_.stopped) folder_->SaveCheckpoint();
      folder_->DrawChart();
      folder_->SaveResult();
    });
  }

  template <class Action>
  void WriteOrTryCheckpoint(const Action& write) {
    const std::optional<std::string> failure = FailureOf(write);
    if (!failure) return;
    if (trainer_.step() != 0 && Divergence().empty()) FailureOf([&] { folder_->SaveCheckpoint(); });
    const std::optional<uint64_t> step = folder_->saved_step();
    Require(step.has_value(), *failure, "\nNo checkpoint was saved.");
    Fail(*failure, "\nThe checkpoint of step ", *step,
         " is saved: remove the cause, and add --resume.");
  }

  Trainer& trainer_;
  JobData& data_;
  RunFolder* folder_;
  const io::JobOptions& options_;
  const io::JobCallbacks& callbacks_;
  io::JobResult result_;
  uint64_t not_finite_in_a_row_ = 0;
  double tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_JOB_RUN_H_
