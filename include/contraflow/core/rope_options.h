// Which elements rotary positions turn, and how fast.

#ifndef CONTRAFLOW_CORE_ROPE_OPTIONS_H_
#define CONTRAFLOW_CORE_ROPE_OPTIONS_H_

#include <cstddef>

#include "contraflow/core/rope_frequencies.h"

namespace contraflow {

struct RopeOptions {
  size_t head_size = 0;      // 0: a row is one head
  size_t rotated_size = 0;   // the first part of each head that is turned; 0: all
  bool interleaved = false;  // pairs (2i, 2i + 1) instead of (i, i + rotated_size / 2)
  RopeFrequencies frequencies = {};
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_ROPE_OPTIONS_H_
