// The one place that decides what an output may replace. Nothing is replaced without the user's
// word, and an input never is.

#ifndef CONTRAFLOW_IO_OUTPUT_DESTINATION_H_
#define CONTRAFLOW_IO_OUTPUT_DESTINATION_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/output/contents.h"
#include "contraflow/io/output_file.h"
#include "contraflow/io/printable.h"

namespace contraflow::detail {

inline std::filesystem::path ParentOf(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

inline bool SameFile(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code error;
  return std::filesystem::equivalent(a, b, error);
}

// Whether replacing `place` would change what `input` reads: it is that file, or a link on the way
// to it. A link from elsewhere to the input is neither.
inline bool LeadsThrough(std::filesystem::path input, const std::filesystem::path& place) {
  if (!SameFile(input, place)) return false;
  for (std::error_code not_a_link; !not_a_link;) {
    if (SameFile(ParentOf(input), ParentOf(place))) return true;
    input = ParentOf(input) / std::filesystem::read_symlink(input, not_a_link);
  }
  return false;
}

// Whether `file` is another part of the split model whose first part is `input`.
inline bool IsLaterGgufPart(const std::filesystem::path& input, const std::filesystem::path& file) {
  const std::string first = input.filename().string(), name = file.filename().string();
  const size_t number = first.rfind("-00001-of-");
  return number != std::string::npos && SameFile(ParentOf(input), ParentOf(file)) &&
         name.size() == first.size() && name.starts_with(first.substr(0, number)) &&
         name.ends_with(first.substr(number + std::string_view("-00001").size()));
}

struct Destination {
  std::filesystem::path path;
  std::vector<std::filesystem::path> inputs = {};  // files, and folders of models and adapters
  bool overwrite = false;
  bool resume = false;

  // For a training run, before it begins.
  void CheckForRun() const {
    CheckFolder();
    std::vector<std::string> names = ResultFiles(path);
    for (const std::string_view name : kRecordNames) {
      RequireReplaceable(path / name);
    }
    if (overwrite) return;
    if (FileExists(path / kCheckpointFile)) {
      Require(resume, path, ": holds the checkpoint of an earlier run; ",
              "go on with --resume, or replace it with --overwrite");
      return;
    }
    const std::filesystem::path set_aside = PreviousPath(path / kCheckpointFile);
    Require(!FileExists(set_aside), path,
            ": a run with --overwrite was killed here. To go on with the run before it, rename ",
            set_aside.filename(), " to ", kCheckpointFile, "; otherwise add --overwrite");
    Require(!resume || !io::HoldsResult(path), path,
            ": holds an earlier result but no checkpoint, which --save-every would have kept. ",
            "To train it further, pass it as --model or --adapter with another --out; ",
            "--overwrite replaces it");
    // A run that was killed before its first checkpoint has left its records.
    for (const std::string_view name : {kMetricsFile, kChartFile}) {
      if (FileExists(path / name) && !(resume && IsOwnRecord(path / name)))
        names.emplace_back(name);
    }
    RefuseToReplace(names);
  }

  // For a run that began without a checkpoint, at its end: files may have come meanwhile.
  void CheckStillFree() const {
    if (!overwrite) RefuseToReplace(ResultFiles(path));
  }

  // A resumed run replaces its own result. A model beside an adapter's run, or the reverse, is not
  // that.
  bool SparesOtherKind(bool writes_adapter) const {
    return !overwrite && FileExists(path / (writes_adapter ? kConfigFile : kAdapterConfigFile));
  }

  // For a model without a run. Returns the records of an earlier run, which go with its result.
  std::vector<std::string> CheckForModel() const {
    CheckFolder();
    if (!overwrite) {
      std::vector<std::string> names = ResultFiles(path);
      if (FileExists(path / kCheckpointFile)) names.emplace_back(kCheckpointFile);
      RefuseToReplace(names);
      return {};
    }
    std::vector<std::string> records;
    for (const std::string_view name : kRecordNames) {
      if (FileExists(path / name) && name != kCheckpointFile && !IsOwnRecord(path / name)) continue;
      RequireReplaceable(path / name);
      records.emplace_back(name);
    }
    return records;
  }

  // For one file of gradients, which may replace an earlier one, or an empty file.
  void CheckForGradients() const { CheckForMarkedFile(kGradientsMark, "--overwrite"); }

  // The same for one file of parameters.
  void CheckForParameters() const { CheckForMarkedFile(kParametersMark, "the overwrite option"); }

  // For one file that replaces nothing unasked.
  void CheckForFile() const {
    CheckPlaceOfFile();
    Require(overwrite || !FileExists(path), path, ": it exists; --overwrite replaces it");
  }

 private:
  void CheckPlaceOfFile() const {
    Require(path.has_filename(), path, ": the output needs a file's name");
    const std::filesystem::path folder = ParentOf(path);
    std::error_code error;
    Require(std::filesystem::is_directory(folder, error), path, ": cannot write: ", folder,
            " is not a folder");
    RequireReplaceable(path);
    const std::string name = path.filename().string();
    const bool in_use = FileExists(folder / kConfigFile) ||
                        FileExists(folder / kAdapterConfigFile) ||
                        IsOwnRecord(folder / kMetricsFile);
    Require(!in_use || !(IsResultName(name) || IsRecordName(name)), path,
            ": that name belongs to the model or the run in this folder; choose another");
  }

  void CheckForMarkedFile(const Mark& mark, const char* permission) const {
    CheckPlaceOfFile();
    std::error_code error;
    const bool expendable =
        !FileExists(path) || std::filesystem::file_size(path, error) == 0 || mark.IsOn(path);
    Require(overwrite || expendable, path, ": it exists, and is not marked as a file of ",
            mark.value, "; ", permission, " replaces it");
  }

  void CheckFolder() const {
    std::error_code error;
    Require(!path.empty(), "the output folder has no name");
    Require(!FileExists(path) || std::filesystem::is_directory(path, error), path,
            ": this is not a folder");
    for (const std::filesystem::path& input : inputs) {
      Require(!SameFile(path, input), path,
              ": the work starts from this folder, so it needs another for its result");
    }
    for (const std::string& name : ResultFiles(path)) RequireReplaceable(path / name);
  }

  void RequireReplaceable(const std::filesystem::path& file) const {
    if (!FileExists(file)) return;
    RequireFileOrNothing(file);
    for (const std::filesystem::path& input : inputs) {
      if (input.empty()) continue;
      bool is_read = LeadsThrough(input, file) || IsLaterGgufPart(input, file);
      for (const std::filesystem::path& folder : {input, input / kTemplateFolder}) {
        for (const std::string& name : FileNames(folder)) {
          // An index may give its shards any names.
          const bool loaded =
              folder != input || IsResultName(name) || FileExists(input / kShardIndexFile);
          is_read |= loaded && LeadsThrough(folder / name, file) && !kGradientsMark.IsOn(file);
        }
      }
      Require(!is_read, file, ": this is part of the input ", input,
              ", which is never replaced; write to another place");
    }
  }

  void RefuseToReplace(const std::vector<std::string>& names) const {
    if (names.empty()) return;
    std::string list;
    for (const std::string& name : names) AppendListed(list, name);
    Fail(path,
         io::HoldsResult(path) ? ": holds an earlier result ("
                               : ": holds files that would be lost (",
         Excerpt(list, 200), "); choose another folder, or replace them with --overwrite");
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_OUTPUT_DESTINATION_H_
