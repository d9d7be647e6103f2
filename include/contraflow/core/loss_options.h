// What the losses of two matrices take besides those.

#ifndef CONTRAFLOW_CORE_LOSS_OPTIONS_H_
#define CONTRAFLOW_CORE_LOSS_OPTIONS_H_

#include "contraflow/core/keeping_span.h"

namespace contraflow {

struct LossOptions {
  // For each row; empty: all 1. A row of weight 0 is neither read nor counted.
  detail::KeepingSpan<float> weights = {};
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_LOSS_OPTIONS_H_
