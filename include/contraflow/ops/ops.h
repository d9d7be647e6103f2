// Every op.

#ifndef CONTRAFLOW_OPS_OPS_H_
#define CONTRAFLOW_OPS_OPS_H_

#include "contraflow/ops/activation.h"
#include "contraflow/ops/additive_pooling.h"
#include "contraflow/ops/attention.h"
#include "contraflow/ops/batched_matmul.h"
#include "contraflow/ops/causal_convolution.h"
#include "contraflow/ops/concatenate.h"
#include "contraflow/ops/cross_entropy.h"
#include "contraflow/ops/dropout.h"
#include "contraflow/ops/elementary.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/embedding.h"
#include "contraflow/ops/head_logits.h"
#include "contraflow/ops/head_loss.h"
#include "contraflow/ops/l2_normalize.h"
#include "contraflow/ops/layer_norm.h"
#include "contraflow/ops/log_softmax.h"
#include "contraflow/ops/matmul.h"
#include "contraflow/ops/multi_head_matmul.h"
#include "contraflow/ops/optimizer.h"
#include "contraflow/ops/own_op.h"
#include "contraflow/ops/pair_losses.h"
#include "contraflow/ops/projections.h"
#include "contraflow/ops/quantize.h"
#include "contraflow/ops/rg_lru.h"
#include "contraflow/ops/rms_norm.h"
#include "contraflow/ops/rope.h"
#include "contraflow/ops/segment_pooling.h"
#include "contraflow/ops/sequence_loss.h"
#include "contraflow/ops/softcap.h"
#include "contraflow/ops/softmax.h"
#include "contraflow/ops/token_losses.h"
#include "contraflow/ops/transpose.h"

#endif  // CONTRAFLOW_OPS_OPS_H_
