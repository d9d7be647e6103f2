// Puts a model or an adapter into a folder, in place of what it is told to replace.

#ifndef CONTRAFLOW_IO_OUTPUT_RESULT_WRITER_H_
#define CONTRAFLOW_IO_OUTPUT_RESULT_WRITER_H_

#include <cstddef>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "contraflow/io/input_file.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/carried_files.h"
#include "contraflow/io/model_folder/saver.h"
#include "contraflow/io/model_folder/user_parameters.h"
#include "contraflow/io/output/contents.h"
#include "contraflow/io/output/folder.h"
#include "contraflow/io/safetensors.h"

namespace contraflow::detail {

struct Replacing {
  std::vector<std::string> old_files;  // they go, the configs first
  bool carries_tokenizer = true;
  // An old tokenizer file that differs from the new one is kept as NAME.backup.
  bool backs_up = false;
};

// Any adapter in `folder`, and the tokenizer that came with it, but no model and no other
// tokenizer.
inline Replacing ReplacingAdapter(const std::filesystem::path& folder) {
  Replacing replacing = {
      .old_files = {std::string(kAdapterConfigFile)}, .carries_tokenizer = false, .backs_up = true};
  if (FileExists(folder / kConfigFile)) return replacing;
  replacing.old_files.emplace_back(kUserParametersFile);
  const std::vector<std::string> text_files = TextFilesIn(folder);
  if (!text_files.empty() && !kCarriesTokenizerMark.IsOn(folder / kAdapterWeightsFile))
    return replacing;
  replacing.old_files.insert(replacing.old_files.end(), text_files.begin(), text_files.end());
  replacing.carries_tokenizer = true;
  return replacing;
}

inline void BackUp(const std::string& name, const FileContents& carried, OutputFolder& out) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(out.path() / name, error)) return;
  const std::string text = ReadFile(out.path() / name, kMaxTokenizerBytes);
  if (const auto same = carried.find(name); same != carried.end() && same->second == text) return;
  std::string backup = name + ".backup";
  for (size_t number = 2; FileExists(out.path() / backup); ++number) {
    if (ReadBeginning(out.path() / backup, text.size() + 1) == text) return;
    backup = Concat(name, ".backup", number);
  }
  out.Add(backup).Write(text);
}

// The caller holds the folder's lock.
inline void WriteResult(SavedFiles files, const Replacing& replacing, OutputFolder& out) {
  const bool is_adapter = files.weights_name == kAdapterWeightsFile;
  FileContents carried;
  if (files.origin && replacing.carries_tokenizer)
    carried = CarriedFiles(*files.origin, is_adapter).contents();
  for (const std::string& name : replacing.old_files) {
    if (replacing.backs_up && IsTextFileName(name)) BackUp(name, carried, out);
    out.Remove(name);
  }
  for (const auto& [name, text] : carried) out.Add(name).Write(text);
  WriteUserParameters(files.model, out);
  if (is_adapter && !carried.empty()) {
    files.metadata[kCarriesTokenizerMark.key] = kCarriesTokenizerMark.value;
  }
  WriteSafetensors(out.Add(files.weights_name), std::move(files.tensors), files.metadata);
  // Last, since a config without weights would pass for a model that starts at random.
  out.Add(files.config_name).Write(JsonText(files.config));
  out.Commit();
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_OUTPUT_RESULT_WRITER_H_
