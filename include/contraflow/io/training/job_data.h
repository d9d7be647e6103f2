// A job's training and validation data, and what the user should know about them.

#ifndef CONTRAFLOW_IO_TRAINING_JOB_DATA_H_
#define CONTRAFLOW_IO_TRAINING_JOB_DATA_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/answers.h"
#include "contraflow/io/dataset.h"
#include "contraflow/io/training/job_inputs.h"
#include "contraflow/io/training/job_options.h"
#include "contraflow/train/communicator.h"

namespace contraflow::detail {

inline io::DataSummary Summarize(const io::Dataset& data, const io::DatasetBatches& batches) {
  return {data.format(), batches.examples(), batches.counted_tokens()};
}

class JobData {
 public:
  // Takes its length from `plan`, and adds there what it finds.
  JobData(const io::JobOptions& options, JobInputs& inputs, io::JobPlan& plan)
      : JobData(Split(options, inputs, plan), options, plan) {
    if (!options.validates_answers) return;
    Require(!questions_.empty(),
            "--val-generate needs held-out examples with a prompt and an answer");
    tokenizer_ = inputs.tokenizer();
    answering_.sampling.max_tokens = io::TokensForAnswers(questions_, *tokenizer_);
    answering_.at_once = options.batch * kAnswersForEachRow;
  }

  // The share of the held-out answers that greedy decoding gives. Ranks share the work.
  double ExactMatch(Context& ctx, AnyModel& model, Communicator* communicator) const {
    std::vector<io::Question> own;
    for (size_t i = RankOf(communicator); i < questions_.size(); i += RanksOf(communicator))
      own.push_back(questions_[i]);
    double right = 0;
    for (const io::Answer& answer : io::AnswerAll(ctx, model, *tokenizer_, own, answering_))
      right += answer.matches.value_or(false) ? 1 : 0;
    return SumOverRanks(communicator, right) / static_cast<double>(questions_.size());
  }

  // Of the keys and values that ExactMatch holds, at most.
  size_t AnswerBytes(const Config& config) const {
    size_t longest = 0;
    for (const io::Question& question : questions_)
      longest = std::max(longest, question.prompt.size());
    if (questions_.empty()) return 0;
    return std::min(answering_.at_once, questions_.size()) *
           Cache(config, {.capacity = longest + answering_.sampling.max_tokens}).bytes();
  }

  io::ShuffledBatches training;
  std::optional<io::SequentialBatches> validation;

 private:
  // Decoding needs far less memory for a sequence than training does.
  static constexpr size_t kAnswersForEachRow = 4;

  JobData(const io::DataSplit& split, const io::JobOptions& options, io::JobPlan& plan)
      : training(split.training, {options.batch, plan.length}, options.seed) {
    plan.training = Note(split.training, training, plan);
    if (!split.validation) return;
    validation.emplace(*split.validation, io::BatchShape{options.batch, plan.length});
    plan.validation = Note(*split.validation, *validation, plan);
    plan.validates = true;
    questions_ = split.validation->Questions();
  }

  static io::DataSummary Note(const io::Dataset& data, const io::DatasetBatches& batches,
                              io::JobPlan& plan) {
    plan.examples_cut += batches.examples_cut();
    plan.examples_skipped += batches.examples_skipped();
    return Summarize(data, batches);
  }

  static io::DataSplit Split(const io::JobOptions& options, JobInputs& inputs, io::JobPlan& plan) {
    const io::Dataset all = inputs.Read(FileList(options.data, options.more_data), plan.warnings);
    const Corpus& corpus = *DatasetAccess::PartOf(all).corpus;
    if (corpus.texts_without_end != 0) {
      plan.warnings.push_back(Concat(
          "no end token follows ", corpus.texts_without_end,
          R"( of the "text" lines, so the model does not learn to stop there; --append-eos adds one)"));
    }
    const Paths validation_files = FileList(options.validation_data, options.more_validation_data);
    if (!validation_files.empty()) return {all, inputs.Read(validation_files, plan.warnings)};
    if (options.validation_share)
      return io::HoldOutShare(all, *options.validation_share, options.seed, plan.length);

    const io::DataSplit split = io::HoldOut(all, plan.length);
    for (const Corpus::File& file : corpus.files) {
      if (file.begin < split.training.size()) continue;
      plan.warnings.push_back(
          Concat(file.name, " lies in the last tenth of the data, which is held out, ",
                 "so none of it is trained on; give it earlier, or give --val-data"));
    }
    const auto held_out =
        std::span(corpus.class_of).subspan(std::min(split.training.size(), corpus.class_of.size()));
    if (held_out.size() > 4 &&
        std::cmp_equal(std::ranges::count(held_out, held_out[0]), held_out.size()))
      plan.warnings.emplace_back(
          "the last tenth of the data, which is held out, has only one label; --val-share draws a "
          "share at random");
    return split;
  }

  std::vector<io::Question> questions_;
  std::optional<io::Tokenizer> tokenizer_;
  io::AnswerOptions answering_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_JOB_DATA_H_
