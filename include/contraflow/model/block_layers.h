// The layers of one block, as a config describes them. model/block.h runs them.

#ifndef CONTRAFLOW_MODEL_BLOCK_LAYERS_H_
#define CONTRAFLOW_MODEL_BLOCK_LAYERS_H_

#include <cstddef>
#include <optional>
#include <string>

#include "contraflow/layers/mlp.h"
#include "contraflow/layers/norm.h"
#include "contraflow/model/config.h"
#include "contraflow/model/ends.h"
#include "contraflow/model/layer_scalar.h"
#include "contraflow/model/mixers/any_mixer.h"
#include "contraflow/model/per_layer.h"

namespace contraflow::detail {

// In the order of their parameters, which checkpoints rely on.
struct BlockLayers {
  Norm mixer_norm;
  AnyMixer mixer;
  std::optional<Norm> mixer_post_norm;
  Norm mlp_norm;
  Mlp mlp;
  std::optional<Norm> mlp_post_norm;
  std::optional<PerLayerBranch> per_layer = {};
  std::optional<LayerScalar> scalar = {};
  float residual_multiplier = 1;

  // Whether the mixer and the MLP can add to the stream themselves.
  bool adds_directly() const { return !mlp_post_norm && residual_multiplier == 1; }
};

// What a block takes beside the stream. Each may be left out.
struct BlockLinks {
  const Decoding* decoding = nullptr;
  SharedKeyValues* shared = nullptr;
  AnyConstView per_layer = {};
  AnyGradient dper_layer = kSkip;
};

struct SavedBlock {
  bool kept_mixer_in = false, kept_mlp_in = false, kept_unscaled = false;
  Norm::Saved mixer_norm = {}, mixer_post_norm = {}, mlp_norm = {}, mlp_post_norm = {};
  AnyMixer::Saved mixer = {};
  Mlp::Saved mlp = {};
  PerLayerBranch::Saved per_layer = {};
  AnyView unscaled = {};
};

// False if a weight was unfrozen since, and needs an input that is gone.
inline bool KeptEnough(const BlockLayers& block, const SavedBlock& s) {
  return (s.kept_mixer_in || !block.mixer.needs_input()) &&
         (s.kept_mlp_in || !block.mlp.needs_input()) &&
         (!block.per_layer || block.per_layer->Covers(s.per_layer)) &&
         (s.kept_unscaled || !block.scalar || !block.scalar->needs_input());
}

inline BlockLayers MakeBlock(Parameters& parameters, const Config& c, size_t index,
                             const LoraOptions& lora) {
  const std::string prefix = Concat("layers.", index, ".");
  const auto post_norm = [&](const char* name) -> std::optional<Norm> {
    if (!c.post_norms) return std::nullopt;
    return StreamNorm(parameters, c, prefix + name);
  };
  const MlpOptions mlp = {.hidden = c.hidden,
                          .intermediate = MlpWidth(c, index),
                          .activation = c.activation,
                          .gated = c.gated_mlp,
                          .bias = c.mlp_bias,
                          .output_dropout = c.residual_dropout,
                          .deviation = c.initial_deviation,
                          .output_deviation = OutputDeviation(c),
                          .lora = lora,
                          .fused_gate = c.fused_gate_up};
  BlockLayers block = {.mixer_norm = StreamNorm(parameters, c, prefix + "mixer_norm"),
                       .mixer = AnyMixer(parameters, prefix, c, index, lora),
                       .mixer_post_norm = post_norm("mixer_post_norm"),
                       .mlp_norm = StreamNorm(parameters, c, prefix + "mlp_norm"),
                       .mlp = Mlp(parameters, prefix + "mlp", mlp),
                       .mlp_post_norm = post_norm("mlp_post_norm"),
                       .residual_multiplier = c.residual_multiplier};
  if (c.per_layer_size != 0) block.per_layer.emplace(parameters, prefix, c, lora);
  if (c.layer_scalars) block.scalar.emplace(parameters, prefix + "layer_scalar");
  return block;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_BLOCK_LAYERS_H_
