// A causal language model, or an encoder. `Model<kConfig>` has its shapes checked by the compiler
// and `Model<>` at run time; both are thin fronts of one implementation.

#ifndef CONTRAFLOW_MODEL_MODEL_H_
#define CONTRAFLOW_MODEL_MODEL_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "contraflow/core/context.h"
#include "contraflow/core/loss.h"
#include "contraflow/model/batch.h"
#include "contraflow/model/cache.h"
#include "contraflow/model/config.h"
#include "contraflow/model/merge_lora.h"
#include "contraflow/model/options.h"
#include "contraflow/model/transformer.h"

namespace contraflow {

namespace detail {
struct ModelAccess;
struct Origin;
struct OriginAccess;
}  // namespace detail

// Everything about a model that needs no static shape. Take this to accept any Model.
class AnyModel {
 public:
  const Config& config() const { return impl_->config(); }
  const ModelOptions& options() const { return impl_->options(); }
  Parameters& parameters() { return impl_->parameters(); }
  const Parameters& parameters() const { return impl_->parameters(); }

  // The folder that the model came from, if any. Saving carries its config and tokenizer along.
  const std::string& origin() const { return origin_; }
  void set_origin(std::string folder) {
    origin_ = std::move(folder);
    origin_files_.reset();
  }

  // The loss alone. Nothing is kept for a backward pass.
  Loss Evaluate(Context& ctx, const Batch& batch, const PassOptions& pass = {}) {
    return impl_->Evaluate(ctx, batch, pass);
  }

  // Adds the gradient of the summed loss to that of each trained parameter.
  Loss LossAndGradient(Context& ctx, const Batch& batch, const PassOptions& pass = {}) {
    return impl_->LossAndGradient(ctx, batch, pass);
  }

  // What Apply returns. Its hidden() gives the hidden states [tokens, hidden], after the final
  // norm.
  using Saved = detail::SavedModel;

  // From tokens to hidden states, keeping in `workspace` what ApplyVJP needs. Any number of passes
  // may be open, until that workspace is cleared. Without `dropout`, it is off.
  Saved Apply(Context& ctx, Workspace& workspace, const Batch& batch,
              const std::optional<Random>& dropout = {}) const {
    return ApplyTo(ctx, workspace, batch, nullptr, dropout);
  }

  // The same from the caller's `embeddings` [tokens, hidden], which replace the scaled lookup.
  template <Input E>
  Saved Apply(Context& ctx, Workspace& workspace, const Batch& batch, const E& embeddings,
              const std::optional<Random>& dropout = {}) const {
    const AnyConstView erased = embeddings;
    return ApplyTo(ctx, workspace, batch, &erased, dropout);
  }

  // From the gradient of the hidden states to those of the parameters and the embeddings. It uses
  // `saved` up. `on_gradient` is as in PassOptions, so give it only to a step's last call.
  void ApplyVJP(Context& ctx, Workspace& workspace, const Saved& saved, AnyConstView d_hidden,
                AnyGradient d_embeddings = kSkip,
                const std::function<void(Parameter&)>& on_gradient = {}) {
    impl_->ApplyVJP("Model::ApplyVJP", ctx, workspace, saved, d_hidden, d_embeddings, on_gradient);
  }

  // The model's head, for TokenLosses, HeadLogits, HeadLoss and their VJPs. `dropout` is for its
  // adapter. It borrows the weights, so take it anew after freezing or loading.
  OutputHead head(const std::optional<Random>& dropout = {}) const {
    return impl_->head().Operands(dropout);
  }

  // What to hand to the next of those VJPs, as Parameter::NextGradient is for one parameter.
  HeadGradients NextHeadGradients() { return impl_->NextHeadGradients(); }

  // Appends `tokens[s]` to sequence s of the cache, and writes the logits that follow to row s of
  // `logits` [sequences, vocabulary]. A sequence with no new tokens keeps its state and its row.
  void Decode(Context& ctx, Cache& cache, std::span<const std::span<const Token>> tokens,
              AnyView logits) {
    impl_->Decode(ctx, cache, tokens, logits);
  }

  // What LossAndGradient needs for any batch within `limits`. Allocates none of it, and works on a
  // model with deferred weights. Ends a Forward that awaits its Backward.
  MemoryPlan PlanMemory(const Context& ctx, BatchLimits limits) {
    return impl_->PlanMemory(ctx, limits);
  }

  // Allocates that memory; after it, Evaluate and LossAndGradient within `limits` allocate nothing.
  // Ends a Forward that awaits its Backward.
  void Reserve(Context& ctx, BatchLimits limits) { impl_->Reserve(ctx, limits); }

  // Adds each adapter's product to its base weight and zeroes its B, so the function is unchanged.
  void MergeLora(Context& ctx) { detail::MergeLora(ctx, parameters(), options().lora); }

  friend detail::Transformer& TransformerOf(AnyModel& model) { return *model.impl_; }

 protected:
  AnyModel(const Config& config, const ModelOptions& options)
      : impl_(std::make_unique<detail::Transformer>(config, options)) {}

  detail::Transformer& impl() { return *impl_; }

 private:
  friend detail::ModelAccess;
  friend detail::OriginAccess;

  Saved ApplyTo(Context& ctx, Workspace& workspace, const Batch& batch,
                const AnyConstView* embeddings, const std::optional<Random>& dropout) const {
    Saved saved = {.layers = detail::SavedNetwork(config().layers)};
    impl_->Apply("Model::Apply", ctx, workspace, batch, embeddings, dropout, saved);
    return saved;
  }

  std::unique_ptr<detail::Transformer> impl_;
  std::string origin_;
  std::shared_ptr<const detail::Origin> origin_files_;  // as io found them when it loaded the model
};

template <Config kConfig = Config{}>
class Model : public AnyModel {
  static constexpr bool kStatic = !(kConfig == Config{});
  static_assert(!kStatic || ConfigFault(kConfig) == nullptr,
                "Model: the config is not valid; ConfigFault(config) says why");

 public:
  static constexpr size_t kHidden = kStatic ? kConfig.hidden : kDynamic;
  static constexpr size_t kVocabulary = kStatic ? kConfig.vocabulary : kDynamic;

  // After the final norm. Valid until the model's next pass.
  using HiddenStates = View<const float, kDynamic, kHidden>;

  explicit Model(const ModelOptions& options = {}) requires kStatic : AnyModel(kConfig, options) {}
  explicit Model(const Config& config, const ModelOptions& options = {}) requires(!kStatic)
      : AnyModel(config, options) {}

  // Apply, with the model holding what was saved until its Backward.
  HiddenStates Forward(Context& ctx, const Batch& batch, const PassOptions& pass = {}) {
    return impl().Forward(ctx, batch, nullptr, pass).template As<float>();
  }

  // The same from the caller's `embeddings` [tokens, hidden], which replace the scaled lookup.
  // The batch gives the sequences and their positions, and the tokens of per-layer embeddings.
  template <Input E>
  HiddenStates Forward(Context& ctx, const Batch& batch, const E& embeddings,
                       const PassOptions& pass = {}) {
    static_assert(detail::MayEqual(E::kCols, kHidden),
                  "Model::Forward: embeddings must have config.hidden columns");
    const AnyConstView erased = embeddings;
    return impl().Forward(ctx, batch, &erased, pass).template As<float>();
  }

  // From the gradient of the last Forward's result to those of the parameters and its embeddings.
  template <Input H, GradientOutput E = AnyGradient>
  void Backward(Context& ctx, const H& d_hidden, const E& d_embeddings = kSkip) {
    static_assert(detail::MayEqual(H::kCols, kHidden) && detail::MayEqual(E::kCols, kHidden),
                  "Model::Backward: gradients must have config.hidden columns");
    impl().Backward(ctx, d_hidden, d_embeddings);
  }

  // The output head and final softcap: `hidden` [rows, hidden] to `logits` [rows, vocabulary].
  template <Input H, Output L>
  void Logits(Context& ctx, const H& hidden, L&& logits) {
    static_assert(detail::MayEqual(H::kCols, kHidden),
                  "Model::Logits: hidden must have config.hidden columns");
    static_assert(detail::MayEqual(std::remove_cvref_t<L>::kCols, kVocabulary),
                  "Model::Logits: logits must have config.vocabulary columns");
    impl().Logits(ctx, hidden, logits);
  }

  // From the gradient of those `logits` to those of `hidden` and of the head's parameters.
  template <Input H, Input L, Input D, GradientOutput G>
  void LogitsVJP(Context& ctx, const H& hidden, const L& logits, const D& d_logits,
                 const G& d_hidden) {
    static_assert(detail::MayEqual(H::kCols, kHidden) && detail::MayEqual(G::kCols, kHidden),
                  "Model::LogitsVJP: hidden and d_hidden must have config.hidden columns");
    static_assert(
        detail::MayEqual(L::kCols, kVocabulary) && detail::MayEqual(D::kCols, kVocabulary),
        "Model::LogitsVJP: logits and d_logits must have config.vocabulary columns");
    const ProfileStage stage(ctx, "head");
    HeadLogitsVJP(ctx, impl().head().UnroundedOperands(), hidden, logits, d_logits,
                  NextHeadGradients(), d_hidden);
  }
};

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_MODEL_H_
