// Attention and the other ops along sequences, for contraflow/ops/_sequences.py and _pooling.py.

#include "define.h"

namespace binding {
namespace {

void AddPooling(nb::module_& module) {
  Define(module, "segment_sum",
         [](Ctx ctx, Segments all, In x, Out y) { cf::SegmentSum(ctx, all, x, y); });
  Define(module, "segment_sum_vjp",
         [](Ctx ctx, Segments all, In dy, Grad dx) { cf::SegmentSumVJP(ctx, all, dy, dx); });

  Define(module, "segment_mean",
         [](Ctx ctx, Segments all, In x, Out y) { cf::SegmentMean(ctx, all, x, y); });
  Define(module, "segment_mean_vjp",
         [](Ctx ctx, Segments all, In dy, Grad dx) { cf::SegmentMeanVJP(ctx, all, dy, dx); });

  Define(module, "segment_max",
         [](Ctx ctx, Segments all, In x, Out y) { cf::SegmentMax(ctx, all, x, y); });
  Define(module, "segment_max_vjp", [](Ctx ctx, Segments all, In x, In dy, Grad dx) {
    cf::SegmentMaxVJP(ctx, all, x, dy, dx);
  });

  Define(module, "additive_pooling",
         [](Ctx ctx, Segments all, In v, In keys, In queries, In values, Out weights, Out context) {
           cf::AdditivePooling(ctx, all, v, keys, queries, values, weights, context);
         });
  Define(module, "additive_pooling_vjp",
         [](Ctx ctx, Segments all, In v, In keys, In queries, In values, In weights, In dcontext,
            Grad dv, Grad dkeys, Grad dqueries, Grad dvalues) {
           cf::AdditivePoolingVJP(ctx, all, v, keys, queries, values, weights, dcontext, dv, dkeys,
                                  dqueries, dvalues);
         });
}

}  // namespace

void AddSequenceOps(nb::module_& module) {
  AddPooling(module);

  Define(module, "attention",
         [](Ctx ctx, In q, In k, In v, const cf::AttentionOptions& options, Out log_sum_exp,
            Out out) { cf::Attention(ctx, q, k, v, out, log_sum_exp, options); });
  Define(module, "attention_vjp",
         [](Ctx ctx, In q, In k, In v, In out, In log_sum_exp, In dout,
            const cf::AttentionOptions& options, Grad dq, Grad dk, Grad dv) {
           cf::AttentionVJP(ctx, q, k, v, out, log_sum_exp, dout, dq, dk, dv, options);
         });

  Define(module, "gated_delta_rule",
         [](Ctx ctx, In q, In k, In v, In log_decay, In beta, const cf::GatedDeltaOptions& options,
            Out y) { cf::GatedDeltaRule(ctx, q, k, v, log_decay, beta, y, options); });
  Define(module, "gated_delta_rule_vjp",
         [](Ctx ctx, In q, In k, In v, In log_decay, In beta, In dy,
            const cf::GatedDeltaOptions& options, Grad dq, Grad dk, Grad dv, Grad dlog_decay,
            Grad dbeta) {
           cf::GatedDeltaRuleVJP(ctx, q, k, v, log_decay, beta, dy, dq, dk, dv, dlog_decay, dbeta,
                                 options);
         });

  Define(module, "causal_convolution", [](Ctx ctx, In w, In x, In bias, Segments all, Out y) {
    cf::CausalConvolution(ctx, w, bias, x, y, {all});
  });
  Define(module, "causal_convolution_vjp",
         [](Ctx ctx, In w, In x, In dy, Segments all, Grad dw, Grad dbias, Grad dx) {
           cf::CausalConvolutionVJP(ctx, w, x, dy, dw, dbias, dx, {all});
         });

  Define(module, "rg_lru",
         [](Ctx ctx, In decay, In x, In input_gate, In recurrence_gate, Segments all, Out h) {
           cf::RgLru(ctx, decay, x, input_gate, recurrence_gate, h, {all});
         });
  Define(module, "rg_lru_vjp",
         [](Ctx ctx, In decay, In x, In input_gate, In recurrence_gate, In h, In dh, Segments all,
            float sqrt_slope_limit, Grad ddecay, Grad dx, Grad dinput_gate, Grad drecurrence_gate) {
           cf::RgLruVJP(ctx, decay, x, input_gate, recurrence_gate, h, dh, ddecay, dx, dinput_gate,
                        drecurrence_gate, {all, sqrt_slope_limit});
         });
}

}  // namespace binding
