// What the commands share in opening a model and its data.

#ifndef CONTRAFLOW_APPS_TRAINER_LOADING_H_
#define CONTRAFLOW_APPS_TRAINER_LOADING_H_

#include <cstddef>
#include <cstdio>

#include "contraflow/io.h"
#include "contraflow/io/memory.h"
#include "flags.h"
#include "outcome.h"

namespace cli {

// The weights are deferred, so that they can be sized first.
inline cf::io::LoadOptions ForInference(const Flags& flags) {
  return {.model = {.precision = flags.job.precision, .weights = cf::InitialWeights::kDeferred},
          .freeze = {"*"},
          .adapter = flags.job.adapter,
          .frozen = flags.job.frozen};
}

inline cf::Model<> OpenModel(const Flags& flags, const cf::io::LoadOptions& loading) {
  cf::Model<> model = cf::io::LoadModel(flags.job.model, loading);
  if (Leads(flags)) Warn(cf::detail::FrozenTypeWarnings(model, loading.frozen.type));
  return model;
}

inline void LoadForInference(cf::AnyModel& model, const Flags& flags) {
  cf::io::RequireRoomForWeights(model, flags.job.memory_limit, RanksHere(flags));
  cf::io::LoadWeights(model, flags.job.model, ForInference(flags));
}

// The weights are deferred, so that the run can be sized first.
inline cf::io::LoadOptions ForBackward(const Flags& flags) {
  const cf::io::JobOptions& job = flags.job;
  return {.model = {job.precision, job.recompute, job.lora, cf::InitialWeights::kDeferred},
          .freeze = job.freeze,
          .adapter = job.adapter,
          .frozen = job.frozen};
}

inline void WarnOfLostExamples(size_t cut, size_t skipped, size_t length) {
  const auto were = [](size_t count) { return count == 1 ? "example was" : "examples were"; };
  if (cut != 0) std::fprintf(stderr, "warning: %zu %s cut to --seq %zu\n", cut, were(cut), length);
  if (skipped != 0) {
    std::fprintf(stderr, "warning: %zu %s left out, with no token to count\n", skipped,
                 were(skipped));
  }
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_LOADING_H_
