// One row of the operands of a user's own op, in f32.

#ifndef CONTRAFLOW_CORE_OP_ROW_H_
#define CONTRAFLOW_CORE_OP_ROW_H_

#include <array>
#include <cstddef>
#include <span>

namespace contraflow {

// The lists follow those of the OpSpec. A result that is skipped is an empty span.
struct OpRow {
  size_t index = 0;
  std::array<std::span<const float>, 8> in = {};
  std::array<std::span<float>, 8> out = {};   // to be written in full, and never read before that
  std::array<std::span<float>, 8> sums = {};  // to be added to
  std::span<float> scratch = {};              // OpSpec::worker_floats of them
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_OP_ROW_H_
