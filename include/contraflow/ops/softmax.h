// For each row, y = exp(scale x) / sum(exp(scale x)) over the elements that the mask and lengths
// let through. The others give zero, whatever they hold. The VJP takes y. y may lie exactly on x,
// and dx exactly on y or dy.

#ifndef CONTRAFLOW_OPS_SOFTMAX_H_
#define CONTRAFLOW_OPS_SOFTMAX_H_

#include <cstddef>

#include "contraflow/ops/check.h"
#include "contraflow/ops/short_rows.h"
#include "contraflow/simd/args/softmax.h"

namespace contraflow {
namespace detail {

inline void CheckSoftmaxOptions(const char* op, const SoftmaxOptions& options, const Argument& x) {
  const auto& mask = options.mask;
  if (mask.data() != nullptr && (mask.rows() != x.view.rows() || mask.cols() != x.view.cols())) {
    Fail(op, ": the mask is [", mask.rows(), ", ", mask.cols(), "] but ", x.Describe());
  }
  if (!options.lengths.empty()) CheckCount(op, "lengths", options.lengths.size(), x);
  for (const size_t length : options.lengths) {
    Require(length <= x.view.cols(), op, ": a length of ", length, " exceeds the row's ",
            x.view.cols());
  }
}

}  // namespace detail

void Softmax(Runner auto&& ctx, const Input auto& x, Output auto&& y,
             const SoftmaxOptions& options = {}) {
  CONTRAFLOW_CHECK_SHAPE("Softmax", y, x);
  detail::CheckSoftmaxOptions("Softmax", options, {"x", x});
  detail::CheckAliasing(ctx, "Softmax", {{"y", y}}, {}, {{"part of x", x}});
  detail::LaunchRows<detail::kColsOf<decltype(x)>>(ctx, "Softmax",
                                                   detail::SoftmaxArgs{x, y, options});
}

void SoftmaxVJP(Runner auto&& ctx, const Input auto& y, const Input auto& dy,
                GradientOutput auto dx, const SoftmaxOptions& options = {}) {
  CONTRAFLOW_CHECK_SHAPE("SoftmaxVJP", dy, y);
  CONTRAFLOW_CHECK_SHAPE("SoftmaxVJP", dx, y);
  detail::CheckSoftmaxOptions("SoftmaxVJP", options, {"y", y});
  detail::CheckAliasing(ctx, "SoftmaxVJP", {{"dx", dx}}, {},
                        {{"part of y", y}, {"part of dy", dy}});
  if (dx.wanted())
    detail::LaunchRows<detail::kColsOf<decltype(y)>>(ctx, "SoftmaxVJP",
                                                     detail::SoftmaxVJPArgs{y, dy, dx, options});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_SOFTMAX_H_
