// What the layers that mix tokens remember between decoding steps.

#ifndef CONTRAFLOW_LAYERS_LAYER_CACHE_H_
#define CONTRAFLOW_LAYERS_LAYER_CACHE_H_

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "contraflow/core/any_view.h"
#include "contraflow/core/buffer.h"
#include "contraflow/core/segments.h"
#include "contraflow/core/tensor.h"

namespace contraflow::detail {

struct CacheShape {
  size_t sequences = 0;
  size_t capacity = 0;  // tokens for each sequence
  ElementType type = ElementType::kF32;
};

// With a window, each sequence's rows are a ring: position p lies in row p % room.
struct KeyValueCache {
  KeyValueCache(const CacheShape& shape, size_t width, size_t window)
      : room(window != 0 ? std::min(window, shape.capacity) : shape.capacity),
        segments(shape.sequences) {
    const size_t rows = CheckedProduct(shape.sequences, room);
    memory = Buffer(CheckedProduct(rows, 2 * width * SizeOf(shape.type)));
    const AnyView both(memory.data(), shape.type, rows, 2 * width, 2 * width);
    keys = both.Columns(0, width);
    values = both.Columns(width, width);
  }

  size_t bytes() const { return memory.size(); }

  size_t room;
  Buffer memory;
  AnyView keys, values;           // a block of rows for each sequence
  std::vector<Segment> segments;  // of the keys that the present step attends to
};

// For a convolution, and the recurrence that may follow it.
struct RecurrentCache {
  RecurrentCache(const CacheShape& shape, size_t channels, size_t taps, size_t state_size)
      : recent_inputs(shape.sequences, (taps - 1) * channels), state(shape.sequences, state_size) {}

  size_t bytes() const { return (recent_inputs.size() + state.size()) * sizeof(float); }

  Matrix<float> recent_inputs, state;
};

// One step of decoding, as a layer sees it.
struct DecodingStep {
  std::span<const size_t> lengths;  // of each sequence, before this step
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_LAYER_CACHE_H_
