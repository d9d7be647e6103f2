// A low-rank adapter beside a weight [out, in]. It adds scale u b' to the weight's product, where
// u = dropout(x) a'. The linear op and the head share these steps.

#ifndef CONTRAFLOW_OPS_LOW_RANK_H_
#define CONTRAFLOW_OPS_LOW_RANK_H_

#include <cstddef>

#include "contraflow/core/random.h"
#include "contraflow/ops/dropout.h"
#include "contraflow/ops/products.h"
#include "contraflow/ops/temporaries.h"

namespace contraflow {

struct LowRank {
  AnyConstView a = {};  // [rank, in]
  AnyConstView b = {};  // [out, rank]
  float scale = 1;
  DropoutMask dropout = {};

  // 0: there is no adapter.
  size_t rank() const { return a.rows(); }
};

namespace detail {

inline void CheckLowRank(const char* op, const LowRank& adapter, const Weights& w,
                         const AnyGradient& da, const AnyGradient& db) {
  const AnyConstView &a = adapter.a, &b = adapter.b;
  CONTRAFLOW_CHECK_EXTENT(op, Cols, b, Rows, a);
  if (adapter.rank() == 0) {
    Require(!da.wanted() && !db.wanted(), op, ": da and db need an adapter");
    return;
  }
  CONTRAFLOW_CHECK_EXTENT(op, Cols, a, Cols, w);
  CONTRAFLOW_CHECK_EXTENT(op, Rows, b, Rows, w);
  CONTRAFLOW_CHECK_SHAPE(op, da, a);
  CONTRAFLOW_CHECK_SHAPE(op, db, b);
  CheckDropout(op, adapter.dropout);
}

// dropout(x), which is x itself without dropout.
AnyConstView AdapterInput(Runner auto& ctx, const Temporaries& temporaries, const LowRank& adapter,
                          AnyConstView x) {
  if (adapter.dropout.rate == 0) return x;
  const AnyView dropped = temporaries.Take(PreparedType(x), x.rows(), x.cols());
  Dropout(ctx, adapter.dropout, x, dropped);
  return dropped;
}

// dx += dropout(du a)
void AddAdapterShare(Runner auto& ctx, const LowRank& adapter, AnyConstView du, AnyView dx) {
  const Temporaries temporaries(ctx);
  const AnyView dinput = temporaries.TakeF32(dx.rows(), dx.cols());
  LaunchProducts(
      ctx, "LoraVJP",
      {Product(Overwrite(dinput), ProductPrecision::kF32).Add(Plain(du), Plain(adapter.a))});
  DropoutVJP(ctx, adapter.dropout, dinput, Accumulate(dx));
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_LOW_RANK_H_
