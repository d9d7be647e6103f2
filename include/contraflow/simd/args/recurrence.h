// What the kernels that walk along sequences, a block of channels at a time, are given.

#ifndef CONTRAFLOW_SIMD_ARGS_RECURRENCE_H_
#define CONTRAFLOW_SIMD_ARGS_RECURRENCE_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>

#include "contraflow/core/segments.h"
#include "contraflow/core/sequence_options.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

struct SequenceWalk {
  AnyConstView x;
  std::span<const Segment> segments;

  size_t sequences() const { return std::max<size_t>(segments.size(), 1); }
  Segment sequence(size_t i) const { return segments.empty() ? Segment{0, x.rows()} : segments[i]; }
};

// The most channels that a task of a convolution takes.
inline constexpr size_t kMostChannels = 8 * kColumnBlock;

// Scratch for rows of one block of channels, which wrap around.
class RowRing {
 public:
  RowRing(ScratchCursor& cursor, size_t rows)
      : rows_(std::bit_ceil(rows)), data_(cursor.Take(rows_ * kMostChannels)) {}
  void Clear(size_t channels) const {
    for (size_t row = 0; row < rows_; ++row) std::fill_n((*this)[row], channels, 0.0f);
  }
  float* operator[](size_t row) const { return data_ + (row & (rows_ - 1)) * kMostChannels; }

 private:
  size_t rows_;  // a power of two, which spares a division
  float* data_;
};

struct ConvolutionArgs : SequenceWalk {
  AnyConstView w, bias;
  AnyView y;
  CarriedState state;

  struct Worker {
    Worker(ScratchCursor& cursor, const ConvolutionArgs& args)
        : w(cursor, args.w.rows()),
          inputs(cursor, args.w.rows()),
          bias(cursor.Take(kMostChannels)),
          y(cursor.Take(kMostChannels)) {}
    RowRing w, inputs;
    float *bias, *y;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>(*this)}; }
  Work work() const { return Traffic({x, y}); }
};

struct ConvolutionVJPArgs : SequenceWalk {
  AnyConstView w, dy;
  AnyGradient dw, dbias, dx;

  struct Worker {
    Worker(ScratchCursor& cursor, const ConvolutionVJPArgs& args)
        : w(cursor, args.w.rows()),
          dw(cursor, args.w.rows()),
          dy(cursor, args.w.rows()),
          dbias(cursor.Take(kMostChannels)),
          dx(cursor.Take(kMostChannels)),
          x(cursor.Take(kMostChannels)) {}
    RowRing w, dw, dy;
    float *dbias, *dx, *x;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>(*this)}; }
  Work work() const { return Traffic({x, dy, dx.view}); }
};

struct RgLruInputs : SequenceWalk {
  AnyConstView decay, input_gate, recurrence_gate;

  struct StepBuffers {
    explicit StepBuffers(ScratchCursor& cursor)
        : x(cursor.Take(kColumnBlock)),
          input_gate(cursor.Take(kColumnBlock)),
          recurrence_gate(cursor.Take(kColumnBlock)) {}
    float *x, *input_gate, *recurrence_gate;
  };
};

struct RgLruArgs : RgLruInputs {
  AnyView h;
  CarriedState state;

  struct Worker {
    explicit Worker(ScratchCursor& cursor)
        : step(cursor), rates(cursor.Take(kColumnBlock)), h(cursor.Take(kColumnBlock)) {}
    StepBuffers step;
    float *rates, *h;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>()}; }
  Work work() const { return Traffic({x, input_gate, recurrence_gate, h}); }
};

struct RgLruVJPArgs : RgLruInputs {
  AnyConstView h, dh;
  AnyGradient ddecay, dx, dinput_gate, drecurrence_gate;
  float sqrt_slope_limit;

  struct Worker {
    explicit Worker(ScratchCursor& cursor)
        : step(cursor),
          dstep(cursor),
          rates(cursor.Take(kColumnBlock)),
          drates(cursor.Take(kColumnBlock)),
          previous(cursor.Take(kColumnBlock)),
          dh(cursor.Take(kColumnBlock)),
          decay(cursor.Take(kColumnBlock)) {}
    StepBuffers step, dstep;
    float *rates, *drates, *previous, *dh, *decay;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>()}; }
  Work work() const {
    return Traffic(
        {x, input_gate, recurrence_gate, h, dh, dx.view, dinput_gate.view, drecurrence_gate.view});
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_RECURRENCE_H_
