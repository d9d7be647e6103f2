// Self-attention with its projections: Q, K and V, their norms and rotation, the heads, the output.

#ifndef CONTRAFLOW_LAYERS_SELF_ATTENTION_H_
#define CONTRAFLOW_LAYERS_SELF_ATTENTION_H_

#include <cstddef>
#include <span>
#include <string>

#include "contraflow/layers/attention_inputs.h"
#include "contraflow/layers/cached_keys.h"
#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/linear.h"
#include "contraflow/layers/norm.h"
#include "contraflow/layers/self_attention_options.h"
#include "contraflow/ops/activation.h"
#include "contraflow/ops/attention.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/rope.h"

namespace contraflow {

// The keys and values of one layer, for later ones that have `borrows_keys`. Give it to the Apply
// and the ApplyVJP of all of them.
struct SharedKeyValues {
  // The lender's Apply sets these.
  AnyConstView k = {}, v = {};
  std::span<const Segment> segments = {};  // empty: those of the pass
  // Before the backward pass, set each to Overwrite a matrix of that shape. The borrowers gather
  // their gradients there, and the lender adds them to its own.
  AnyGradient dk = kSkip, dv = kSkip;
};

namespace detail {

struct SavedSelfAttention {
  SavedCall call;
  AnyConstView x;
  SavedAttentionInputs inputs = {};
  AnyConstView k = {}, v = {};  // its own or the borrowed ones
  AnyView mixed = {}, log_sum_exp = {};
  Projection o_proj = {};
};

}  // namespace detail

class SelfAttention : public detail::RemembersForward<SelfAttention, detail::SavedSelfAttention> {
 public:
  using Saved = detail::SavedSelfAttention;

  // Adds the linear layers `name`.q_proj, .k_proj and .v_proj (or .qkv_proj) and .o_proj, and the
  // norms .q_norm and .k_norm.
  SelfAttention(Parameters& parameters, const std::string& name,
                const SelfAttentionOptions& options)
      : inputs_(parameters, name, Checked(options)),
        output_(parameters, name + ".o_proj",
                {.in = inputs_.q_width(),
                 .out = options.hidden,
                 .bias = options.output_bias,
                 .deviation = options.output_deviation,
                 .dropout = options.output_dropout,
                 .lora = options.lora}),
        dropout_(name, options.attention_dropout) {
    inputs_.AddNorms(parameters, name);
  }

  bool needs_input() const { return inputs_.needs_input(); }

  void VisitParameters(const auto& visit) const {
    inputs_.VisitProjections(visit);
    output_.VisitParameters(visit);
    inputs_.VisitNorms(visit);
  }

  // Adds `residual` to the result, if it is given.
  Saved Apply(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {},
              SharedKeyValues* shared = nullptr) const {
    const Frame frame(pass, x.rows());
    Saved s = {{identity(), pass, x, y}, frame.WithoutPadding(x)};
    s.inputs = inputs_.Apply(pass, frame, s.x);
    const SharedKeyValues keys = Exchange({s.inputs.ready.k, s.inputs.ready.v}, shared);
    s.k = keys.k;
    s.v = keys.v;
    s.mixed = frame.Keep(inputs_.q_width(), {.dense = options().gated_output});
    s.log_sum_exp = frame.KeepF32(options().heads);
    Attention(pass.ctx, s.inputs.ready.q, s.k, s.v, s.mixed, s.log_sum_exp, Heads(pass));
    s.o_proj = output_.Into(pass, y, residual);
    Projections(pass.ctx, Gated(pass, frame, s.inputs.ready.gate, s.mixed), {s.o_proj});
    return s;
  }

  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx,
                SharedKeyValues* shared = nullptr) const {
    s.call.Check(identity(), pass, dy, dx);
    const bool borrows = options().borrows_keys;
    RequireLender(shared);
    Context& ctx = pass.ctx;
    const Frame frame(pass, s.x.rows());
    const AnyView dmixed = frame.Borrow(inputs_.q_width(), {.dense = options().gated_output});
    const detail::Qkv d = inputs_.BorrowGradients(frame);
    ProjectionsVJP(ctx, Gated(pass, frame, s.inputs.ready.gate, s.mixed),
                   {output_.From(pass, s.o_proj, frame.WithoutPadding(dy))}, Overwrite(dmixed));
    if (options().gated_output) {
      const AnyView dheads = inputs_.RowPerHead(dmixed);
      GatedActivateVJP(ctx, Activation::kSigmoid, s.inputs.ready.gate, inputs_.RowPerHead(s.mixed),
                       dheads, Overwrite(d.gate), Overwrite(dheads));
    }
    AttentionVJP(ctx, s.inputs.ready.q, s.k, s.v, s.mixed, s.log_sum_exp, dmixed, Overwrite(d.q),
                 borrows ? shared->dk : Overwrite(d.k), borrows ? shared->dv : Overwrite(d.v),
                 Heads(pass));
    if (shared != nullptr) {
      PassOnGradient(ctx, shared->dk, d.k);
      PassOnGradient(ctx, shared->dv, d.v);
    }
    inputs_.ApplyVJP(pass, s.inputs, s.x, d, dx);
  }

  // Appends the new keys and values to the cache, and attends to all that it holds.
  friend void Decode(const SelfAttention& layer, const Pass& pass, const detail::DecodingStep& step,
                     detail::KeyValueCache& cache, AnyConstView x, AnyView y, AnyConstView residual,
                     SharedKeyValues* shared) {
    const Frame frame(pass, x.rows());
    const detail::Qkv fresh = layer.inputs_.Apply(pass, frame, x).ready;
    detail::KeysAndValues own;
    if (!layer.options().borrows_keys) own = ExtendCache(pass, step, cache, {fresh.k, fresh.v});
    const SharedKeyValues keys = layer.Exchange({own.k, own.v, cache.segments}, shared);
    AttentionOptions heads = layer.Heads(pass);
    heads.key_segments = keys.segments;
    const AnyView mixed = frame.Borrow(layer.inputs_.q_width(), {.dense = true});
    Attention(pass.ctx, fresh.q, keys.k, keys.v, mixed, heads);
    Projections(pass.ctx, layer.Gated(pass, frame, fresh.gate, mixed),
                {layer.output_.Into(pass, y, residual)});
  }

 private:
  const SelfAttentionOptions& options() const { return inputs_.options(); }

  void RequireLender(const SharedKeyValues* shared) const {
    if (options().borrows_keys && shared == nullptr)
      detail::Fail("SelfAttention: a layer that borrows its keys needs SharedKeyValues");
  }

  // Lends `own`, or borrows in their place.
  SharedKeyValues Exchange(const SharedKeyValues& own, SharedKeyValues* shared) const {
    RequireLender(shared);
    if (shared == nullptr) return own;
    if (!options().borrows_keys) *shared = {own.k, own.v, own.segments, shared->dk, shared->dv};
    return *shared;
  }

  // The mode tells whether a borrower has written it.
  void PassOnGradient(Context& ctx, AnyGradient& gathered, AnyView own) const {
    if (options().borrows_keys) {
      if (gathered.wanted()) gathered.mode = GradientMode::kAccumulate;
    } else if (gathered.mode == GradientMode::kAccumulate) {
      Add(ctx, own, gathered.view, own);
    }
  }

  AnyView Gated(const Pass& pass, const Frame& frame, AnyView gate, AnyView mixed) const {
    if (!options().gated_output) return mixed;
    const AnyView gated = frame.Borrow(mixed.cols(), {.dense = true});
    GatedActivate(pass.ctx, Activation::kSigmoid, gate, inputs_.RowPerHead(mixed),
                  inputs_.RowPerHead(gated));
    return gated;
  }

  LayerIdentity identity() const {
    return {.name = "SelfAttention", .key = output_.identity().key, .needs_input = needs_input()};
  }

  AttentionOptions Heads(const Pass& pass) const {
    return {.heads = options().heads,
            .causal = options().causal,
            .scale = options().scale,
            .window = options().window,
            .softcap = options().softcap,
            .dropout = dropout_.mask(pass.dropout),
            .segments = pass.segments};
  }

  static SelfAttentionOptions Checked(SelfAttentionOptions options) {
    detail::Require(options.head_size > 0 && options.kv_heads > 0 && options.heads > 0 &&
                        options.heads % options.kv_heads == 0,
                    "SelfAttention: head_size must be positive, and heads a multiple of kv_heads");
    detail::Require(!options.fused_qkv || !options.qk_norms,
                    "SelfAttention: fused_qkv and qk_norms do not combine");
    detail::Require(
        options.qk_norms || !(options.gated_output || options.value_norm || options.borrows_keys),
        "SelfAttention: gated_output, value_norm and borrows_keys need qk_norms");
    detail::Require(options.value_norm || !options.values_from_keys,
                    "SelfAttention: values_from_keys needs value_norm");
    if (options.rope) options.rope->head_size = options.head_size;
    return options;
  }

  detail::AttentionInputs inputs_;
  Linear output_;
  DropoutSite dropout_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_SELF_ATTENTION_H_
