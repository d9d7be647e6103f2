// Opening a user's file, with a message that names the usual mishaps.

#ifndef CONTRAFLOW_IO_INPUT_FILE_H_
#define CONTRAFLOW_IO_INPUT_FILE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <ios>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

#include "contraflow/core/error.h"

namespace contraflow::detail {

// Also true of a broken link or an unreadable entry, so that opening it reports the cause.
inline bool FileExists(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::symlink_status(path, error).type() !=
         std::filesystem::file_type::not_found;
}

using NameSet = std::set<std::string, std::less<>>;

// Empty if the folder cannot be listed.
inline NameSet FileNames(const std::filesystem::path& folder) {
  NameSet names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.insert(entry->path().filename().string());
  }
  return names;
}

// Where a file waits, out of sight, until the one that replaces it is complete.
inline constexpr std::string_view kPreviousEnding = ".previous";

inline std::filesystem::path PreviousPath(const std::filesystem::path& path) {
  return path.parent_path() / Concat(".", path.filename(), kPreviousEnding);
}

inline void RefuseInterruptedSave(const std::filesystem::path& folder) {
  bool whole = false;
  bool interrupted = false;
  for (const char* name : {"config.json", "adapter_config.json"}) {
    whole |= FileExists(folder / name);
    interrupted |= FileExists(PreviousPath(folder / name));
  }
  Require(whole || !interrupted, folder, ": a save into this folder was interrupted; repeat it. ",
          "The files that it was replacing are there as .NAME", kPreviousEnding);
}

// For the folder of a model or an adapter.
inline void RequireFolder(const std::filesystem::path& folder) {
  std::error_code error;
  if (std::filesystem::is_directory(folder, error)) return RefuseInterruptedSave(folder);
  Require(!std::filesystem::is_regular_file(folder, error), folder,
          ": not a folder; give the folder that holds the config and the safetensors weights, or "
          "for a model, a GGUF file");
  Require(!FileExists(folder), folder, ": not a folder");
  const bool like_hub_name = folder.is_relative() && !folder.string().starts_with('.') &&
                             folder.has_filename() &&
                             std::distance(folder.begin(), folder.end()) <= 2;
  Require(!like_hub_name, folder, ": no such folder. If this is a name on the Hugging Face hub, ",
          "download it first with `hf download ", folder, " --local-dir DIR`, and give DIR");
  Fail(folder, ": no such folder");
}

// `start` is the beginning of the file.
inline void RefuseLfsPointer(std::string_view start, std::string_view source) {
  Require(!start.starts_with("version https://git-lfs."), source,
          ": this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`");
}

// Refuses pipes and devices, which could block or never end.
inline uint64_t RegularFileSize(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  Require(status.type() != std::filesystem::file_type::not_found || !FileExists(path), path,
          ": this is a link to a file that does not exist");
  Require(!error, path, ": ", error.message());
  Require(!std::filesystem::is_directory(status), path, ": this is a folder, not a file");
  Require(std::filesystem::is_regular_file(status), path, ": not a regular file");
  const uint64_t size = std::filesystem::file_size(path, error);
  Require(!error, path, ": ", error.message());
  return size;
}

class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path)
      : path_(path), size_(RegularFileSize(path)), stream_(path, std::ios::binary) {
    Require(stream_.is_open(), path, ": cannot open the file for reading");
  }

  uint64_t size() const { return size_; }

  // Appends up to `count` bytes to `text` and returns how many; fewer only at the end.
  size_t Append(size_t count, std::string& text) {
    const size_t start = text.size();
    text.resize(start + count);
    stream_.read(text.data() + start, static_cast<std::streamsize>(count));
    Require(!stream_.bad(), path_, ": cannot read the file");
    text.resize(start + static_cast<size_t>(stream_.gcount()));
    return text.size() - start;
  }

 private:
  std::filesystem::path path_;
  uint64_t size_;
  std::ifstream stream_;
};

inline std::string ReadFile(const std::filesystem::path& path, size_t max_bytes) {
  InputFile file(path);
  Require(file.size() <= max_bytes, path, ": its ", file.size(), " bytes exceed the limit of ",
          max_bytes);
  std::string text;
  file.Append(static_cast<size_t>(file.size()), text);
  return text;
}

// At most `max_bytes`. Empty if it is no regular file or cannot be read.
inline std::string ReadBeginning(const std::filesystem::path& path, size_t max_bytes) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) return "";
  std::string text(static_cast<size_t>(std::min<uint64_t>(size, max_bytes)), '\0');
  std::ifstream stream(path, std::ios::binary);
  stream.read(text.data(), static_cast<std::streamsize>(text.size()));
  text.resize(static_cast<size_t>(stream.gcount()));
  return text;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_INPUT_FILE_H_
