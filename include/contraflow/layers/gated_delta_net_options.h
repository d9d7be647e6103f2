// The options of layers/gated_delta_net.h. A config needs them without the layer.

#ifndef CONTRAFLOW_LAYERS_GATED_DELTA_NET_OPTIONS_H_
#define CONTRAFLOW_LAYERS_GATED_DELTA_NET_OPTIONS_H_

#include <cstddef>

#include "contraflow/core/activation.h"
#include "contraflow/layers/lora.h"

namespace contraflow {

struct GatedDeltaNetOptions {
  size_t hidden = 0;
  size_t heads = 1;      // of the values
  size_t key_heads = 1;  // does not follow `heads`, and must divide them
  size_t key_size = 0;
  size_t value_size = 0;
  size_t convolution_width = 4;
  Activation activation = Activation::kSilu;  // after the convolution
  float norm_epsilon = 1e-6f;
  float output_dropout = 0;
  float deviation = 0.02f;
  float output_deviation = 0.02f;
  LoraOptions lora = {};  // unlike in a Model, the base weights are trained until frozen
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_GATED_DELTA_NET_OPTIONS_H_
