// A job's training and validation data, and what the user should know about them.

#ifndef CONTRAFLOW_IO_TRAINING_JOB_DATA_H_
#define CONTRAFLOW_IO_TRAINING_JOB_DATA_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/dataset.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/training/job_options.h"

namespace contraflow::detail {

inline std::vector<std::filesystem::path> FileList(const std::filesystem::path& first,
                                                   std::vector<std::filesystem::path> more) {
  if (!first.empty()) more.insert(more.begin(), first);
  return more;
}

class JobData {
 public:
  // Takes its length from `plan`, and adds there what it finds.
  JobData(const io::JobOptions& options, io::Rules rules, size_t vocabulary, io::JobPlan& plan)
      : JobData(Split(options, rules, vocabulary, plan), options, plan) {}

  io::ShuffledBatches training;
  std::optional<io::SequentialBatches> validation;

 private:
  JobData(const io::DataSplit& split, const io::JobOptions& options, io::JobPlan& plan)
      : training(split.training, {options.batch, plan.length}, options.seed) {
    plan.training = Summarize(split.training, training, plan);
    if (!split.validation) return;
    validation.emplace(*split.validation, io::BatchShape{options.batch, plan.length});
    plan.validation = Summarize(*split.validation, *validation, plan);
    plan.validates = true;
  }

  static io::DataSummary Summarize(const io::Dataset& data, const io::DatasetBatches& batches,
                                   io::JobPlan& plan) {
    plan.examples_cut += batches.examples_cut();
    plan.examples_skipped += batches.examples_skipped();
    return {data.format(), batches.examples(), batches.counted_tokens()};
  }

  static io::DataSplit Split(const io::JobOptions& options, io::Rules rules, size_t vocabulary,
                             io::JobPlan& plan) {
    const auto load = [&](std::vector<std::filesystem::path> files) {
      // Under those rules, a flag that was given again replaced the earlier ones.
      if (rules == io::Rules::kVersion1 && files.size() > 1)
        files.erase(files.begin(), files.end() - 1);
      const io::Dataset data = io::LoadDataFiles(
          files, options.model, vocabulary, {{options.adapter, rules}, options.append_end_token});
      for (const std::string& warning : data.warnings()) {
        if (std::ranges::count(plan.warnings, warning) == 0) plan.warnings.push_back(warning);
      }
      return data;
    };
    const io::Dataset all = load(FileList(options.data, options.more_data));
    const Corpus& corpus = *DatasetAccess::PartOf(all).corpus;
    if (corpus.texts_without_end != 0) {
      plan.warnings.push_back(Concat(
          "no end token follows ", corpus.texts_without_end,
          R"( of the "text" lines, so the model does not learn to stop there; --append-eos adds one)"));
    }
    const std::vector<std::filesystem::path> validation_files =
        FileList(options.validation_data, options.more_validation_data);
    if (!validation_files.empty()) return {all, load(validation_files)};

    const io::DataSplit split = io::HoldOut(all, plan.length);
    for (const Corpus::File& file : corpus.files) {
      if (file.begin < split.training.size()) continue;
      plan.warnings.push_back(
          Concat(file.name, " lies in the last tenth of the data, which is held out, ",
                 "so none of it is trained on; give it earlier, or give --val-data"));
    }
    return split;
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_JOB_DATA_H_
