// The families that llama.cpp has too, as data: what it can be told about each.

#ifndef CONTRAFLOW_IO_GGUF_ARCHITECTURES_H_
#define CONTRAFLOW_IO_GGUF_ARCHITECTURES_H_

#include <algorithm>
#include <cstddef>
#include <span>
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
  std::span<const Renaming> names = {};  // where they are not the usual ones
  bool has_long_rope = false;
};

inline constexpr Renaming kGgufLfm2Names[] = {{"norm", "token_embd_norm"}};
inline constexpr Renaming kGgufQwen35Names[] = {{"mlp_norm", "post_attention_norm"}};
inline constexpr Renaming kGgufBertNames[] = {{"mixer_norm", "attn_output_norm"},
                                              {"mlp_norm", "layer_output_norm"}};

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
    {.name = "llama", .model_type = "mistral", .interleaves_rope = true, .has_rope_factors = true},
    {.name = "smollm3", .model_type = "smollm3", .interleaves_rope = true},
    {.name = "granite",
     .model_type = "granite",
     .interleaves_rope = true,
     .has_optional_biases = true},
    {.name = "phi3", .model_type = "phi3", .has_head_size = false, .has_long_rope = true},
    {.name = "lfm2", .model_type = "lfm2", .has_head_size = false, .names = kGgufLfm2Names},
    {.name = "qwen35", .model_type = "qwen3_5_text", .global_period = 4, .names = kGgufQwen35Names},
    {.name = "gemma4", .model_type = "gemma4_text", .has_rope_factors = true, .global_period = 6},
    {.name = "bert",
     .model_type = "bert",
     .has_head_size = false,
     .may_untie_head = false,
     .names = kGgufBertNames},
};

// The first architecture whose `field`, its name or its model type, is `value`.
inline const GgufArchitecture& FindGgufArchitecture(std::string_view GgufArchitecture::*field,
                                                    const JsonView& value) {
  const auto wanted = value.As<std::string>();
  std::string known;
  for (const GgufArchitecture& architecture : kGgufArchitectures) {
    if (architecture.*field == wanted) return architecture;
    if (&architecture == std::ranges::find(kGgufArchitectures, architecture.*field, field))
      AppendListed(known, architecture.*field);
  }
  value.Refuse("is ", Quoted(wanted), ", which is not supported in GGUF; these are: ", known);
}

// A key that is one field of the Config, in the families whose config.json has `setting`.
template <class Value>
struct GgufKey {
  const char* name;
  const char* setting;
  Value Config::*field;
};

inline constexpr GgufKey<size_t> kGgufSizeKeys[] = {
    {"shortconv.l_cache", "conv_L_cache", &Config::convolution_width},
    {"ssm.conv_kernel", "linear_conv_kernel_dim", &Config::convolution_width},
    {"ssm.state_size", "linear_key_head_dim", &Config::delta_key_size},
    {"ssm.group_count", "linear_num_key_heads", &Config::delta_key_heads},
    {"ssm.time_step_rank", "linear_num_value_heads", &Config::delta_heads},
    {"attention.shared_kv_layers", "num_kv_shared_layers", &Config::shared_kv_layers},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input", &Config::per_layer_size},
};

inline constexpr GgufKey<float> kGgufNumberKeys[] = {
    {"final_logit_softcapping", "final_logit_softcapping", &Config::final_softcap},
    {"attn_logit_softcapping", "attn_logit_softcapping", &Config::attention_softcap},
    {"attention.scale", "attention_multiplier", &Config::attention_scale},
    {"embedding_scale", "embedding_multiplier", &Config::embedding_multiplier},
    {"residual_scale", "residual_multiplier", &Config::residual_multiplier},
    {"logit_scale", "logits_scaling", &Config::logit_divisor},
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_ARCHITECTURES_H_
