// out = softmax(scale q k') v for each head and sequence, tile by tile, so that memory grows
// linearly. q is [query rows, heads * size] and k [key rows, KV heads * size]; out and v are the
// same with a value size, which may differ. Consecutive query heads share a KV head. A query that
// sees no key, and padding, give zeros. The VJP takes `out` and `log_sum_exp` (f32 [query rows,
// heads]) from the forward pass. No output may share elements with anything.

#ifndef CONTRAFLOW_OPS_ATTENTION_H_
#define CONTRAFLOW_OPS_ATTENTION_H_

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "contraflow/core/attention_options.h"
#include "contraflow/ops/check.h"
#include "contraflow/simd/args/attention.h"
#include "contraflow/simd/launch.h"

namespace contraflow {
namespace detail {

inline AttentionShape CheckedAttentionShape(const char* op, AttentionShape shape,
                                            const Argument& log_sum_exp) {
  AttentionOptions& options = shape.options;
  const size_t rows = shape.q.rows();
  Require(options.heads > 0 && shape.q.cols() > 0 && shape.q.cols() % options.heads == 0, op,
          ": the ", shape.q.cols(), " columns of q are not ", options.heads, " whole heads");
  Require(shape.k.cols() > 0 && shape.k.cols() % shape.head_size() == 0 &&
              options.heads % shape.kv_heads() == 0,
          op, ": k has ", shape.k.cols(), " columns, which must be heads of ", shape.head_size(),
          " whose number divides q's ", options.heads);
  const AnyConstView& saved = log_sum_exp.view;
  if (!log_sum_exp.absent && (saved.rows() != rows || saved.cols() != options.heads ||
                              saved.type() != ElementType::kF32)) {
    Fail(op, ": log_sum_exp must be f32 [", rows, ", ", options.heads, "], but ",
         log_sum_exp.Describe(), " of ", NameOf(saved.type()));
  }
  Require(rows + shape.k.rows() < (size_t{1} << 30), op,
          ": queries and keys exceed the limit of 2^30 rows");
  Require(IsFinite(options.softcap) && options.softcap >= 0, op,
          ": the softcap must be finite and not negative, but is ", options.softcap);
  CheckDropout(op, options.dropout);
  Require(options.key_segments.empty() || options.key_segments.size() == shape.sequences(), op,
          ": there are ", shape.sequences(), " sequences of queries but ",
          options.key_segments.size(), " of keys");
  CheckSegments(op, options.segments, rows);
  CheckSegments(op, options.key_segments.empty() ? options.segments : options.key_segments,
                shape.k.rows());
  for (size_t i = 0; options.mask.data() != nullptr && i < shape.sequences(); ++i) {
    const size_t keys = shape.sequence(i).keys.length;
    Require(options.mask.rows() == rows && options.mask.cols() >= keys, op, ": the mask is [",
            options.mask.rows(), ", ", options.mask.cols(), "] but must cover [", rows, ", ", keys,
            "]");
  }
  if (options.scale == 0) options.scale = 1 / std::sqrt(static_cast<float>(shape.head_size()));
  return shape;
}

// The columns of attention's result.
constexpr size_t AttentionWidth(size_t q_cols, size_t k_cols, size_t v_cols) {
  return StaticQuotient(StaticProduct(q_cols, v_cols), k_cols);
}

template <class Q, class K, class V, class Out>
AttentionShape CheckedAttention(const char* op, const Q& q, const K& k, const V& v, const Out& out,
                                const Argument& log_sum_exp, const AttentionOptions& options) {
  CONTRAFLOW_CHECK_EXTENT(op, Rows, v, Rows, k);
  CONTRAFLOW_CHECK_EXTENT(op, Rows, out, Rows, q);
  static_assert(MayEqual(Out::kCols, AttentionWidth(Q::kCols, K::kCols, V::kCols)),
                "wrong shape: out must have a head of v for each head of q");
  const AttentionShape shape = CheckedAttentionShape(op, {q, k, v, options}, log_sum_exp);
  Require(v.cols() > 0 && v.cols() % shape.kv_heads() == 0, op, ": the ", v.cols(),
          " columns of v are not ", shape.kv_heads(), " whole heads, as those of k are");
  Require(out.cols() == options.heads * shape.value_size(), op, ": out has ", out.cols(),
          " columns, but must have ", options.heads, " heads of ", shape.value_size());
  return shape;
}

void Attention(Runner auto& ctx, const Input auto& q, const Input auto& k, const Input auto& v,
               Output auto& out, AnyGradient log_sum_exp, const AttentionOptions& options) {
  const AttentionShape shape =
      CheckedAttention("Attention", q, k, v, out, {"log_sum_exp", log_sum_exp}, options);
  CheckAliasing(ctx, "Attention", {{"out", out}, {"log_sum_exp", log_sum_exp}},
                {{"q", q}, {"k", k}, {"v", v}});
  Launch(ctx, "Attention", AttentionArgs{shape, out, log_sum_exp.view});
}

}  // namespace detail

void Attention(Runner auto&& ctx, const Input auto& q, const Input auto& k, const Input auto& v,
               Output auto&& out, Output auto&& log_sum_exp, const AttentionOptions& options) {
  CONTRAFLOW_CHECK_EXTENT("Attention", Rows, log_sum_exp, Rows, q);
  detail::Attention(ctx, q, k, v, out, Overwrite(log_sum_exp), options);
}

// When no backward pass follows.
void Attention(Runner auto&& ctx, const Input auto& q, const Input auto& k, const Input auto& v,
               Output auto&& out, const AttentionOptions& options) {
  detail::Attention(ctx, q, k, v, out, kSkip, options);
}

void AttentionVJP(Runner auto&& ctx, const Input auto& q, const Input auto& k, const Input auto& v,
                  const Input auto& out, const Input auto& log_sum_exp, const Input auto& dout,
                  GradientOutput auto dq, GradientOutput auto dk, GradientOutput auto dv,
                  const AttentionOptions& options) {
  CONTRAFLOW_CHECK_SHAPE("AttentionVJP", dout, out);
  CONTRAFLOW_CHECK_SHAPE("AttentionVJP", dq, q);
  CONTRAFLOW_CHECK_SHAPE("AttentionVJP", dk, k);
  CONTRAFLOW_CHECK_SHAPE("AttentionVJP", dv, v);
  const detail::AttentionShape shape =
      detail::CheckedAttention("AttentionVJP", q, k, v, out, {"log_sum_exp", log_sum_exp}, options);
  detail::CheckAliasing(
      ctx, "AttentionVJP", {{"dq", dq}, {"dk", dk}, {"dv", dv}},
      {{"q", q}, {"k", k}, {"v", v}, {"out", out}, {"log_sum_exp", log_sum_exp}, {"dout", dout}});
  Launch(ctx, "AttentionVJP", detail::AttentionVJPArgs{shape, out, log_sum_exp, dout, dq, dk, dv});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_ATTENTION_H_
