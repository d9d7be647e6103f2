// Copies of options whose lists lie on a tape, so that the originals may go before Backward.

#ifndef CONTRAFLOW_AUTODIFF_KEPT_OPTIONS_H_
#define CONTRAFLOW_AUTODIFF_KEPT_OPTIONS_H_

#include <cstdint>
#include <span>

#include "contraflow/autodiff/tape.h"
#include "contraflow/core/attention_options.h"
#include "contraflow/core/softmax_options.h"

namespace contraflow::detail {

inline MatrixView<const uint8_t> Kept(Tape& tape, MatrixView<const uint8_t> mask) {
  if (mask.data() == nullptr || mask.size() == 0) return mask;
  const std::span bytes(mask.data(), (mask.rows() - 1) * mask.stride() + mask.cols());
  return {tape.KeepList(bytes).data(), mask.extents(), mask.stride()};
}

inline SoftmaxOptions Kept(Tape& tape, SoftmaxOptions options) {
  options.mask = Kept(tape, options.mask);
  options.lengths = tape.KeepList(options.lengths);
  return options;
}

inline AttentionOptions Kept(Tape& tape, AttentionOptions options) {
  options.segments = tape.KeepList(options.segments);
  options.key_segments = tape.KeepList(options.key_segments);
  options.mask = Kept(tape, options.mask);
  return options;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_AUTODIFF_KEPT_OPTIONS_H_
