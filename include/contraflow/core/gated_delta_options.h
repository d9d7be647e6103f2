// What a caller chooses about the gated delta rule.

#ifndef CONTRAFLOW_CORE_GATED_DELTA_OPTIONS_H_
#define CONTRAFLOW_CORE_GATED_DELTA_OPTIONS_H_

#include <cstddef>

#include "contraflow/core/keeping_span.h"
#include "contraflow/core/segments.h"

namespace contraflow {

struct GatedDeltaOptions {
  size_t key_heads = 0;  // of q and k, each shared by neighbouring heads of v; 0: as many as v has
  float scale = 0;       // of the result; 0: 1 / sqrt(key size)
  // Whether each head of q and k is first divided by sqrt(sum(x^2) + epsilon). Longer keys than
  // that can make the state grow without bound.
  bool normalize = true;
  float epsilon = 1e-6f;
  detail::KeepingSpan<Segment> segments = {};  // empty: all rows are one sequence
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_GATED_DELTA_OPTIONS_H_
