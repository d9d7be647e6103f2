// The twin of a whole model. It finds its weights by their parameters' names, and uses an adapter
// wherever it finds one. Like the ops' twins, it has no padding token and no slope limit.

#ifndef CONTRAFLOW_TESTING_TWINS_MODEL_H_
#define CONTRAFLOW_TESTING_TWINS_MODEL_H_

#include <cmath>
#include <cstddef>
#include <map>
#include <string>
#include <utility>

#include "contraflow/layers/lora.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/model/batch.h"
#include "contraflow/model/config.h"
#include "contraflow/model/options.h"
#include "contraflow/testing/twins/attention.h"
#include "contraflow/testing/twins/loss.h"
#include "contraflow/testing/twins/pointwise.h"
#include "contraflow/testing/twins/products.h"
#include "contraflow/testing/twins/recurrence.h"
#include "contraflow/testing/twins/rows.h"

namespace contraflow::testing::twin {

template <class T>
using Weights = std::map<std::string, Array<T>>;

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
      : config_(config),
        weights_(std::move(weights)),
        batch_(std::move(batch)),
        lora_(std::move(lora)),
        pass_(std::move(pass)) {}

  // The scaled lookup.
  Array<T> Embeddings() const {
    double scale = std::sqrt(static_cast<double>(config_.hidden));
    if (config_.embedding_scale == EmbeddingScale::kNone) scale = 1;
    if (config_.embedding_scale == EmbeddingScale::kSqrtHiddenInBf16) {
      scale = bf16(static_cast<float>(scale));
    }
    return Embedding(Get("embed_tokens.weight"), batch_.tokens(), scale);
  }

  Array<T> HiddenStates(Array<T> x) const {
    if (config_.learned_positions) {
      x = AddPositions(Get("embed_positions.weight"), batch_.positions(), x);
    }
    x = Dropout(Mask("embed_tokens", config_.embedding_dropout), x);
    for (size_t i = 0; i < config_.layers; ++i) {
      const std::string layer = detail::Concat("layers.", i, ".");
      const Mixer mixer = config_.mixers[i];
      Array<T> y = Norm(layer + "mixer_norm", x);
      y = mixer == Mixer::kRecurrent ? Recurrent(layer + "recurrent", y)
                                     : SelfAttention(layer + "self_attn", mixer, y);
      x = Add(x, config_.post_norms ? Norm(layer + "mixer_post_norm", y) : y);
      y = Mlp(layer + "mlp", Norm(layer + "mlp_norm", x));
      x = Add(x, config_.post_norms ? Norm(layer + "mlp_post_norm", y) : y);
    }
    return Norm("norm", x);
  }

  Array<T> Logits(const Array<T>& hidden) const {
    const Array<T>& head = Get(config_.tied_head ? "embed_tokens.weight" : "lm_head.weight");
    return Softcap(config_.final_softcap, Adapted("lm_head", hidden, MatMul(head, hidden)));
  }

  // The sum in nats.
  T Loss() const {
    return CrossEntropy(Logits(HiddenStates(Embeddings())), batch_.targets(),
                        {.weights = pass_.token_weights, .soft_targets = pass_.soft_targets});
  }

 private:
  const Array<T>& Get(const std::string& name) const {
    detail::Require(weights_.contains(name), "twin::Model: there is no weight named ", name);
    return weights_.at(name);
  }

  DropoutMask Mask(const std::string& site, float rate) const {
    if (!pass_.dropout) return {};
    return {rate, pass_.dropout->Fork(Random().Fork(site).Bits(0))};
  }

  Array<T> Adapted(const std::string& name, const Array<T>& x, const Array<T>& y) const {
    if (!weights_.contains(name + ".lora_A.weight")) return y;
    const Array<T> low =
        MatMul(Get(name + ".lora_A.weight"), Dropout(Mask(name + ".lora", lora_.dropout), x));
    const double alpha = lora_.alpha != 0 ? lora_.alpha : static_cast<double>(low.cols());
    return Add(y, Scale(alpha / static_cast<double>(low.cols()),
                        MatMul(Get(name + ".lora_B.weight"), low)));
  }

  Array<T> Linear(const std::string& name, bool bias, const Array<T>& x) const {
    return Adapted(name, x,
                   MatMul(Get(name + ".weight"), bias ? Get(name + ".bias") : Array<T>(), x));
  }

  // The last linear layer of a branch.
  Array<T> Output(const std::string& name, bool bias, const Array<T>& x) const {
    return Dropout(Mask(name, config_.residual_dropout), Linear(name, bias, x));
  }

  // Of each run of as many columns as there are gains, which for Q and K is a head.
  Array<T> Norm(const std::string& name, const Array<T>& x) const {
    const Array<T>& gain = Get(name + ".weight");
    const Array<T> runs = x.Reshaped(x.size() / gain.size(), gain.size());
    const Array<T> y =
        config_.norm == NormKind::kLayer
            ? LayerNorm(gain, Get(name + ".bias"), runs, {config_.norm_epsilon})
            : RMSNorm(gain, runs, {config_.norm_epsilon, config_.norm == NormKind::kRMSUnitOffset});
    return y.Reshaped(x.rows(), x.cols());
  }

  Array<T> Mlp(const std::string& mlp, const Array<T>& x) const {
    const Array<T> up = Linear(mlp + ".up_proj", config_.mlp_bias, x);
    const Array<T> activated =
        config_.gated_mlp
            ? GatedActivate(config_.activation, Linear(mlp + ".gate_proj", config_.mlp_bias, x), up)
            : Activate(config_.activation, up);
    return Output(mlp + ".down_proj", config_.mlp_bias, activated);
  }

  Array<T> SelfAttention(const std::string& attention, Mixer mixer, const Array<T>& x) const {
    const bool local = mixer == Mixer::kLocalAttention;
    const size_t q_size = config_.heads * config_.head_size;
    const size_t kv_size = config_.kv_heads * config_.head_size;
    const auto project = [&](const std::string& name, size_t first, size_t size) {
      return config_.fused_qkv
                 ? Linear(attention + ".qkv_proj", config_.qkv_bias, x).Columns(first, size)
                 : Linear(attention + name + "_proj", config_.qkv_bias, x);
    };
    const auto project_and_turn = [&](const std::string& name, size_t first, size_t size) {
      Array<T> y = project(name, first, size);
      if (config_.qk_norms) y = Norm(attention + name + "_norm", y);
      if (config_.learned_positions) return y;
      return Rope(batch_.positions(), y,
                  {.head_size = config_.head_size,
                   .rotated_size = config_.rotated_size,
                   .frequencies = local ? config_.local_rope : config_.rope});
    };
    const Array<T> mixed =
        Attention(project_and_turn(".q", 0, q_size), project_and_turn(".k", q_size, kv_size),
                  project(".v", q_size + kv_size, kv_size),
                  {.heads = config_.heads,
                   .scale = config_.attention_scale,
                   .window = local ? config_.window : 0,
                   .softcap = config_.attention_softcap,
                   .dropout = Mask(attention, config_.attention_dropout),
                   .segments = batch_.segments()});
    return Output(attention + ".o_proj", config_.attention_output_bias, mixed);
  }

  Array<T> Recurrent(const std::string& block, const Array<T>& x) const {
    const Array<T> convolved =
        CausalConvolution(Get(block + ".conv.weight"), Get(block + ".conv.bias"),
                          Linear(block + ".linear_x", true, x), batch_.segments());
    const auto gate = [&](const std::string& name) {
      return BlockDiagonalMatMul(config_.heads, Get(block + name + ".weight"),
                                 Get(block + name + ".bias"), convolved);
    };
    const Array<T> h = RgLru(Get(block + ".decay"), convolved, gate(".input_gate"),
                             gate(".recurrent_gate"), batch_.segments());
    return Output(block + ".linear_out", true,
                  GatedActivate(config_.activation, Linear(block + ".linear_y", true, x), h));
  }

  Config config_;
  Weights<T> weights_;
  Batch batch_;
  LoraOptions lora_;
  PassOptions pass_;
};

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_MODEL_H_
