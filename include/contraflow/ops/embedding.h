// y[t] = scale * table[tokens[t]]. Learned positions are the same lookup, added to what is there.
// The table is any Input, or Weights. No output may share elements with anything.

#ifndef CONTRAFLOW_OPS_EMBEDDING_H_
#define CONTRAFLOW_OPS_EMBEDDING_H_

#include <cstddef>
#include <span>

#include "contraflow/core/embedding_options.h"
#include "contraflow/core/tokens.h"
#include "contraflow/core/weights.h"
#include "contraflow/ops/check.h"
#include "contraflow/simd/args/embedding.h"
#include "contraflow/simd/launch.h"

namespace contraflow {
namespace detail {

inline void CheckIndices(const char* op, const char* what, std::span<const Token> indices,
                         size_t limit) {
  for (size_t row = 0; row < indices.size(); ++row) {
    Require(indices[row] >= 0 && static_cast<size_t>(indices[row]) < limit, op, ": ", what, " ",
            indices[row], " in row ", row, " is out of range; there are ", limit);
  }
}

void Lookup(Runner auto& ctx, const char* op, const char* what, const EmbeddingArgs& args) {
  CheckCount(op, "indices", args.tokens.size(), {"y", args.y});
  CheckIndices(op, what, args.tokens, args.table.rows());
  CheckAliasing(ctx, op, {{"y", args.y}}, {{"table", args.table}});
  Launch(ctx, op, args);
}

void LookupVJP(Runner auto& ctx, const char* op, const char* what, const EmbeddingVJPArgs& args) {
  CheckCount(op, "indices", args.tokens.size(), {"dy", args.dy});
  if (!args.dtable.wanted()) return;
  CheckIndices(op, what, args.tokens, args.dtable.view.rows());
  CheckAliasing(ctx, op, {{"dtable", args.dtable}}, {{"dy", args.dy}});
  Launch(ctx, op, args);
}

}  // namespace detail

void Embedding(Runner auto&& ctx, const WeightInput auto& table, std::span<const Token> tokens,
               Output auto&& y, const EmbeddingOptions& options = {}) {
  CONTRAFLOW_CHECK_EXTENT("Embedding", Cols, y, Cols, table);
  detail::Lookup(ctx, "Embedding", "token",
                 {.table = table, .tokens = tokens, .y = Overwrite(y), .scale = options.scale});
}

void EmbeddingVJP(Runner auto&& ctx, std::span<const Token> tokens, const Input auto& dy,
                  GradientOutput auto dtable, const EmbeddingOptions& options = {}) {
  CONTRAFLOW_CHECK_EXTENT("EmbeddingVJP", Cols, dy, Cols, dtable);
  detail::LookupVJP(ctx, "EmbeddingVJP", "token",
                    {.tokens = tokens, .dy = dy, .dtable = dtable, .options = options});
}

// y[t] = x[rows[t]]. A row may be taken several times, or not at all.
void GatherRows(Runner auto&& ctx, std::span<const int32_t> rows, const Input auto& x,
                Output auto&& y) {
  CONTRAFLOW_CHECK_EXTENT("GatherRows", Cols, y, Cols, x);
  detail::Lookup(ctx, "GatherRows", "index", {.table = x, .tokens = rows, .y = Overwrite(y)});
}

void GatherRowsVJP(Runner auto&& ctx, std::span<const int32_t> rows, const Input auto& dy,
                   GradientOutput auto dx) {
  CONTRAFLOW_CHECK_EXTENT("GatherRowsVJP", Cols, dy, Cols, dx);
  detail::LookupVJP(ctx, "GatherRowsVJP", "index", {.tokens = rows, .dy = dy, .dtable = dx});
}

// x[t] += table[positions[t]]
void AddPositions(Runner auto&& ctx, const WeightInput auto& table,
                  std::span<const int32_t> positions, Output auto&& x) {
  CONTRAFLOW_CHECK_EXTENT("AddPositions", Cols, x, Cols, table);
  detail::Lookup(ctx, "AddPositions", "position",
                 {.table = table, .tokens = positions, .y = Accumulate(x)});
}

// The gradient of x passes through unchanged.
void AddPositionsVJP(Runner auto&& ctx, std::span<const int32_t> positions, const Input auto& dx,
                     GradientOutput auto dtable) {
  CONTRAFLOW_CHECK_EXTENT("AddPositionsVJP", Cols, dx, Cols, dtable);
  detail::LookupVJP(ctx, "AddPositionsVJP", "position",
                    {.tokens = positions, .dy = dx, .dtable = dtable});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_EMBEDDING_H_
