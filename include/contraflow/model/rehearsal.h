// A memory plan is a rehearsal: the network walks through its largest step with a context and a
// workspace that only count. So the plan cannot drift from the code.

#ifndef CONTRAFLOW_MODEL_REHEARSAL_H_
#define CONTRAFLOW_MODEL_REHEARSAL_H_

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "contraflow/model/batch.h"
#include "contraflow/model/network.h"

namespace contraflow::detail {

inline constexpr size_t kMaxBatchTokens = size_t{1} << 24;

// In bytes.
struct StepNeeds {
  size_t kept = 0;
  size_t passing = 0;
  size_t temporaries = 0;
  ScratchSize scratch = {};
};

inline Batch LargestBatch(const Config& config, BatchLimits limits) {
  Require(limits.tokens < kMaxBatchTokens, "a batch of ", limits.tokens,
          " tokens exceeds the limit of ", kMaxBatchTokens - 1);
  size_t length = limits.tokens;
  if (limits.sequence_length != 0) length = std::min(length, limits.sequence_length);
  if (config.learned_positions) length = std::min(length, config.max_positions);
  const std::vector<Token> sequence(length);
  Batch batch;
  while (batch.size() < limits.tokens)
    batch.Add(std::span(sequence).first(std::min(length, limits.tokens - batch.size())));
  return batch;
}

// Leaves nothing of use in `saved`.
inline StepNeeds Rehearse(const Network& network, const Config& config, Precision precision,
                          size_t threads, BatchLimits limits, SavedNetwork& saved) {
  struct Idle final : Executor {
    size_t workers() const override { return count; }
    void Run(size_t /*tasks*/, TaskFunction /*function*/) override {}
    size_t count = 1;
  } idle;
  idle.count = threads;
  Context ctx({.executor = &idle});
  StateOf(ctx).planning = true;
  StateOf(ctx).temporaries = Arena(/*planning=*/true);
  Workspace workspace;
  StateOf(workspace) = Arenas(/*planning=*/true);

  const Batch batch = LargestBatch(config, limits);
  network.LossAndGradient(PassOver(ctx, workspace, batch, Random(), precision), batch, {}, {},
                          saved);
  return {.kept = StateOf(workspace).kept.peak(),
          .passing = StateOf(workspace).passing.peak(),
          .temporaries = StateOf(ctx).temporaries.peak(),
          .scratch = StateOf(ctx).scratch};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_REHEARSAL_H_
