// The output head of a language model: logits = softcap(x w' + the adapter's term), for
// x [rows, hidden]. Its parts travel together, so that no VJP can leave one out.

#ifndef CONTRAFLOW_OPS_HEAD_H_
#define CONTRAFLOW_OPS_HEAD_H_

#include <algorithm>
#include <cstddef>
#include <initializer_list>

#include "contraflow/core/precision.h"
#include "contraflow/core/weights.h"
#include "contraflow/ops/low_rank.h"
#include "contraflow/ops/products.h"
#include "contraflow/ops/temporaries.h"
#include "contraflow/simd/args/head.h"

namespace contraflow {

struct OutputHead {
  Weights w = {};  // [vocabulary, hidden]
  LowRank adapter = {};
  float softcap = 0;                      // 0: none
  Precision precision = Precision::kF32;  // kF32 takes x as it is; the others round it first
};

// dw and db are summed over chunks, so they must be f32.
struct HeadGradients {
  AnyGradient dw = kSkip;
  AnyGradient da = kSkip;
  AnyGradient db = kSkip;
};

namespace detail {

// `others` are what the op reads besides x and the head.
inline void CheckHead(Context& ctx, const char* op, const OutputHead& head, AnyConstView x,
                      const HeadGradients& gradients, const AnyGradient& dx,
                      std::initializer_list<Argument> others) {
  const Weights& w = head.w;
  const auto& [dw, da, db] = gradients;
  CONTRAFLOW_CHECK_EXTENT(op, Cols, x, Cols, w);
  CONTRAFLOW_CHECK_SHAPE(op, dw, w);
  CONTRAFLOW_CHECK_SHAPE(op, dx, x);
  CheckLowRank(op, head.adapter, w, da, db);
  Require(IsFinite(head.softcap) && head.softcap >= 0, op,
          ": the softcap must be finite and not negative, but is ", head.softcap);
  const std::initializer_list<Argument> outputs = {{"dw", dw}, {"da", da}, {"db", db}, {"dx", dx}};
  CheckAliasing(ctx, op, outputs,
                {{"w", w}, {"a", head.adapter.a}, {"b", head.adapter.b}, {"x", x}});
  CheckAliasing(ctx, op, outputs, others);
  for (const Argument& summed : {Argument("dw", dw), Argument("db", db)}) {
    Require(summed.absent || summed.view.type() == ElementType::kF32, op, ": ", summed.name,
            " is summed over chunks, so it must be f32");
  }
}

// x, as the head's products take it.
AnyConstView HeadInput(Runner auto& ctx, const Temporaries& temporaries, const OutputHead& head,
                       AnyConstView x) {
  const ElementType type = ActivationType(head.precision);
  if (head.precision == Precision::kF32 || x.type() == type) return x;
  const AnyView rounded = temporaries.Take(type, x.rows(), x.cols());
  Copy(ctx, x, rounded);
  return rounded;
}

// What comes before a kernel of the head: the rounding of x, and the adapter's first product.
HeadArgs EnterHead(Runner auto& ctx, const Temporaries& temporaries, const OutputHead& head,
                   AnyConstView x, const HeadGradients& gradients, AnyGradient dx) {
  const LowRank& adapter = head.adapter;
  HeadArgs args = {.w = head.w,
                   .x = HeadInput(ctx, temporaries, head, x),
                   .dw = gradients.dw,
                   .dx = dx,
                   .int8 = head.precision == Precision::kInt8};
  if (adapter.rank() == 0) return args;
  const AnyView u = temporaries.TakeF32(x.rows(), adapter.rank());
  args.b = adapter.b;
  args.u = u;
  args.adapter_scale = adapter.scale;
  args.db = gradients.db;
  if (gradients.da.wanted() || dx.wanted())
    args.du = Overwrite(temporaries.TakeF32(x.rows(), adapter.rank()));
  const Temporaries passing(ctx);
  LaunchProducts(ctx, "Lora",
                 {ProjectionProduct(AdapterInput(ctx, passing, adapter, args.x), adapter.a, u)});
  return args;
}

// What comes after it: the way from the adapter's du to da and dx.
void LeaveHead(Runner auto& ctx, const LowRank& adapter, const HeadArgs& args,
               const LossTargets& targets, AnyGradient da) {
  if (da.wanted()) {
    const Temporaries temporaries(ctx);
    const AnyView input = temporaries.Take(PreparedType(args.x), args.x.rows(), args.x.cols());
    Dropout(ctx, adapter.dropout, args.x, input);
    // A NaN in an ignored row would survive its zero gradient.
    for (size_t row = 0; row < input.rows() && !StateOf(static_cast<Context&>(ctx)).planning;
         ++row) {
      if (!targets.counted(row))
        std::fill_n(input.address(row), input.Rows(row, 1).bytes(), std::byte{0});
    }
    LaunchProducts(ctx, "LoraVJP", {WeightGradient(args.du.view, input, da)});
  }
  if (adapter.rank() != 0 && args.dx.wanted())
    AddAdapterShare(ctx, adapter, args.du.view, args.dx.view);
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_HEAD_H_
