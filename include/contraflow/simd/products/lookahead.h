// Prefetching for products. A tile asks for what later tiles will need a little at a time, between
// its multiplications, because a burst of requests would stall its own loads.

#ifndef CONTRAFLOW_SIMD_PRODUCTS_LOOKAHEAD_H_
#define CONTRAFLOW_SIMD_PRODUCTS_LOOKAHEAD_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "contraflow/core/any_view.h"
#include "contraflow/core/buffer.h"
#include "hwy/cache_control.h"

namespace contraflow::detail {

// Prefetches `count` elements that lie `distance` further on, which may be past the matrix.
template <class T>
HWY_INLINE void FetchAhead(const T* from, size_t distance, size_t count) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(from) + distance * sizeof(T);
  HWY_UNROLL(4)
  for (size_t byte = 0; byte < count * sizeof(T); byte += kCacheLine)
    hwy::Prefetch(
        reinterpret_cast<const char*>(first + byte));  // NOLINT(performance-no-int-to-ptr)
}

// The spans of memory that one tile should fetch.
class Upcoming {
 public:
  static constexpr size_t kSpanBytes = 4 * kCacheLine;
  static constexpr size_t kMostPerMatrix = 48;
  using Storage = std::array<const std::byte*, 3 * kMostPerMatrix>;

  explicit Upcoming(Storage& storage) : next_(storage.data()), end_(next_) {}

  void Add(const std::byte* span) { *end_++ = span; }

  void AddRows(const std::byte* first, size_t rows, size_t stride) {
    for (size_t row = 0; row < rows; ++row) Add(first + row * stride);
  }

  HWY_INLINE void FetchOne() {
    if (next_ == end_) return;
    const std::byte* span = *next_++;
    hwy::Prefetch(span);
    hwy::Prefetch(span + kCacheLine);
    hwy::Prefetch(span + 2 * kCacheLine);
    hwy::Prefetch(span + 3 * kCacheLine);
  }

 private:
  const std::byte **next_, **end_;
};

// Deals out a matrix that will be needed soon, an equal share to each of some tiles.
class Lookahead {
 public:
  Lookahead(const AnyConstView& view, size_t tiles)
      : row_(view.data()),
        row_bytes_(view.cols() * SizeOf(view.type())),
        stride_(view.stride() * SizeOf(view.type())),
        left_(view.rows() * DivideUp(row_bytes_, Upcoming::kSpanBytes)),
        share_(std::min(Upcoming::kMostPerMatrix, DivideUp(left_, tiles))) {}

  void AddShare(Upcoming& upcoming) {
    for (size_t count = std::min(share_, left_); count != 0; --count, --left_) {
      if (offset_ >= row_bytes_) {
        offset_ = 0;
        row_ += stride_;
      }
      upcoming.Add(row_ + offset_);
      offset_ += Upcoming::kSpanBytes;
    }
  }

 private:
  const std::byte* row_;
  size_t row_bytes_, stride_, left_, share_, offset_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_PRODUCTS_LOOKAHEAD_H_
