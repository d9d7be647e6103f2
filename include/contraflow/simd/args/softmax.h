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
#include "contraflow/simd/args/products.h"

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

// Logits are x w', plus `adapter_scale` u b' if the head has an adapter.
struct HeadLossArgs {
  static constexpr size_t kMaxLogitBytes = size_t{257} << 20;
  static constexpr size_t kMaxChunkRows = 512;

  AnyConstView w, x;
  LossTargets targets;
  AnyGradient dw, dx;
  Loss* loss;
  AnyConstView b = {}, u = {};
  AnyGradient db = {}, du = {};
  float adapter_scale = 0;

  // An odd number of cache lines, so that a column of logits does not fall into one cache set.
  size_t logit_stride() const { return (DivideUp(w.rows(), 16) | 1) * 16; }
  size_t chunk_rows() const {
    return std::min(x.rows(), std::clamp<size_t>(kMaxLogitBytes / (logit_stride() * sizeof(float)),
                                                 1, kMaxChunkRows));
  }

  ScratchSize scratch(size_t /*workers*/) const {
    const size_t rows = chunk_rows();
    const size_t gathered =
        2 * (BytesFor<float>(rows * x.cols()) + BytesFor<float>(rows * u.cols()));
    const bool capped = targets.options.softcap != 0;
    return {BytesFor<float>(rows * logit_stride()) + gathered + BytesFor<size_t>(rows) +
                BytesFor<double>(rows),
            std::max({GemmBlocks::kWorkerBytes, capped ? targets.row_scratch(w.rows()) : 0,
                      3 * BytesFor<float>(std::max(x.cols(), u.cols()))})};
  }

  Work work() const {
    const double products = 1.0 + dw.wanted() + dx.wanted();
    return {2 * products * static_cast<double>(loss->tokens) * static_cast<double>(w.size()), 0};
  }
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_SIMD_ARGS_SOFTMAX_H_
