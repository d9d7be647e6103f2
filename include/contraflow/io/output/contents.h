// Which of a folder's files belong to a saved model, an adapter or a run.

#ifndef CONTRAFLOW_IO_OUTPUT_CONTENTS_H_
#define CONTRAFLOW_IO_OUTPUT_CONTENTS_H_

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/adapter.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/io/model_folder/user_parameters.h"
#include "contraflow/io/model_folder/weight_files.h"

namespace contraflow {
namespace detail {

// Not *.safetensors, which some tools would take for a part of the model.
inline constexpr std::string_view kCheckpointFile = "training.checkpoint";
inline constexpr std::string_view kMetricsFile = "metrics.csv";
inline constexpr std::string_view kChartFile = "loss.svg";
inline constexpr std::string_view kRecordNames[] = {kCheckpointFile, kMetricsFile, kChartFile};

// An entry of a safetensors file's metadata, which tells what the tensors alone cannot.
struct Mark {
  bool IsOn(const std::filesystem::path& file) const {
    const std::string entry = Concat("\"", key, "\":\"", value, "\"");
    return ReadBeginning(file, kMaxSafetensorsHeaderBytes).find(entry) != std::string::npos;
  }

  const char* key;
  const char* value;
};

inline constexpr Mark kGradientsMark = {"contraflow_content", "gradients"};
inline constexpr Mark kParametersMark = {"contraflow_content", "parameters"};
inline constexpr Mark kCarriesTokenizerMark = {"contraflow_content", "adapter and tokenizer"};

inline bool IsConfigName(std::string_view name) {
  return name == kConfigFile || name == kAdapterConfigFile;
}

inline bool IsWeightsName(std::string_view name) {
  return name == kWeightsFile || name == kShardIndexFile || name == kAdapterWeightsFile ||
         IsShard(name);
}

inline bool IsAdapterName(std::string_view name) {
  return name == kAdapterConfigFile || name == kAdapterWeightsFile;
}

inline bool IsResultName(std::string_view name) {
  return IsConfigName(name) || IsWeightsName(name) || name == kUserParametersFile ||
         IsTextFileName(name);
}

inline bool IsRecordName(std::string_view name) {
  return std::ranges::count(kRecordNames, name) != 0;
}

// All that a loader would take for a part of the model or adapter in `folder`, the configs first.
// What an interrupted save has set aside counts under its own name.
inline std::vector<std::string> ResultFiles(const std::filesystem::path& folder) {
  NameSet found;
  for (const std::string& within :
       {std::string(), Concat(kTemplateFolder, "/"), Concat(kPoolingFolder, "/")}) {
    for (std::string name : FileNames(folder / within)) {
      if (name.starts_with('.') && name.ends_with(kPreviousEnding)) {
        name = std::filesystem::path(name.substr(1)).stem().string();
      }
      if (IsResultName(within + name)) found.insert(within + name);
    }
  }
  std::vector<std::string> names(found.begin(), found.end());
  std::stable_partition(names.begin(), names.end(), IsConfigName);
  return names;
}

// Whether a run wrote this record. Users have files of the same names.
inline bool IsOwnRecord(const std::filesystem::path& file) {
  const std::string text = ReadBeginning(file, 1 << 16);
  if (file.filename() == kMetricsFile)
    return text.starts_with("step,train_loss,val_loss,learning_");
  return text.find(">Loss, in nats per token<") != std::string::npos;
}

}  // namespace detail

namespace io {

// Whether `folder` holds a model or an adapter, or a part of one, that saving there would replace.
inline bool HoldsResult(const std::filesystem::path& folder) {
  return std::ranges::any_of(detail::ResultFiles(folder), [](const std::string& name) {
    return detail::IsConfigName(name) || detail::IsWeightsName(name);
  });
}

}  // namespace io
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_OUTPUT_CONTENTS_H_
