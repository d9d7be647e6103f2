// The families that llama.cpp has too, as data: what it can be told about each, and what its
// converter does to their tensors.

#ifndef CONTRAFLOW_IO_GGUF_ARCHITECTURES_H_
#define CONTRAFLOW_IO_GGUF_ARCHITECTURES_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/families.h"
#include "contraflow/io/model_folder/tensor_names.h"

namespace contraflow::detail {

struct GgufArchitecture {
  std::string_view name;
  std::string_view model_type;

  bool interleaves_rope = false;  // Q and K pair neighbours, where transformers pairs halves
  bool has_rope_factors = false;  // a tensor of them stands for llama3's scaling
  bool has_optional_biases = false;
  bool has_head_size = true;  // or else the heads divide the hidden size
  bool may_untie_head = true;
  size_t global_period = 0;  // every so-many-th layer is global, by default; 0: all are, always
  // Scores are scaled by the head size, but in the model of this depth by hidden size / heads.
  size_t layers_with_other_scale = 0;
};

inline constexpr GgufArchitecture kGgufArchitectures[] = {
    {.name = "llama",
     .model_type = "llama",
     .interleaves_rope = true,
     .has_rope_factors = true,
     .has_optional_biases = true},
    {.name = "qwen2", .model_type = "qwen2", .has_head_size = false},
    {.name = "qwen3", .model_type = "qwen3"},
    {.name = "gemma", .model_type = "gemma", .may_untie_head = false},
    {.name = "gemma2",
     .model_type = "gemma2",
     .may_untie_head = false,
     .global_period = 2,
     .layers_with_other_scale = 46},
    {.name = "gemma3",
     .model_type = "gemma3_text",
     .global_period = 6,
     .layers_with_other_scale = 62},
    {.name = "gpt2", .model_type = "gpt2", .has_head_size = false},
};

// The architecture whose `field`, its name or its model type, is `value`.
inline const GgufArchitecture& FindGgufArchitecture(std::string_view GgufArchitecture::*field,
                                                    const JsonView& value) {
  const auto wanted = value.As<std::string>();
  std::string known;
  for (const GgufArchitecture& architecture : kGgufArchitectures) {
    if (architecture.*field == wanted) return architecture;
    known += Concat(known.empty() ? "" : ", ", architecture.*field);
  }
  value.Refuse("is ", Quoted(wanted), ", which is not supported in GGUF; these are: ", known);
}

inline constexpr std::string_view kGgufEmbedding = "token_embd.weight";
inline constexpr std::string_view kGgufHead = "output.weight";
inline constexpr std::string_view kGgufRopeFactors = "rope_freqs.weight";

inline constexpr Renaming kGgufNames[] = {
    {"embed_tokens", "token_embd"},
    {"embed_positions", "position_embd"},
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
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
};

// All architectures name their tensors alike.
inline constexpr Family kGgufNaming = {
    .model_type = "", .architecture = "", .prefix = "", .layers = "blk.", .names = kGgufNames};

// How GGUF stores the base parameter `ours`.
struct GgufForm {
  GgufForm(const GgufArchitecture& architecture, const Config& config, std::string_view ours)
      : name(TensorNames(kGgufNaming, config).Name(ours)) {
    const bool rotated = NameMatches("q_proj", ours) || NameMatches("k_proj", ours);
    if (architecture.interleaves_rope && rotated) interleaved = config.head_size;
    if (config.norm == NormKind::kRMSUnitOffset && ours.ends_with("norm.weight")) shift = 1;
  }

  // Where one of our rows lies, or one element of a bias.
  size_t StoredRow(size_t row) const {
    if (interleaved == 0) return row;
    const size_t half = interleaved / 2, within = row % interleaved;
    return row - within + 2 * (within % half) + within / half;
  }

  std::string name;
  size_t interleaved = 0;  // the two halves of each run of so many rows; 0: none
  float shift = 0;         // is added to each value
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_ARCHITECTURES_H_
