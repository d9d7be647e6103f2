// The gated delta rule as the mixer of a block.

#ifndef CONTRAFLOW_MODEL_MIXERS_GATED_DELTA_H_
#define CONTRAFLOW_MODEL_MIXERS_GATED_DELTA_H_

#include <cstddef>

#include "contraflow/layers/gated_delta_net_options.h"
#include "contraflow/layers/layer_cache.h"
#include "contraflow/model/architecture.h"

namespace contraflow {

class GatedDeltaNet;

namespace detail {

struct GatedDeltaMixer {
  using Layer = GatedDeltaNet;
  using Cache = RecurrentCache;
  static constexpr const char* kName = "linear_attn";
  static constexpr const char* kStage = "delta rule";

  static constexpr const char* Fault(const Config& c) {
    if (c.delta_heads == 0 || c.delta_key_heads == 0 || c.delta_key_size == 0 ||
        c.delta_value_size == 0 || c.convolution_width == 0) {
      return "the gated delta rule needs its heads, its sizes and a convolution_width";
    }
    return c.delta_heads % c.delta_key_heads != 0
               ? "delta_heads must be a multiple of delta_key_heads"
               : nullptr;
  }

  static GatedDeltaNetOptions Options(const Config& c, const LoraOptions& lora) {
    return {.hidden = c.hidden,
            .heads = c.delta_heads,
            .key_heads = c.delta_key_heads,
            .key_size = c.delta_key_size,
            .value_size = c.delta_value_size,
            .convolution_width = c.convolution_width,
            .activation = c.activation,
            .norm_epsilon = c.norm_epsilon,
            .output_dropout = c.residual_dropout,
            .deviation = c.initial_deviation,
            .output_deviation = OutputDeviation(c),
            .lora = lora};
  }

  static Cache MakeCache(const Config& c, const CacheShape& shape) {
    const size_t values = c.delta_heads * c.delta_value_size;
    return {shape, 2 * c.delta_key_heads * c.delta_key_size + values, c.convolution_width,
            c.delta_key_size * values};
  }

  static constexpr const char* kProductWeights[] = {"linear_attn.*_proj*.weight"};

  // A step recalls from the state, writes to it and reads it, and the VJP does twice as much.
  static double MixingFlops(const Config& c, size_t length) {
    return 18 * static_cast<double>(c.delta_heads * c.delta_key_size * c.delta_value_size * length);
  }
};

}  // namespace detail

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_MIXERS_GATED_DELTA_H_
