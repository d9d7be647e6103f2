// From a model folder and a data file to a trained model or adapter, with checkpoints, metrics and
// a chart: all that `contraflow train` does. Needs nlohmann/json, PCRE2 and utf8proc.
//
//   io::TrainingJob job(ctx, {.model = "gpt2", .data = "notes.txt", .out = "tuned"});
//   const io::JobResult result = job.Run();

#ifndef CONTRAFLOW_IO_TRAINING_JOB_H_
#define CONTRAFLOW_IO_TRAINING_JOB_H_

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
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
#include "contraflow/io/training/job_inputs.h"
#include "contraflow/io/training/job_objectives.h"
#include "contraflow/io/training/job_options.h"
#include "contraflow/io/training/job_run.h"
#include "contraflow/io/training/run_folder.h"
#include "contraflow/io/training/run_settings.h"
#include "contraflow/train/trainer.h"

namespace contraflow::io {

// With several ranks, each makes and runs the same job, and rank 0 alone touches `out`.
class TrainingJob {
 public:
  // Checks the files, reads the data, and refuses a run that cannot fit. Reads no weights and
  // writes nothing.
  TrainingJob(Context& ctx, JobOptions options)
      : ctx_(ctx),
        options_(std::move(options)),
        rules_(CheckFolderAndRecallRun()),
        inputs_(options_, Loading()) {
    plan_.length = inputs_.LengthOr(DefaultLength(inputs_.config()));
    data_.emplace(options_, inputs_, plan_);
    model_.emplace(inputs_.OpenModel());
    CheckWhatWillBeSaved();
    training_ = &objectives_.emplace(options_, inputs_, *model_).Add(data_->training);
    if (data_->validation) validation_ = &objectives_->Add(*data_->validation);
    inputs_.ForgetTokenizer();
    detail::ReturnFreedMemory();
    PlanSteps();
    PlanValidation();
    PlanMemory();
  }

  const JobPlan& plan() const { return plan_; }

  // Trains, and saves the result, also after a stop request. Fails if the run diverges, and then
  // keeps its last sound checkpoint. Call it once.
  JobResult Run(const JobCallbacks& callbacks = {}) {
    detail::Require(!trainer_, "TrainingJob: it has already run");
    if (!PrepareObjectives(callbacks)) return {.stopped = true};
    inputs_.LoadWeights(ctx_, *model_);
    TrainerOptions training = Training();
    training.on_validation_batch = callbacks.on_validation_batch;
    Trainer& trainer = trainer_.emplace(ctx_, model_->parameters(), *training_, training);
    running_ = &trainer;
    if (stop_requested_) trainer.RequestStop();

    RequireRanksAgree(trainer);
    std::optional<detail::RunFolder> folder;
    if (leads())
      folder.emplace(Destination(), trainer, *model_, rules_, OwnSettings(), FigureNames());
    trainer.Synchronize();
    if (callbacks.on_start)
      callbacks.on_start(trainer.step(), folder ? folder->changes() : std::vector<std::string>());
    const auto find_figures = [this] { return FindFigures(); };
    return detail::JobRun(trainer, find_figures, folder ? &*folder : nullptr, options_, callbacks)
        .Run();
  }

  // Run finishes its step and saves. Safe from any thread or a signal handler.
  void RequestStop() {
    stop_requested_ = true;
    if (Trainer* trainer = running_) trainer->RequestStop();
  }

 private:
  // Fewer seldom teach a model anything.
  static constexpr uint64_t kFewSteps = 20;
  static constexpr const char* kExactMatch = "exact_match";
  static constexpr const char* kChatTime = "chat_time";

  bool leads() const { return detail::RankOf(options_.communicator) == 0; }

  detail::Destination Destination() const {
    return {.path = options_.out,
            .inputs = detail::InputsOf(options_),
            .overwrite = options_.overwrite,
            .resume = options_.resume};
  }

  // A run keeps the rules that it began with, and the date that its chat template was given.
  Rules CheckFolderAndRecallRun() {
    struct {
      Rules rules;
      std::time_t now;
    } run = {kLatestRules, options_.chat.now.value_or(std::time(nullptr))};
    const std::filesystem::path checkpoint = options_.out / detail::kCheckpointFile;
    if (leads()) {
      detail::RequireUnlocked(options_.out);
      Destination().CheckForRun();
    }
    if (leads() && options_.resume && detail::FileExists(checkpoint)) {
      const detail::SafetensorsReader reader(checkpoint);
      const detail::CheckpointHeader header(reader);
      const std::string time = header.settings()[kChatTime];
      std::from_chars(time.data(), time.data() + time.size(), run.now);
      run.rules = header.rules();
    }
    if (options_.communicator != nullptr)
      options_.communicator->Broadcast(std::as_writable_bytes(std::span(&run, 1)));
    options_.chat.now = run.now;
    return run.rules;
  }

  LoadOptions Loading() const {
    LoadOptions loading = detail::LoadingOf(options_);
    loading.allow_random_weights = true;
    loading.rules = rules_;
    return loading;
  }

  // What would fail after the last step fails now.
  void CheckWhatWillBeSaved() {
    plan_.random_weights = !detail::HasWeights(options_.model);
    for (std::string& warning : detail::FrozenTypeWarnings(*model_, options_.frozen.type))
      plan_.warnings.push_back(std::move(warning));
    if (rules_ != kLatestRules) {
      plan_.warnings.push_back(
          detail::Concat("this run began under version ", static_cast<int>(rules_),
                         " of the rules for reading data and models, and goes on under it; a new "
                         "run would be read otherwise in the cases that the manual lists"));
    }
    const bool adapter = model_->options().lora.rank != 0;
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
    if (leads()) detail::CarriedFiles(*detail::OriginAccess::Of(*model_), adapter).contents();
  }

  TrainerOptions Training() {
    return {.steps = plan_.steps,
            .accumulate = options_.accumulate,
            .learning_rate = {.peak = plan_.learning_rate,
                              .warmup = options_.warmup,
                              .final_share = options_.final_rate_share,
                              .warmup_share = options_.warmup_share},
            .optimizer = options_.optimizer,
            .seed = options_.seed,
            .validate_every = plan_.validate_every,
            .validation_batches = options_.validation_batches,
            .communicator = options_.communicator,
            .validation_objective = validation_};
  }

  // To 1, 2 or 5 times a power of ten.
  static uint64_t RoundedUp(uint64_t count) {
    uint64_t unit = 1;
    while (count > 5 * unit) unit *= 10;
    return unit * (count > 2 * unit ? 5 : count > unit ? 2 : 1);
  }

  size_t BatchesInStep() const {
    return std::max<size_t>(options_.accumulate, 1) * detail::RanksOf(options_.communicator);
  }

  void PlanSteps() {
    const double per_epoch = static_cast<double>(data_->training.batches_per_epoch()) /
                             static_cast<double>(BatchesInStep());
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

    const bool delicate = !plan_.random_weights && model_->options().lora.rank == 0;
    // Preferences need far smaller steps, or the model stops writing sense.
    const float caution = options_.objective == ObjectiveKind::kDpo ? 0.02f : 1;
    plan_.learning_rate = options_.learning_rate.value_or(caution * (delicate ? 5e-5f : 1e-3f));
  }

  void PlanValidation() {
    const bool judges = options_.keep_best || options_.patience != 0;
    detail::Require(!judges || (data_->validation && options_.validate_every != uint64_t{0}),
                    "--keep-best and --patience need held-out data, and validations on the way");
    detail::Require(
        options_.best_by.empty() || std::ranges::count(FigureNames(), options_.best_by) != 0,
        "this run does not measure ", detail::Quoted(options_.best_by),
        ": exact_match needs --val-generate, and the others their --objective");
    if (!data_->validation) return;
    uint64_t validated = data_->validation->batches_per_epoch();
    if (options_.validation_batches != 0)
      validated = std::min(validated, options_.validation_batches);
    // A forward pass costs about a third of a training batch.
    const uint64_t affordable = 3 * validated / BatchesInStep() + 1;
    const uint64_t interval = RoundedUp(std::max(judges ? 1 : affordable, (plan_.steps + 9) / 10));
    plan_.validate_every = options_.validate_every.value_or(interval < plan_.steps ? interval : 0);
  }

  void PlanMemory() {
    for (const Parameter& parameter : model_->parameters()) {
      plan_.parameters += parameter.size();
      plan_.trained_parameters += parameter.frozen() ? 0 : parameter.size();
    }
    TrainerOptions training = Training();
    training.validation = data_->validation ? &*data_->validation : nullptr;
    plan_.memory = Trainer::PlanMemory(ctx_, *model_, data_->training, training);
    objectives_->AddToPlan(ctx_, data_->training.limits(), plan_.memory.model);
    plan_.memory.model.activations += data_->AnswerBytes(model_->config());
    RequireRoom(plan_.memory, *model_, options_.memory_limit,
                detail::RanksHere(options_.communicator));
  }

  // A reference scores only the pairs that the run will reach. False after a stop request.
  bool PrepareObjectives(const JobCallbacks& callbacks) {
    using detail::JobRun;
    const uint64_t batches[] = {
        plan_.steps * BatchesInStep() +
            (validation_ != nullptr ? JobRun::kBatchesOfATrial : JobRun::kBatchesOfAnEstimate),
        options_.validation_batches};
    return objectives_->Prepare(ctx_, batches, [&](uint64_t done, uint64_t all) {
      if (callbacks.on_reference_batch) callbacks.on_reference_batch(done, all);
      return !stop_requested_;
    });
  }

  std::vector<std::string> FigureNames() const {
    std::vector<std::string> names;
    for (const auto& figure : objectives_->FiguresOf(*training_)) names.push_back(figure.first);
    if (options_.validates_answers) names.emplace_back(kExactMatch);
    return names;
  }

  Figures FindFigures() {
    Figures figures = objectives_->FiguresOf(*validation_);
    if (options_.validates_answers)
      figures[kExactMatch] = data_->ExactMatch(ctx_, *model_, options_.communicator);
    return figures;
  }

  // Beyond what a checkpoint learns from the trainer.
  std::map<std::string, std::string> OwnSettings() const {
    std::map<std::string, std::string> settings = {
        {"batch", detail::ExactText(options_.batch)},
        {"seq", detail::ExactText(plan_.length)},
        {"append-eos", options_.append_end_token ? "on" : "off"},
        {"frozen-type", options_.frozen.type ? NameOf(*options_.frozen.type) : "as stored"},
        {"val-generate", options_.validates_answers ? "on" : "off"}};
    settings.merge(objectives_->Settings());
    const auto set = [&](std::string_view id, std::string value) {
      settings[detail::NameOfSetting(id)] = std::move(value);
    };
    if (options_.keep_best) set("keep_best", options_.best_by.empty() ? "loss" : options_.best_by);
    if (inputs_.depends_on_clock()) set(kChatTime, detail::Concat(*options_.chat.now));
    const auto origin = detail::OriginAccess::Of(*model_);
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
  detail::JobInputs inputs_;
  std::optional<detail::JobData> data_;
  std::optional<Model<>> model_;
  std::optional<detail::JobObjectives> objectives_;
  Objective* training_ = nullptr;
  Objective* validation_ = nullptr;
  JobPlan plan_;

  std::optional<Trainer> trainer_;
  std::atomic<Trainer*> running_ = nullptr;
  std::atomic<bool> stop_requested_ = false;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_TRAINING_JOB_H_
