// From a config.json to all that it says: its family and its Config.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_READER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_READER_H_

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/gguf/format.h"
#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/families.h"
#include "contraflow/io/model_folder/family_reader.h"
#include "contraflow/io/rules.h"
#include "contraflow/model/config.h"

namespace contraflow::detail {

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr int kOwnFormatVersion = 1;

// All that a config.json says.
struct ModelDescription {
  const Family* family;
  Config config;
  Json json;
  const MultimodalFamily* multimodal = nullptr;  // then `family` is that of its text tower

  // The part of the file that is about text.
  Json& text_json() { return multimodal != nullptr ? json["text_config"] : json; }
};

inline const Family& FindFamily(const JsonView& model_type) {
  const auto name = model_type.As<std::string>();
  if (name == kOwnFamily.model_type) return kOwnFamily;
  if (const Family* family = TextFamilyNamed(name)) return *family;
  std::string known;
  for (const Family& family : kFamilies) AppendListed(known, family.model_type);
  for (const MultimodalFamily& family : kMultimodalFamilies) AppendListed(known, family.model_type);
  model_type.Refuse("is ", Quoted(name), ", which is not supported; these are: ", known);
}

inline Config ReadOwnConfig(const JsonView& root) {
  if (root["format_version"].As<int>() != kOwnFormatVersion) {
    root["format_version"].Refuse("is not one that this release can read");
  }
  return FieldsFromJson(root["fields"]);
}

// Whether this is a gemma config as release 0.1 wrote it for a program's Config, where "gelu" stood
// for the erf form. transformers' own files have more keys.
inline bool IsGemmaConfigOfFirstRelease(const Json& json) {
  constexpr auto kKeys = std::to_array<std::string_view>({"architectures",
                                                          "attention_bias",
                                                          "attention_dropout",
                                                          "bos_token_id",
                                                          "dtype",
                                                          "eos_token_id",
                                                          "head_dim",
                                                          "hidden_act",
                                                          "hidden_size",
                                                          "initializer_range",
                                                          "intermediate_size",
                                                          "max_position_embeddings",
                                                          "model_type",
                                                          "num_attention_heads",
                                                          "num_hidden_layers",
                                                          "num_key_value_heads",
                                                          "pad_token_id",
                                                          "rms_norm_eps",
                                                          "rope_scaling",
                                                          "rope_theta",
                                                          "tie_word_embeddings",
                                                          "torch_dtype",
                                                          "vocab_size"});
  return json.size() == kKeys.size() &&
         std::ranges::all_of(kKeys, [&](std::string_view key) { return json.contains(key); }) &&
         json["bos_token_id"].is_null() && json["eos_token_id"].is_null();
}

// Whether the activation is spelt in the way that releases of transformers read differently.
inline bool HasAmbiguousGelu(const Family& family, const Json& json) {
  return family.gelu_means_tanh && json.value("hidden_act", Json()) == "gelu";
}

inline Config ReadTextTower(const MultimodalFamily& whole, const Family& family,
                            const JsonView& root) {
  if (IsSet(root["quantization_config"].json()))
    root["quantization_config"].Refuse("is not supported");
  const JsonView text = root["text_config"];
  if (!text.json().is_object()) text.Expected("an object");
  if (text["model_type"].Or(std::string(whole.text_type)) != whole.text_type)
    text["model_type"].Expected(whole.text_type);
  Config config = ConfigReader(family, text.json(), root.source() + ": text_config").config();
  config.tied_head = root["tie_word_embeddings"].Or(whole.tied_head);
  return config;
}

inline ModelDescription DescribeModel(Json json, const std::string& source,
                                      io::Rules rules = io::kLatestRules) {
  const JsonView root(json, source);
  RefuseExperts(root);
  RefuseExperts(root["text_config"]);
  const Family& family = FindFamily(root["model_type"]);
  const MultimodalFamily* multimodal = MultimodalFamilyNamed(root["model_type"].As<std::string>());
  Config config;
  if (multimodal != nullptr) {
    config = ReadTextTower(*multimodal, family, root);
  } else {
    config =
        &family == &kOwnFamily ? ReadOwnConfig(root) : ConfigReader(family, json, source).config();
  }
  if (rules != io::Rules::kVersion1 && HasAmbiguousGelu(family, json) &&
      !IsGemmaConfigOfFirstRelease(json)) {
    config.activation = Activation::kGeluTanh;
  }
  if (const char* fault = ConfigFault(config)) Fail(source, ": ", fault);
  return {&family, config, std::move(json), multimodal};
}

inline ModelDescription ReadDescription(const std::filesystem::path& folder,
                                        io::Rules rules = io::kLatestRules) {
  RequireFolder(folder);
  const std::filesystem::path path = folder / kConfigFile;
  Require(FileExists(path) || !FileExists(folder / kAdapterConfigFile), folder,
          ": this is an adapter folder; load its base model, and give this as the adapter");
  for (const std::string& name : FileExists(path) ? NameSet() : FileNames(folder)) {
    Require(!HasGgufEnding(name), folder, ": it has no ", kConfigFile,
            "; to use a GGUF file such as ", Quoted(name), ", give that file as the model");
  }
  return DescribeModel(ReadJson(path, kMaxConfigBytes), path.string(), rules);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_READER_H_
