// The two ends of the model: from tokens to the residual stream, and from there to the head.

#ifndef CONTRAFLOW_MODEL_ENDS_H_
#define CONTRAFLOW_MODEL_ENDS_H_

#include <cmath>
#include <optional>
#include <span>
#include <string>

#include "contraflow/layers/adapter.h"
#include "contraflow/layers/dropout_site.h"
#include "contraflow/layers/linear.h"
#include "contraflow/layers/norm.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/model/config.h"
#include "contraflow/model/options.h"
#include "contraflow/ops/dropout.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/embedding.h"
#include "contraflow/ops/head.h"
#include "contraflow/ops/segment_pooling.h"

namespace contraflow::detail {

inline Norm StreamNorm(Parameters& parameters, const Config& c, const std::string& name) {
  return {parameters, name, c.hidden, {.kind = c.norm, .epsilon = c.norm_epsilon}};
}

class Embedder {
 public:
  Embedder(Parameters& parameters, const Config& c)
      : table_(&parameters.Add(
            {"embed_tokens.weight", c.vocabulary, c.hidden, {.deviation = c.initial_deviation}})),
        positions_(c.learned_positions ? &parameters.Add({"embed_positions.weight",
                                                          c.max_positions,
                                                          c.hidden,
                                                          {.deviation = c.initial_deviation}})
                                       : nullptr),
        lookup_{.scale = ScaleOf(c) * c.embedding_multiplier, .padding_token = c.padding_token},
        dropout_("embed_tokens", c.embedding_dropout) {
    if (c.token_types != 0)
      types_ = &parameters.Add(
          {"embed_types.weight", c.token_types, c.hidden, {.deviation = c.initial_deviation}});
    if (c.norms_last) norm_ = StreamNorm(parameters, c, "embed_norm");
  }

  Parameter& table() const { return *table_; }

  // `given` embeddings, if any, take the place of the lookup.
  Norm::Saved Apply(const Pass& pass, std::span<const Token> tokens, const AnyConstView* given,
                    AnyView x) const {
    const ProfileStage stage(pass.ctx, "embedding");
    const Frame frame(pass, x.rows());
    const AnyView sum = norm_ ? frame.KeepF32(x.cols()) : x;
    if (given == nullptr) {
      Embedding(pass.ctx, table_->weights(), tokens, sum, lookup_);
    } else {
      Copy(pass.ctx, *given, sum);
    }
    if (positions_ != nullptr) AddPositions(pass.ctx, positions_->weights(), pass.positions, sum);
    if (types_ != nullptr) {
      const AnyView types = frame.BorrowF32(x.cols());
      BroadcastRows(pass.ctx, {}, ValueOf(types_).Rows(0, 1), types);
      Add(pass.ctx, sum, types, sum);
    }
    const Norm::Saved saved = norm_ ? norm_->Apply(pass, sum, x) : Norm::Saved();
    const DropoutMask mask = dropout_.mask(pass.dropout);
    if (mask.rate != 0) Dropout(pass.ctx, mask, x, x);
    return saved;
  }

  // Works on `d` in place.
  void ApplyVJP(const Pass& pass, std::span<const Token> tokens, bool looked_up,
                const Norm::Saved& saved, AnyView d, AnyGradient dembeddings) const {
    const ProfileStage stage(pass.ctx, "embedding");
    const DropoutMask mask = dropout_.mask(pass.dropout);
    if (mask.rate != 0) DropoutVJP(pass.ctx, mask, d, Overwrite(d));
    if (norm_) norm_->ApplyVJP(pass, saved, d, Overwrite(d));
    if (types_ != nullptr) {
      const Frame one_row(pass, 1);
      const AnyView dtype = one_row.BorrowF32(d.cols());
      BroadcastRowsVJP(pass.ctx, {}, d, Overwrite(dtype));
      EmbeddingVJP(pass.ctx, kFirstType, dtype, GradientOf(pass, types_));
    }
    AddPositionsVJP(pass.ctx, pass.positions, d, GradientOf(pass, positions_));
    if (looked_up) EmbeddingVJP(pass.ctx, tokens, d, GradientOf(pass, table_), lookup_);
    CopyVJP(pass.ctx, d, dembeddings);
  }

 private:
  static float ScaleOf(const Config& c) {
    const float root = std::sqrt(static_cast<float>(c.hidden));
    if (c.embedding_scale == EmbeddingScale::kNone) return 1;
    return c.embedding_scale == EmbeddingScale::kSqrtHiddenInBf16 ? static_cast<float>(bf16(root))
                                                                  : root;
  }

  static constexpr Token kFirstType[] = {0};

  Parameter *table_, *positions_, *types_ = nullptr;
  std::optional<Norm> norm_;
  EmbeddingOptions lookup_;
  DropoutSite dropout_;
};

// From the stream after the last block to the hidden states.
class FinalNorm {
 public:
  FinalNorm(Parameters& parameters, const Config& c) : scale_(1 / c.logit_divisor) {
    if (!c.norms_last) norm_ = StreamNorm(parameters, c, "norm");
  }

  Norm::Saved Apply(const Pass& pass, AnyConstView x, AnyView hidden) const {
    const Norm::Saved saved = norm_ ? norm_->Apply(pass, x, hidden) : Norm::Saved();
    if (scales()) Scale(pass.ctx, scale_, norm_ ? AnyConstView(hidden) : x, hidden);
    return saved;
  }

  void ApplyVJP(const Pass& pass, const Norm::Saved& saved, AnyConstView dhidden,
                AnyView dx) const {
    if (scales()) ScaleVJP(pass.ctx, scale_, dhidden, Overwrite(dx));
    if (norm_) norm_->ApplyVJP(pass, saved, scales() ? AnyConstView(dx) : dhidden, Overwrite(dx));
  }

 private:
  // Without a norm, that is how the stream is copied.
  bool scales() const { return scale_ != 1 || !norm_; }

  std::optional<Norm> norm_;
  float scale_;
};

// The parameters behind an OutputHead.
struct HeadParameters {
  HeadParameters(Parameters& parameters, const Config& c, const ModelOptions& options,
                 Parameter& embedding)
      : weight(c.tied_head ? &embedding
                           : &parameters.Add({"lm_head.weight",
                                              c.vocabulary,
                                              c.hidden,
                                              {.deviation = c.initial_deviation}})),
        adapter(parameters, "lm_head", *weight, options.lora, /*targeted_by_default=*/false),
        softcap(c.final_softcap),
        precision(PrecisionFor(c, options.precision)) {}

  // A final LayerNorm, as in GPT-2, may leave a few huge elements that only shift all logits
  // together. In int8 their rounding errors would not cancel.
  static Precision PrecisionFor(const Config& c, Precision asked) {
    return asked == Precision::kInt8 && c.norm == NormKind::kLayer ? Precision::kBF16 : asked;
  }

  OutputHead Operands(const std::optional<Random>& dropout) const {
    return {.w = weight->weights(),
            .adapter = adapter.Operands(dropout),
            .softcap = softcap,
            .precision = precision};
  }

  // Logits keep the precision of the hidden states that they are given.
  OutputHead UnroundedOperands() const {
    OutputHead head = Operands(std::nullopt);
    head.precision = Precision::kF32;
    return head;
  }

  // `next` gives the gradient of a parameter, which may be null.
  template <class Next>
  HeadGradients Gradients(const Next& next) const {
    return {.dw = next(weight), .da = next(adapter.a), .db = next(adapter.b)};
  }

  Parameter* weight;
  Adapter adapter;
  float softcap;
  Precision precision;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_ENDS_H_
