// What a model refuses. Each check comes before any gradient is taken.

#ifndef CONTRAFLOW_MODEL_CHECKS_H_
#define CONTRAFLOW_MODEL_CHECKS_H_

#include <cstddef>
#include <cstdint>

#include "contraflow/model/batch.h"
#include "contraflow/model/config.h"
#include "contraflow/model/options.h"
#include "contraflow/ops/cross_entropy.h"
#include "contraflow/ops/embedding.h"

namespace contraflow::detail {

inline Config CheckedConfig(const Config& config, const LoraOptions& lora) {
  if (const char* fault = ConfigFault(config)) Fail("the model's config is not valid: ", fault);
  Require(lora.rank <= kMaxDimension && IsFinite(lora.alpha),
          "LoRA: the rank or alpha is out of range");
  CheckDropout("LoRA", {.rate = lora.dropout});
  return config;
}

// Only learned positions come to an end.
inline size_t LongestSequence(const Config& config) {
  return config.learned_positions ? config.max_positions : INT32_MAX;
}

inline void CheckSequenceLength(const Config& config, size_t length) {
  Require(!config.learned_positions || length <= config.max_positions, "a sequence of ", length,
          " tokens exceeds the model's ", config.max_positions, " learned positions");
}

inline void CheckHiddenShape(const Config& config, const char* op, const Argument& matrix,
                             size_t rows) {
  if (matrix.absent || (matrix.view.rows() == rows && matrix.view.cols() == config.hidden)) return;
  Fail(op, ": ", matrix.Describe(), " but must be [", rows, ", ", config.hidden, "]");
}

inline Argument RowsOf(const Batch& batch) {
  return {"the batch", AnyConstView(nullptr, ElementType::kF32, batch.size(), 1, 1)};
}

inline CrossEntropyOptions LossOptionsOf(const PassOptions& options) {
  return {.weights = options.token_weights, .soft_targets = options.soft_targets};
}

inline void CheckTokensAndTargets(const Config& config, const Batch& batch,
                                  const PassOptions& options) {
  CheckIndices("Model", "token", batch.tokens(), config.vocabulary);
  CheckTargets("Model", {batch.targets(), LossOptionsOf(options)}, RowsOf(batch),
               config.vocabulary);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_CHECKS_H_
