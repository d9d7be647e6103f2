// What the layers that mix tokens remember between decoding steps.

#ifndef CONTRAFLOW_LAYERS_LAYER_CACHE_H_
#define CONTRAFLOW_LAYERS_LAYER_CACHE_H_

#include <cstddef>
#include <span>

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

struct KeyValueCache {
  KeyValueCache(const CacheShape& shape, size_t width) {
    const size_t rows = CheckedProduct(shape.sequences, shape.capacity);
    memory = Buffer(CheckedProduct(rows, 2 * width * SizeOf(shape.type)));
    const AnyView both(memory.data(), shape.type, rows, 2 * width, 2 * width);
    keys = both.Columns(0, width);
    values = both.Columns(width, width);
  }

  Buffer memory;
  AnyView keys, values;  // a block of rows for each sequence
};

struct RecurrentCache {
  RecurrentCache(const CacheShape& shape, size_t width, size_t convolution_width)
      : recent_inputs(shape.sequences, (convolution_width - 1) * width),
        state(shape.sequences, width) {}

  Matrix<float> recent_inputs, state;
};

// One step of decoding, as a layer sees it.
struct DecodingStep {
  std::span<const size_t> lengths;  // of each sequence, before this step
  std::span<const Segment> keys;    // each sequence's rows in the cache, after it
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_LAYER_CACHE_H_
