// Sums, means and maxima over the rows of each sequence, and the way back to those rows.

#if defined(CONTRAFLOW_SIMD_SEQUENCES_SEGMENT_POOLING_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_SEQUENCES_SEGMENT_POOLING_INL_H_
#undef CONTRAFLOW_SIMD_SEQUENCES_SEGMENT_POOLING_INL_H_
#else
#define CONTRAFLOW_SIMD_SEQUENCES_SEGMENT_POOLING_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/segment_pooling.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Calls `body(piece of the pooled row, its sequence, worker's buffers)` in parallel.
template <class Body>
void ForSequencePieces(Context& ctx, const PoolingShape& shape, const Body& body) {
  constexpr size_t kColumns = PoolingShape::kColumns;
  const size_t blocks = DivideUp(shape.cols, kColumns), count = shape.sequences() * blocks;
  const size_t elements = shape.rows * shape.cols / std::max<size_t>(count, 1);
  ForRows(ctx, count, elements, [&](Piece task, ScratchCursor scratch) HWY_ATTR {
    const size_t col = task.row % blocks * kColumns;
    const Piece piece = {task.row / blocks, col, std::min(kColumns, shape.cols - col)};
    body(piece, shape.sequence(piece.row), PoolingShape::Worker(scratch));
  });
}

// Writes buffers.pooled, for a sequence that is not empty. A NaN wins.
template <class D>
void FindMaxima(D d, const AnyConstView& x, Piece piece, Segment rows,
                const PoolingShape::Worker& buffers) {
  Widen(d, x, {rows.begin, piece.col, piece.size}, buffers.pooled);
  for (size_t row = rows.begin + 1; row < rows.end(); ++row) {
    const float* next = Read(d, x, {row, piece.col, piece.size}, buffers.row);
    ForLanes(d, piece.size, [=, maxima = buffers.pooled](auto lanes) HWY_ATTR {
      const auto value = lanes.Load(next), max = lanes.Load(maxima);
      const auto larger = hn::AndNot(HasNanBits(d, max), hn::Gt(value, max));
      lanes.Store(hn::IfThenElse(hn::Or(larger, HasNanBits(d, value)), value, max), maxima);
    });
  }
}

inline float ShareOfRow(Pooling kind, Segment rows) {
  return kind == Pooling::kMean && rows.length != 0 ? 1 / static_cast<float>(rows.length) : 1;
}

// Writes buffers.pooled. Runs are summed apart, so that a long sequence loses no precision.
template <class D>
void FindSums(D d, const AnyConstView& x, Piece piece, Segment rows, float share,
              const PoolingShape::Worker& buffers) {
  constexpr size_t kRun = 128;
  std::fill_n(buffers.pooled, piece.size, 0.0f);
  for (size_t first = rows.begin; first < rows.end(); first += kRun) {
    std::fill_n(buffers.row, piece.size, 0.0f);
    for (size_t row = first; row < std::min(first + kRun, rows.end()); ++row)
      AddPiece(d, x, {row, piece.col, piece.size}, buffers.row);
    AddScaled(d, share, buffers.row, piece.size, buffers.pooled);
  }
}

template <class D>
void Run(D d, Context& ctx, const PoolArgs& args) {
  ForSequencePieces(ctx, args,
                    [&](Piece piece, Segment rows, const PoolingShape::Worker& buffers) HWY_ATTR {
                      if (args.kind == Pooling::kMax && rows.length != 0) {
                        FindMaxima(d, args.x, piece, rows, buffers);
                      } else {
                        FindSums(d, args.x, piece, rows, ShareOfRow(args.kind, rows), buffers);
                      }
                      Commit(d, buffers.pooled, args.out, piece);
                    });
}

// The first row that holds a maximum takes all of buffers.given there. A NaN reaches every row.
template <class D>
void SpreadToMaxima(D d, const SpreadArgs& args, Piece piece, Segment rows,
                    const PoolingShape::Worker& buffers) {
  FindMaxima(d, args.x, piece, rows, buffers);
  for (size_t row = rows.begin; row < rows.end(); ++row) {
    const Piece at = {row, piece.col, piece.size};
    const float* x = Read(d, args.x, at, buffers.row);
    float* dx = Destination(args.out, at, buffers.row);
    ForLanes(d, piece.size, [=](auto lanes) HWY_ATTR {
      const auto max = lanes.Load(buffers.pooled), left = lanes.Load(buffers.given);
      const auto wins = hn::Eq(lanes.Load(x), max);
      lanes.Store(hn::IfThenElse(HasNanBits(d, max), max, hn::IfThenElseZero(wins, left)), dx);
      lanes.Store(hn::IfThenZeroElse(wins, left), buffers.given);
    });
    Commit(d, dx, args.out, at);
  }
}

template <class D>
void Run(D d, Context& ctx, const SpreadArgs& args) {
  CommitPadding(args.out, args.segments);
  ForSequencePieces(
      ctx, args, [&](Piece piece, Segment rows, const PoolingShape::Worker& buffers) HWY_ATTR {
        if (rows.length == 0) return;
        SetScaled(d, ShareOfRow(args.kind, rows), Read(d, args.given, piece, buffers.given),
                  piece.size, buffers.given);
        if (args.kind == Pooling::kMax) return SpreadToMaxima(d, args, piece, rows, buffers);
        for (size_t row = rows.begin; row < rows.end(); ++row)
          Commit(d, buffers.given, args.out, {row, piece.col, piece.size});
      });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_SEQUENCES_SEGMENT_POOLING_INL_H_
