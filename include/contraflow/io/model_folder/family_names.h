// What each family's checkpoints call our parameters, where the names differ.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_FAMILY_NAMES_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_FAMILY_NAMES_H_

#include <cstdint>
#include <string_view>

namespace contraflow::detail {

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
    {"layer_scalar", "layer_scalar", TensorLayout::kVector},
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

inline constexpr Renaming kQwen35Names[] = {
    {"mixer_norm", "input_layernorm"},
    {"mlp_norm", "post_attention_layernorm"},
    {"linear_attn.conv", "linear_attn.conv1d", TensorLayout::kFilters},
    {"linear_attn.in_proj_a.bias", "linear_attn.dt_bias"},
    {"linear_attn.A_log", "linear_attn.A_log", TensorLayout::kVector},
};

inline constexpr Renaming kLfm2Names[] = {
    {"norm", "embedding_norm"},
    {"mixer_norm", "operator_norm"},
    {"mlp_norm", "ffn_norm"},
    {"conv.conv", "conv.conv", TensorLayout::kFilters},
    {"self_attn.o_proj", "self_attn.out_proj"},
    {"self_attn.q_norm", "self_attn.q_layernorm"},
    {"self_attn.k_norm", "self_attn.k_layernorm"},
    {"mlp.gate_proj", "feed_forward.w1"},
    {"mlp.up_proj", "feed_forward.w3"},
    {"mlp.down_proj", "feed_forward.w2"},
};

inline constexpr Renaming kBertNames[] = {
    {"embed_tokens", "embeddings.word_embeddings"},
    {"embed_positions", "embeddings.position_embeddings"},
    {"embed_types", "embeddings.token_type_embeddings"},
    {"embed_norm", "embeddings.LayerNorm"},
    {"self_attn.q_proj", "attention.self.query"},
    {"self_attn.k_proj", "attention.self.key"},
    {"self_attn.v_proj", "attention.self.value"},
    {"self_attn.o_proj", "attention.output.dense"},
    {"mixer_norm", "attention.output.LayerNorm"},
    {"mlp.up_proj", "intermediate.dense"},
    {"mlp.down_proj", "output.dense"},
    {"mlp_norm", "output.LayerNorm"},
    {"pooler", "pooler.dense"},
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_FAMILY_NAMES_H_
