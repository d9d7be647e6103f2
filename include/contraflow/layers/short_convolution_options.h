// The options of layers/short_convolution.h. A config needs them without the layer.

#ifndef CONTRAFLOW_LAYERS_SHORT_CONVOLUTION_OPTIONS_H_
#define CONTRAFLOW_LAYERS_SHORT_CONVOLUTION_OPTIONS_H_

#include <cstddef>

#include "contraflow/layers/lora.h"

namespace contraflow {

struct ShortConvolutionOptions {
  size_t hidden = 0;
  size_t convolution_width = 3;
  bool bias = false;  // of both projections and of the convolution
  float output_dropout = 0;
  float deviation = 0.02f;
  float output_deviation = 0.02f;
  LoraOptions lora = {};  // unlike in a Model, the base weights are trained until frozen
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_SHORT_CONVOLUTION_OPTIONS_H_
