// From a model folder and an adapter to a model that includes it: all that `contraflow merge` does.

#ifndef CONTRAFLOW_IO_MERGE_H_
#define CONTRAFLOW_IO_MERGE_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/io/load.h"
#include "contraflow/io/memory.h"
#include "contraflow/io/output/destination.h"
#include "contraflow/io/output/folder_lock.h"
#include "contraflow/io/output/result_writer.h"

namespace contraflow::io {

struct MergeOptions {
  std::filesystem::path model;
  std::filesystem::path adapter;
  std::filesystem::path out;
  std::optional<ElementType> type = {};  // as in SaveOptions
  bool overwrite = false;
  std::optional<uint64_t> memory_limit = {};  // in bytes; absent: what the system has room for
};

inline void MergeAdapter(const MergeOptions& options) {
  const detail::Destination destination = {.path = options.out,
                                           .inputs = {options.model, options.adapter},
                                           .overwrite = options.overwrite};
  detail::RequireUnlocked(options.out);
  destination.CheckForModel();

  LoadOptions loading = {.model = {.weights = InitialWeights::kDeferred},
                         .freeze = {"*"},
                         .adapter = options.adapter,
                         .frozen = {.mapped = true}};
  if (!ReadClasses(options.model, options.adapter).empty()) loading.classes.emplace();
  Model<> model = LoadModel(options.model, loading);
  RequireRoom(detail::WeightsAlone(model), model.options(), options.memory_limit);
  LoadWeights(model, options.model, loading);

  for (const Parameter& parameter : model.parameters()) {
    if (parameter.name().find(".lora_") != std::string::npos ||
        detail::OriginAccess::Of(model)->beside_lora.contains(parameter.name()))
      detail::RequireFiniteAdapter(options.adapter, parameter.name(), parameter.value());
  }

  detail::OutputFolder out(options.out);
  const detail::FolderLock lock(options.out);
  const std::vector<std::string> records = destination.CheckForModel();
  std::vector<std::string> old_files = detail::ResultFiles(options.out);
  old_files.insert(old_files.end(), records.begin(), records.end());
  detail::WriteResult(detail::ModelFiles(model, options.type), {old_files}, out);
}

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_MERGE_H_
