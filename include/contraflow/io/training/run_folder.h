// The folder that a job writes, from its first step to its result.

#ifndef CONTRAFLOW_IO_TRAINING_RUN_FOLDER_H_
#define CONTRAFLOW_IO_TRAINING_RUN_FOLDER_H_

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/checkpoint.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/metrics.h"
#include "contraflow/io/output/destination.h"
#include "contraflow/io/output/folder.h"
#include "contraflow/io/output/folder_lock.h"
#include "contraflow/io/output/result_writer.h"
#include "contraflow/io/rules.h"

namespace contraflow::detail {

class RunFolder {
 public:
  // Resumes or starts afresh. Files change only once nothing more can be refused.
  RunFolder(Destination destination, Trainer& trainer, const AnyModel& model, io::Rules rules,
            const std::map<std::string, std::string>& settings, std::vector<std::string> figures)
      : destination_(std::move(destination)),
        trainer_(trainer),
        model_(model),
        checkpoint_(trainer, path(kCheckpointFile), settings) {
    MakeFolder(destination_.path);
    lock_.emplace(destination_.path);
    destination_.CheckForRun();  // another run may have ended meanwhile
    resumed_ = destination_.resume && FileExists(path(kCheckpointFile));
    Require(rules == (resumed_ ? io::RulesOf(path(kCheckpointFile)) : io::kLatestRules),
            path(kCheckpointFile), ": it changed while the run was being planned");
    checkpoint_.rules_ = rules;
    if (resumed_) {
      changes_ = checkpoint_.Restore();
      saved_step_ = trainer.step();
    } else if (destination_.overwrite && HoldsEarlierRun()) {
      for (const std::string_view name : kRecordNames) earlier_records_.Add(path(name));
    }
    metrics_.emplace(path(kMetricsFile), trainer.options().steps, trainer.step(),
                     std::move(figures));
  }

  // Those of Checkpoint::Restore.
  const std::vector<std::string>& changes() const { return changes_; }
  io::MetricsLog& metrics() { return *metrics_; }

  // That of the checkpoint in the folder.
  std::optional<uint64_t> saved_step() const { return saved_step_; }

  // It replaces the last one only when confirmed, so that weights which have diverged never do.
  void DraftCheckpoint() {
    draft_step_.reset();
    checkpoint_.Write(draft_.emplace(path(kCheckpointFile)));
    draft_step_ = trainer_.step();
  }

  void ConfirmCheckpoint() {
    const std::optional<uint64_t> step = std::exchange(draft_step_, std::nullopt);
    if (!step) return;
    draft_->Commit();
    saved_step_ = step;
    DiscardEarlierRecords();
  }

  void SaveCheckpoint() {
    if (saved_step_ == trainer_.step()) return;
    if (draft_step_ != trainer_.step()) DraftCheckpoint();
    ConfirmCheckpoint();
  }

  void DrawChart() const { metrics_->SaveChart(path(kChartFile)); }

  // Whether an earlier run's files still wait for this one to save something.
  bool overwrites() const { return !earlier_records_.empty(); }

  void SaveResult() {
    const bool adapter = model_.options().lora.rank != 0;
    if (!resumed_ && !has_result_) destination_.CheckStillFree();
    OutputFolder out(destination_.path);
    Replacing replacing = {.old_files = ResultFiles(out.path()),
                           .backs_up = !destination_.overwrite};
    if (destination_.SparesOtherKind(adapter) && adapter) {
      replacing = ReplacingAdapter(out.path());
    } else if (destination_.SparesOtherKind(adapter)) {
      std::erase_if(replacing.old_files, IsAdapterName);
    }
    WriteResult(adapter ? AdapterFiles(model_) : ModelFiles(model_, {}), replacing, out);
    has_result_ = true;
    DiscardEarlierRecords();
  }

  // For a run that fails. Returns sentences on what the folder holds, each after a space.
  std::string Abandon() {
    draft_.reset();
    earlier_records_.Restore();
    return Concat(saved_step_ ? Concat(" The checkpoint of step ", *saved_step_, " is kept.")
                              : " No checkpoint was saved.",
                  io::HoldsResult(destination_.path)
                      ? " The model or adapter in the folder is an earlier one."
                      : "");
  }

 private:
  std::filesystem::path path(std::string_view name) const { return destination_.path / name; }

  bool HoldsEarlierRun() const {
    return io::HoldsResult(destination_.path) ||
           std::ranges::any_of(kRecordNames,
                               [&](std::string_view name) { return FileExists(path(name)); });
  }

  // Also those that a killed run had set aside.
  void DiscardEarlierRecords() {
    earlier_records_.Discard();
    std::error_code ignored;
    for (const std::string_view name : kRecordNames) {
      std::filesystem::remove(PreviousPath(path(name)), ignored);
    }
  }

  Destination destination_;
  Trainer& trainer_;
  const AnyModel& model_;
  io::Checkpoint checkpoint_;
  std::optional<FolderLock> lock_;
  SetAside earlier_records_;  // they return if this run fails before it has saved anything
  std::optional<io::MetricsLog> metrics_;
  std::optional<OutputFile> draft_;
  std::optional<uint64_t> draft_step_;
  std::optional<uint64_t> saved_step_;
  bool resumed_ = false;
  bool has_result_ = false;
  std::vector<std::string> changes_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_RUN_FOLDER_H_
