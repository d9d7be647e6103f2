// What the kernels are given that turn the rows of each sequence into one, and back.

#ifndef CONTRAFLOW_SIMD_ARGS_SEGMENT_POOLING_H_
#define CONTRAFLOW_SIMD_ARGS_SEGMENT_POOLING_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/core/segments.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

enum class Pooling : uint8_t { kSum, kMean, kMax };

// A task takes some columns of one sequence.
struct PoolingShape {
  static constexpr size_t kColumns = 512;

  Pooling kind;
  std::span<const Segment> segments;  // empty: all rows are one
  size_t rows, cols;

  size_t sequences() const { return std::max<size_t>(segments.size(), 1); }
  Segment sequence(size_t i) const { return segments.empty() ? Segment{0, rows} : segments[i]; }

  struct Worker {
    explicit Worker(ScratchCursor& cursor)
        : row(cursor.Take(kColumns)), pooled(cursor.Take(kColumns)), given(cursor.Take(kColumns)) {}
    float *row, *pooled, *given;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>()}; }
};

// From x [rows, cols] to out [sequences, cols].
struct PoolArgs : PoolingShape {
  AnyConstView x;
  AnyGradient out;

  Work work() const { return Traffic({x, out.view}); }
};

// From given [sequences, cols] to out [rows, cols]. Only a maximum needs the x that was pooled.
struct SpreadArgs : PoolingShape {
  AnyConstView given;
  AnyGradient out;
  AnyConstView x = {};

  Work work() const { return Traffic({given, x, out.view}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_SEGMENT_POOLING_H_
