// Keeps a second writer out of a folder. The system releases the lock when a process is killed.
// Where the file system has no locks, it does nothing.

#ifndef CONTRAFLOW_IO_OUTPUT_FOLDER_LOCK_H_
#define CONTRAFLOW_IO_OUTPUT_FOLDER_LOCK_H_

#include <cerrno>
#include <filesystem>

// The standard library has no lock between processes.
#if __has_include(<sys/file.h>)
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#endif

#include "contraflow/core/error.h"

namespace contraflow::detail {

class FolderLock {
 public:
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

#ifdef LOCK_EX
  explicit FolderLock(const std::filesystem::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    if (descriptor_ < 0 || flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
      return;
    close(descriptor_);
    Fail(folder, ": another run is writing to this folder");
  }
  ~FolderLock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

 private:
  int descriptor_;
#else
  explicit FolderLock(const std::filesystem::path& /*folder*/) {}
#endif
};

// For an early refusal. The folder need not exist.
inline void RequireUnlocked(const std::filesystem::path& folder) { const FolderLock lock(folder); }

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_OUTPUT_FOLDER_LOCK_H_
