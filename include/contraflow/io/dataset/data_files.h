// From the paths that a user gives to files, and from those to records.

#ifndef CONTRAFLOW_IO_DATASET_DATA_FILES_H_
#define CONTRAFLOW_IO_DATASET_DATA_FILES_H_

#include <algorithm>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "contraflow/io/dataset/file_kind.h"
#include "contraflow/io/dataset/jsonl_reader.h"
#include "contraflow/io/dataset/table_records.h"
#include "contraflow/io/dataset/unused_keys.h"

namespace contraflow::detail {

using Paths = std::vector<std::filesystem::path>;

// By name, those of its folders included. Hidden ones are left out, and links to folders.
inline void ListFiles(const std::filesystem::path& folder, Paths& files) {
  for (const std::string& name : FileNames(folder)) {
    std::error_code error;
    const std::filesystem::path path = folder / name;
    if (name.starts_with('.')) continue;
    if (!std::filesystem::is_directory(path, error)) {
      files.push_back(path);
    } else if (!std::filesystem::is_symlink(path, error)) {
      ListFiles(path, files);
    }
  }
}

// Its files of records or, if it has none, its files of text.
inline Paths DataFilesIn(const std::filesystem::path& folder, std::vector<std::string>& warnings) {
  Paths all, chosen;
  ListFiles(folder, all);
  // These describe a data set from the Hugging Face hub.
  std::erase_if(all, [](const std::filesystem::path& path) {
    const std::string name = Lowercase(path.filename().string());
    return name == "readme.md" || name.starts_with("dataset_info");
  });
  const auto has_records = [](const auto& path) { return KindOf(path) != FileKind::kText; };
  const bool records = std::ranges::any_of(all, has_records);
  std::string ignored, held_out;
  for (const std::filesystem::path& path : all) {
    const std::string name = Lowercase(path.filename().string());
    if (records ? has_records(path) : EndingOf(path) == ".txt" || EndingOf(path) == ".md") {
      chosen.push_back(path);
      if (name.starts_with("test") || name.starts_with("val")) held_out = path.string();
    } else {
      AppendListed(ignored, path.lexically_relative(folder));
    }
  }
  Require(!chosen.empty(), folder, ": the folder has no file that ends in .jsonl, .json, .csv, ",
          ".tsv, .txt or .md", ignored.empty() ? "" : "; it has ", Excerpt(ignored, 200));
  if (!ignored.empty())
    warnings.push_back(Concat(folder, ": these files are not read: ", Excerpt(ignored, 200)));
  if (!held_out.empty() && chosen.size() > 1)
    warnings.push_back(Concat(held_out, " is read with the rest of its folder, and not held out"));
  return chosen;
}

// With each folder replaced by its data files.
inline Paths DataFilesOf(std::span<const std::filesystem::path> paths,
                         std::vector<std::string>& warnings) {
  Paths files;
  for (const std::filesystem::path& path : paths) {
    std::error_code error;
    const bool is_folder = std::filesystem::is_directory(path, error);
    const Paths more = is_folder ? DataFilesIn(path, warnings) : Paths{path};
    files.insert(files.end(), more.begin(), more.end());
  }
  return files;
}

// A misspelt name would hide its column in silence.
inline void CheckColumns(const ColumnMap& columns) {
  constexpr std::string_view kOthers[] = {"history", "documents", "chat_template_kwargs",
                                          "prompt_ids", "rejected_ids"};
  for (const auto& entry : columns) {
    const auto is_in = [&](std::span<const std::string_view> keys) {
      return std::ranges::count(keys, entry.first) != 0;
    };
    Require(is_in(kLeadingKeys) || is_in(kTextKeys) || is_in(kLossKeys) || is_in(kOthers),
            "--columns: ", Quoted(entry.first),
            " is no name that is read; ours goes first, as in prompt=question");
  }
}

inline void ReadRecords(const std::filesystem::path& file, const ColumnMap& columns,
                        std::vector<std::string>& warnings, const RecordHandler& handle) {
  Require(KindOf(file) != FileKind::kText, file, ": this needs examples, not plain text; give a ",
          "file whose name ends in .jsonl, .json, .csv or .tsv");
  CheckColumns(columns);
  bool any = false;
  const RecordHandler counted = [&](const Record& record) {
    any = true;
    handle(record);
  };
  if (KindOf(file) == FileKind::kJson) {
    JsonlReader::Read(file, columns, counted);
  } else if (std::string warning = TableRecords::Read(file, columns, counted); !warning.empty()) {
    warnings.push_back(std::move(warning));
  }
  Require(any, file, ": the file holds no examples");
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_DATA_FILES_H_
