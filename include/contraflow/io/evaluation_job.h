// The loss of a model over whole files, and perhaps its gradient: all that `contraflow eval` and
// `contraflow grad` do. Needs nlohmann/json, PCRE2 and utf8proc.

#ifndef CONTRAFLOW_IO_EVALUATION_JOB_H_
#define CONTRAFLOW_IO_EVALUATION_JOB_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "contraflow/io/memory.h"
#include "contraflow/io/ranks.h"
#include "contraflow/io/save.h"
#include "contraflow/io/training/job_data.h"
#include "contraflow/io/training/job_objectives.h"
#include "contraflow/train/evaluate.h"

namespace contraflow::io {

struct Evaluation {
  Loss loss = {};  // its `tokens` are pairs or texts, where the objective is a mean over those
  Figures figures = {};
};

// With several ranks, each makes and runs the same job.
class EvaluationJob {
 public:
  // With an `out`, that file gets the gradient. Without a `length`, examples stay whole. Reads no
  // weights and writes nothing.
  EvaluationJob(Context& ctx, JobOptions options)
      : ctx_(ctx), options_(std::move(options)), inputs_(options_, Loading()) {
    const Dataset data =
        inputs_.Read(detail::FileList(options_.data, options_.more_data), plan_.warnings);
    AnyModel& model = model_.emplace(inputs_.OpenModel());
    if (writes() && detail::RankOf(options_.communicator) == 0)
      CheckGradientFile(model, options_.out, Output());
    for (std::string& warning : detail::FrozenTypeWarnings(model, options_.frozen.type))
      plan_.warnings.push_back(std::move(warning));
    if (inputs_.has_new_head())
      plan_.warnings.emplace_back("this model is no classifier yet, so its head is a random one");

    plan_.length = inputs_.LengthOr(data.is_text() ? DefaultLength(model.config())
                                                   : detail::LongestSequence(model.config()));
    batches_.emplace(data, BatchShape{options_.batch, plan_.length});
    plan_.training = detail::Summarize(data, *batches_);
    plan_.examples_cut = batches_->examples_cut();
    plan_.examples_skipped = batches_->examples_skipped();
    objective_ = &objectives_.emplace(options_, inputs_, model).Add(*batches_);
    inputs_.ForgetTokenizer();
  }

  EvaluationJob(const EvaluationJob&) = delete;
  EvaluationJob& operator=(const EvaluationJob&) = delete;

  // Only its length, its warnings and what it says of the data are set.
  const JobPlan& plan() const { return plan_; }

  // Call it once.
  Evaluation Run() {
    RequireMemory();
    const uint64_t all_batches[] = {0};
    objectives_->Prepare(ctx_, all_batches);
    inputs_.LoadWeights(ctx_, *model_);
    Communicator* ranks = options_.communicator;
    if (ranks != nullptr) {
      detail::SettingMap settings = objectives_->Settings();
      settings.merge(objective_->settings());
      detail::RequireSameModelAndData(*ranks, *model_, *batches_, settings);
    }
    if (writes()) objective_->Reserve(ctx_);
    const Loss loss =
        writes() ? detail::EpochLossAndGradient(ctx_, model_->parameters(), *objective_, ranks)
                 : detail::EpochLoss(ctx_, *objective_, ranks);
    if (writes() && detail::RankOf(ranks) == 0)
      SaveGradients(*model_, loss, options_.out, Output());
    return {loss, objectives_->FiguresOf(*objective_)};
  }

 private:
  bool writes() const { return !options_.out.empty(); }

  LoadOptions Loading() const {
    LoadOptions loading = detail::LoadingOf(options_);
    if (!writes()) loading.freeze = {"*"};
    return loading;
  }

  GradientFileOptions Output() const { return {options_.overwrite, detail::InputsOf(options_)}; }

  void RequireMemory() {
    TrainingMemory memory = detail::WeightsAlone(*model_);
    if (writes()) memory.model = model_->PlanMemory(ctx_, batches_->limits());
    objectives_->AddToPlan(ctx_, batches_->limits(), memory.model);
    RequireRoom(memory, *model_, options_.memory_limit, detail::RanksHere(options_.communicator));
  }

  Context& ctx_;
  JobOptions options_;
  detail::JobInputs inputs_;
  JobPlan plan_;
  std::optional<Model<>> model_;
  std::optional<SequentialBatches> batches_;
  std::optional<detail::JobObjectives> objectives_;
  Objective* objective_ = nullptr;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_EVALUATION_JOB_H_
