// The two ends of the model: from tokens to the residual stream, and from hidden states to a loss.

#ifndef CONTRAFLOW_MODEL_ENDS_H_
#define CONTRAFLOW_MODEL_ENDS_H_

#include <cmath>
#include <optional>
#include <span>

#include "contraflow/layers/adapter.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/model/config.h"
#include "contraflow/ops/dropout.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/embedding.h"
#include "contraflow/ops/head_loss.h"
#include "contraflow/ops/softcap.h"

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
        lookup_{ScaleOf(c), c.padding_token},
        dropout_("embed_tokens", c.embedding_dropout) {}

  Parameter& table() const { return *table_; }

  // `given` embeddings, if any, take the place of the lookup.
  void Forward(const Pass& pass, std::span<const Token> tokens, const AnyConstView* given,
               AnyView x) {
    const ProfileStage stage(pass.ctx, "embedding");
    tokens_ = given == nullptr ? std::optional(tokens) : std::nullopt;
    given == nullptr ? Embedding(pass.ctx, table_->value(), tokens, x, lookup_)
                     : Copy(pass.ctx, *given, x);
    if (positions_ != nullptr) AddPositions(pass.ctx, positions_->value(), pass.positions, x);
    if (dropout_.active(pass)) Dropout(pass.ctx, dropout_.mask(pass), x, x);
  }

  void Backward(const Pass& pass, AnyView d, AnyGradient dembeddings) {
    const ProfileStage stage(pass.ctx, "embedding");
    if (dropout_.active(pass)) DropoutVJP(pass.ctx, dropout_.mask(pass), d, Overwrite(d));
    AddPositionsVJP(pass.ctx, pass.positions, d, GradientOf(pass, positions_));
    if (tokens_) EmbeddingVJP(pass.ctx, *tokens_, d, GradientOf(pass, table_), lookup_);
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
  std::optional<std::span<const Token>> tokens_;
};

class Head {
 public:
  Head(Parameters& parameters, const Config& c, Parameter& embedding, const LoraOptions& lora)
      : weight_(c.tied_head ? &embedding
                            : &parameters.Add({"lm_head.weight",
                                               c.vocabulary,
                                               c.hidden,
                                               {.deviation = c.initial_deviation}})),
        softcap_(c.final_softcap) {
    if (Adapter::Targets(lora, "lm_head", false))
      adapter_.emplace(parameters, "lm_head", c.hidden, c.vocabulary, lora);
  }

  void Logits(const Pass& pass, AnyConstView hidden, AnyView logits) const {
    const ProfileStage stage(pass.ctx, "head");
    const AnyConstView weight = weight_->value();
    CONTRAFLOW_CHECK_EXTENT("Logits", Cols, hidden, Cols, weight);
    CONTRAFLOW_CHECK_EXTENT("Logits", Rows, logits, Rows, hidden);
    CONTRAFLOW_CHECK_EXTENT("Logits", Cols, logits, Rows, weight);
    CheckAliasing(pass.ctx, "Logits", {{"logits", logits}},
                  {{"hidden", hidden}, {"weight", weight}});
    const Frame frame(pass, hidden.rows());
    Product product(Overwrite(logits), PrecisionOf(hidden));
    product.Add(Plain(hidden), Transposed(weight));
    if (adapter_)
      product.Add(Plain(Down(pass, frame, hidden)), Transposed(adapter_->b()->value()),
                  adapter_->scale());
    LaunchProducts(pass.ctx, "MatMul", {product});
    if (softcap_ != 0) Softcap(pass.ctx, softcap_, logits, logits);
  }

  // With `backward`, also its own gradients and `dhidden`.
  Loss Score(const Pass& pass, AnyConstView hidden, LossTargets targets, bool backward,
             AnyGradient dhidden) const {
    const ProfileStage stage(pass.ctx, "head");
    const Frame frame(pass, hidden.rows());
    targets.options.softcap = softcap_;
    HeadLossArgs args = {weight_->value(), hidden,
                         targets,          backward ? GradientOf(pass, weight_) : kSkip,
                         dhidden,          nullptr};
    if (adapter_) {
      args.b = adapter_->b()->value();
      args.u = Down(pass, frame, hidden);
      args.adapter_scale = adapter_->scale();
    }
    if (!backward) return HeadLoss(pass.ctx, "HeadLoss", args);
    if (!adapter_) return HeadLoss(pass.ctx, "HeadLossVJP", args);

    const AnyView du = frame.BorrowF32(adapter_->rank());
    args.db = GradientOf(pass, adapter_->b());
    args.du = Overwrite(du);
    const Loss loss = HeadLoss(pass.ctx, "HeadLossVJP", args);
    LaunchProducts(pass.ctx, "LoraVJP", {adapter_->GradientOfA(pass, frame, hidden, du)});
    if (dhidden.wanted()) adapter_->AddInputGradient(pass, du, dhidden.view);
    return loss;
  }

 private:
  AnyView Down(const Pass& pass, const Frame& frame, AnyConstView hidden) const {
    const AnyView u = frame.BorrowF32(adapter_->rank());
    LaunchProducts(pass.ctx, "Lora", {adapter_->Down(pass, frame, hidden, u)});
    return u;
  }

  Parameter* weight_;
  float softcap_;
  std::optional<Adapter> adapter_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_ENDS_H_
