// What there is to say about a family of models, and how config.json spells it.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_FAMILY_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_FAMILY_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "contraflow/io/model_folder/family_names.h"
#include "contraflow/model/config.h"

namespace contraflow::detail {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kGenerationFile = "generation_config.json";

// Which ways of scaling RoPE a family takes.
enum class RopeScalings : uint8_t { kNone, kLongRope, kAll };

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  std::string_view classifier = {};  // the architecture that sorts sequences into classes, if any
  Config fixed = {};                 // where no key says otherwise

  // A JSON object of every key that the family reads, with its default. Others have no effect.
  std::string_view defaults = {};
  bool heads_divide_hidden = false;
  bool rope_by_layer_type = false;
  RopeScalings rope_scalings = RopeScalings::kAll;
  bool older_rope_keys = true;   // transformers 4 has the family, and needs them
  bool gelu_means_tanh = false;  // its published configs say "gelu" for the tanh form
  // Without layer_types, every so-many-th layer is global. With 0 none is, if there is a window.
  size_t global_period = 1;
  Mixer other_mixer = Mixer::kLocalAttention;  // of the layers that are not global
  bool ends_globally = false;                  // whatever layer_types says
  size_t intermediate_divisor = 1;             // of intermediate_size, to give the MLP's width

  std::string_view prefix = "model.";
  std::string_view layers = "layers.";
  std::span<const Renaming> names = {};
  std::string_view class_head = "score";
};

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
    {"rms_norm_eps", "layer_norm_eps"},
    {"rms_norm_eps", "norm_eps"},
    {"attention_dropout", "attn_pdrop"},
    {"attention_dropout", "attention_probs_dropout_prob"},
    {"embd_pdrop", "hidden_dropout_prob"},
    {"resid_pdrop", "hidden_dropout_prob"},
    {"conv1d_width", "linear_conv_kernel_dim"},
    {"conv1d_width", "conv_L_cache"},
    {"sliding_window_pattern", "full_attention_interval"},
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
    {"linear_attention", Mixer::kGatedDelta},
    {"conv", Mixer::kShortConvolution},
};

inline constexpr Named<Mixer> kBlockTypeNames[] = {
    {"recurrent", Mixer::kRecurrent},
    {"attention", Mixer::kLocalAttention},
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_FAMILY_H_
