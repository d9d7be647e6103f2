// The model families, as data: what each architecture fixes, which config.json keys it reads and
// their defaults, and what it calls its tensors. All of it follows transformers 5.27.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_FAMILIES_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_FAMILIES_H_

#include <string_view>

#include "contraflow/io/model_folder/family.h"

namespace contraflow::detail {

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
     .rope_scalings = RopeScalings::kNone,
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

    {.model_type = "mistral",
     .architecture = "MistralForCausalLM",
     .classifier = "MistralForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kNone, .norm = NormKind::kRMS},
     .defaults = R"({
       "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
       "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
       "head_dim": null, "max_position_embeddings": 131072, "hidden_act": "silu",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "tie_word_embeddings": false, "rope_theta": 10000.0, "sliding_window": 4096,
       "layer_types": null, "pad_token_id": null, "eos_token_id": 2})",
     .global_period = 0,
     .names = kLlamaNames},

    {.model_type = "smollm3",
     .architecture = "SmolLM3ForCausalLM",
     .classifier = "SmolLM3ForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kNone, .norm = NormKind::kRMS},
     .defaults = R"({
       "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008,
       "num_hidden_layers": 36, "num_attention_heads": 16, "num_key_value_heads": 4,
       "head_dim": null, "max_position_embeddings": 32768, "hidden_act": "silu",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "attention_bias": false, "mlp_bias": false, "tie_word_embeddings": true,
       "rope_theta": 2000000.0, "no_rope_layers": null, "no_rope_layer_interval": 4,
       "use_sliding_window": false, "sliding_window": null, "layer_types": null,
       "pad_token_id": 128004, "eos_token_id": 128001})",
     .names = kLlamaNames},

    // transformers reads embd_pdrop here too, but never applies it.
    {.model_type = "phi3",
     .architecture = "Phi3ForCausalLM",
     .classifier = "Phi3ForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kNone,
               .norm = NormKind::kRMS,
               .fused_qkv = true,
               .fused_gate_up = true},
     .defaults = R"({
       "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
       "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": null,
       "head_dim": null, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
       "hidden_act": "silu", "rms_norm_eps": 1e-5, "initializer_range": 0.02,
       "attention_dropout": 0.0, "resid_pdrop": 0.0, "tie_word_embeddings": false,
       "rope_theta": 10000.0, "partial_rotary_factor": 1.0, "sliding_window": null,
       "pad_token_id": 32000, "eos_token_id": 32000})",
     .rope_scalings = RopeScalings::kLongRope,
     .global_period = 0,
     .names = kLlamaNames},

    {.model_type = "granite",
     .architecture = "GraniteForCausalLM",
     .fixed = {.embedding_scale = EmbeddingScale::kNone, .norm = NormKind::kRMS},
     .defaults = R"({
       "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
       "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": null,
       "head_dim": null, "max_position_embeddings": 2048, "hidden_act": "silu",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "attention_bias": false, "mlp_bias": false, "tie_word_embeddings": false,
       "rope_theta": 10000.0, "embedding_multiplier": 1.0, "residual_multiplier": 1.0,
       "attention_multiplier": 1.0, "logits_scaling": 1.0, "pad_token_id": null,
       "eos_token_id": 2})",
     .names = kLlamaNames},

    {.model_type = "lfm2",
     .architecture = "Lfm2ForCausalLM",
     .fixed = {.embedding_scale = EmbeddingScale::kNone,
               .norm = NormKind::kRMS,
               .qk_norms = true,
               .activation = Activation::kSilu},
     .defaults = R"({
       "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "block_ff_dim": null,
       "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 256,
       "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
       "head_dim": null, "max_position_embeddings": 128000, "norm_eps": 1e-5,
       "initializer_range": 0.02, "tie_word_embeddings": true, "tie_embedding": null,
       "rope_theta": 1000000.0, "conv_L_cache": 3, "conv_bias": false, "layer_types": null,
       "full_attn_idxs": null, "pad_token_id": 0, "eos_token_id": 2})",
     .other_mixer = Mixer::kShortConvolution,
     .names = kLfm2Names},

    {.model_type = "qwen3_5_text",
     .architecture = "Qwen3_5ForCausalLM",
     .classifier = "Qwen3_5TextForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kNone, .qk_norms = true, .gated_attention = true},
     .defaults = R"({
       "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288,
       "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 4,
       "head_dim": 256, "max_position_embeddings": 32768, "hidden_act": "silu",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "attention_bias": false, "tie_word_embeddings": false, "rope_theta": 10000.0,
       "partial_rotary_factor": 0.25, "layer_types": null, "full_attention_interval": 4,
       "linear_conv_kernel_dim": 4, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
       "linear_key_head_dim": 128, "linear_value_head_dim": 128, "pad_token_id": null,
       "eos_token_id": null})",
     .older_rope_keys = false,
     .other_mixer = Mixer::kGatedDelta,
     .names = kQwen35Names},

    {.model_type = "gemma4_text",
     .architecture = "Gemma4ForCausalLM",
     .fixed = {.norm = NormKind::kRMS,
               .post_norms = true,
               .qk_norms = true,
               .attention_scale = 1,
               .value_norms = true,
               .layer_scalars = true},
     .defaults = R"({
       "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216,
       "num_hidden_layers": 30, "num_attention_heads": 8, "num_key_value_heads": 4,
       "head_dim": 256, "global_head_dim": 512, "num_global_key_value_heads": null,
       "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh",
       "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
       "attention_bias": false, "tie_word_embeddings": true, "sliding_window": 512,
       "layer_types": null, "final_logit_softcapping": null, "attention_k_eq_v": false,
       "num_kv_shared_layers": 0, "use_double_wide_mlp": false, "hidden_size_per_layer_input": 256,
       "vocab_size_per_layer_input": 262144, "pad_token_id": 0, "eos_token_id": 1,
       "rope_parameters": {
         "sliding_attention": {"rope_theta": 10000.0},
         "full_attention": {
           "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1000000.0}}})",
     .rope_by_layer_type = true,
     .older_rope_keys = false,
     .global_period = 6,
     .ends_globally = true,
     .names = kGemma2Names},

    {.model_type = "bert",
     .architecture = "BertModel",
     .classifier = "BertForSequenceClassification",
     .fixed = {.embedding_scale = EmbeddingScale::kNone,
               .learned_positions = true,
               .norm = NormKind::kLayer,
               .gated_mlp = false,
               .mlp_bias = true,
               .qkv_bias = true,
               .attention_output_bias = true,
               .bidirectional = true,
               .norms_last = true,
               .pooler = true},
     .defaults = R"({
       "vocab_size": 30522, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
       "num_attention_heads": 12, "max_position_embeddings": 512, "type_vocab_size": 2,
       "hidden_act": "gelu", "layer_norm_eps": 1e-12, "initializer_range": 0.02,
       "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1, "classifier_dropout": null,
       "is_decoder": false, "position_embedding_type": "absolute", "pad_token_id": 0,
       "eos_token_id": null})",
     .heads_divide_hidden = true,
     .prefix = "bert.",
     .layers = "encoder.layer.",
     .names = kBertNames,
     .class_head = "classifier"},
};

// Checkpoints with towers for images or sound too. Their "text_config" is one of the above.
struct MultimodalFamily {
  std::string_view model_type;
  std::string_view text_type;
  std::string_view architecture;
  std::string_view classifier = {};
  bool tied_head = true;  // unless the outer config says otherwise
};

inline constexpr MultimodalFamily kMultimodalFamilies[] = {
    {.model_type = "gemma3",
     .text_type = "gemma3_text",
     .architecture = "Gemma3ForConditionalGeneration",
     .classifier = "Gemma3ForSequenceClassification"},
    {.model_type = "gemma4",
     .text_type = "gemma4_text",
     .architecture = "Gemma4ForConditionalGeneration"},
    {.model_type = "qwen3_5",
     .text_type = "qwen3_5_text",
     .architecture = "Qwen3_5ForConditionalGeneration",
     .classifier = "Qwen3_5ForSequenceClassification",
     .tied_head = false},
};

// For a Config that none of the above can express. Its config.json holds the fields themselves.
inline constexpr Family kOwnFamily = {.model_type = "contraflow",
                                      .architecture = "Contraflow",
                                      .classifier = "Contraflow",
                                      .defaults = "{}"};

// Both are null if there is none.
constexpr const MultimodalFamily* MultimodalFamilyNamed(std::string_view model_type) {
  for (const MultimodalFamily& family : kMultimodalFamilies) {
    if (family.model_type == model_type) return &family;
  }
  return nullptr;
}

constexpr const Family* TextFamilyNamed(std::string_view model_type) {
  if (const MultimodalFamily* whole = MultimodalFamilyNamed(model_type))
    model_type = whole->text_type;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return &family;
  }
  return nullptr;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_FAMILIES_H_
