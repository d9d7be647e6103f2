// A kernel's arguments are one shape-erased struct, the same for every SIMD target. Each says how
// much scratch it needs, so that memory can be planned, and how much work it is, for the profile.

#ifndef CONTRAFLOW_SIMD_ARGS_COMMON_H_
#define CONTRAFLOW_SIMD_ARGS_COMMON_H_

#include <algorithm>
#include <cstddef>
#include <initializer_list>

#include "contraflow/core/any_view.h"
#include "contraflow/core/context.h"
#include "contraflow/core/gradient.h"
#include "contraflow/simd/args/scratch.h"

namespace contraflow::detail {

struct Range {
  size_t begin = 0;
  size_t end = 0;

  constexpr size_t size() const { return end - begin; }
  constexpr bool empty() const { return end == begin; }
};

// A depth in the fewest blocks of at most `most`, of even lengths that are multiples of `unit`.
class DepthCut {
 public:
  DepthCut() = default;
  constexpr DepthCut(size_t depth, size_t most, size_t unit)
      : depth_(depth),
        count_(DivideUp(depth, most)),
        length_(count_ == 0 ? 0 : RoundUp(DivideUp(depth, count_), unit)) {}

  constexpr size_t count() const { return count_; }
  constexpr size_t length() const { return length_; }
  constexpr Range operator[](size_t block) const {
    return {block * length_, std::min((block + 1) * length_, depth_)};
  }

 private:
  size_t depth_ = 0, count_ = 0, length_ = 0;
};

// The base of the arguments of a kernel that runs on the calling thread, with only its stack.
struct WithoutScratch {};

struct Work {
  double flops = 0;
  double bytes = 0;
};

inline Work Traffic(std::initializer_list<AnyConstView> views) {
  Work work;
  for (const AnyConstView& view : views) work.bytes += static_cast<double>(view.bytes());
  return work;
}

// Rows for one task of a kernel that is bound by memory. It depends on the shape alone, so sums
// over tasks have the same order at any thread count.
constexpr size_t RowsPerTask(size_t cols) { return DivideUp(8192, cols + 1); }

// Where nothing is summed across rows, longer runs let the hardware prefetch.
constexpr size_t RowsPerTask(size_t rows, size_t cols, size_t workers) {
  return std::max(RowsPerTask(cols), rows / (8 * workers));
}

// Sums down columns take longer runs of rows, to keep their partial sums to about this many.
inline constexpr size_t kPartialSums = 256;

constexpr size_t RowsPerPartialSum(size_t rows, size_t cols) {
  return std::max({RowsPerTask(cols), size_t{16}, rows / kPartialSums});
}

// The most partial sums that any batch of up to `rows` rows has.
constexpr size_t MostPartialSums(size_t rows, size_t cols) {
  return std::min(DivideUp(rows, RowsPerPartialSum(0, cols)), 2 * kPartialSums);
}

// Columns for one task of a kernel that walks down them.
inline constexpr size_t kColumnBlock = 128;

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_COMMON_H_
