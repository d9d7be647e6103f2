// The two ends of the model: from tokens to the residual stream, and the output head.

#ifndef CONTRAFLOW_MODEL_ENDS_H_
#define CONTRAFLOW_MODEL_ENDS_H_

#include <cmath>
#include <optional>
#include <span>

#include "contraflow/layers/adapter.h"
#include "contraflow/layers/dropout_site.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/model/config.h"
#include "contraflow/model/options.h"
#include "contraflow/ops/dropout.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/embedding.h"
#include "contraflow/ops/head.h"

namespace contraflow::detail {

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
        lookup_{.scale = ScaleOf(c), .padding_token = c.padding_token},
        dropout_("embed_tokens", c.embedding_dropout) {}

  Parameter& table() const { return *table_; }

  // `given` embeddings, if any, take the place of the lookup.
  void Apply(const Pass& pass, std::span<const Token> tokens, const AnyConstView* given,
             AnyView x) const {
    const ProfileStage stage(pass.ctx, "embedding");
    if (given == nullptr) {
      Embedding(pass.ctx, table_->weights(), tokens, x, lookup_);
    } else {
      Copy(pass.ctx, *given, x);
    }
    if (positions_ != nullptr) AddPositions(pass.ctx, positions_->weights(), pass.positions, x);
    const DropoutMask mask = dropout_.mask(pass.dropout);
    if (mask.rate != 0) Dropout(pass.ctx, mask, x, x);
  }

  // Works on `d` in place.
  void ApplyVJP(const Pass& pass, std::span<const Token> tokens, bool looked_up, AnyView d,
                AnyGradient dembeddings) const {
    const ProfileStage stage(pass.ctx, "embedding");
    const DropoutMask mask = dropout_.mask(pass.dropout);
    if (mask.rate != 0) DropoutVJP(pass.ctx, mask, d, Overwrite(d));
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

  Parameter *table_, *positions_;
  EmbeddingOptions lookup_;
  DropoutSite dropout_;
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
