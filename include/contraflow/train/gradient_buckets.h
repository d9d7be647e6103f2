// The gradients of all trained parameters as one stream, cut into equal buckets. So small tensors
// share a message, and a large one is pipelined. The stream runs from the end of the list to its
// beginning, which is the order in which a backward pass usually completes them.
//
// The cut depends on the list alone. A network library may add in another order at another place of
// a message, so a cut that followed the course of a run would change its bits on resuming.

#ifndef CONTRAFLOW_TRAIN_GRADIENT_BUCKETS_H_
#define CONTRAFLOW_TRAIN_GRADIENT_BUCKETS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "contraflow/core/random.h"
#include "contraflow/layers/parameters.h"

namespace contraflow::detail {

struct GradientBucket {
  struct Piece {
    // Empty if the parameter has no gradient.
    std::span<float> In(Parameters& parameters) const {
      const std::span<float> whole = parameters[parameter].gradient();
      return whole.empty() ? whole : whole.subspan(begin, size);
    }

    size_t parameter = 0;  // its place in the list
    size_t begin = 0;
    size_t size = 0;
  };

  void Gather(Parameters& parameters, float* to) const {
    for (const Piece& piece : pieces) {
      float* const end = to + piece.size;
      std::fill(std::ranges::copy(piece.In(parameters), to).out, end, 0.0f);
      to = end;
    }
  }

  void Scatter(const float* from, Parameters& parameters) const {
    for (const Piece& piece : pieces) {
      const std::span<float> to = piece.In(parameters);
      std::copy_n(from, to.size(), to.data());
      from += piece.size;
    }
  }

  // A sum of independent terms, so that it keeps pace with memory, which a chained hash does not.
  uint64_t Digest(Parameters& parameters) const {
    uint64_t digest = 0, place = 0;
    const auto add = [&](const float* values, size_t count) {
      uint64_t word = 0;
      std::memcpy(&word, values, count * sizeof(float));
      digest += Mix64(word + (place += kDigestStride));
    };
    for (const Piece& piece : pieces) {
      const std::span<const float> values = piece.In(parameters);
      for (size_t i = 0; i + 1 < values.size(); i += 2) add(&values[i], 2);
      if (values.size() % 2 != 0) add(&values.back(), 1);
    }
    return digest;
  }

  static constexpr uint64_t kDigestStride = 0x9E3779B97F4A7C15;

  std::vector<Piece> pieces;
  size_t floats = 0;
};

inline std::vector<GradientBucket> CutIntoBuckets(const Parameters& parameters,
                                                  size_t bucket_floats) {
  std::vector<GradientBucket> buckets;
  for (size_t i = parameters.size(); i-- > 0;) {
    if (parameters[i].frozen()) continue;
    for (size_t begin = 0; begin < parameters[i].size();) {
      if (buckets.empty() || buckets.back().floats == bucket_floats) buckets.emplace_back();
      GradientBucket& bucket = buckets.back();
      const size_t size = std::min(parameters[i].size() - begin, bucket_floats - bucket.floats);
      bucket.pieces.push_back({.parameter = i, .begin = begin, .size = size});
      bucket.floats += size;
      begin += size;
    }
  }
  return buckets;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_TRAIN_GRADIENT_BUCKETS_H_
