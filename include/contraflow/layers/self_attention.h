// Self-attention with its projections: Q, K and V, their norms and rotation, the heads, the output.

#ifndef CONTRAFLOW_LAYERS_SELF_ATTENTION_H_
#define CONTRAFLOW_LAYERS_SELF_ATTENTION_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/linear.h"
#include "contraflow/layers/norm.h"
#include "contraflow/ops/attention.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/rope.h"

namespace contraflow {

struct SelfAttentionOptions {
  size_t hidden = 0;
  size_t heads = 1;
  size_t kv_heads = 1;  // does not follow `heads`; make them equal for multi-head attention
  size_t head_size = 0;
  // As in AttentionOptions.
  bool causal = true;
  float scale = 0;
  size_t window = 0;
  float softcap = 0;

  std::optional<RopeOptions> rope = {};      // its head size is filled in
  std::optional<NormOptions> qk_norms = {};  // over each head, before the rotation
  bool fused_qkv = false;                    // one projection instead of three
  bool qkv_bias = false;
  bool output_bias = false;
  float attention_dropout = 0;
  float output_dropout = 0;
  float deviation = 0.02f;
  float output_deviation = 0.02f;
  LoraOptions lora = {};  // unlike in a Model, the base weights are trained until frozen
};

// GPT's causal self-attention, for a model of `layers` layers.
inline SelfAttentionOptions GptAttentionOptions(size_t hidden, size_t heads, size_t layers,
                                                float dropout = 0) {
  detail::Require(heads > 0 && hidden % heads == 0 && layers > 0, "GptAttentionOptions: ", hidden,
                  " columns are not ", heads, " whole heads, or there are no layers");
  return {.hidden = hidden,
          .heads = heads,
          .kv_heads = heads,
          .head_size = hidden / heads,
          .fused_qkv = true,
          .qkv_bias = true,
          .output_bias = true,
          .attention_dropout = dropout,
          .output_dropout = dropout,
          .output_deviation = 0.02f / std::sqrt(2 * static_cast<float>(layers))};
}

class SelfAttention {
 public:
  // Adds the linear layers `name`.q_proj, .k_proj and .v_proj (or .qkv_proj) and .o_proj, and the
  // norms .q_norm and .k_norm.
  SelfAttention(Parameters& parameters, const std::string& name,
                const SelfAttentionOptions& options)
      : options_(Checked(options)),
        inputs_(InputProjections(parameters, name)),
        output_(parameters, name + ".o_proj",
                {q_width(), options.hidden, options.output_bias, options.output_deviation,
                 options.output_dropout, options.lora}),
        dropout_(name, options.attention_dropout) {
    if (!options.qk_norms) return;
    q_norm_.emplace(parameters, name + ".q_norm", options.head_size, *options.qk_norms);
    k_norm_.emplace(parameters, name + ".k_norm", options.head_size, *options.qk_norms);
  }

  bool needs_input() const {
    return std::any_of(inputs_.begin(), inputs_.end(),
                       [](const Linear& linear) { return linear.needs_input(); });
  }

  // Adds `residual` to the result, if it is given.
  void Forward(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) {
    open_ = {};
    const detail::Frame frame(pass, x.rows());
    Project(pass, frame, WithoutPadding(pass, frame, x));
    mixed_ = frame.Keep(q_width());
    log_sum_exp_ = frame.KeepF32(options_.heads);
    Attention(pass.ctx, saved_.q, saved_.k, saved_.v, mixed_, log_sum_exp_, Heads(pass));
    output_.Forward(pass, mixed_, y, residual);
    open_ = {pass, x, y, needs_input()};
  }

  void Backward(const Pass& pass, AnyConstView dy, AnyGradient dx) {
    open_.Close(pass, "SelfAttention::Backward", dy, dx, needs_input());
    const detail::Frame frame(pass, mixed_.rows());
    const AnyView dmixed = frame.Borrow(q_width());
    output_.Backward(pass, WithoutPadding(pass, frame, dy), Overwrite(dmixed));
    const Qkv d =
        Allocate([&](size_t cols, detail::RowLayout layout) { return frame.Borrow(cols, layout); });
    AttentionVJP(pass.ctx, saved_.q, saved_.k, saved_.v, mixed_, log_sum_exp_, dmixed,
                 Overwrite(d.q), Overwrite(d.k), Overwrite(d.v), Heads(pass));
    ProjectVJP(pass, d, dx);
  }

  // Appends the new keys and values to the cache, and attends to all that it holds.
  friend void Decode(SelfAttention& layer, const Pass& pass, const detail::Decoding& step,
                     AnyConstView x, AnyView y, AnyConstView residual) {
    const detail::Frame frame(pass, x.rows());
    layer.Project(pass, frame, x);
    const Qkv& fresh = layer.saved_;
    for (size_t s = 0; s < pass.segments.size(); ++s) {
      const Segment rows = pass.segments[s];
      const size_t at = step.keys[s].end() - rows.length;
      Copy(pass.ctx, fresh.k.Rows(rows.begin, rows.length), step.cache->keys.Rows(at, rows.length));
      Copy(pass.ctx, fresh.v.Rows(rows.begin, rows.length),
           step.cache->values.Rows(at, rows.length));
    }
    AttentionOptions heads = layer.Heads(pass);
    heads.key_segments = step.keys;
    const AnyView mixed = frame.Borrow(layer.q_width());
    Attention(pass.ctx, fresh.q, step.cache->keys, step.cache->values, mixed, heads);
    layer.output_.Forward(pass, mixed, y, residual);
  }

 private:
  struct Qkv {
    AnyView q, k, v;
    AnyView fused;  // all three, if they come from one projection
  };

  size_t q_width() const { return options_.heads * options_.head_size; }
  size_t kv_width() const { return options_.kv_heads * options_.head_size; }
  AnyView RowPerHead(AnyView heads) const { return heads.WithColumns(options_.head_size); }

  void Project(const Pass& pass, const detail::Frame& frame, AnyConstView x) {
    saved_ =
        Allocate([&](size_t cols, detail::RowLayout layout) { return frame.Keep(cols, layout); });
    if (options_.fused_qkv) {
      inputs_[0].Forward(pass, x, saved_.fused);
    } else {
      detail::Projections::Forward(
          pass, x, {{inputs_[0], saved_.q}, {inputs_[1], saved_.k}, {inputs_[2], saved_.v}});
    }
    const auto prepare = [&](std::optional<Norm>& norm, AnyView& heads) {
      if (norm) {
        const AnyView raw =
            std::exchange(heads, frame.Keep(heads.cols(), detail::RowLayout::kDense));
        norm->Forward(pass, RowPerHead(raw), RowPerHead(heads));
      }
      if (options_.rope) Rope(pass.ctx, pass.positions, heads, heads, *options_.rope);
    };
    prepare(q_norm_, saved_.q);
    prepare(k_norm_, saved_.k);
  }

  void ProjectVJP(const Pass& pass, const Qkv& d, AnyGradient dx) {
    const auto prepare_vjp = [&](std::optional<Norm>& norm, AnyView dheads) {
      if (options_.rope)
        RopeVJP(pass.ctx, pass.positions, dheads, Overwrite(dheads), *options_.rope);
      if (norm) norm->Backward(pass, RowPerHead(dheads), Overwrite(RowPerHead(dheads)));
    };
    prepare_vjp(k_norm_, d.k);
    prepare_vjp(q_norm_, d.q);
    if (options_.fused_qkv) return inputs_[0].Backward(pass, d.fused, dx);
    detail::Projections::Backward(pass, {{inputs_[0], d.q}, {inputs_[1], d.k}, {inputs_[2], d.v}},
                                  dx);
  }

  template <class Allocator>
  Qkv Allocate(const Allocator& matrix) const {
    using detail::RowLayout;
    if (options_.fused_qkv) {
      const AnyView all = matrix(q_width() + 2 * kv_width(), RowLayout::kPadded);
      return {all.Columns(0, q_width()), all.Columns(q_width(), kv_width()),
              all.Columns(q_width() + kv_width(), kv_width()), all};
    }
    const RowLayout layout = options_.qk_norms ? RowLayout::kDense : RowLayout::kPadded;
    return {matrix(q_width(), layout),
            matrix(kv_width(), layout),
            matrix(kv_width(), RowLayout::kPadded),
            {}};
  }

  AttentionOptions Heads(const Pass& pass) const {
    return {options_.heads,   options_.causal,     options_.scale, options_.window,
            options_.softcap, dropout_.mask(pass), pass.segments};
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
      return Linear(
          parameters, name + suffix,
          {options_.hidden, out, options_.qkv_bias, options_.deviation, 0, options_.lora});
    };
    if (options_.fused_qkv) return {linear(".qkv_proj", q_width() + 2 * kv_width())};
    return {linear(".q_proj", q_width()), linear(".k_proj", kv_width()),
            linear(".v_proj", kv_width())};
  }

  SelfAttentionOptions options_;
  std::vector<Linear> inputs_;
  Linear output_;
  std::optional<Norm> q_norm_, k_norm_;
  detail::DropoutSite dropout_;
  detail::OpenForward open_;
  Qkv saved_;
  AnyView mixed_, log_sum_exp_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_SELF_ATTENTION_H_
