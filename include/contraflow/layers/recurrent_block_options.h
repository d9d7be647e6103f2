// The options of layers/recurrent_block.h. A config needs them without the layer.

#ifndef CONTRAFLOW_LAYERS_RECURRENT_BLOCK_OPTIONS_H_
#define CONTRAFLOW_LAYERS_RECURRENT_BLOCK_OPTIONS_H_

#include <cstddef>

#include "contraflow/core/activation.h"
#include "contraflow/layers/lora.h"

namespace contraflow {

struct RecurrentBlockOptions {
  size_t hidden = 0;
  size_t width = 0;
  size_t blocks = 1;  // of the gates
  size_t convolution_width = 4;
  Activation activation = Activation::kGeluTanh;
  float sqrt_slope_limit = 0;  // as in RgLruOptions
  float output_dropout = 0;
  float deviation = 0.02f;
  float output_deviation = 0.02f;
  LoraOptions lora = {};  // unlike in a Model, the base weights are trained until frozen
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_RECURRENT_BLOCK_OPTIONS_H_
