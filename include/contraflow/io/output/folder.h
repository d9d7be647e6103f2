// Replaces several files that belong together. After a failure the old ones are back. After a kill
// the folder holds all the old ones, all the new ones, or lacks the file without which nothing
// loads.

#ifndef CONTRAFLOW_IO_OUTPUT_FOLDER_H_
#define CONTRAFLOW_IO_OUTPUT_FOLDER_H_

#include <algorithm>
#include <cstddef>
#include <deque>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/output_file.h"

namespace contraflow::detail {

// Returns whether it was missing.
inline bool MakeFolder(const std::filesystem::path& path) {
  std::error_code error;
  const bool made = std::filesystem::create_directories(path, error);
  Require(!error, path, ": cannot make the folder: ", error.message());
  return made;
}

// Old files, moved out of the way of new ones. Unless they are discarded, they return.
class SetAside {
 public:
  SetAside() = default;
  SetAside(const SetAside&) = delete;
  SetAside& operator=(const SetAside&) = delete;

  ~SetAside() { Restore(); }

  // The first to go is the last to return, and returns only if all others have.
  void Restore() {
    std::error_code error;
    for (size_t i = places_.size(); i-- > 0 && !error;) {
      const Place& place = places_[i];
      if (place.was_taken) {
        std::filesystem::rename(PreviousPath(place.path), place.path, error);
      } else {
        std::filesystem::remove(place.path, error);
      }
    }
    places_.clear();
  }

  // There need not be a file at `path`.
  void Add(const std::filesystem::path& path) {
    if (std::ranges::count(places_, path, &Place::path) != 0) return;
    RequireFileOrNothing(path);
    const bool taken = FileExists(path);
    std::error_code error;
    if (taken) std::filesystem::rename(path, PreviousPath(path), error);
    Require(!error, path, ": cannot replace it: ", error.message());
    places_.push_back({path, taken});
    if (taken) SyncFolder(path.parent_path());
  }

  bool empty() const { return places_.empty(); }

  void Discard() {
    std::error_code ignored;  // a leftover is out of sight, and the next save removes it
    for (const Place& place : places_) std::filesystem::remove(PreviousPath(place.path), ignored);
    places_.clear();
  }

 private:
  struct Place {
    std::filesystem::path path;
    bool was_taken;
  };

  std::vector<Place> places_;
};

// The folder is made if need be, and its other files stay.
class OutputFolder {
 public:
  explicit OutputFolder(std::filesystem::path path) : path_(std::move(path)) { Make(path_); }

  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  ~OutputFolder() {
    files_.clear();
    std::error_code not_empty;
    for (size_t i = made_.size(); i-- > 0;) std::filesystem::remove(made_[i], not_empty);
  }

  const std::filesystem::path& path() const { return path_; }

  // Add last the file without which nothing loads.
  OutputFile& Add(const std::filesystem::path& name) {
    if (name.has_parent_path()) Make(path_ / name.parent_path());
    return files_.emplace_back(path_ / name);
  }

  // Remove first the files without which the old contents do not load. It need not exist.
  void Remove(const std::filesystem::path& name) { old_.push_back(path_ / name); }

  // No new file appears until all are on the disk and the old ones are out of the way.
  void Commit() {
    for (OutputFile& file : files_) file.Close();
    SetAside aside;
    for (const std::filesystem::path& path : old_) aside.Add(path);
    for (size_t i = files_.size(); i-- > 0;) aside.Add(files_[i].path());
    for (OutputFile& file : files_) file.Commit();
    aside.Discard();
    std::error_code not_empty;
    for (const std::filesystem::path& path : old_) {
      const std::filesystem::path parent = path.parent_path();
      if (std::filesystem::equivalent(parent, path_, not_empty)) continue;
      if (!std::filesystem::is_symlink(parent, not_empty))
        std::filesystem::remove(parent, not_empty);
    }
  }

 private:
  void Make(const std::filesystem::path& folder) {
    if (MakeFolder(folder)) made_.push_back(folder);
  }

  std::filesystem::path path_;
  std::vector<std::filesystem::path> made_;
  std::deque<OutputFile> files_;
  std::vector<std::filesystem::path> old_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_OUTPUT_FOLDER_H_
