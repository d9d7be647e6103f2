// The parameters that users append to a model. They have a file of their own, beside the model's or
// the adapter's, which transformers and PEFT never open.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_USER_PARAMETERS_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_USER_PARAMETERS_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/output/folder.h"
#include "contraflow/io/safetensors.h"

namespace contraflow::detail {

inline constexpr std::string_view kUserParametersFile = "user_parameters.safetensors";

inline void WriteUserParameters(const AnyModel& model, OutputFolder& folder) {
  const ParameterOwners owners(model);
  std::vector<TensorToWrite> tensors;
  Json multipliers = Json::object();
  for (const Parameter& parameter : model.parameters()) {
    if (owners(parameter.name()) != ParameterOwner::kUser || parameter.size() == 0) continue;
    tensors.push_back(WholeParameter(parameter.name(), parameter));
    multipliers[parameter.name()] = {
        {"learning_rate", ShortestDecimal(parameter.learning_rate_multiplier())},
        {"decay", ShortestDecimal(parameter.decay_multiplier())}};
  }
  if (tensors.empty()) return;
  WriteSafetensors(
      folder.Add(kUserParametersFile), std::move(tensors),
      {{"format_version", Concat(kOwnFormatVersion)},
       {"multipliers", multipliers.dump(-1, ' ', false, Json::error_handler_t::replace)}});
}

inline std::vector<ParameterSpec> ReadUserSpecs(const SafetensorsReader& file) {
  TensorMetadata metadata = file.metadata();
  Require(metadata["format_version"] == Concat(kOwnFormatVersion), file.path(),
          ": its format_version is not one that this release can read");
  const Json json = ParseJson(metadata["multipliers"], file.path().string());
  const JsonView multipliers(json, file.path().string());
  std::vector<ParameterSpec> specs;
  for (const auto& [name, tensor] : file.tensors()) {
    if (tensor.shape.size() != 2 || tensor.begin == tensor.end) {
      Fail(file.path(), ": tensor ", Quoted(name), " is empty or not a matrix");
    }
    specs.push_back({.name = name,
                     .rows = tensor.shape[0],
                     .cols = tensor.shape[1],
                     .learning_rate_multiplier = multipliers[name]["learning_rate"].Or(1.0f),
                     .decay_multiplier = multipliers[name]["decay"].Or(1.0f)});
  }
  return specs;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_USER_PARAMETERS_H_
