// A causal language model. `Model<kConfig>` has its shapes checked by the compiler and `Model<>` at
// run time; both are thin fronts of one implementation.

#ifndef CONTRAFLOW_MODEL_MODEL_H_
#define CONTRAFLOW_MODEL_MODEL_H_

#include <cstddef>
#include <memory>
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

  // Appends `tokens[s]` to sequence s of the cache, and writes the logits that follow to row s of
  // `logits` [sequences, vocabulary]. A sequence with no new tokens keeps its state and its row.
  void Decode(Context& ctx, Cache& cache, std::span<const std::span<const Token>> tokens,
              AnyView logits) {
    impl_->Decode(ctx, cache, tokens, logits);
  }

  // What LossAndGradient needs for any batch within `limits`. Allocates none of it, and works on a
  // model with deferred weights. Ends a pass that awaits its Backward.
  MemoryPlan PlanMemory(const Context& ctx, BatchLimits limits) {
    return impl_->PlanMemory(ctx, limits);
  }

  // Allocates that memory; after it, Evaluate and LossAndGradient within `limits` allocate nothing.
  void Reserve(Context& ctx, BatchLimits limits) { impl_->Reserve(ctx, limits); }

  // Adds each adapter's product to its base weight and zeroes its B, so the function is unchanged.
  void MergeLora(Context& ctx) { detail::MergeLora(ctx, parameters(), options().lora); }

 protected:
  AnyModel(const Config& config, const ModelOptions& options)
      : impl_(std::make_unique<detail::Transformer>(config, options)) {}

  detail::Transformer& impl() { return *impl_; }

 private:
  friend detail::OriginAccess;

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

  // From tokens to hidden states, keeping what Backward needs.
  HiddenStates Forward(Context& ctx, const Batch& batch, const PassOptions& pass = {}) {
    return impl().Forward(ctx, batch, nullptr, pass).template As<float>();
  }

  // The same from the caller's `embeddings` [tokens, hidden], which replace the scaled lookup.
  // The batch gives only the sequences and their positions.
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
};

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_MODEL_H_
