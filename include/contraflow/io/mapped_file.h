// A file that is read through memory. It may be renamed, replaced or deleted meanwhile. Writing
// into it would change what is read, so that is detected.

#ifndef CONTRAFLOW_IO_MAPPED_FILE_H_
#define CONTRAFLOW_IO_MAPPED_FILE_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <span>
#include <utility>

#if defined(__linux__)
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include "contraflow/core/buffer.h"
#include "contraflow/core/error.h"
#include "contraflow/core/mapped_source.h"

namespace contraflow::detail {

#if defined(__linux__)
inline constexpr bool kMapsFiles = true;
#else
inline constexpr bool kMapsFiles = false;
#endif

class MappedFile final : public MappedSource {
 public:
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  // Empty if the system cannot map the file.
  std::span<const std::byte> bytes() const { return bytes_; }

#if defined(__linux__)
  explicit MappedFile(std::filesystem::path path)
      : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (fstat(descriptor_, &opened_) != 0) return;
    const auto size = static_cast<size_t>(opened_.st_size);
    void* first = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (first != MAP_FAILED) bytes_ = {static_cast<std::byte*>(first), size};
  }

  ~MappedFile() override {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
    if (descriptor_ >= 0) close(descriptor_);
  }

  void RequireUnchanged() const override {
    struct stat now = {};
    Require(fstat(descriptor_, &now) == 0 && now.st_size == opened_.st_size &&
                now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
                now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec,
            path_, ": the file has been written to, and the frozen weights are still read from ",
            "it; load them again, or with --no-mmap");
  }

  // A read also brings in its neighbours, up to a huge page of them.
  void Evict(AnyConstView elements) const override {
    const auto offset = static_cast<size_t>(elements.data() - bytes_.data());
    const size_t begin = offset / kHugePage * kHugePage;
    const size_t end = std::min(RoundUp(offset + elements.bytes(), kHugePage), bytes_.size());
    madvise(bytes_.data() + begin, end - begin, MADV_DONTNEED);
  }

 private:
  std::filesystem::path path_;
  int descriptor_;
  struct stat opened_ = {};
#else
  explicit MappedFile(const std::filesystem::path& /*path*/) {}
  void RequireUnchanged() const override {}
  void Evict(AnyConstView /*elements*/) const override {}

 private:
#endif
  std::span<std::byte> bytes_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MAPPED_FILE_H_
