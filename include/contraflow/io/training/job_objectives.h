// Makes the objective that a job asks for, with the second model that it may need.

#ifndef CONTRAFLOW_IO_TRAINING_JOB_OBJECTIVES_H_
#define CONTRAFLOW_IO_TRAINING_JOB_OBJECTIVES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/load.h"
#include "contraflow/io/memory.h"
#include "contraflow/io/training/job_inputs.h"
#include "contraflow/io/training/run_settings.h"
#include "contraflow/train/classification_objective.h"
#include "contraflow/train/contrastive_objective.h"
#include "contraflow/train/distillation_objective.h"
#include "contraflow/train/preference_objective.h"

namespace contraflow::detail {

class JobObjectives {
 public:
  // All must outlive it. Reads no weights.
  JobObjectives(const io::JobOptions& job, JobInputs& inputs, AnyModel& model)
      : job_(job), inputs_(inputs), model_(model) {
    Require((job.objective == io::ObjectiveKind::kDistill) == !job.teacher.empty(),
            "--objective distill and --teacher need each other");
    Require(
        job.objective != io::ObjectiveKind::kEmbed || job.batch > 1,
        "--objective embed needs a --batch of 2 or more, since the other pairs are the negatives");
    if (job.teacher.empty()) return;
    teacher_.emplace(io::LoadModel(job.teacher, LoadingOfTeacher()));
    Require(!teacher_->config().bidirectional, job.teacher,
            ": an encoder cannot teach the next token");
    RequireTeacherSharesTokens();
  }

  // `data` must outlive this.
  NextTokenObjective& Add(BatchSource& data) {
    switch (job_.objective) {
      case io::ObjectiveKind::kNextToken:
        return Keep(std::make_unique<NextTokenObjective>(model_, data));
      case io::ObjectiveKind::kDpo:
        return Keep(std::make_unique<PreferenceObjective>(model_, data, job_.beta));
      case io::ObjectiveKind::kClassify:
        return Keep(std::make_unique<ClassificationObjective>(model_, io::ClassHead(model_), data));
      case io::ObjectiveKind::kDistill:
        return Keep(
            std::make_unique<DistillationObjective>(model_, *teacher_, data, job_.temperature));
      case io::ObjectiveKind::kEmbed:
        return Keep(std::make_unique<ContrastiveObjective>(
            model_, data, inputs_.embedder().options.pooling, job_.similarity_scale));
    }
    Unreachable();
  }

  void AddToPlan(const Context& ctx, BatchLimits limits, MemoryPlan& plan) {
    plan.activations += extra_bytes_;
    if (!teacher_) return;
    const MemoryPlan own = teacher_->PlanMemory(ctx, limits);
    plan.weights += own.weights;
    plan.activations += own.activations;
  }

  // Call it before the model's weights are loaded, so that a reference is gone by then. `batches`
  // has, for each objective, how many will be used; 0: all. False if `go_on` was.
  bool Prepare(Context& ctx, std::span<const uint64_t> batches,
               const std::function<bool(uint64_t, uint64_t)>& go_on = {}) {
    if (teacher_) io::LoadWeights(ctx, *teacher_, job_.teacher, LoadingOfTeacher());
    if (job_.objective != io::ObjectiveKind::kDpo) return true;
    const io::LoadOptions& own = inputs_.loading();
    const bool is_frozen = model_.options().lora.rank != 0;
    Model<> reference = io::LoadModel(
        job_.model, {.model = {.precision = job_.precision, .seed = own.model.seed},
                     .freeze = {"*"},
                     .allow_random_weights = own.allow_random_weights,
                     .frozen = {is_frozen ? own.frozen.type : std::nullopt, own.frozen.mapped},
                     .vocabulary = model_.config().vocabulary});
    for (size_t i = 0; i < objectives_.size(); ++i) {
      auto& pairs = static_cast<PreferenceObjective&>(*objectives_[i]);
      if (!pairs.ScoreReference(ctx, reference, batches[i], job_.communicator, go_on)) return false;
    }
    return true;
  }

  // Of the latest evaluation of one that Add has made.
  io::Figures FiguresOf(const Objective& objective) const { return figures_.at(&objective)(); }

  // By name, beyond those of the objectives themselves. After Prepare.
  std::map<std::string, std::string> Settings() const {
    std::map<std::string, std::string> settings = {
        {"objective", io::NameOfObjective(job_.objective)}};
    if (teacher_)
      settings["teacher"] = DescribeParameters(teacher_->parameters())["frozen_weights"];
    return settings;
  }

 private:
  static io::Figures NamedFigures(const auto& objective) {
    io::Figures figures;
    if constexpr (requires { objective.accuracy(); }) figures["accuracy"] = objective.accuracy();
    if constexpr (requires { objective.macro_f1(); }) figures["macro_f1"] = objective.macro_f1();
    return figures;
  }

  template <class Kind>
  NextTokenObjective& Keep(std::unique_ptr<Kind> objective) {
    if constexpr (requires { objective->ExtraBytes(); })
      extra_bytes_ = std::max(extra_bytes_, objective->ExtraBytes());
    figures_[objective.get()] = [&own = *objective] { return NamedFigures(own); };
    return *objectives_.emplace_back(std::move(objective));
  }

  io::LoadOptions LoadingOfTeacher() const {
    return {.model = {.precision = job_.precision, .weights = InitialWeights::kDeferred},
            .freeze = {"*"},
            .frozen = {.mapped = inputs_.loading().frozen.mapped}};
  }

  // Added tokens may differ, as they do between a base model and its instruction model.
  void RequireTeacherSharesTokens() {
    const auto has_tokenizer = [](const std::filesystem::path& folder) {
      return TextFiles(folder, {}, io::kLatestRules).Has(kTokenizerFile);
    };
    if (!has_tokenizer(job_.teacher) || !has_tokenizer(job_.model)) return;
    const io::Tokenizer tokenizer = io::LoadTokenizer(job_.teacher, teacher_->config().vocabulary);
    const Pipeline& theirs = TokenizerAccess::PipelineOf(tokenizer);
    const Pipeline& ours = TokenizerAccess::PipelineOf(inputs_.tokenizer());
    for (Token id = 0; std::cmp_less(id, ours.entries.size()); ++id) {
      if (ours.recipe.added.contains(id) || theirs.Bytes(id) == ours.Bytes(id)) continue;
      Fail(job_.teacher, ": the teacher has another tokenizer: its token ", id, " is ",
           Quoted(theirs.Bytes(id)), ", and the student's is ", Quoted(ours.Bytes(id)));
    }
  }

  const io::JobOptions& job_;
  JobInputs& inputs_;
  AnyModel& model_;
  std::optional<Model<>> teacher_;
  std::vector<std::unique_ptr<NextTokenObjective>> objectives_;
  std::map<const Objective*, std::function<io::Figures()>> figures_;
  size_t extra_bytes_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_JOB_OBJECTIVES_H_
