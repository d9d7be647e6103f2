// `contraflow bench`: times whole training steps, or cached decoding.

#ifndef CONTRAFLOW_APPS_TRAINER_BENCH_H_
#define CONTRAFLOW_APPS_TRAINER_BENCH_H_

#include <cstdio>
#include <string>

#include "contraflow/io.h"
#include "contraflow/io/memory.h"
#include "contraflow/io/model_folder/timing_weights.h"
#include "contraflow/train/timing.h"
#include "loading.h"
#include "machine.h"
#include "outcome.h"

namespace cli {

inline Json ProfileFigures(const cf::Profile& profile, size_t steps) {
  const auto count = static_cast<double>(steps);
  Json figures = Json::array();
  for (const cf::Profile::Entry& entry : profile.entries()) {
    figures.push_back({{"stage", entry.stage},
                       {"op", entry.op},
                       {"step_s", entry.seconds / count},
                       {"gflop", 1e-9 * entry.flops / count},
                       {"gb", 1e-9 * entry.bytes / count}});
  }
  return figures;
}

inline Outcome Bench(cf::Context& ctx, const Flags& flags) {
  cf::io::LoadOptions loading = cf::detail::LoadingOf(flags.job);
  loading.allow_random_weights = true;
  if (flags.decode) loading.freeze = {"*"};
  cf::Model<> model = OpenModel(flags, loading);

  cf::Profile profile;
  cf::TimingOptions options = flags.timing;
  if (flags.profile) options.profile = &profile;
  Json figures;
  if (!flags.decode) {
    const cf::TrainingMemory memory = cf::PlanTimedTraining(ctx, model, options);
    cf::io::RequireRoom(memory, model, flags.job.memory_limit);
    std::printf("memory   %s\n", cf::io::Describe(memory).c_str());
    figures["estimate_mib"] = MiB(memory.total());
  } else {
    cf::io::RequireRoomForWeights(model, flags.job.memory_limit);
  }
  if (!cf::detail::HasWeights(flags.job.model)) cf::detail::LendRandomWeights(model);
  cf::io::LoadWeights(ctx, model, flags.job.model, loading);

  const cf::Timing timing =
      flags.decode ? cf::TimeDecoding(ctx, model, options) : cf::TimeTraining(ctx, model, options);
  const double speed = static_cast<double>(timing.tokens) / timing.median();
  std::printf("machine  %s\n", MachineText(ctx).c_str());
  std::printf("step     %.4g s (median of %zu), %.1f tokens/s", timing.median(), options.steps,
              speed);
  if (!flags.decode) {
    const double gflop = 1e-9 * cf::StepFlops(model, options.sequences, options.length);
    std::printf(", %.1f useful GFLOP/s", gflop / timing.median());
    figures["gflop"] = gflop;
  }
  std::puts("");
  const Json peak = PeakMiB();
  if (!peak.is_null()) std::printf("peak     %.0f MiB resident\n", peak.get<double>());
  if (flags.profile) {
    std::printf("\n%s", profile.Table(timing.total(), options.steps).c_str());
    figures["profile"] = ProfileFigures(profile, options.steps);
  }
  figures.update({{"step_s", timing.median()},
                  {"tokens_per_s", speed},
                  {"peak_mib", peak},
                  {"target", ctx.target()},
                  {"kernel", ctx.matrix_library().name()},
                  {"threads", ctx.threads()}});
  return {figures};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_BENCH_H_
