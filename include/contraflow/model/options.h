// How a model is run, as opposed to what it computes.

#ifndef CONTRAFLOW_MODEL_OPTIONS_H_
#define CONTRAFLOW_MODEL_OPTIONS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "contraflow/core/any_view.h"
#include "contraflow/core/keeping_span.h"
#include "contraflow/core/precision.h"
#include "contraflow/core/random.h"
#include "contraflow/layers/lora.h"
#include "contraflow/layers/parameter.h"

namespace contraflow {

enum class InitialWeights : uint8_t {
  kRandom,
  kDeferred,  // no memory until parameters().Allocate(), and zeros then
};

struct ModelOptions {
  Precision precision = Precision::kF32;
  bool recompute =
      false;              // keep only each layer's input, and rebuild the rest in the backward pass
  LoraOptions lora = {};  // with a rank, everything but the adapters is frozen
  InitialWeights weights = InitialWeights::kRandom;
  uint64_t seed = 0;
};

struct PassOptions {
  std::optional<Random> dropout = {};             // absent: off. Give each batch its own.
  detail::KeepingSpan<float> token_weights = {};  // one for each token of the batch; empty: all 1
  AnyConstView soft_targets = {};  // [tokens, vocabulary], in place of each counted target
  // Called as each trained parameter's gradient becomes final, in an order that depends on the
  // model alone, with the embedding last.
  std::function<void(Parameter&)> on_gradient = {};
};

// In bytes.
struct MemoryPlan {
  size_t weights = 0;
  size_t gradients = 0;
  size_t activations = 0;
  size_t scratch = 0;

  size_t total() const { return weights + gradients + activations + scratch; }
};

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_OPTIONS_H_
