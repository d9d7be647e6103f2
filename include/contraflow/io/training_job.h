// From a model folder and a data file to a trained model or adapter, with checkpoints, metrics and
// a chart: all that `contraflow train` does. Needs nlohmann/json, PCRE2 and utf8proc.
//
//   io::TrainingJob job(ctx, {.model = "gpt2", .data = "notes.txt", .out = "tuned"});
//   const io::JobResult result = job.Run();

#ifndef CONTRAFLOW_IO_TRAINING_JOB_H_
#define CONTRAFLOW_IO_TRAINING_JOB_H_

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/core/context.h"
#include "contraflow/core/error.h"
#include "contraflow/io/checkpoint.h"
#include "contraflow/io/dataset.h"
#include "contraflow/io/json.h"
#include "contraflow/io/load.h"
#include "contraflow/io/memory.h"
#include "contraflow/io/metrics.h"
#include "contraflow/io/model_folder/weight_files.h"
#include "contraflow/io/ranks.h"
#include "contraflow/io/save.h"
#include "contraflow/io/training/job_data.h"
#include "contraflow/io/training/job_options.h"
#include "contraflow/io/training/job_run.h"
#include "contraflow/io/training/run_folder.h"
#include "contraflow/io/training/run_settings.h"
#include "contraflow/train/trainer.h"

namespace contraflow::io {

// The length into which text is cut unless one is given.
inline size_t DefaultLength(const Config& config) {
  return std::min<size_t>(config.max_positions, 512);
}

// With several ranks, each makes and runs the same job, and rank 0 alone touches `out`.
class TrainingJob {
 public:
  // Checks the files, reads the data, and refuses a run that cannot fit. Reads no weights and
  // writes nothing.
  TrainingJob(Context& ctx, JobOptions options)
      : ctx_(ctx),
        options_(std::move(options)),
        rules_(CheckFolderAndFindRules()),
        model_(LoadModel(options_.model, Loading())) {
    CheckWhatWillBeSaved();
    plan_.length = options_.length != 0 ? options_.length : DefaultLength(model_.config());
    data_.emplace(options_, rules_, model_.config().vocabulary, plan_);
    detail::ReturnFreedMemory();
    PlanSteps();
    PlanMemory();
  }

  const JobPlan& plan() const { return plan_; }

  // Trains, and saves the result, also after a stop request. Fails if the run diverges, and then
  // keeps its last sound checkpoint. Call it once.
  JobResult Run(const JobCallbacks& callbacks = {}) {
    detail::Require(!trainer_, "TrainingJob: it has already run");
    LoadWeights(model_, options_.model, Loading());
    TrainerOptions training = Training();
    training.on_validation_batch = callbacks.on_validation_batch;
    Trainer& trainer = trainer_.emplace(ctx_, model_, data_->training, training);
    running_ = &trainer;
    if (stop_requested_) trainer.RequestStop();

    RequireRanksAgree(trainer);
    std::optional<detail::RunFolder> folder;
    if (leads()) folder.emplace(Destination(), trainer, rules_, OwnSettings());
    trainer.Synchronize();
    if (callbacks.on_start)
      callbacks.on_start(trainer.step(), folder ? folder->changes() : std::vector<std::string>());
    return detail::JobRun(trainer, *data_, folder ? &*folder : nullptr, options_, callbacks).Run();
  }

  // Run finishes its step and saves. Safe from any thread or a signal handler.
  void RequestStop() {
    stop_requested_ = true;
    if (Trainer* trainer = running_) trainer->RequestStop();
  }

 private:
  // Fewer seldom teach a model anything.
  static constexpr uint64_t kFewSteps = 20;

  bool leads() const { return detail::RankOf(options_.communicator) == 0; }

  detail::Destination Destination() const {
    std::vector<std::filesystem::path> inputs = {options_.model, options_.adapter, options_.data,
                                                 options_.validation_data};
    for (const auto* more : {&options_.more_data, &options_.more_validation_data}) {
      inputs.insert(inputs.end(), more->begin(), more->end());
    }
    return {.path = options_.out,
            .inputs = inputs,
            .overwrite = options_.overwrite,
            .resume = options_.resume};
  }

  Rules CheckFolderAndFindRules() const {
    Rules rules = kLatestRules;
    if (leads()) {
      detail::RequireUnlocked(options_.out);
      Destination().CheckForRun();
      const std::filesystem::path checkpoint = options_.out / detail::kCheckpointFile;
      if (options_.resume && detail::FileExists(checkpoint)) rules = RulesOf(checkpoint);
    }
    if (options_.communicator != nullptr)
      options_.communicator->Broadcast(std::as_writable_bytes(std::span(&rules, 1)));
    return rules;
  }

  LoadOptions Loading() const {
    return {.model = {.precision = options_.precision,
                      .recompute = options_.recompute,
                      .lora = options_.lora,
                      .weights = InitialWeights::kDeferred,
                      .seed = options_.seed},
            .freeze = options_.freeze,
            .adapter = options_.adapter,
            .allow_random_weights = true,
            .rules = rules_,
            .frozen = {options_.frozen.type, options_.frozen.mapped.value_or(true)}};
  }

  // What would fail after the last step fails now.
  void CheckWhatWillBeSaved() {
    plan_.random_weights = !detail::HasWeights(options_.model);
    for (std::string& warning : detail::FrozenTypeWarnings(model_, options_.frozen.type))
      plan_.warnings.push_back(std::move(warning));
    if (rules_ != kLatestRules) {
      plan_.warnings.push_back(
          detail::Concat("this run began under version ", static_cast<int>(rules_),
                         " of the rules for reading data and models, and goes on under it; a new "
                         "run would be read otherwise in the cases that the manual lists"));
    }
    const bool adapter = model_.options().lora.rank != 0;
    if (leads() && Destination().SparesOtherKind(adapter)) {
      plan_.warnings.push_back(
          detail::Concat(options_.out, " also holds ", adapter ? "a model" : "an adapter",
                         " that this run did not write; it stays, unless you add --overwrite"));
    }
    const bool loses_base = plan_.random_weights && adapter;
    detail::Require(
        !loses_base || rules_ == Rules::kVersion1, options_.model,
        ": the folder has no weights, so an adapter would be trained for a random model ",
        "that is never saved; add its model.safetensors, or train without LoRA");
    if (leads()) detail::CarriedFiles(*detail::OriginAccess::Of(model_), adapter).contents();
  }

  TrainerOptions Training() {
    return {.steps = plan_.steps,
            .accumulate = options_.accumulate,
            .learning_rate = {.peak = plan_.learning_rate,
                              .warmup = options_.warmup,
                              .final_share = options_.final_rate_share},
            .optimizer = options_.optimizer,
            .seed = options_.seed,
            .validation = data_->validation ? &*data_->validation : nullptr,
            .validate_every = plan_.validate_every,
            .validation_batches = options_.validation_batches,
            .communicator = options_.communicator};
  }

  // To 1, 2 or 5 times a power of ten.
  static uint64_t RoundedUp(uint64_t count) {
    uint64_t unit = 1;
    while (count > 5 * unit) unit *= 10;
    return unit * (count > 2 * unit ? 5 : count > unit ? 2 : 1);
  }

  void PlanSteps() {
    const size_t batches =
        std::max<size_t>(options_.accumulate, 1) * detail::RanksOf(options_.communicator);
    const double per_epoch =
        static_cast<double>(data_->training.batches_per_epoch()) / static_cast<double>(batches);
    const double steps = std::ceil(options_.epochs * per_epoch);
    detail::Require(
        IsFinite(steps) && steps >= 0 && steps <= static_cast<double>(detail::kMaxSteps),
        options_.epochs, " epochs cannot be trained");
    plan_.steps = options_.steps.value_or(static_cast<uint64_t>(steps));
    plan_.epochs = static_cast<double>(plan_.steps) / per_epoch;
    if (!options_.steps && plan_.steps < kFewSteps) {
      plan_.warnings.push_back(
          detail::Concat("the run has only ", plan_.steps, plan_.steps == 1 ? " step" : " steps",
                         ", too few to learn much; raise --epochs, or lower --batch or --seq, "
                         "since short examples are packed to fill them"));
    }

    const bool delicate = !plan_.random_weights && model_.options().lora.rank == 0;
    plan_.learning_rate = options_.learning_rate.value_or(delicate ? 5e-5f : 1e-3f);

    if (!data_->validation) return;
    uint64_t validated = data_->validation->batches_per_epoch();
    if (options_.validation_batches != 0)
      validated = std::min(validated, options_.validation_batches);
    // A forward pass costs about a third of a training batch.
    const uint64_t affordable = 3 * validated / batches + 1;
    const uint64_t interval = RoundedUp(std::max(affordable, (plan_.steps + 9) / 10));
    plan_.validate_every = options_.validate_every.value_or(interval < plan_.steps ? interval : 0);
  }

  void PlanMemory() {
    for (const Parameter& parameter : model_.parameters()) {
      plan_.parameters += parameter.size();
      plan_.trained_parameters += parameter.frozen() ? 0 : parameter.size();
    }
    plan_.memory = Trainer::PlanMemory(ctx_, model_, data_->training, Training());
    const size_t sharers =
        options_.communicator != nullptr ? options_.communicator->ranks_here() : 1;
    RequireRoom(plan_.memory, model_, options_.memory_limit, sharers);
  }

  // Beyond what a checkpoint learns from the trainer.
  std::map<std::string, std::string> OwnSettings() const {
    std::map<std::string, std::string> settings = {
        {"batch", detail::ExactText(options_.batch)},
        {"seq", detail::ExactText(plan_.length)},
        {"append-eos", options_.append_end_token ? "on" : "off"},
        {"frozen-type", options_.frozen.type ? NameOf(*options_.frozen.type) : "as stored"}};
    const auto origin = detail::OriginAccess::Of(model_);
    for (const auto& item : origin->description.json.items()) {
      settings["config.json's " + item.key()] = item.value().dump();
    }
    return settings;
  }

  void RequireRanksAgree(Trainer& trainer) const {
    if (options_.communicator == nullptr) return;
    std::map<std::string, std::string> own = OwnSettings();
    own["eval-every"] = detail::ExactText(plan_.validate_every);
    own["val-batches"] = detail::ExactText(options_.validation_batches);
    detail::SettingMap settings = detail::DescribeRun(trainer, own);
    settings.erase("first_weights");  // rank 0 sends its own
    detail::RequireSameSettings(*options_.communicator, settings);
  }

  Context& ctx_;
  JobOptions options_;
  Rules rules_;
  Model<> model_;
  std::optional<detail::JobData> data_;
  JobPlan plan_;

  std::optional<Trainer> trainer_;
  std::atomic<Trainer*> running_ = nullptr;
  std::atomic<bool> stop_requested_ = false;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_TRAINING_JOB_H_
