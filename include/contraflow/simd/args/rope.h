// What the rotary position kernel is given.

#ifndef CONTRAFLOW_SIMD_ARGS_ROPE_H_
#define CONTRAFLOW_SIMD_ARGS_ROPE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/core/rope_options.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

struct RopeArgs {
  AnyConstView x;
  std::span<const int32_t> positions;
  AnyGradient y;
  RopeOptions options;  // with both sizes filled in
  bool backwards = false;

  // Interleaved pairs get an angle for each element, with the sign that its sine needs.
  size_t angles() const { return options.rotated_size / (options.interleaved ? 1 : 2); }

  // For each angle, its step per position in units of 2^-32 turns: the whole part and the fraction.
  struct Shared {
    Shared(ScratchCursor& cursor, const RopeArgs& args)
        : whole(cursor.Take<uint32_t>(args.angles())), fraction(cursor.Take(args.angles())) {}
    uint32_t* whole;
    float* fraction;
  };
  // `x` lies between other buffers, because an element on either side of it is loaded.
  struct Worker {
    Worker(ScratchCursor& cursor, const RopeArgs& args)
        : sines(cursor.Take(args.angles())),
          cosines(cursor.Take(args.angles())),
          x(cursor.Take(args.x.cols())),
          y(cursor.Take(args.x.cols())) {}
    float *sines, *cosines, *x, *y;
  };

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<Shared>(*this), .per_worker = BytesOf<Worker>(*this)};
  }
  Work work() const { return Traffic({x, y.view}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_ROPE_H_
