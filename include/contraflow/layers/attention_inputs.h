// From self-attention's input to its queries, keys and values: projections, norms and rotation.

#ifndef CONTRAFLOW_LAYERS_ATTENTION_INPUTS_H_
#define CONTRAFLOW_LAYERS_ATTENTION_INPUTS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/layers/linear.h"
#include "contraflow/layers/norm.h"
#include "contraflow/layers/self_attention_options.h"
#include "contraflow/ops/rope.h"

namespace contraflow::detail {

struct Qkv {
  AnyView q = {}, k = {}, v = {};
  AnyView gate = {};                      // a row for each head
  std::array<AnyView, 3> projected = {};  // of each linear layer
};

struct SavedAttentionInputs {
  std::array<Projection, 3> projections = {};
  Norm::Saved q_norm = {}, k_norm = {};
  AnyView raw_v = {};
  Qkv ready = {};
};

class AttentionInputs {
 public:
  using Saved = SavedAttentionInputs;

  AttentionInputs(Parameters& parameters, const std::string& name,
                  const SelfAttentionOptions& options)
      : options_(options), no_gain_(options.value_norm ? options.head_size : 0) {
    const auto add = [&](const char* suffix, size_t out) {
      linears_.emplace_back(parameters, name + suffix,
                            LinearOptions{.in = options.hidden,
                                          .out = out,
                                          .bias = options.qkv_bias,
                                          .deviation = options.deviation,
                                          .lora = options.lora});
    };
    if (options.fused_qkv) {
      add(".qkv_proj", q_width() + 2 * kv_width());
      return;
    }
    add(".q_proj", q_width() * (options.gated_output ? 2 : 1));
    if (has_keys()) add(".k_proj", kv_width());
    if (has_keys() && !options.values_from_keys) add(".v_proj", kv_width());
  }

  // Apart, since checkpoints list the norms after the output's projection.
  void AddNorms(Parameters& parameters, const std::string& name) {
    if (!options_.qk_norms) return;
    q_norm_.emplace(parameters, name + ".q_norm", options_.head_size, *options_.qk_norms);
    if (has_keys())
      k_norm_.emplace(parameters, name + ".k_norm", options_.head_size, *options_.qk_norms);
  }

  const SelfAttentionOptions& options() const { return options_; }
  size_t q_width() const { return options_.heads * options_.head_size; }
  AnyView RowPerHead(AnyView heads) const { return heads.WithColumns(options_.head_size); }
  bool needs_input() const { return std::ranges::any_of(linears_, &Linear::needs_input); }

  void VisitProjections(const auto& visit) const {
    for (const Linear& linear : linears_) linear.VisitParameters(visit);
  }
  void VisitNorms(const auto& visit) const {
    if (q_norm_) q_norm_->VisitParameters(visit);
    if (k_norm_) k_norm_->VisitParameters(visit);
  }

  Saved Apply(const Pass& pass, const Frame& frame, AnyConstView x) const {
    const Qkv raw = Allocate(frame, /*kept=*/true);
    Saved s = {.raw_v = options_.values_from_keys ? raw.k : raw.v, .ready = raw};
    for (size_t i = 0; i < linears_.size(); ++i)
      s.projections[i] = linears_[i].Into(pass, raw.projected[i]);
    Projections(pass.ctx, x, std::span(s.projections).first(linears_.size()));

    if (q_norm_) {
      s.ready.q = frame.Keep(q_width(), {.dense = true});
      s.q_norm = q_norm_->Apply(pass, ProjectedQueries(raw), RowPerHead(s.ready.q));
    }
    Turn(pass, s.ready.q, /*backwards=*/false);
    if (!has_keys()) return s;
    if (k_norm_) {
      s.ready.k = frame.Keep(kv_width(), {.dense = true});
      s.k_norm = k_norm_->Apply(pass, RowPerHead(raw.k), RowPerHead(s.ready.k));
    }
    Turn(pass, s.ready.k, /*backwards=*/false);
    if (options_.value_norm) {
      s.ready.v = frame.Keep(kv_width(), {.dense = true});
      RMSNorm(pass.ctx, AsRow(std::span(no_gain_)), RowPerHead(s.raw_v), RowPerHead(s.ready.v),
              ValueNorm());
    }
    return s;
  }

  // For ApplyVJP, once the caller has filled q, k, v and the gate.
  Qkv BorrowGradients(const Frame& frame) const {
    Qkv d = Allocate(frame, /*kept=*/false);
    if (options_.gated_output) d.q = frame.Borrow(q_width(), {.dense = true});
    if (options_.values_from_keys) d.v = frame.Borrow(kv_width(), {.dense = true});
    return d;
  }

  // Works on `d` in place.
  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView x, const Qkv& d,
                AnyGradient dx) const {
    if (has_keys()) Turn(pass, d.k, /*backwards=*/true);
    if (k_norm_) k_norm_->ApplyVJP(pass, s.k_norm, RowPerHead(d.k), Overwrite(RowPerHead(d.k)));
    if (has_keys() && options_.value_norm) {
      const AnyGradient draw_v =
          options_.values_from_keys ? Accumulate(RowPerHead(d.k)) : Overwrite(RowPerHead(d.v));
      RMSNormVJP(pass.ctx, AsRow(std::span(no_gain_)), RowPerHead(s.raw_v), RowPerHead(d.v), kSkip,
                 draw_v, ValueNorm());
    }
    Turn(pass, d.q, /*backwards=*/true);
    if (q_norm_) q_norm_->ApplyVJP(pass, s.q_norm, RowPerHead(d.q), Overwrite(ProjectedQueries(d)));

    std::array<ProjectionVJP, 3> projections;
    for (size_t i = 0; i < linears_.size(); ++i)
      projections[i] = linears_[i].From(pass, s.projections[i], d.projected[i]);
    ProjectionsVJP(pass.ctx, x, std::span(projections).first(linears_.size()), dx);
  }

 private:
  bool has_keys() const { return !options_.borrows_keys; }
  size_t kv_width() const { return options_.kv_heads * options_.head_size; }
  RMSNormOptions ValueNorm() const {
    return {.epsilon = options_.qk_norms.value_or(NormOptions()).epsilon, .unit_offset = true};
  }

  // A row for each head, without its gate.
  AnyView ProjectedQueries(const Qkv& all) const {
    const size_t size = options_.head_size;
    return all.projected[0].WithColumns(options_.gated_output ? 2 * size : size).Columns(0, size);
  }

  Qkv Allocate(const Frame& frame, bool kept) const {
    Qkv all;
    for (size_t i = 0; i < linears_.size(); ++i) {
      const FrameOptions normed = {.dense = i < 2 ? q_norm_.has_value() : options_.value_norm};
      const size_t cols = linears_[i].out();
      all.projected[i] = kept ? frame.Keep(cols, normed) : frame.Borrow(cols, normed);
    }
    const AnyView first = all.projected[0];
    const size_t size = options_.head_size;
    all.q = first.Columns(0, q_width());
    all.k = options_.fused_qkv ? first.Columns(q_width(), kv_width()) : all.projected[1];
    all.v =
        options_.fused_qkv ? first.Columns(q_width() + kv_width(), kv_width()) : all.projected[2];
    if (options_.gated_output) all.gate = first.WithColumns(2 * size).Columns(size, size);
    return all;
  }

  // In place.
  void Turn(const Pass& pass, AnyView heads, bool backwards) const {
    if (!options_.rope) return;
    const RopeOptions& usual = *options_.rope;
    const auto turn = [&](std::span<const int32_t> positions, AnyView x, const RopeOptions& rope) {
      if (backwards) return RopeVJP(pass.ctx, positions, x, Overwrite(x), rope);
      Rope(pass.ctx, positions, x, x, rope);
    };
    const std::span<const int32_t> positions = pass.positions;
    if (!options_.long_rope) return turn(positions, heads, usual);

    CheckCount("SelfAttention", "positions", positions.size(), {"x", heads});
    RopeOptions stretched = usual;
    stretched.frequencies = *options_.long_rope;
    const Segment all = {0, heads.rows()};
    const std::span<const Segment> sequences = pass.segments;
    for (const Segment& rows : sequences.empty() ? std::span(&all, 1) : sequences) {
      const std::span own = positions.subspan(rows.begin, rows.length);
      const bool is_long = !own.empty() && std::cmp_greater_equal(own.back(), options_.long_from);
      turn(own, heads.Rows(rows.begin, rows.length), is_long ? stretched : usual);
    }
  }

  SelfAttentionOptions options_;
  std::vector<Linear> linears_;
  std::optional<Norm> q_norm_, k_norm_;
  std::vector<float> no_gain_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_ATTENTION_INPUTS_H_
