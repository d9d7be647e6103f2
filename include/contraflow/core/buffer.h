// Owned, uninitialised, aligned bytes.

#ifndef CONTRAFLOW_CORE_BUFFER_H_
#define CONTRAFLOW_CORE_BUFFER_H_

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "contraflow/core/error.h"

namespace contraflow::detail {

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kHugePage = size_t{2} << 20;
inline constexpr size_t kFloatsPerLine = kCacheLine / sizeof(float);

constexpr size_t DivideUp(size_t n, size_t divisor) { return (n + divisor - 1) / divisor; }
constexpr size_t RoundUp(size_t n, size_t multiple) { return DivideUp(n, multiple) * multiple; }

// Rows that lie a multiple of 1 KiB apart put a column into a few cache sets.
constexpr bool CrowdsCacheSets(size_t stride, size_t element_bytes) {
  return stride * element_bytes % 1024 == 0;
}

// The stride for a matrix that should stay dense where that does no harm.
constexpr size_t PaddedStride(size_t cols, size_t element_bytes) {
  return cols + (CrowdsCacheSets(cols, element_bytes) ? kCacheLine / element_bytes : 0);
}

// The stride for a kernel's own buffer: an odd number of cache lines, which spreads a column over
// all sets.
constexpr size_t OddLineStride(size_t cols, size_t element_bytes) {
  const size_t lines = DivideUp(cols * element_bytes, kCacheLine);
  return (lines % 2 == 0 ? lines + 1 : lines) * (kCacheLine / element_bytes);
}

class Buffer {
 public:
  Buffer() = default;

  explicit Buffer(size_t bytes) : size_(bytes) {
    if (bytes == 0) return;
    data_ = static_cast<std::byte*>(::operator new(bytes, alignment(), std::nothrow));
    Require(data_ != nullptr, "out of memory: cannot allocate ", bytes, " bytes");
#if defined(MADV_HUGEPAGE)
    // Strided walks over small pages miss the TLB on every row. A refusal only costs speed.
    if (bytes >= kHugePage) madvise(data_, bytes, MADV_HUGEPAGE);
#endif
  }

  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() {
    if (data_ != nullptr) ::operator delete(data_, alignment());
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  // Loses the contents if it has to grow. The old block goes first, to keep the peak low.
  void Reserve(size_t bytes) {
    if (bytes <= size_) return;
    *this = Buffer();
    *this = Buffer(bytes);
  }

 private:
  std::align_val_t alignment() const {
    return std::align_val_t{size_ >= kHugePage ? kHugePage : kCacheLine};
  }

  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_BUFFER_H_
