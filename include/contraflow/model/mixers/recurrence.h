// Griffin's recurrent block as the mixer of a block.

#ifndef CONTRAFLOW_MODEL_MIXERS_RECURRENCE_H_
#define CONTRAFLOW_MODEL_MIXERS_RECURRENCE_H_

#include <cstddef>

#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/recurrent_block_options.h"
#include "contraflow/model/architecture.h"

namespace contraflow {

class RecurrentBlock;

namespace detail {

struct RecurrentMixer {
  using Layer = RecurrentBlock;
  using Cache = RecurrentCache;
  static constexpr const char* kName = "recurrent";
  static constexpr const char* kStage = "recurrence";

  static constexpr const char* Fault(const Config& c) {
    if (c.recurrent_width != 0 && c.recurrent_width % c.heads == 0 && c.convolution_width != 0)
      return nullptr;
    return "recurrent layers need a convolution_width, and a recurrent_width that is a multiple "
           "of heads";
  }

  static RecurrentBlockOptions Options(const Config& c, const LoraOptions& lora) {
    return {.hidden = c.hidden,
            .width = c.recurrent_width,
            .blocks = c.heads,
            .convolution_width = c.convolution_width,
            .activation = c.activation,
            .sqrt_slope_limit = c.sqrt_slope_limit,
            .output_dropout = c.residual_dropout,
            .deviation = c.initial_deviation,
            .output_deviation = OutputDeviation(c),
            .lora = OnlyWhereNamed(lora)};
  }

  static Cache MakeCache(const Config& c, const CacheShape& shape) {
    return {shape, c.recurrent_width, c.convolution_width, c.recurrent_width};
  }

  static constexpr const char* kProductWeights[] = {"recurrent.linear_*.weight",
                                                    "recurrent.*_gate.weight"};

  // The scan is no matrix product, and does not count.
  static double MixingFlops(const Config& /*c*/, size_t /*length*/) { return 0; }
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_MIXERS_RECURRENCE_H_
