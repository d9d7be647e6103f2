// What the kernels that walk along sequences, a block of channels at a time, are given.

#ifndef CONTRAFLOW_SIMD_ARGS_RECURRENCE_H_
#define CONTRAFLOW_SIMD_ARGS_RECURRENCE_H_

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/core/keeping_span.h"
#include "contraflow/core/segments.h"
#include "contraflow/simd/args/common.h"

namespace contraflow {

struct SequenceOptions {
  // The sequences among the rows; empty: all rows are one. Each starts afresh.
  detail::KeepingSpan<Segment> segments = {};
};

// What lets a forward pass go on from where the last one stopped.
struct CarriedState {
  MatrixView<float> values = {};  // a row for each sequence, read and then updated
  detail::KeepingSpan<size_t> lengths =
      {};  // tokens that each has seen; with 0 its row is not read
};

namespace detail {

struct SequenceWalk {
  AnyConstView x;
  std::span<const Segment> segments;

  size_t sequences() const { return std::max<size_t>(segments.size(), 1); }
  Segment sequence(size_t i) const { return segments.empty() ? Segment{0, x.rows()} : segments[i]; }
};

struct ConvolutionArgs : SequenceWalk {
  AnyConstView w, bias;
  AnyView y;
  CarriedState state;

  ScratchSize scratch(size_t /*workers*/) const {
    return {0, (2 * w.rows() + 4) * BytesFor<float>(kColumnBlock)};
  }
  Work work() const { return Traffic({x, y}); }
};

struct ConvolutionVJPArgs : SequenceWalk {
  AnyConstView w, dy;
  AnyGradient dw, dbias, dx;

  ScratchSize scratch(size_t /*workers*/) const {
    return {0, (3 * w.rows() + 8) * BytesFor<float>(kColumnBlock)};
  }
  Work work() const { return Traffic({x, dy, dx.view}); }
};

struct RgLruInputs : SequenceWalk {
  AnyConstView decay, input_gate, recurrence_gate;

  ScratchSize scratch(size_t /*workers*/) const { return {0, 16 * BytesFor<float>(kColumnBlock)}; }
};

struct RgLruArgs : RgLruInputs {
  AnyView h;
  CarriedState state;

  Work work() const { return Traffic({x, input_gate, recurrence_gate, h}); }
};

struct RgLruVJPArgs : RgLruInputs {
  AnyConstView h, dh;
  AnyGradient ddecay, dx, dinput_gate, drecurrence_gate;
  float sqrt_slope_limit;

  Work work() const {
    return Traffic(
        {x, input_gate, recurrence_gate, h, dh, dx.view, dinput_gate.view, drecurrence_gate.view});
  }
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_SIMD_ARGS_RECURRENCE_H_
