// What the kernel of the output head is given.

#ifndef CONTRAFLOW_SIMD_ARGS_HEAD_H_
#define CONTRAFLOW_SIMD_ARGS_HEAD_H_

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/args/softmax.h"

namespace contraflow::detail {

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
            std::max({ProductScratchBytes(), capped ? targets.row_scratch(w.rows()) : 0,
                      3 * BytesFor<float>(std::max(x.cols(), u.cols()))})};
  }

  Work work() const {
    const double products = 1.0 + dw.wanted() + dx.wanted();
    return {2 * products * static_cast<double>(loss->tokens) * static_cast<double>(w.size()), 0};
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_HEAD_H_
