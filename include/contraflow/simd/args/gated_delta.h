// What the kernels of the gated delta rule are given, and the matrices of one chunk of rows.

#ifndef CONTRAFLOW_SIMD_ARGS_GATED_DELTA_H_
#define CONTRAFLOW_SIMD_ARGS_GATED_DELTA_H_

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/core/gated_delta_options.h"
#include "contraflow/simd/args/recurrence.h"

namespace contraflow::detail {

// A matrix in scratch.
struct ChunkMatrix {
  ChunkMatrix(ScratchCursor& cursor, size_t rows, size_t cols)
      : stride(OddLineStride(cols, sizeof(float))), data(cursor.Take(rows * stride)) {}

  float* operator[](size_t row) const { return data + row * stride; }
  ChunkMatrix From(size_t row) const {
    ChunkMatrix rest = *this;
    rest.data += row * stride;
    return rest;
  }

  size_t stride;
  float* data;
};

// `x` is v. The options have their heads and their scale filled in.
struct GatedDeltaInputs : SequenceWalk {
  // Longer chunks do more work within themselves, and shorter ones pass over the state more often.
  static constexpr size_t kChunk = 32;

  size_t heads() const { return beta.cols(); }
  size_t group() const { return heads() / options.key_heads; }
  size_t key_size() const { return k.cols() / options.key_heads; }
  size_t value_size() const { return x.cols() / heads(); }

  // As the plain recurrence would do it: three passes over the state for each step.
  double ForwardFlops() const { return 6 * static_cast<double>(x.size() * key_size()); }

  // What both directions compute of a chunk. The vectors come last, since a product reads whole
  // SIMD vectors of a matrix's last row.
  struct ChunkBuffers {
    ChunkBuffers(ScratchCursor& cursor, const GatedDeltaInputs& args)
        : q(cursor, kChunk, args.key_size()),
          k(cursor, kChunk, args.key_size()),
          k_transposed(cursor, args.key_size(), kChunk),
          qk(cursor, kChunk, kChunk),
          kk(cursor, kChunk, kChunk),
          decay(cursor, kChunk, kChunk),
          reads(cursor, kChunk, kChunk),
          overlaps(cursor, kChunk, kChunk),
          values(cursor, kChunk, args.value_size()),
          q_factors(cursor.Take(kChunk)),
          k_factors(cursor.Take(kChunk)),
          beta(cursor.Take(kChunk)),
          from_start(cursor.Take(kChunk)),
          row(cursor.Take(args.value_size())) {}

    ChunkMatrix q, k, k_transposed, qk, kk, decay, reads, overlaps, values;
    float *q_factors, *k_factors, *beta, *from_start, *row;
  };

  AnyConstView q, k, log_decay, beta;
  GatedDeltaOptions options;
};

struct GatedDeltaArgs : GatedDeltaInputs {
  AnyView y;
  CarriedState state;

  struct Worker {
    Worker(ScratchCursor& cursor, const GatedDeltaArgs& args)
        : states(cursor, args.group() * args.key_size(), args.value_size()),
          updates(cursor, kChunk, args.value_size()),
          chunk(cursor, args) {}

    ChunkMatrix states, updates;
    ChunkBuffers chunk;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>(*this)}; }
  Work work() const { return {.flops = ForwardFlops()}; }
};

struct GatedDeltaVJPArgs : GatedDeltaInputs {
  AnyConstView dy;
  AnyGradient dq, dk, dv, dlog_decay, dbeta;

  size_t MostChunks() const {
    size_t longest = 0;
    for (size_t s = 0; s < sequences(); ++s) longest = std::max(longest, sequence(s).length);
    return DivideUp(longest, kChunk);
  }

  struct Worker {
    Worker(ScratchCursor& cursor, const GatedDeltaVJPArgs& args)
        : states(cursor, args.MostChunks() * args.group() * args.key_size(), args.value_size()),
          updates(cursor, args.MostChunks() * args.group() * kChunk, args.value_size()),
          dstates(cursor, args.group() * args.key_size(), args.value_size()),
          transposed(cursor, args.value_size(), std::max(args.key_size(), kChunk)),
          dy(cursor, kChunk, args.value_size()),
          dq(cursor, kChunk, args.key_size()),
          dk(cursor, kChunk, args.key_size()),
          through_state(cursor, kChunk, args.key_size()),
          dqk(cursor, kChunk, kChunk),
          dkk(cursor, kChunk, kChunk),
          dreads(cursor, kChunk, kChunk),
          doverlaps(cursor, kChunk, kChunk),
          dbeta(cursor.Take(kChunk)),
          dlog_from_start(cursor.Take(kChunk)),
          dlog_after(cursor.Take(kChunk)),
          chunk(cursor, args) {}

    ChunkMatrix states, updates;  // of each chunk and head
    ChunkMatrix dstates, transposed, dy, dq, dk, through_state, dqk, dkk, dreads, doverlaps;
    float *dbeta, *dlog_from_start, *dlog_after;
    ChunkBuffers chunk;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>(*this)}; }
  Work work() const { return {.flops = 2 * ForwardFlops()}; }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_GATED_DELTA_H_
