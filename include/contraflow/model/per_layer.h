// Gemma 4's per-layer embeddings. Each token has a short vector for each layer:
//   vectors = (norm(projection(x) / sqrt(hidden)) + sqrt(size) table[token]) / sqrt(2)
// and a third branch of each block brings that layer's vector into the stream:
//   y = x + norm(projection(f(gate(x)) * vector))

#ifndef CONTRAFLOW_MODEL_PER_LAYER_H_
#define CONTRAFLOW_MODEL_PER_LAYER_H_

#include <cmath>
#include <cstddef>
#include <numbers>
#include <span>
#include <string>
#include <string_view>

#include "contraflow/layers/linear.h"
#include "contraflow/layers/norm.h"
#include "contraflow/model/architecture.h"
#include "contraflow/ops/activation.h"
#include "contraflow/ops/embedding.h"

namespace contraflow::detail {

inline constexpr std::string_view kPerLayerTableName = "embed_tokens_per_layer.weight";

inline LinearOptions PerLayerLinear(const Config& c, size_t in, size_t out,
                                    const LoraOptions& lora) {
  return {.in = in, .out = out, .deviation = c.initial_deviation, .lora = OnlyWhereNamed(lora)};
}

class PerLayerEmbedder {
 public:
  struct Saved {
    Linear::Saved projection = {};
    Norm::Saved norm = {};
    AnyView vectors = {};  // [tokens, layers * size]
  };

  PerLayerEmbedder(Parameters& parameters, const Config& c, const LoraOptions& lora)
      : size_(c.per_layer_size),
        table_(&parameters.Add({std::string(kPerLayerTableName),
                                c.vocabulary,
                                c.layers * size_,
                                {.deviation = c.initial_deviation}})),
        lookup_{.scale = std::sqrt(static_cast<float>(size_)), .padding_token = c.padding_token},
        projection_(parameters, "per_layer_model_projection",
                    PerLayerLinear(c, c.hidden, table_->cols(), lora)),
        projection_scale_(1 / std::sqrt(static_cast<float>(c.hidden))),
        norm_(parameters, "per_layer_projection_norm", size_,
              {.kind = c.norm, .epsilon = c.norm_epsilon}) {}

  // The columns of `vectors`, or of their gradient, that belong to a layer.
  AnyView OfLayer(AnyView all, size_t layer) const { return all.Columns(layer * size_, size_); }

  Saved Apply(const Pass& pass, std::span<const Token> tokens, AnyConstView x) const {
    const ProfileStage stage(pass.ctx, "embedding");
    const Frame frame(pass, x.rows());
    const AnyView projected = frame.Keep(table_->cols(), kDenseF32);
    const AnyView looked_up = frame.BorrowF32(table_->cols());
    Saved s = {.vectors = frame.Keep(table_->cols(), kDenseF32)};
    s.projection = projection_.Apply(pass, x, projected);
    Scale(pass.ctx, projection_scale_, projected, projected);
    s.norm = norm_.Apply(pass, projected.WithColumns(size_), s.vectors.WithColumns(size_));
    Embedding(pass.ctx, table_->weights(), tokens, looked_up, lookup_);
    ParameterAccess::Evict(*table_, 0, table_->rows());
    Add(pass.ctx, s.vectors, looked_up, s.vectors);
    Scale(pass.ctx, kSumScale, s.vectors, s.vectors);
    return s;
  }

  // False if a weight was unfrozen since.
  bool Covers(const Saved& s) const { return s.projection.call.Covers(projection_.identity()); }

  AnyView BorrowGradient(const Frame& frame) const {
    return frame.Borrow(table_->cols(), kDenseF32);
  }

  // Works on `d` in place.
  void ApplyVJP(const Pass& pass, std::span<const Token> tokens, const Saved& s, AnyView d,
                AnyGradient dx) const {
    const ProfileStage stage(pass.ctx, "embedding");
    ScaleVJP(pass.ctx, kSumScale, d, Overwrite(d));
    EmbeddingVJP(pass.ctx, tokens, d, GradientOf(pass, table_), lookup_);
    norm_.ApplyVJP(pass, s.norm, d.WithColumns(size_), Overwrite(d.WithColumns(size_)));
    ScaleVJP(pass.ctx, projection_scale_, d, Overwrite(d));
    projection_.ApplyVJP(pass, s.projection, d, dx);
  }

 private:
  static constexpr FrameOptions kDenseF32 = {.type = ElementType::kF32, .dense = true};
  static constexpr float kSumScale = 1 / std::numbers::sqrt2_v<float>;

  size_t size_;
  Parameter* table_;
  EmbeddingOptions lookup_;
  Linear projection_;
  float projection_scale_;
  Norm norm_;
};

class PerLayerBranch {
 public:
  struct Saved {
    Linear::Saved gate = {}, projection = {};
    Norm::Saved norm = {};
    AnyConstView gates = {}, vector = {};
  };

  PerLayerBranch(Parameters& parameters, const std::string& prefix, const Config& c,
                 const LoraOptions& lora)
      : activation_(c.activation),
        gate_(parameters, prefix + "per_layer_input_gate",
              PerLayerLinear(c, c.hidden, c.per_layer_size, lora)),
        projection_(parameters, prefix + "per_layer_projection",
                    PerLayerLinear(c, c.per_layer_size, c.hidden, lora)),
        norm_(parameters, prefix + "post_per_layer_input_norm", c.hidden,
              {.kind = c.norm, .epsilon = c.norm_epsilon}) {}

  Saved Apply(const Pass& pass, AnyConstView x, AnyConstView vector, AnyView y) const {
    const ProfileStage stage(pass.ctx, "per-layer input");
    const Frame frame(pass, x.rows());
    const AnyView gates = frame.Keep(gate_.out()), gated = frame.Keep(gate_.out());
    const AnyView projected = frame.Keep(x.cols());
    Saved s = {.gate = gate_.Apply(pass, x, gates), .gates = gates, .vector = vector};
    GatedActivate(pass.ctx, activation_, gates, vector, gated);
    s.projection = projection_.Apply(pass, gated, projected);
    s.norm = norm_.Apply(pass, projected, y);
    Add(pass.ctx, x, y, y);
    return s;
  }

  // False if a weight was unfrozen since.
  bool Covers(const Saved& s) const {
    return s.gate.call.Covers(gate_.identity()) && s.projection.call.Covers(projection_.identity());
  }

  // `d` comes in as the gradient of y, and becomes that of x.
  void ApplyVJP(const Pass& pass, const Saved& s, AnyView d, AnyGradient dvector) const {
    const ProfileStage stage(pass.ctx, "per-layer input");
    const Frame frame(pass, d.rows());
    const AnyView dprojected = frame.Borrow(d.cols()), dgated = frame.Borrow(gate_.out());
    norm_.ApplyVJP(pass, s.norm, d, Overwrite(dprojected));
    projection_.ApplyVJP(pass, s.projection, dprojected, Overwrite(dgated));
    GatedActivateVJP(pass.ctx, activation_, s.gates, s.vector, dgated, Overwrite(dgated), dvector);
    gate_.ApplyVJP(pass, s.gate, dgated, Accumulate(d));
  }

 private:
  Activation activation_;
  Linear gate_, projection_;
  Norm norm_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_PER_LAYER_H_
