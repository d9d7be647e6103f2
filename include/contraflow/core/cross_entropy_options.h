// What the cross-entropy takes besides logits and targets, as an op and in the output head.

#ifndef CONTRAFLOW_CORE_CROSS_ENTROPY_OPTIONS_H_
#define CONTRAFLOW_CORE_CROSS_ENTROPY_OPTIONS_H_

#include "contraflow/core/any_view.h"
#include "contraflow/core/keeping_span.h"

namespace contraflow {

struct CrossEntropyOptions {
  detail::KeepingSpan<float> weights = {};  // for each row; empty: all 1
  // A distribution for each row, in place of its target. Targets, if given, still say what is
  // ignored.
  AnyConstView soft_targets = {};
  float softcap = 0;  // logits become cap * tanh(logits / cap) first; 0: none
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_CROSS_ENTROPY_OPTIONS_H_
