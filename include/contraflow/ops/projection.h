// The arguments of the linear op in ops/projections.h, and their checks.

#ifndef CONTRAFLOW_OPS_PROJECTION_H_
#define CONTRAFLOW_OPS_PROJECTION_H_

#include <cstddef>
#include <initializer_list>
#include <span>

#include "contraflow/core/precision.h"
#include "contraflow/core/random.h"
#include "contraflow/core/weights.h"
#include "contraflow/ops/check.h"
#include "contraflow/ops/low_rank.h"

namespace contraflow {

// y = residual + dropout(x w' + bias + the adapter's term). All but w and y may be left out.
struct Projection {
  Weights w = {};          // [out, in]
  AnyConstView bias = {};  // [out]
  LowRank adapter = {};
  DropoutMask dropout = {};
  AnyConstView residual = {};  // as y
  AnyView u = {};              // [rows, rank]: an adapter writes it, and its VJP reads it
  AnyView y = {};              // [rows, out]
  Precision precision = Precision::kF32;  // of x w'; kF32 takes x as it is
};

// The same projection on the way back. The residual's gradient is dy itself.
struct ProjectionVJP {
  Weights w = {};
  LowRank adapter = {};
  DropoutMask dropout = {};
  AnyConstView u = {};
  AnyConstView dy = {};
  AnyGradient dw = kSkip;
  AnyGradient dbias = kSkip;
  AnyGradient da = kSkip;
  AnyGradient db = kSkip;
  Precision precision = Precision::kF32;  // of dy w and of dw
};

namespace detail {

inline void CheckSavedU(const char* op, const LowRank& adapter, AnyConstView x, AnyConstView u) {
  if (adapter.rank() == 0) return;
  const AnyConstView& a = adapter.a;
  CONTRAFLOW_CHECK_EXTENT(op, Rows, u, Rows, x);
  CONTRAFLOW_CHECK_EXTENT(op, Cols, u, Rows, a);
}

inline void CheckProjections(Context& ctx, AnyConstView x, std::span<const Projection> all) {
  constexpr const char* kOp = "Projections";
  for (const Projection& projection : all) {
    const auto& [w, bias, adapter, dropout, residual, u, y, precision] = projection;
    CONTRAFLOW_CHECK_EXTENT(kOp, Cols, x, Cols, w);
    CONTRAFLOW_CHECK_EXTENT(kOp, Rows, y, Rows, x);
    CONTRAFLOW_CHECK_EXTENT(kOp, Cols, y, Rows, w);
    if (!bias.empty()) {
      CONTRAFLOW_CHECK_VECTOR(kOp, bias, Rows, w);
    }
    if (!residual.empty()) {
      CONTRAFLOW_CHECK_SHAPE(kOp, residual, y);
    }
    CheckLowRank(kOp, adapter, w, kSkip, kSkip);
    CheckSavedU(kOp, adapter, x, u);
    CheckDropout(kOp, dropout);
    for (const Projection& other : all) {
      CheckAliasing(ctx, kOp, {{"y", y}, {"u", u}},
                    {{"x", x},
                     {"w", other.w},
                     {"bias", other.bias},
                     {"a", other.adapter.a},
                     {"b", other.adapter.b},
                     {"residual", other.residual}});
      if (&other < &projection)
        CheckAliasing(ctx, kOp, {{"y", y}, {"u", u}},
                      {{"another y", other.y}, {"another u", other.u}});
    }
  }
}

inline void CheckProjectionsVJP(Context& ctx, AnyConstView x, std::span<const ProjectionVJP> all,
                                const AnyGradient& dx) {
  constexpr const char* kOp = "ProjectionsVJP";
  CONTRAFLOW_CHECK_SHAPE(kOp, dx, x);
  AnyConstView x_if_read;
  for (const ProjectionVJP& projection : all) {
    if (projection.dw.wanted() || projection.da.wanted()) x_if_read = x;
  }
  for (const ProjectionVJP& projection : all) {
    const auto& [w, adapter, dropout, u, dy, dw, dbias, da, db, precision] = projection;
    CONTRAFLOW_CHECK_EXTENT(kOp, Cols, x, Cols, w);
    CONTRAFLOW_CHECK_EXTENT(kOp, Rows, dy, Rows, x);
    CONTRAFLOW_CHECK_EXTENT(kOp, Cols, dy, Rows, w);
    CONTRAFLOW_CHECK_SHAPE(kOp, dw, w);
    CONTRAFLOW_CHECK_VECTOR(kOp, dbias, Rows, w);
    CheckLowRank(kOp, adapter, w, da, db);
    CheckSavedU(kOp, adapter, x, u);
    CheckDropout(kOp, dropout);
    const std::initializer_list<Argument> outputs = {
        {"dw", dw}, {"dbias", dbias}, {"da", da}, {"db", db}, {"dx", dx}};
    for (const ProjectionVJP& other : all) {
      CheckAliasing(ctx, kOp, outputs,
                    {{"x", x_if_read},
                     {"w", other.w},
                     {"a", other.adapter.a},
                     {"b", other.adapter.b},
                     {"u", other.u},
                     {"dy", other.dy}});
      if (&other < &projection)
        CheckAliasing(ctx, kOp, outputs,
                      {{"another dw", other.dw},
                       {"another dbias", other.dbias},
                       {"another da", other.da},
                       {"another db", other.db}});
    }
  }
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_PROJECTION_H_
