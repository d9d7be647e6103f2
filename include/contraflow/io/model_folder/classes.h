// What transformers stores of a model that sorts sequences into classes.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_CLASSES_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_CLASSES_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/safetensors.h"

namespace contraflow::detail {

// For a head of `shape`. `id2label` may be absent, or be about another head.
inline std::vector<std::string> ClassNames(const JsonView& id2label, const TensorShape& shape) {
  Require(shape.size() == 2 && shape[0] >= 2 && shape[0] <= kMaxClasses, id2label.source(),
          ": a classifier's head should have from 2 to ", kMaxClasses,
          " rows; a model that gives one score is not supported");
  std::vector<std::string> names;
  names.reserve(shape[0]);
  for (size_t i = 0; i < shape[0]; ++i) {
    names.push_back(id2label.json().size() == shape[0] ? id2label[Concat(i)].As<std::string>()
                                                       : Concat("LABEL_", i));
  }
  return names;
}

inline void RequireOneClassForEachText(const JsonView& config) {
  constexpr const char* kSupported = "single_label_classification";
  if (config["problem_type"].Or(kSupported) != kSupported)
    config["problem_type"].Expected(kSupported);
}

inline Json NamesByNumber(const std::vector<std::string>& classes) {
  Json id2label = Json::object();
  for (size_t i = 0; i < classes.size(); ++i) id2label[Concat(i)] = classes[i];
  return id2label;
}

inline void DescribeClasses(const std::vector<std::string>& classes, Json& config) {
  config["id2label"] = NamesByNumber(classes);
  config["label2id"] = Json::object();
  for (size_t i = 0; i < classes.size(); ++i) config["label2id"][classes[i]] = i;
  config.erase("num_labels");
}

// GPT-2's Config has none, since its embedding does not treat that token apart.
inline std::optional<Token> PaddingTokenOf(const ModelDescription& description) {
  if (description.config.padding_token >= 0) return description.config.padding_token;
  const Json id = description.json.value("pad_token_id", Json());
  return id.is_number_unsigned() ? std::optional(id.get<Token>()) : std::nullopt;
}

// After a pooler, the head has a bias. There is none without classes.
inline std::vector<ParameterSpec> ClassHeadSpecs(const Config& config, size_t classes) {
  if (classes == 0) return {};
  std::vector<ParameterSpec> specs = {{std::string(kClassHeadName),
                                       classes,
                                       config.hidden,
                                       {.deviation = config.initial_deviation}}};
  if (config.pooler)
    specs.push_back({.name = std::string(kClassBiasName), .cols = classes, .decay_multiplier = 0});
  return specs;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_CLASSES_H_
