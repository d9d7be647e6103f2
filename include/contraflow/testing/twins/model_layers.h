// The layers of the twin of a model. Each finds its weights by their parameters' names, and uses an
// adapter wherever it finds one.

#ifndef CONTRAFLOW_TESTING_TWINS_MODEL_LAYERS_H_
#define CONTRAFLOW_TESTING_TWINS_MODEL_LAYERS_H_

#include <cstddef>
#include <map>
#include <string>
#include <utility>

#include "contraflow/model/batch.h"
#include "contraflow/model/config.h"
#include "contraflow/model/options.h"
#include "contraflow/testing/twins.h"

namespace contraflow::testing::twin {

template <class T>
class Model;

template <class T>
using Weights = std::map<std::string, Array<T>>;

// A part of Model, and not for other use.
template <class T>
class ModelLayers {
  friend class Model<T>;

  ModelLayers(const Config& config, Weights<T> weights, Batch batch, LoraOptions lora,
              PassOptions pass)
      : config_(config),
        weights_(std::move(weights)),
        batch_(std::move(batch)),
        lora_(std::move(lora)),
        pass_(std::move(pass)) {}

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
    const auto project = [&](const char* name, size_t half) {
      if (!config_.fused_gate_up) return Linear(mlp + name, config_.mlp_bias, x);
      const Array<T> both = Linear(mlp + ".gate_up_proj", config_.mlp_bias, x);
      return both.Columns(half * both.cols() / 2, both.cols() / 2);
    };
    const Array<T> up = project(".up_proj", 1);
    const Array<T> activated = config_.gated_mlp
                                   ? GatedActivate(config_.activation, project(".gate_proj", 0), up)
                                   : Activate(config_.activation, up);
    return Output(mlp + ".down_proj", config_.mlp_bias, activated);
  }

  // The keys and values of the latest layer of each kind that had its own.
  using LatestKeys = std::map<Mixer, std::pair<Array<T>, Array<T>>>;

  Array<T> Mix(size_t layer, const Array<T>& x, LatestKeys& latest) const {
    const std::string prefix = detail::Concat("layers.", layer, ".");
    if (config_.mixers[layer] == Mixer::kRecurrent) return Recurrent(prefix + "recurrent", x);
    if (config_.mixers[layer] == Mixer::kGatedDelta)
      return GatedDeltaNet(prefix + "linear_attn", x);
    if (config_.mixers[layer] == Mixer::kShortConvolution)
      return ShortConvolution(prefix + "conv", x);
    return SelfAttention(prefix + "self_attn", layer, x, latest[config_.mixers[layer]]);
  }

  Array<T> Turned(size_t layer, size_t head_size, Array<T> x) const {
    if (config_.learned_positions || config_.without_rope[layer]) return x;
    const bool local = config_.mixers[layer] == Mixer::kLocalAttention;
    for (const Segment& rows : batch_.segments()) {
      RopeOptions rope = {head_size, config_.rotated_size, false,
                          local ? config_.local_rope : config_.rope};
      if (config_.short_context != 0 && rows.length > config_.short_context)
        rope.frequencies = config_.long_rope;
      const Array<T> turned = Rope(batch_.positions().subspan(rows.begin, rows.length),
                                   x.Rows(rows.begin, rows.length), rope);
      for (size_t i = 0; i < turned.size(); ++i) x[rows.begin * x.cols() + i] = turned[i];
    }
    return x;
  }

  Array<T> SelfAttention(const std::string& attention, size_t layer, const Array<T>& x,
                         std::pair<Array<T>, Array<T>>& keys_and_values) const {
    const bool local = config_.mixers[layer] == Mixer::kLocalAttention;
    const size_t size =
        !local && config_.global_head_size != 0 ? config_.global_head_size : config_.head_size;
    const size_t q_size = config_.heads * size, kv_size = config_.kv_heads * size;
    const auto project = [&](const std::string& name, size_t first, size_t cols) {
      return config_.fused_qkv
                 ? Linear(attention + ".qkv_proj", config_.qkv_bias, x).Columns(first, cols)
                 : Linear(attention + name + "_proj", config_.qkv_bias, x);
    };
    const auto prepare = [&](const std::string& name, const Array<T>& heads) {
      return Turned(layer, size,
                    config_.qk_norms ? Norm(attention + name + "_norm", heads) : heads);
    };
    const Array<T> queries = project(".q", 0, q_size);
    const auto half_of_each_head = [&](size_t first) {
      return queries.Reshaped(x.rows() * config_.heads, 2 * size)
          .Columns(first, size)
          .Reshaped(x.rows(), q_size);
    };
    if (layer < config_.layers - config_.shared_kv_layers) {
      const Array<T> k = project(".k", q_size, kv_size);
      Array<T> v =
          !local && config_.global_values_from_keys ? k : project(".v", q_size + kv_size, kv_size);
      if (config_.value_norms) {
        v = RMSNorm(Array<T>(1, size), v.Reshaped(v.size() / size, size),
                    {config_.norm_epsilon, true})
                .Reshaped(v.rows(), v.cols());
      }
      keys_and_values = {prepare(".k", k), v};
    }
    Array<T> mixed =
        Attention(prepare(".q", config_.gated_attention ? half_of_each_head(0) : queries),
                  keys_and_values.first, keys_and_values.second,
                  {.heads = config_.heads,
                   .causal = !config_.bidirectional,
                   .scale = config_.attention_scale,
                   .window = local ? config_.window : 0,
                   .softcap = config_.attention_softcap,
                   .dropout = Mask(attention, config_.attention_dropout),
                   .segments = batch_.segments()});
    if (config_.gated_attention) mixed = Multiply(Sigmoid(half_of_each_head(size)), mixed);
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

  Array<T> Convolved(const std::string& name, bool bias, const Array<T>& x) const {
    return CausalConvolution(Get(name + ".weight"),
                             bias ? Get(name + ".bias") : Array<T>(1, x.cols()), x,
                             batch_.segments());
  }

  Array<T> ShortConvolution(const std::string& block, const Array<T>& x) const {
    const bool bias = config_.convolution_bias;
    const Array<T> all = Linear(block + ".in_proj", bias, x);
    const auto third = [&](size_t i) { return all.Columns(i * x.cols(), x.cols()); };
    return Output(
        block + ".out_proj", bias,
        Multiply(third(1), Convolved(block + ".conv", bias, Multiply(third(0), third(2)))));
  }

  Array<T> GatedDeltaNet(const std::string& block, const Array<T>& x) const {
    const size_t keys = config_.delta_key_heads * config_.delta_key_size;
    const Array<T> qkv =
        Activate(config_.activation,
                 Convolved(block + ".conv", false, Linear(block + ".in_proj_qkv", false, x)));
    Array<T> log_decay = Linear(block + ".in_proj_a", true, x);
    const Array<T>& log_rates = Get(block + ".A_log");
    for (size_t i = 0; i < log_decay.size(); ++i)
      log_decay[i] =
          -std::exp(log_rates[i % log_rates.size()]) * detail::scalar::Softplus(log_decay[i]);
    const Array<T> mixed = GatedDeltaRule(
        qkv.Columns(0, keys), qkv.Columns(keys, keys), qkv.Columns(2 * keys, qkv.cols() - 2 * keys),
        log_decay, Sigmoid(Linear(block + ".in_proj_b", false, x)),
        {.key_heads = config_.delta_key_heads, .segments = batch_.segments()});
    const Array<T> heads = mixed.Reshaped(log_decay.size(), config_.delta_value_size);
    const Array<T> normed = RMSNorm(Get(block + ".norm.weight"), heads, {config_.norm_epsilon});
    return Output(
        block + ".out_proj", false,
        GatedSilu(Linear(block + ".in_proj_z", false, x), normed.Reshaped(x.rows(), mixed.cols())));
  }

  Config config_;
  Weights<T> weights_;
  Batch batch_;
  LoraOptions lora_;
  PassOptions pass_;
};

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_MODEL_LAYERS_H_
