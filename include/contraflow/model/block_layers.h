// The layers of one block, as a config describes them. model/block.h runs them.

#ifndef CONTRAFLOW_MODEL_BLOCK_LAYERS_H_
#define CONTRAFLOW_MODEL_BLOCK_LAYERS_H_

#include <cstddef>
#include <optional>
#include <string>

#include "contraflow/layers/mlp.h"
#include "contraflow/layers/norm.h"
#include "contraflow/model/config.h"
#include "contraflow/model/mixers/any_mixer.h"

namespace contraflow::detail {

inline Norm StreamNorm(Parameters& parameters, const Config& c, const std::string& name) {
  return {parameters, name, c.hidden, {.kind = c.norm, .epsilon = c.norm_epsilon}};
}

// In the order of their parameters, which checkpoints rely on.
struct BlockLayers {
  Norm mixer_norm;
  AnyMixer mixer;
  std::optional<Norm> mixer_post_norm;
  Norm mlp_norm;
  Mlp mlp;
  std::optional<Norm> mlp_post_norm;

  bool has_post_norms() const { return mlp_post_norm.has_value(); }
};

inline BlockLayers MakeBlock(Parameters& parameters, const Config& c, size_t index,
                             const LoraOptions& lora) {
  const std::string prefix = Concat("layers.", index, ".");
  const auto post_norm = [&](const char* name) -> std::optional<Norm> {
    if (!c.post_norms) return std::nullopt;
    return StreamNorm(parameters, c, prefix + name);
  };
  const MlpOptions mlp = {.hidden = c.hidden,
                          .intermediate = c.intermediate,
                          .activation = c.activation,
                          .gated = c.gated_mlp,
                          .bias = c.mlp_bias,
                          .output_dropout = c.residual_dropout,
                          .deviation = c.initial_deviation,
                          .output_deviation = OutputDeviation(c),
                          .lora = lora};
  return {.mixer_norm = StreamNorm(parameters, c, prefix + "mixer_norm"),
          .mixer = AnyMixer(parameters, prefix, c, c.mixers[index], lora),
          .mixer_post_norm = post_norm("mixer_post_norm"),
          .mlp_norm = StreamNorm(parameters, c, prefix + "mlp_norm"),
          .mlp = Mlp(parameters, prefix + "mlp", mlp),
          .mlp_post_norm = post_norm("mlp_post_norm")};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_BLOCK_LAYERS_H_
