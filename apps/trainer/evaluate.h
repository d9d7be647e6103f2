// `contraflow eval` and `contraflow grad`: the loss over a whole file, and its gradient.

#ifndef CONTRAFLOW_APPS_TRAINER_EVALUATE_H_
#define CONTRAFLOW_APPS_TRAINER_EVALUATE_H_

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <vector>

#include "contraflow/io.h"
#include "contraflow/io/dataset.h"
#include "contraflow/io/memory.h"
#include "contraflow/io/ranks.h"
#include "contraflow/io/training_job.h"
#include "contraflow/train/evaluate.h"
#include "loading.h"
#include "outcome.h"

namespace cli {

inline std::vector<std::filesystem::path> DataFiles(const Flags& flags) {
  std::vector<std::filesystem::path> files = flags.job.more_data;
  files.insert(files.begin(), flags.job.data);
  return files;
}

inline cf::io::SequentialBatches OpenData(const Flags& flags, const cf::Config& config) {
  const cf::io::Dataset data =
      cf::io::LoadDataFiles(DataFiles(flags), flags.job.model, config.vocabulary,
                            {{flags.job.adapter}, flags.job.append_end_token});
  if (Leads(flags)) Warn(data.warnings());
  // Unless told otherwise, an example stays whole if the model can take it.
  const size_t whole =
      config.learned_positions ? config.max_positions : std::numeric_limits<int>::max();
  size_t length = flags.job.length;
  if (length == 0) length = data.is_text() ? cf::io::DefaultLength(config) : whole;
  cf::io::SequentialBatches batches(data, {flags.job.batch, length});
  if (Leads(flags)) WarnOfLostExamples(batches.examples_cut(), batches.examples_skipped(), length);
  return batches;
}

inline Outcome Report(const Flags& flags, const cf::Loss& loss) {
  if (Leads(flags) && !std::isfinite(loss.mean()))
    Warn("the loss is not finite; the model's weights may have diverged");
  if (Leads(flags)) std::printf("loss %.6f over %zu tokens\n", loss.mean(), loss.tokens);
  return {{{"loss", loss.mean()}, {"tokens", loss.tokens}}};
}

inline void RequireRanksAgree(const Flags& flags, const cf::AnyModel& model,
                              const cf::BatchSource& data) {
  if (flags.job.communicator != nullptr)
    cf::io::RequireRanksAgree(*flags.job.communicator, model, data);
}

inline Outcome Eval(cf::Context& ctx, const Flags& flags) {
  cf::Model<> model = OpenModel(flags, ForInference(flags));
  cf::io::SequentialBatches batches = OpenData(flags, model.config());
  LoadForInference(model, flags);
  RequireRanksAgree(flags, model, batches);
  return Report(flags, cf::Evaluate(ctx, model, batches, flags.job.communicator));
}

inline Outcome Grad(cf::Context& ctx, const Flags& flags) {
  const cf::io::LoadOptions loading = ForBackward(flags);
  cf::Model<> model = OpenModel(flags, loading);
  cf::io::GradientFileOptions output = {flags.job.overwrite, DataFiles(flags)};
  output.inputs.push_back(flags.job.adapter);
  if (Leads(flags)) cf::io::CheckGradientFile(model, flags.job.out, output);
  cf::io::SequentialBatches batches = OpenData(flags, model.config());
  cf::io::RequireRoom({model.PlanMemory(ctx, batches.limits())}, model, flags.job.memory_limit,
                      RanksHere(flags));
  cf::io::LoadWeights(model, flags.job.model, loading);
  RequireRanksAgree(flags, model, batches);
  const cf::Loss loss = cf::LossAndGradient(ctx, model, batches, flags.job.communicator);
  if (Leads(flags)) cf::io::SaveGradients(model, loss, flags.job.out, output);
  return Report(flags, loss);
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_EVALUATE_H_
