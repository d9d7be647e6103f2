// What llama.cpp's converter calls each of our parameters, and what it does to it.

#ifndef CONTRAFLOW_IO_GGUF_TENSOR_FORM_H_
#define CONTRAFLOW_IO_GGUF_TENSOR_FORM_H_

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>

#include "contraflow/io/gguf/architectures.h"
#include "contraflow/io/model_folder/tensor_names.h"

namespace contraflow::detail {

inline constexpr std::string_view kGgufEmbedding = "token_embd.weight";
inline constexpr std::string_view kGgufHead = "output.weight";

inline constexpr Renaming kGgufNames[] = {
    {"embed_tokens", "token_embd"},
    {"embed_positions", "position_embd"},
    {"embed_types", "token_types"},
    {"embed_norm", "token_embd_norm"},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"mixer_norm", "attn_norm"},
    {"mixer_post_norm", "post_attention_norm"},
    {"mlp_norm", "ffn_norm"},
    {"mlp_post_norm", "post_ffw_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"conv.in_proj", "shortconv.in_proj"},
    {"conv.conv", "shortconv.conv"},
    {"conv.out_proj", "shortconv.out_proj"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.in_proj_a.bias", "ssm_dt.bias"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.conv", "ssm_conv1d"},
    {"linear_attn.A_log", "ssm_a"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {"layer_scalar", "layer_output_scale.weight"},
};

inline std::string GgufName(const GgufArchitecture& architecture, const Config& config,
                            std::string_view ours) {
  const Family own = {.model_type = "", .architecture = "", .names = architecture.names};
  const Family usual = {
      .model_type = "", .architecture = "", .layers = "blk.", .names = kGgufNames};
  return TensorNames(usual, config, {}).Name(TensorNames(own, config, {}).Name(ours));
}

// From `first` on, each run of [outer, inner, size] indices is stored as [inner, outer, size].
struct SwappedAxes {
  bool moves() const { return outer > 1 && inner > 1; }
  size_t run() const { return outer * inner * size; }

  size_t Stored(size_t index) const {
    if (!moves() || index < first) return index;
    const size_t within = (index - first) % run(), item = within / size;
    return index - within + (item % inner * outer + item / inner) * size + within % size;
  }

  size_t outer = 1, inner = 1, size = 1, first = 0;
};

// How GGUF stores the base parameter `ours`. A vector is one row.
struct GgufForm {
  GgufForm(const GgufArchitecture& architecture, const Config& config, std::string_view ours)
      : name(GgufName(architecture, config, ours)),
        transposed(ours.ends_with("conv.weight")),
        is_rate(ours.ends_with("A_log")) {
    const auto is = [&](std::string_view pattern) { return NameMatches(pattern, ours); };
    SwappedAxes& outputs = transposed || is_rate || is("bias") ? cols : rows;
    if (architecture.interleaves_rope && (is("q_proj") || is("k_proj")))
      outputs = {.outer = 2, .inner = config.head_size / 2};
    if (!is("linear_attn")) {
      if (config.norm == NormKind::kRMSUnitOffset && ours.ends_with("norm.weight")) shift = 1;
      return;
    }
    // Neighbouring heads of values share a head of keys, where llama.cpp has them take turns.
    SwappedAxes heads = {config.delta_key_heads, config.delta_heads / config.delta_key_heads,
                         config.delta_value_size};
    if (is_rate || is("in_proj_a") || is("in_proj_b")) heads.size = 1;
    if (transposed || is("in_proj_qkv"))
      heads.first = 2 * config.delta_key_heads * config.delta_key_size;
    if (!is("norm")) (is("out_proj") ? cols : outputs) = heads;
  }

  // Whether each of our rows lies there whole and unchanged.
  bool keeps_rows() const { return !cols.moves() && !transposed && !is_rate && shift == 0; }

  float ToStored(float value) const { return is_rate ? -std::exp(value) : value + shift; }
  float FromStored(float value) const { return is_rate ? std::log(-value) : value - shift; }

  std::string name;
  SwappedAxes rows, cols;
  bool transposed;
  bool is_rate;     // it is stored as -exp(value)
  float shift = 0;  // is added to each value
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_TENSOR_FORM_H_
