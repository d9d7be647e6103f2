// Keeps a second writer out of a folder. The system releases the lock when a process is killed.
// Where the file system has no locks, it does nothing.

#ifndef CONTRAFLOW_IO_OUTPUT_FOLDER_LOCK_H_
#define CONTRAFLOW_IO_OUTPUT_FOLDER_LOCK_H_

#include <cerrno>
#include <filesystem>

// The standard library has no lock between processes.
#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <share.h>
#include <sys/stat.h>
#elif __has_include(<sys/file.h>)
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

#if defined(_WIN32)
  // A folder cannot be locked, so a temporary file stands for it.
  explicit FolderLock(const std::filesystem::path& folder) {
    std::error_code error;
    const std::filesystem::path whole = std::filesystem::canonical(folder, error);
    if (error) return;
    const std::filesystem::path lock = std::filesystem::temp_directory_path(error) /
                                       Concat("contraflow-", hash_value(whole), ".lock");
    if (_wsopen_s(&descriptor_, lock.c_str(), _O_RDWR | _O_CREAT | _O_TEMPORARY, _SH_DENYRW,
                  _S_IREAD | _S_IWRITE) == EACCES &&
        std::filesystem::exists(lock, error))
      Fail(folder, ": another run is writing to this folder");
  }
  ~FolderLock() {
    if (descriptor_ >= 0) _close(descriptor_);
  }

 private:
  int descriptor_ = -1;
#elif defined(LOCK_EX)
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
