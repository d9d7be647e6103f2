// Self-attention with its projections: Q, K and V, their norms and rotation, the heads, the output.

#ifndef CONTRAFLOW_LAYERS_SELF_ATTENTION_H_
#define CONTRAFLOW_LAYERS_SELF_ATTENTION_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/linear.h"
#include "contraflow/layers/norm.h"
#include "contraflow/layers/self_attention_options.h"
#include "contraflow/ops/attention.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/rope.h"

namespace contraflow {
namespace detail {

struct Qkv {
  AnyView q = {}, k = {}, v = {};
  AnyView fused = {};  // all three, if they come from one projection
};

struct SavedSelfAttention {
  SavedCall call;
  AnyConstView x;
  Projection qkv_proj = {}, q_proj = {}, k_proj = {}, v_proj = {}, o_proj = {};
  Norm::Saved q_norm = {}, k_norm = {};
  AnyView q = {}, k = {}, v = {};  // after the norms and the rotation
  AnyView mixed = {}, log_sum_exp = {};
};

}  // namespace detail

class SelfAttention : public detail::RemembersForward<SelfAttention, detail::SavedSelfAttention> {
 public:
  using Saved = detail::SavedSelfAttention;

  // Adds the linear layers `name`.q_proj, .k_proj and .v_proj (or .qkv_proj) and .o_proj, and the
  // norms .q_norm and .k_norm.
  SelfAttention(Parameters& parameters, const std::string& name,
                const SelfAttentionOptions& options)
      : options_(Checked(options)),
        inputs_(InputProjections(parameters, name)),
        output_(parameters, name + ".o_proj",
                {.in = q_width(),
                 .out = options.hidden,
                 .bias = options.output_bias,
                 .deviation = options.output_deviation,
                 .dropout = options.output_dropout,
                 .lora = options.lora}),
        dropout_(name, options.attention_dropout) {
    if (!options.qk_norms) return;
    q_norm_.emplace(parameters, name + ".q_norm", options.head_size, *options.qk_norms);
    k_norm_.emplace(parameters, name + ".k_norm", options.head_size, *options.qk_norms);
  }

  bool needs_input() const { return std::ranges::any_of(inputs_, &Linear::needs_input); }

  void VisitParameters(const auto& visit) const {
    for (const Linear& input : inputs_) input.VisitParameters(visit);
    output_.VisitParameters(visit);
    if (q_norm_) q_norm_->VisitParameters(visit);
    if (k_norm_) k_norm_->VisitParameters(visit);
  }

  // Adds `residual` to the result, if it is given.
  Saved Apply(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) const {
    const Frame frame(pass, x.rows());
    Saved s = {{identity(), pass, x, y}, frame.WithoutPadding(x)};
    ProjectInput(pass, frame, s);
    s.mixed = frame.Keep(q_width());
    s.log_sum_exp = frame.KeepF32(options_.heads);
    Attention(pass.ctx, s.q, s.k, s.v, s.mixed, s.log_sum_exp, Heads(pass));
    s.o_proj = output_.Into(pass, y, residual);
    Projections(pass.ctx, s.mixed, {s.o_proj});
    return s;
  }

  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx) const {
    s.call.Check(identity(), pass, dy, dx);
    const Frame frame(pass, s.x.rows());
    const AnyView dmixed = frame.Borrow(q_width());
    const detail::Qkv d = Allocate(frame, /*kept=*/false);
    ProjectionsVJP(pass.ctx, s.mixed, {output_.From(pass, s.o_proj, frame.WithoutPadding(dy))},
                   Overwrite(dmixed));
    AttentionVJP(pass.ctx, s.q, s.k, s.v, s.mixed, s.log_sum_exp, dmixed, Overwrite(d.q),
                 Overwrite(d.k), Overwrite(d.v), Heads(pass));
    ProjectInputVJP(pass, s, d, dx);
  }

  // Appends the new keys and values to the cache, and attends to all that it holds.
  friend void Decode(const SelfAttention& layer, const Pass& pass, const detail::DecodingStep& step,
                     detail::KeyValueCache& cache, AnyConstView x, AnyView y,
                     AnyConstView residual) {
    const Frame frame(pass, x.rows());
    Saved fresh = {{}, x};
    layer.ProjectInput(pass, frame, fresh);
    for (size_t s = 0; s < pass.segments.size(); ++s) {
      const Segment rows = pass.segments[s];
      const size_t at = step.keys[s].end() - rows.length;
      Copy(pass.ctx, fresh.k.Rows(rows.begin, rows.length), cache.keys.Rows(at, rows.length));
      Copy(pass.ctx, fresh.v.Rows(rows.begin, rows.length), cache.values.Rows(at, rows.length));
    }
    AttentionOptions heads = layer.Heads(pass);
    heads.key_segments = step.keys;
    const AnyView mixed = frame.Borrow(layer.q_width());
    Attention(pass.ctx, fresh.q, cache.keys, cache.values, mixed, heads);
    Projections(pass.ctx, mixed, {layer.output_.Into(pass, y, residual)});
  }

 private:
  // From s.x to s.q, s.k and s.v.
  void ProjectInput(const Pass& pass, const Frame& frame, Saved& s) const {
    Context& ctx = pass.ctx;
    const detail::Qkv raw = Allocate(frame, /*kept=*/true);
    if (options_.fused_qkv) {
      s.qkv_proj = inputs_[0].Into(pass, raw.fused);
      Projections(ctx, s.x, {s.qkv_proj});
    } else {
      s.q_proj = inputs_[0].Into(pass, raw.q);
      s.k_proj = inputs_[1].Into(pass, raw.k);
      s.v_proj = inputs_[2].Into(pass, raw.v);
      Projections(ctx, s.x, {s.q_proj, s.k_proj, s.v_proj});
    }
    s.q = q_norm_ ? frame.Keep(q_width(), {.dense = true}) : raw.q;
    s.k = k_norm_ ? frame.Keep(kv_width(), {.dense = true}) : raw.k;
    s.v = raw.v;
    if (q_norm_) s.q_norm = q_norm_->Apply(pass, RowPerHead(raw.q), RowPerHead(s.q));
    if (options_.rope) Rope(ctx, pass.positions, s.q, s.q, *options_.rope);
    if (k_norm_) s.k_norm = k_norm_->Apply(pass, RowPerHead(raw.k), RowPerHead(s.k));
    if (options_.rope) Rope(ctx, pass.positions, s.k, s.k, *options_.rope);
  }

  // Works on `d` in place.
  void ProjectInputVJP(const Pass& pass, const Saved& s, const detail::Qkv& d,
                       AnyGradient dx) const {
    Context& ctx = pass.ctx;
    if (options_.rope) RopeVJP(ctx, pass.positions, d.k, Overwrite(d.k), *options_.rope);
    if (k_norm_) k_norm_->ApplyVJP(pass, s.k_norm, RowPerHead(d.k), Overwrite(RowPerHead(d.k)));
    if (options_.rope) RopeVJP(ctx, pass.positions, d.q, Overwrite(d.q), *options_.rope);
    if (q_norm_) q_norm_->ApplyVJP(pass, s.q_norm, RowPerHead(d.q), Overwrite(RowPerHead(d.q)));
    if (options_.fused_qkv) {
      ProjectionsVJP(ctx, s.x, {inputs_[0].From(pass, s.qkv_proj, d.fused)}, dx);
    } else {
      ProjectionsVJP(ctx, s.x,
                     {inputs_[0].From(pass, s.q_proj, d.q), inputs_[1].From(pass, s.k_proj, d.k),
                      inputs_[2].From(pass, s.v_proj, d.v)},
                     dx);
    }
  }

  LayerIdentity identity() const {
    return {.name = "SelfAttention", .key = output_.identity().key, .needs_input = needs_input()};
  }

  size_t q_width() const { return options_.heads * options_.head_size; }
  size_t kv_width() const { return options_.kv_heads * options_.head_size; }
  AnyView RowPerHead(AnyView heads) const { return heads.WithColumns(options_.head_size); }

  detail::Qkv Allocate(const Frame& frame, bool kept) const {
    const auto take = [&](size_t cols, const FrameOptions& options) {
      return kept ? frame.Keep(cols, options) : frame.Borrow(cols, options);
    };
    if (options_.fused_qkv) {
      const AnyView all = take(q_width() + 2 * kv_width(), {});
      return {.q = all.Columns(0, q_width()),
              .k = all.Columns(q_width(), kv_width()),
              .v = all.Columns(q_width() + kv_width(), kv_width()),
              .fused = all};
    }
    const FrameOptions normed = {.dense = options_.qk_norms.has_value()};
    return {.q = take(q_width(), normed), .k = take(kv_width(), normed), .v = take(kv_width(), {})};
  }

  AttentionOptions Heads(const Pass& pass) const {
    return {.heads = options_.heads,
            .causal = options_.causal,
            .scale = options_.scale,
            .window = options_.window,
            .softcap = options_.softcap,
            .dropout = dropout_.mask(pass.dropout),
            .segments = pass.segments};
  }

  static SelfAttentionOptions Checked(SelfAttentionOptions options) {
    detail::Require(options.head_size > 0 && options.kv_heads > 0 && options.heads > 0 &&
                        options.heads % options.kv_heads == 0,
                    "SelfAttention: head_size must be positive, and heads a multiple of kv_heads");
    detail::Require(!options.fused_qkv || !options.qk_norms,
                    "SelfAttention: fused_qkv and qk_norms do not combine");
    if (options.rope) options.rope->head_size = options.head_size;
    return options;
  }

  std::vector<Linear> InputProjections(Parameters& parameters, const std::string& name) const {
    const auto linear = [&](const char* suffix, size_t out) {
      return Linear(parameters, name + suffix,
                    {.in = options_.hidden,
                     .out = out,
                     .bias = options_.qkv_bias,
                     .deviation = options_.deviation,
                     .lora = options_.lora});
    };
    if (options_.fused_qkv) return {linear(".qkv_proj", q_width() + 2 * kv_width())};
    return {linear(".q_proj", q_width()), linear(".k_proj", kv_width()),
            linear(".v_proj", kv_width())};
  }

  SelfAttentionOptions options_;
  std::vector<Linear> inputs_;
  Linear output_;
  std::optional<Norm> q_norm_, k_norm_;
  DropoutSite dropout_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_SELF_ATTENTION_H_
