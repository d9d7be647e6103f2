// Writing that a crash or a full disk cannot leave half done: bytes go to a temporary file beside
// the real one, which is synced and then renamed into place. One path has one writer at a time.

#ifndef CONTRAFLOW_IO_OUTPUT_FILE_H_
#define CONTRAFLOW_IO_OUTPUT_FILE_H_

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

// The standard library cannot sync a file.
#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#else
#include <fcntl.h>
#include <unistd.h>
#endif

#include "contraflow/core/error.h"

namespace contraflow::detail {

// Null if it exists.
inline std::FILE* CreateNewFile(const std::filesystem::path& path) {
#if defined(_WIN32)
  const int descriptor =
      _wopen(path.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY, _S_IREAD | _S_IWRITE);
  return descriptor < 0 ? nullptr : _fdopen(descriptor, "wb");
#else
  return std::fopen(path.c_str(), "wbx");
#endif
}

inline bool SyncFile(std::FILE* file) {
#if defined(_WIN32)
  return _commit(_fileno(file)) == 0;
#else
  return fsync(fileno(file)) == 0;
#endif
}

// Makes a rename last. Some file systems cannot do this, and there the rename has to suffice.
inline void SyncFolder([[maybe_unused]] const std::filesystem::path& folder) {
#if !defined(_WIN32)
  const int descriptor = open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
#endif
}

// A folder, a device or a pipe is never replaced.
inline void RequireFileOrNothing(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status old = std::filesystem::status(path, error);
  Require(!std::filesystem::exists(old) || std::filesystem::is_regular_file(old), path,
          ": cannot write: it exists and is not a regular file");
}

// Unless committed, it leaves nothing behind and `path` as it was.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path)
      : path_(std::move(path)),
        // A fixed name, so that the next attempt replaces what a killed process left.
        partial_(path_.parent_path() / Concat(".", path_.filename(), ".partial")) {
    std::error_code error;
    RequireFileOrNothing(path_);
    std::filesystem::remove(partial_, error);
    file_ = CreateNewFile(partial_);
    Check(file_ != nullptr);
  }

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  ~OutputFile() {
    if (file_ != nullptr) std::fclose(file_);
    std::error_code error;
    if (!committed_) std::filesystem::remove(partial_, error);
  }

  const std::filesystem::path& path() const { return path_; }

  void Write(const void* data, size_t bytes) {
    Check(bytes == 0 || std::fwrite(data, 1, bytes, file_) == bytes);
  }
  void Write(std::string_view text) { Write(text.data(), text.size()); }

  // After this, the bytes are on the disk and only the rename is left.
  void Close() {
    if (file_ == nullptr) return;
    Check(std::fflush(file_) == 0 && SyncFile(file_));
    Check(std::fclose(std::exchange(file_, nullptr)) == 0);
  }

  void Commit() {
    Close();
    std::error_code error;
    std::filesystem::rename(partial_, path_, error);
    Require(!error, path_, ": cannot write: ", error.message());
    committed_ = true;
    SyncFolder(path_.parent_path());
  }

 private:
  void Check(bool succeeded) const {
    if (!succeeded) Fail(path_, ": cannot write: ", std::generic_category().message(errno));
  }

  std::filesystem::path path_;
  std::filesystem::path partial_;
  std::FILE* file_ = nullptr;
  bool committed_ = false;
};

inline void WriteFile(const std::filesystem::path& path, std::string_view text) {
  OutputFile file(path);
  file.Write(text);
  file.Commit();
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_OUTPUT_FILE_H_
