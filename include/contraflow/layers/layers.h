// All layers.

#ifndef CONTRAFLOW_LAYERS_LAYERS_H_
#define CONTRAFLOW_LAYERS_LAYERS_H_

#include "contraflow/layers/additive_attention.h"
#include "contraflow/layers/cross_attention.h"
#include "contraflow/layers/gated_delta_net.h"
#include "contraflow/layers/linear.h"
#include "contraflow/layers/mlp.h"
#include "contraflow/layers/norm.h"
#include "contraflow/layers/recurrent_block.h"
#include "contraflow/layers/self_attention.h"
#include "contraflow/layers/short_convolution.h"

#endif  // CONTRAFLOW_LAYERS_LAYERS_H_
