// What the commands share in opening a model and its data.

#ifndef CONTRAFLOW_APPS_TRAINER_LOADING_H_
#define CONTRAFLOW_APPS_TRAINER_LOADING_H_

#include <cstddef>
#include <filesystem>
#include <vector>

#include "contraflow/io.h"
#include "contraflow/io/memory.h"
#include "contraflow/io/training/job_inputs.h"
#include "flags.h"
#include "outcome.h"

namespace cli {

// The weights are deferred, so that they can be sized first.
inline cf::io::LoadOptions ForInference(const Flags& flags) {
  cf::io::LoadOptions loading = cf::detail::LoadingOf(flags.job);
  loading.freeze = {"*"};
  if (flags.command == Command::kClassify) loading.classes.emplace();
  return loading;
}

inline cf::Model<> OpenModel(const Flags& flags, const cf::io::LoadOptions& loading) {
  cf::Model<> model = cf::io::LoadModel(flags.job.model, loading);
  const bool writes = flags.command == Command::kGenerate || flags.command == Command::kChat;
  cf::detail::Require(
      !writes || !model.config().bidirectional, flags.job.model,
      ": an encoder cannot write text; use `contraflow embed` or `contraflow classify`");
  if (Leads(flags)) Warn(flags, cf::detail::FrozenTypeWarnings(model, loading.frozen.type));
  return model;
}

inline void LoadForInference(cf::Context& ctx, cf::AnyModel& model, const Flags& flags) {
  cf::io::RequireRoomForWeights(model, flags.job.memory_limit);
  cf::io::LoadWeights(ctx, model, flags.job.model, ForInference(flags));
}

inline std::vector<std::filesystem::path> DataPaths(const Flags& flags) {
  return cf::detail::FileList(flags.job.data, flags.job.more_data);
}

inline void WarnOfLostExamples(const Flags& flags, size_t cut, size_t skipped, size_t length) {
  using cf::detail::Concat;
  const auto were = [](size_t count) { return count == 1 ? " example was" : " examples were"; };
  if (cut != 0) Warn(flags, Concat(cut, were(cut), " cut to --seq ", length));
  if (skipped != 0)
    Warn(flags, Concat(skipped, were(skipped), " left out, with no token to count"));
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_LOADING_H_
