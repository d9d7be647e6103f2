// What the softmax and cross-entropy kernels are given.

#ifndef CONTRAFLOW_SIMD_ARGS_SOFTMAX_H_
#define CONTRAFLOW_SIMD_ARGS_SOFTMAX_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/core/keeping_span.h"
#include "contraflow/core/loss.h"
#include "contraflow/core/tokens.h"
#include "contraflow/simd/args/common.h"

namespace contraflow {

struct SoftmaxOptions {
  float scale = 1;
  MatrixView<const uint8_t> mask = {};       // as x; zero hides an element
  detail::KeepingSpan<size_t> lengths = {};  // for each row, how many leading elements take part
};

struct CrossEntropyOptions {
  detail::KeepingSpan<float> weights = {};  // for each row; empty: all 1
  // A distribution for each row, in place of its target. Targets, if given, still say what is
  // ignored.
  AnyConstView soft_targets = {};
  float softcap = 0;  // logits become cap * tanh(logits / cap) first; 0: none
};

namespace detail {

struct SoftmaxArgs {
  AnyConstView x;
  AnyView y;
  SoftmaxOptions options;

  ScratchSize scratch(size_t /*workers*/) const { return {0, 3 * BytesFor<float>(x.cols())}; }
  Work work() const { return Traffic({x, y}); }
};

struct SoftmaxVJPArgs {
  AnyConstView y, dy;
  AnyGradient dx;
  SoftmaxOptions options;

  ScratchSize scratch(size_t /*workers*/) const { return {0, 5 * BytesFor<float>(y.cols())}; }
  Work work() const { return Traffic({y, dy, dx.view}); }
};

struct LossTargets {
  std::span<const Token> ids;
  CrossEntropyOptions options;

  bool counted(size_t row) const { return ids.empty() || ids[row] != kIgnore; }
  size_t row_scratch(size_t vocabulary) const { return 5 * BytesFor<float>(vocabulary); }
};

struct CrossEntropyArgs {
  AnyConstView logits;
  LossTargets targets;
  AnyGradient dlogits;
  Loss* loss;

  ScratchSize scratch(size_t /*workers*/) const {
    return {BytesFor<double>(logits.rows()), targets.row_scratch(logits.cols())};
  }
  Work work() const { return Traffic({logits, dlogits.view}); }
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_SIMD_ARGS_SOFTMAX_H_
