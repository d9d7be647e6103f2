// The model families, as data: what each architecture fixes, which config.json keys it reads and
// their defaults, and what it calls its tensors. All of it follows transformers 5.27.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_FAMILIES_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_FAMILIES_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "contraflow/model/config.h"

namespace contraflow::detail {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kGenerationFile = "generation_config.json";

// How a checkpoint stores one of our matrices.
enum class TensorLayout : uint8_t {
  kPlain,
  kVector,        // [n] for [1, n]
  kTransposed,    // [in, out]
  kFilters,       // [channels, 1, taps] for [taps, channels]
  kBlockWeights,  // [blocks, in, out] for [blocks * out, in]
  kBlockBias,     // [blocks, width / blocks] for [1, width]
};

// Replaces the leading parts of a name, after `layers.N.` if it has that. The first match counts,
// and a name that nothing matches is kept.
struct Renaming {
  std::string_view ours;
  std::string_view theirs;
  TensorLayout layout = TensorLayout::kPlain;
};

inline constexpr Renaming kLlamaNames[] = {
    {"mixer_norm", "input_layernorm"},
    {"mlp_norm", "post_attention_layernorm"},
};

inline constexpr Renaming kGemma2Names[] = {
    {"mixer_norm", "input_layernorm"},
    {"mixer_post_norm", "post_attention_layernorm"},
    {"mlp_norm", "pre_feedforward_layernorm"},
    {"mlp_post_norm", "post_feedforward_layernorm"},
};

inline constexpr Renaming kRecurrentGemmaNames[] = {
    {"norm", "final_norm"},
    {"mixer_norm", "temporal_pre_norm"},
    {"mlp_norm", "channel_pre_norm"},
    {"mlp", "mlp_block"},
    {"self_attn", "temporal_block"},
    {"recurrent.conv", "temporal_block.conv_1d", TensorLayout::kFilters},
    {"recurrent.decay", "temporal_block.rg_lru.recurrent_param", TensorLayout::kVector},
    {"recurrent.input_gate.weight", "temporal_block.rg_lru.input_gate_weight",
     TensorLayout::kBlockWeights},
    {"recurrent.input_gate.bias", "temporal_block.rg_lru.input_gate_bias",
     TensorLayout::kBlockBias},
    {"recurrent.recurrent_gate.weight", "temporal_block.rg_lru.recurrent_gate_weight",
     TensorLayout::kBlockWeights},
    {"recurrent.recurrent_gate.bias", "temporal_block.rg_lru.recurrent_gate_bias",
     TensorLayout::kBlockBias},
    {"recurrent", "temporal_block"},
};

inline constexpr Renaming kGpt2Names[] = {
    {"embed_tokens", "wte"},
    {"embed_positions", "wpe"},
    {"norm", "ln_f"},
    {"mixer_norm", "ln_1"},
    {"mlp_norm", "ln_2"},
    {"self_attn.qkv_proj", "attn.c_attn", TensorLayout::kTransposed},
    {"self_attn.o_proj", "attn.c_proj", TensorLayout::kTransposed},
    {"mlp.up_proj", "mlp.c_fc", TensorLayout::kTransposed},
    {"mlp.down_proj", "mlp.c_proj", TensorLayout::kTransposed},
};

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  std::string_view classifier = {};  // the architecture that sorts sequences into classes
  Config fixed = {};                 // where no key says otherwise

  // A JSON object of every key that the family reads, with its default. Others have no effect.
  std::string_view defaults = {};
  bool heads_divide_hidden = false;
  bool rope_by_layer_type = false;
  bool scaled_rope = true;
  bool gelu_means_tanh = false;     // its published configs say "gelu" for the tanh form
  size_t global_period = 1;         // without layer_types, every so-many-th layer is global
  size_t intermediate_divisor = 1;  // of intermediate_size, to give the MLP's width

  std::string_view prefix = "model.";
  std::string_view layers = "layers.";
  std::span<const Renaming> names = {};
};

inline constexpr Family kFamilies[] = {
    {.model_type = "gemma",
     .architecture = "GemmaForCausalLM",
     .classifier = "GemmaForSequenceClassification",
     .defaults = R"({
       "vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576,
       "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 16,
       "head_dim": 256, "max_position_embeddings": 8192, "hidden_act": "gelu_pytorch_tanh",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "attention_bias": false, "tie_word_embeddings": true, "rope_theta": 10000.0,
       "pad_token_id": 0, "eos_token_id": 1})",
     .gelu_means_tanh = true,
     .names = kLlamaNames},

    {.model_type = "gemma2",
     .architecture = "Gemma2ForCausalLM",
     .classifier = "Gemma2ForSequenceClassification",
     .fixed = {.post_norms = true},
     .defaults = R"({
       "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216,
       "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
       "head_dim": 256, "max_position_embeddings": 8192, "hidden_activation": "gelu_pytorch_tanh",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "attention_bias": false, "tie_word_embeddings": true, "rope_theta": 10000.0,
       "query_pre_attn_scalar": 256, "sliding_window": 4096, "layer_types": null,
       "final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0,
       "pad_token_id": 0, "eos_token_id": 1})",
     .heads_divide_hidden = true,
     .global_period = 2,
     .names = kGemma2Names},

    // transformers reads attn_logit_softcapping here too, but never applies it.
    {.model_type = "gemma3_text",
     .architecture = "Gemma3ForCausalLM",
     .classifier = "Gemma3TextForSequenceClassification",
     .fixed = {.post_norms = true, .qk_norms = true},
     .defaults = R"({
       "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
       "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
       "head_dim": 256, "max_position_embeddings": 131072,
       "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "initializer_range": 0.02,
       "attention_dropout": 0.0, "attention_bias": false, "tie_word_embeddings": true,
       "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0, "query_pre_attn_scalar": 256,
       "sliding_window": 4096, "layer_types": null, "sliding_window_pattern": 6,
       "final_logit_softcapping": null, "pad_token_id": 0, "eos_token_id": 1})",
     .heads_divide_hidden = true,
     .rope_by_layer_type = true,
     .names = kGemma2Names},

    {.model_type = "recurrent_gemma",
     .architecture = "RecurrentGemmaForCausalLM",
     .classifier = "RecurrentGemmaForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kSqrtHiddenInBf16,
               .mlp_bias = true,
               .attention_output_bias = true,
               .sqrt_slope_limit = 1000},
     .defaults = R"({
       "vocab_size": 256000, "hidden_size": 2560, "intermediate_size": 7680,
       "num_hidden_layers": 26, "num_attention_heads": 10, "num_key_value_heads": null,
       "head_dim": null, "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
       "attention_dropout": 0.0, "attention_bias": false, "tie_word_embeddings": true,
       "rope_theta": 10000.0, "partial_rotary_factor": 0.5, "attention_window_size": 2048,
       "block_types": ["recurrent", "recurrent", "attention"], "lru_width": null,
       "conv1d_width": 4, "logits_soft_cap": 30.0, "pad_token_id": 0, "eos_token_id": 1})",
     .scaled_rope = false,
     .intermediate_divisor = 2,
     .names = kRecurrentGemmaNames},

    {.model_type = "llama",
     .architecture = "LlamaForCausalLM",
     .classifier = "LlamaForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kNone, .norm = NormKind::kRMS},
     .defaults = R"({
       "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
       "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": null,
       "head_dim": null, "max_position_embeddings": 2048, "hidden_act": "silu",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "attention_bias": false, "mlp_bias": false, "tie_word_embeddings": false,
       "rope_theta": 10000.0, "pad_token_id": null, "eos_token_id": 2})",
     .heads_divide_hidden = true,
     .names = kLlamaNames},

    {.model_type = "qwen2",
     .architecture = "Qwen2ForCausalLM",
     .classifier = "Qwen2ForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kNone, .norm = NormKind::kRMS, .qkv_bias = true},
     .defaults = R"({
       "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
       "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32,
       "head_dim": null, "max_position_embeddings": 32768, "hidden_act": "silu",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "tie_word_embeddings": false, "rope_theta": 10000.0, "use_sliding_window": false,
       "sliding_window": 4096, "max_window_layers": 28, "layer_types": null,
       "pad_token_id": null, "eos_token_id": null})",
     .names = kLlamaNames},

    {.model_type = "qwen3",
     .architecture = "Qwen3ForCausalLM",
     .classifier = "Qwen3ForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kNone, .norm = NormKind::kRMS, .qk_norms = true},
     .defaults = R"({
       "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
       "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32,
       "head_dim": 128, "max_position_embeddings": 32768, "hidden_act": "silu",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "attention_bias": false, "tie_word_embeddings": false, "rope_theta": 10000.0,
       "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
       "layer_types": null, "pad_token_id": null, "eos_token_id": null})",
     .names = kLlamaNames},

    {.model_type = "gpt2",
     .architecture = "GPT2LMHeadModel",
     .classifier = "GPT2ForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kNone,
               .learned_positions = true,
               .norm = NormKind::kLayer,
               .gated_mlp = false,
               .mlp_bias = true,
               .fused_qkv = true,
               .qkv_bias = true,
               .attention_output_bias = true,
               .depth_scaled_outputs = true},
     .defaults = R"({
       "vocab_size": 50257, "n_embd": 768, "n_inner": null, "n_layer": 12, "n_head": 12,
       "n_positions": 1024, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
       "initializer_range": 0.02, "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1,
       "scale_attn_weights": true, "tie_word_embeddings": true, "eos_token_id": 50256})",
     .heads_divide_hidden = true,
     .prefix = "transformer.",
     .layers = "h.",
     .names = kGpt2Names},
};

// For a Config that none of the above can express. Its config.json holds the fields themselves.
inline constexpr Family kOwnFamily = {.model_type = "contraflow",
                                      .architecture = "Contraflow",
                                      .classifier = "Contraflow",
                                      .defaults = "{}"};

// Settings that some families spell in their own way. The rest of the code uses the common key.
struct Spelling {
  std::string_view common;
  std::string_view own;
  bool common_overrides = false;  // transformers takes that too, and prefers it
};

inline constexpr Spelling kSpellings[] = {
    {.common = "hidden_size", .own = "n_embd", .common_overrides = true},
    {.common = "num_hidden_layers", .own = "n_layer", .common_overrides = true},
    {.common = "num_attention_heads", .own = "n_head", .common_overrides = true},
    {.common = "max_position_embeddings", .own = "n_positions", .common_overrides = true},
    {.common = "sliding_window", .own = "attention_window_size", .common_overrides = true},
    {"intermediate_size", "n_inner"},
    {"hidden_act", "hidden_activation"},
    {"hidden_act", "activation_function"},
    {"rms_norm_eps", "layer_norm_epsilon"},
    {"attention_dropout", "attn_pdrop"},
    {"final_logit_softcapping", "logits_soft_cap"},
};

// A value's name in a file. Where several name one value, the first is written.
template <class Value>
struct Named {
  std::string_view name;
  Value value;
};

inline constexpr Named<Activation> kActivationNames[] = {
    {"gelu_pytorch_tanh", Activation::kGeluTanh},
    {"gelu_new", Activation::kGeluTanh},
    {"gelu_fast", Activation::kGeluTanh},
    {"gelu_accurate", Activation::kGeluTanh},
    {"gelu_python_tanh", Activation::kGeluTanh},
    {"gelu", Activation::kGeluErf},
    {"gelu_python", Activation::kGeluErf},
    {"silu", Activation::kSilu},
    {"swish", Activation::kSilu},
    {"tanh", Activation::kTanh},
    {"sigmoid", Activation::kSigmoid},
    {"relu", Activation::kRelu},
    {"relu2", Activation::kReluSquared},
};

inline constexpr Named<Mixer> kLayerTypeNames[] = {
    {"full_attention", Mixer::kGlobalAttention},
    {"sliding_attention", Mixer::kLocalAttention},
};

inline constexpr Named<Mixer> kBlockTypeNames[] = {
    {"recurrent", Mixer::kRecurrent},
    {"attention", Mixer::kLocalAttention},
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_FAMILIES_H_
