// The gated delta rule: linear attention whose state S [key size, value size] forgets, and then
// corrects what it holds for the present key. For each head and step:
//   S = exp(log_decay) S
//   S = S + k (beta (v - S' k))'
//   y = scale S' q
// q and k are [rows, key heads * key size], v and y [rows, heads * value size], and log_decay and
// beta [rows, heads]. log_decay must not be positive. A sequence starts with S = 0, and padding
// gives zeros. The VJP takes the inputs again. No output may share elements with anything.

#ifndef CONTRAFLOW_OPS_GATED_DELTA_RULE_H_
#define CONTRAFLOW_OPS_GATED_DELTA_RULE_H_

#include <cmath>

#include "contraflow/core/gated_delta_options.h"
#include "contraflow/ops/causal_convolution.h"
#include "contraflow/simd/args/gated_delta.h"

namespace contraflow {

namespace detail {

GatedDeltaInputs CheckedDeltaInputs(const char* op, const Input auto& q, const Input auto& k,
                                    const Input auto& v, const Input auto& log_decay,
                                    const Input auto& beta, GatedDeltaOptions options) {
  CONTRAFLOW_CHECK_SHAPE(op, k, q);
  CONTRAFLOW_CHECK_EXTENT(op, Rows, v, Rows, q);
  CONTRAFLOW_CHECK_EXTENT(op, Rows, beta, Rows, q);
  CONTRAFLOW_CHECK_SHAPE(op, log_decay, beta);
  const size_t heads = beta.cols();
  if (options.key_heads == 0) options.key_heads = heads;
  Require(heads != 0 && heads % options.key_heads == 0, op, ": beta has ", heads,
          " columns, but needs a positive multiple of the ", options.key_heads, " key heads");
  Require(k.cols() != 0 && k.cols() % options.key_heads == 0, op, ": the ", k.cols(),
          " columns of k are not ", options.key_heads, " whole heads");
  Require(v.cols() != 0 && v.cols() % heads == 0, op, ": the ", v.cols(), " columns of v are not ",
          heads, " whole heads");
  Require(IsFinite(options.scale) && IsFinite(options.epsilon) && options.epsilon > 0, op,
          ": the scale must be finite, and epsilon finite and positive");
  GatedDeltaInputs inputs = {{v, options.segments}, q, k, log_decay, beta, options};
  if (options.scale == 0)
    inputs.options.scale = 1 / std::sqrt(static_cast<float>(inputs.key_size()));
  return inputs;
}

}  // namespace detail

// A carried state holds each sequence's S for one head after another: key size * v.cols() values.
void GatedDeltaRule(Runner auto&& ctx, const Input auto& q, const Input auto& k,
                    const Input auto& v, const Input auto& log_decay, const Input auto& beta,
                    Output auto&& y, const GatedDeltaOptions& options = {},
                    const CarriedState& state = {}) {
  constexpr const char* kOp = "GatedDeltaRule";
  CONTRAFLOW_CHECK_SHAPE(kOp, y, v);
  const detail::GatedDeltaArgs args = {
      detail::CheckedDeltaInputs(kOp, q, k, v, log_decay, beta, options), y, state};
  detail::CheckWalk(kOp, args, state, args.key_size() * v.cols());
  detail::CheckAliasing(ctx, kOp, {{"y", y}, {"the carried state", state.values}},
                        {{"q", q}, {"k", k}, {"v", v}, {"log_decay", log_decay}, {"beta", beta}});
  Launch(ctx, kOp, args);
}

void GatedDeltaRuleVJP(Runner auto&& ctx, const Input auto& q, const Input auto& k,
                       const Input auto& v, const Input auto& log_decay, const Input auto& beta,
                       const Input auto& dy, GradientOutput auto dq, GradientOutput auto dk,
                       GradientOutput auto dv, GradientOutput auto dlog_decay,
                       GradientOutput auto dbeta, const GatedDeltaOptions& options = {}) {
  constexpr const char* kOp = "GatedDeltaRuleVJP";
  CONTRAFLOW_CHECK_SHAPE(kOp, dy, v);
  CONTRAFLOW_CHECK_SHAPE(kOp, dq, q);
  CONTRAFLOW_CHECK_SHAPE(kOp, dk, k);
  CONTRAFLOW_CHECK_SHAPE(kOp, dv, v);
  CONTRAFLOW_CHECK_SHAPE(kOp, dlog_decay, log_decay);
  CONTRAFLOW_CHECK_SHAPE(kOp, dbeta, beta);
  const detail::GatedDeltaVJPArgs args = {
      detail::CheckedDeltaInputs(kOp, q, k, v, log_decay, beta, options),
      dy,
      dq,
      dk,
      dv,
      dlog_decay,
      dbeta};
  detail::CheckWalk(kOp, args);
  detail::CheckAliasing(
      ctx, kOp, {{"dq", dq}, {"dk", dk}, {"dv", dv}, {"dlog_decay", dlog_decay}, {"dbeta", dbeta}},
      {{"q", q}, {"k", k}, {"v", v}, {"log_decay", log_decay}, {"beta", beta}, {"dy", dy}});
  Launch(ctx, kOp, args);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_GATED_DELTA_RULE_H_
