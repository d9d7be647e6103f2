// A gated convolution as the mixer of a block.

#ifndef CONTRAFLOW_MODEL_MIXERS_SHORT_CONVOLUTION_H_
#define CONTRAFLOW_MODEL_MIXERS_SHORT_CONVOLUTION_H_

#include <cstddef>

#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/short_convolution_options.h"
#include "contraflow/model/architecture.h"

namespace contraflow {

class ShortConvolution;

namespace detail {

struct ShortConvolutionMixer {
  using Layer = ShortConvolution;
  using Cache = RecurrentCache;
  static constexpr const char* kName = "conv";
  static constexpr const char* kStage = "convolution";

  static constexpr const char* Fault(const Config& c) {
    return c.convolution_width == 0 ? "a short convolution needs a convolution_width" : nullptr;
  }

  static ShortConvolutionOptions Options(const Config& c, const LoraOptions& lora) {
    return {.hidden = c.hidden,
            .convolution_width = c.convolution_width,
            .bias = c.convolution_bias,
            .output_dropout = c.residual_dropout,
            .deviation = c.initial_deviation,
            .output_deviation = OutputDeviation(c),
            .lora = lora};
  }

  static Cache MakeCache(const Config& c, const CacheShape& shape) {
    return {shape, c.hidden, c.convolution_width, /*state_size=*/0};
  }

  static constexpr const char* kProductWeights[] = {"conv.*_proj.weight"};

  // The filter is no matrix product, and does not count.
  static double MixingFlops(const Config& /*c*/, size_t /*length*/) { return 0; }
};

}  // namespace detail

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_MIXERS_SHORT_CONVOLUTION_H_
