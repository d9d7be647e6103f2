// Where sequences lie and where they resume, for the ops that walk along them.

#ifndef CONTRAFLOW_CORE_SEQUENCE_OPTIONS_H_
#define CONTRAFLOW_CORE_SEQUENCE_OPTIONS_H_

#include <cstddef>

#include "contraflow/core/keeping_span.h"
#include "contraflow/core/segments.h"
#include "contraflow/core/view.h"

namespace contraflow {

struct SequenceOptions {
  // The sequences among the rows; empty: all rows are one. Each starts afresh.
  detail::KeepingSpan<Segment> segments = {};
};

// What lets a forward pass go on from where the last one stopped.
struct CarriedState {
  MatrixView<float> values = {};  // a row for each sequence, read and then updated
  // The tokens that each sequence has seen. With 0 its row is not read.
  detail::KeepingSpan<size_t> lengths = {};
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_SEQUENCE_OPTIONS_H_
