// A job's model and data depend on each other: the data is read for the model's tokens, and the
// model grows for new tokens and gets a head for the data's classes. This settles that.

#ifndef CONTRAFLOW_IO_TRAINING_JOB_INPUTS_H_
#define CONTRAFLOW_IO_TRAINING_JOB_INPUTS_H_

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/dataset.h"
#include "contraflow/io/load.h"
#include "contraflow/io/model_folder/embedder_files.h"
#include "contraflow/io/training/job_options.h"

namespace contraflow::detail {

inline Paths FileList(const std::filesystem::path& first, Paths more) {
  if (!first.empty()) more.insert(more.begin(), first);
  return more;
}

// All that a job reads, and so must never replace.
inline Paths InputsOf(const io::JobOptions& job) {
  Paths paths = FileList(job.data, job.more_data);
  for (const auto& path : FileList(job.validation_data, job.more_validation_data))
    paths.push_back(path);
  std::vector<std::string> warnings;
  for (const std::filesystem::path& file : DataFilesOf(paths, warnings)) paths.push_back(file);
  paths.insert(paths.end(), {job.model, job.adapter, job.teacher, job.tokenizer.chat_template});
  return paths;
}

// The weights are deferred, so that the job can be sized first.
inline io::LoadOptions LoadingOf(const io::JobOptions& job) {
  return {.model = {.precision = job.precision,
                    .recompute = job.recompute,
                    .lora = job.lora,
                    .weights = InitialWeights::kDeferred,
                    .seed = job.seed},
          .freeze = job.freeze,
          .adapter = job.adapter,
          .frozen = {job.frozen.type, job.frozen.mapped.value_or(true)}};
}

class JobInputs {
 public:
  // `loading` says how the model is held. The job must outlive this.
  JobInputs(const io::JobOptions& job, io::LoadOptions loading)
      : job_(job), loading_(std::move(loading)), reading_(io::DataOptionsOf(job, loading_.rules)) {
    AdaptedModel stored(job.model, loading_);
    NameSet in_adapter;
    stored.PairBase(in_adapter);  // so that a false config is refused before data is read for it
    config_ = stored.description().config;
    reading_.classes = stored.classes();
    reading_.padding_token = PaddingTokenOf(stored.description());
    if (job.objective != io::ObjectiveKind::kClassify) stored.RequireKindOf(loading_);
    reading_.keeps_closing = config_.bidirectional;
    if (job.objective == io::ObjectiveKind::kEmbed)
      embedder_.emplace(stored.base().text_files(job.adapter, loading_.rules), config_);
    Require(!config_.bidirectional || embedder_ || job.objective == io::ObjectiveKind::kClassify,
            job.model,
            ": an encoder sees the tokens that it would have to predict; use --objective classify "
            "or embed");
    has_new_head_ = job.objective == io::ObjectiveKind::kClassify && stored.classes().empty();
    loading_.modules_to_save = job.modules_to_save;
    if (adds_tokens()) {
      config_.vocabulary = loading_.vocabulary = tokenizer().vocabulary();
      // Under LoRA, new tokens could otherwise learn nothing.
      loading_.modules_to_save.insert(loading_.modules_to_save.end(), {"embed_tokens", "lm_head"});
    }
  }

  const Config& config() const { return config_; }
  const io::LoadOptions& loading() const { return loading_; }
  const EmbedderSettings& embedder() const {
    if (!embedder_) Fail("this job trains no embeddings");
    return *embedder_;
  }
  // Of a sequence: the job's, or else the embedding model's, or else `usual`.
  size_t LengthOr(size_t usual) const {
    if (job_.length != 0) return job_.length;
    return embedder_ ? embedder_->length : usual;
  }
  bool has_new_head() const { return has_new_head_; }
  bool depends_on_clock() const { return depends_on_clock_; }

  const io::Tokenizer& tokenizer() {
    if (!tokenizer_)
      tokenizer_ = io::LoadTokenizer(job_.model, config_.vocabulary, reading_.tokenizer);
    return *tokenizer_;
  }

  // It takes much memory, and most jobs need it only to read their data.
  void ForgetTokenizer() { tokenizer_.reset(); }

  // The first data that is read decides the classes of a new head.
  io::Dataset Read(Paths files, std::vector<std::string>& warnings) {
    // Under those rules, a flag that was given again replaced the earlier ones.
    if (loading_.rules == io::Rules::kVersion1 && files.size() > 1)
      files.erase(files.begin(), files.end() - 1);
    io::Dataset data =
        ReadDataset(files, config_.vocabulary, reading_, [&] { return tokenizer(); });
    for (const std::string& warning : data.warnings()) {
      if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
    }
    depends_on_clock_ |= DatasetAccess::PartOf(data).corpus->depends_on_clock;
    if (job_.objective == io::ObjectiveKind::kClassify)
      loading_.classes = reading_.classes = data.classes();
    return data;
  }

  // With deferred weights. Read the data first.
  Model<> OpenModel() {
    if (adds_tokens() || !job_.tokenizer.end_token.empty() || !job_.tokenizer.chat_template.empty())
      changed_files_ = TokenizerAccess::PipelineOf(tokenizer()).files->changed();
    Model<> model = io::LoadModel(job_.model, loading_);
    OriginAccess::ChangeTextFiles(model, changed_files_);
    return model;
  }

  void LoadWeights(Context& ctx, AnyModel& model) const {
    io::LoadWeights(ctx, model, job_.model, loading_);
    OriginAccess::ChangeTextFiles(model, changed_files_);
  }

 private:
  bool adds_tokens() const {
    return !job_.tokenizer.added_tokens.empty() || !job_.tokenizer.special_tokens.empty();
  }

  const io::JobOptions& job_;
  io::LoadOptions loading_;
  io::DataOptions reading_;
  Config config_;
  std::optional<io::Tokenizer> tokenizer_;
  std::optional<EmbedderSettings> embedder_;
  FileContents changed_files_;
  bool has_new_head_ = false;
  bool depends_on_clock_ = false;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_JOB_INPUTS_H_
