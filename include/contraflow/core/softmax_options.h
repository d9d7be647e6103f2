// How a softmax scales its scores, and which of them it hides.

#ifndef CONTRAFLOW_CORE_SOFTMAX_OPTIONS_H_
#define CONTRAFLOW_CORE_SOFTMAX_OPTIONS_H_

#include <cstddef>
#include <cstdint>

#include "contraflow/core/keeping_span.h"
#include "contraflow/core/view.h"

namespace contraflow {

struct SoftmaxOptions {
  float scale = 1;
  MatrixView<const uint8_t> mask = {};       // as x; zero hides an element
  detail::KeepingSpan<size_t> lengths = {};  // for each row, how many leading elements take part
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_SOFTMAX_OPTIONS_H_
