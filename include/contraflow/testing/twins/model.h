// The twin of a whole model. It finds its weights by their parameters' names, and uses an adapter
// wherever it finds one. Like the ops' twins, it has no padding token and no slope limit.

#ifndef CONTRAFLOW_TESTING_TWINS_MODEL_H_
#define CONTRAFLOW_TESTING_TWINS_MODEL_H_

#include <cmath>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/layers/lora.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/model/batch.h"
#include "contraflow/model/config.h"
#include "contraflow/model/options.h"
#include "contraflow/testing/twins/attention.h"
#include "contraflow/testing/twins/loss.h"
#include "contraflow/testing/twins/model_layers.h"
#include "contraflow/testing/twins/pointwise.h"
#include "contraflow/testing/twins/products.h"
#include "contraflow/testing/twins/recurrence.h"
#include "contraflow/testing/twins/rows.h"

namespace contraflow::testing::twin {

inline Weights<double> WeightsOf(const Parameters& parameters) {
  Weights<double> weights;
  for (const Parameter& parameter : parameters) weights[parameter.name()] = parameter.weights();
  return weights;
}

// One pass of a model over one batch.
template <class T>
class Model {
 public:
  Model(const Config& config, Weights<T> weights, Batch batch, LoraOptions lora = {},
        PassOptions pass = {})
      : layers_(config, std::move(weights), std::move(batch), std::move(lora), std::move(pass)) {}

  // The scaled lookup.
  Array<T> Embeddings() const {
    double scale = std::sqrt(static_cast<double>(config().hidden));
    if (config().embedding_scale == EmbeddingScale::kNone) scale = 1;
    if (config().embedding_scale == EmbeddingScale::kSqrtHiddenInBf16) {
      scale = bf16(static_cast<float>(scale));
    }
    return Embedding(layers_.Get("embed_tokens.weight"), batch().tokens(),
                     scale * config().embedding_multiplier);
  }

  Array<T> HiddenStates(Array<T> x) const {
    const Config& c = config();
    if (c.learned_positions)
      x = AddPositions(layers_.Get("embed_positions.weight"), batch().positions(), x);
    if (c.token_types != 0)
      x = Add(x, Embedding(layers_.Get("embed_types.weight"), std::vector<Token>(x.rows())));
    if (c.norms_last) x = layers_.Norm("embed_norm", x);
    x = Dropout(layers_.Mask("embed_tokens", c.embedding_dropout), x);
    const Array<T> per_layer =
        c.per_layer_size != 0 && c.layers != 0 ? PerLayerVectors(x) : Array<T>();
    typename ModelLayers<T>::LatestKeys keys;
    for (size_t i = 0; i < c.layers; ++i) {
      const std::string layer = detail::Concat("layers.", i, ".");
      x = WithBranch(layer + "mixer", x,
                     [&](const Array<T>& in) { return layers_.Mix(i, in, keys); });
      x = WithBranch(layer + "mlp", x,
                     [&](const Array<T>& in) { return layers_.Mlp(layer + "mlp", in); });
      if (c.per_layer_size != 0)
        x = WithPerLayer(layer, x, per_layer.Columns(i * c.per_layer_size, c.per_layer_size));
      const T scalar = c.layer_scalars ? layers_.Get(layer + "layer_scalar")[0] : T(1);
      for (size_t j = 0; j < x.size(); ++j) x[j] *= scalar;
    }
    return Scale(1.0 / c.logit_divisor, c.norms_last ? x : layers_.Norm("norm", x));
  }

  Array<T> Logits(const Array<T>& hidden) const {
    const Array<T>& head =
        layers_.Get(config().tied_head ? "embed_tokens.weight" : "lm_head.weight");
    return Softcap(config().final_softcap,
                   layers_.Adapted("lm_head", hidden, MatMul(head, hidden)));
  }

  // The sum in nats.
  T Loss() const {
    const PassOptions& pass = layers_.pass_;
    return CrossEntropy(Logits(HiddenStates(Embeddings())), batch().targets(),
                        {.weights = pass.token_weights, .soft_targets = pass.soft_targets});
  }

 private:
  const Config& config() const { return layers_.config_; }
  const Batch& batch() const { return layers_.batch_; }

  Array<T> WithBranch(const std::string& name, const Array<T>& x, const auto& branch) const {
    if (config().norms_last) return layers_.Norm(name + "_norm", Add(x, branch(x)));
    const Array<T> y = branch(layers_.Norm(name + "_norm", x));
    return Add(x, Scale(config().residual_multiplier,
                        config().post_norms ? layers_.Norm(name + "_post_norm", y) : y));
  }

  Array<T> PerLayerVectors(const Array<T>& x) const {
    const Array<T> projected = Scale(1 / std::sqrt(static_cast<double>(x.cols())),
                                     layers_.Linear("per_layer_model_projection", false, x));
    const Array<T> looked_up =
        Embedding(layers_.Get("embed_tokens_per_layer.weight"), batch().tokens(),
                  std::sqrt(static_cast<double>(config().per_layer_size)));
    return Scale(std::sqrt(0.5),
                 Add(layers_.Norm("per_layer_projection_norm", projected), looked_up));
  }

  Array<T> WithPerLayer(const std::string& layer, const Array<T>& x, const Array<T>& vector) const {
    const Array<T> gated = GatedActivate(
        config().activation, layers_.Linear(layer + "per_layer_input_gate", false, x), vector);
    return Add(x, layers_.Norm(layer + "post_per_layer_input_norm",
                               layers_.Linear(layer + "per_layer_projection", false, gated)));
  }

  ModelLayers<T> layers_;
};

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_MODEL_H_
