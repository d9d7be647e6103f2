// What a caller chooses about attention: the heads, and which keys each query sees.

#ifndef CONTRAFLOW_CORE_ATTENTION_OPTIONS_H_
#define CONTRAFLOW_CORE_ATTENTION_OPTIONS_H_

#include <cstddef>
#include <cstdint>

#include "contraflow/core/keeping_span.h"
#include "contraflow/core/random.h"
#include "contraflow/core/segments.h"
#include "contraflow/core/view.h"

namespace contraflow {

struct AttentionOptions {
  size_t heads = 1;  // of the queries; the number of KV heads follows from the widths
  bool causal = true;
  float scale = 0;  // 0: 1 / sqrt(head size)
  // A query sees only keys less than this far from its own position; 0: no limit.
  size_t window = 0;
  float softcap = 0;  // scaled scores become cap * tanh(scores / cap); 0: none
  // On the probabilities. The mask's row is query row * heads + head; its column is the key's index
  // in its sequence.
  DropoutMask dropout = {};
  // The sequences among the query rows; empty: all rows are one.
  detail::KeepingSpan<Segment> segments = {};
  // The same sequences among the key rows, if they lie elsewhere or have other lengths. The last
  // query of a sequence has the position of its last key.
  detail::KeepingSpan<Segment> key_segments = {};
  // [query rows, keys of the longest sequence], the same for all heads; zero hides a key.
  MatrixView<const uint8_t> mask = {};
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_ATTENTION_OPTIONS_H_
