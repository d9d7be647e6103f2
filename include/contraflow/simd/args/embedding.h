// What the table lookup kernels are given.

#ifndef CONTRAFLOW_SIMD_ARGS_EMBEDDING_H_
#define CONTRAFLOW_SIMD_ARGS_EMBEDDING_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/core/embedding_options.h"
#include "contraflow/core/tokens.h"
#include "contraflow/simd/args/common.h"
#include "contraflow/simd/args/operand.h"

namespace contraflow::detail {

// Each worker's f32 copy of one row of the table, or of its gradient.
struct TableRowScratch {
  TableRowScratch(ScratchCursor& scratch, size_t cols) : row(scratch.Take(cols)) {}

  float* row;
};

struct EmbeddingArgs {
  Weights table;
  std::span<const Token> tokens;
  AnyGradient y;
  float scale = 1;

  ScratchSize scratch(size_t /*workers*/) const {
    return {.per_worker = BytesOf<TableRowScratch>(table.cols())};
  }
  Work work() const { return Traffic({y.view, y.view}); }
};

struct EmbeddingVJPArgs {
  struct Shared {
    Shared(ScratchCursor& scratch, size_t count) : uses(scratch.Take<uint64_t>(count)) {}

    uint64_t* uses;  // each token with its row of dy, to be sorted
  };

  std::span<const Token> tokens;
  AnyConstView dy;
  AnyGradient dtable;
  EmbeddingOptions options = {};

  ScratchSize scratch(size_t /*workers*/) const {
    return {.shared = BytesOf<Shared>(tokens.size()),
            .per_worker = BytesOf<TableRowScratch>(dy.cols())};
  }
  Work work() const { return Traffic({dy, dy}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_EMBEDDING_H_
