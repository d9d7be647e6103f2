// The products of the linear op, which MatMul and Projections both come down to. All else of a
// projection stays out, so that a program which only calls MatMul compiles no other kernels.

#ifndef CONTRAFLOW_OPS_PROJECTION_PRODUCTS_H_
#define CONTRAFLOW_OPS_PROJECTION_PRODUCTS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <mutex>
#include <span>

#include "contraflow/core/kept_rounding.h"
#include "contraflow/ops/products.h"
#include "contraflow/ops/projection.h"

namespace contraflow::detail {

// Whether a caller can ask for int8. If not, its kernel is not compiled.
enum class Int8 : bool { kLeftOut, kOffered };

// The terms of dx share one precision, which must be allowed by all.
inline ProductPrecision PrecisionOfSum(AnyConstView x, std::span<const ProjectionVJP> group) {
  const auto exact = std::ranges::find(group, Precision::kF32, &ProjectionVJP::precision);
  return PrecisionOf(x, exact != group.end() ? exact->precision : group.front().precision);
}

// Lets `term` take the kept int8 form of its weights `w`, if it is in int8 and they have one.
// Returns that form, or null.
template <Int8 kInt8>
const KeptRounding* UseKeptRounding(Runner auto& ctx, const Weights& w,
                                    KeptRounding KeptRoundings::*which, Term& term) {
  if constexpr (kInt8 == Int8::kOffered) {
    KeptRoundings* roundings = WeightsAccess::roundings(w);
    if (roundings == nullptr || term.a.int8 == nullptr ||
        StateOf(static_cast<Context&>(ctx)).planning)
      return nullptr;
    KeptRounding& form = roundings->*which;
    const std::scoped_lock lock(form.making);
    if (!form.made) {
      Launch(ctx, "RoundWeights", RoundWeightsArgs{term.b, form.strips});
      form.source->Evict(w.stored());
      form.made = true;
    }
    term.b.kept = &form.strips;
    return &form;
  }
  return nullptr;
}

// The input of a group of projections. All that take it in int8 share one rounding.
template <class List>
class SharedInput {
 public:
  SharedInput(List& products, const Int8Operand& x) : products_(products), x_(x) {}

  Operand For(Precision precision) {
    if (precision != Precision::kInt8) return Unrounded(x_);
    if (rounded_.int8 == nullptr) rounded_ = products_.Activations(precision, x_);
    return rounded_;
  }

 private:
  List& products_;
  Int8Operand x_;
  Operand rounded_;
};

// y = x w' + bias + scale u b', for at most kMost projections. Without dropout it adds the
// residual.
template <size_t kMost, Int8 kInt8>
void MultiplyProjections(Runner auto& ctx, AnyConstView x, std::span<const Projection> group) {
  ProductList<kMost, kInt8 == Int8::kOffered ? 1 : 0> products;
  SharedInput input(products, {.source = x, .spares_outliers = true});
  std::array<const KeptRounding*, kMost> kept = {};
  for (size_t i = 0; i < group.size(); ++i) {
    const Projection& p = group[i];
    Product& y = products.Add(Product(Overwrite(p.y), PrecisionOf(x, p.precision)));
    y.Add(Plain(x), Transposed(p.w));
    y.bias = p.bias;
    if (p.adapter.rank() != 0) y.Add(Plain(p.u), Transposed(p.adapter.b), p.adapter.scale);
    if (p.dropout.rate == 0) y.residual = p.residual;
    if (TakesDots(y)) continue;
    y.terms[0].a = input.For(p.precision);
    kept[i] = UseKeptRounding<kInt8>(ctx, p.w, &KeptRoundings::for_y, y.terms[0]);
  }
  products.Run(ctx, "MatMul");
  // Rows that int8 spares have read the stored weights.
  for (size_t i = 0; i < group.size(); ++i) {
    if (kept[i] != nullptr) kept[i]->source->Evict(group[i].w.stored());
  }
}

// What the backward products take besides a ProjectionVJP.
struct PreparedGradients {
  AnyConstView dsum = {};           // dy, before the dropout
  AnyConstView du = {};             // with an adapter
  AnyConstView adapter_input = {};  // for da
};

// dx = the sum of dsum w, dw = dsum' x, dbias, and the same two from du to dx and da.
template <size_t kMost, Int8 kInt8>
void MultiplyProjectionsVJP(Runner auto& ctx, AnyConstView x, std::span<const ProjectionVJP> group,
                            const std::array<PreparedGradients, kMost>& prepared, AnyGradient dx) {
  ProductList<1 + 2 * kMost, kInt8 == Int8::kOffered ? 1 + 2 * kMost : 0> products;
  SharedInput input(products, {.source = x, .side = Side::kRight, .along_tokens = true});
  Product& input_gradient = products.Add(Product(dx, PrecisionOfSum(x, group)));
  for (size_t i = 0; i < group.size(); ++i) {
    const ProjectionVJP& p = group[i];
    const auto& [dsum, du, adapter_input] = prepared[i];
    if (dx.wanted()) {
      input_gradient.Add(products.Activations(p.precision, {.source = dsum}), Plain(p.w));
      UseKeptRounding<kInt8>(ctx, p.w, &KeptRoundings::for_dx,
                             input_gradient.terms[input_gradient.term_count - 1]);
    }
    if (p.dw.wanted()) {
      products.Add(Product(p.dw, PrecisionOf(x, p.precision)))
          .Add(products.Activations(p.precision, {.source = dsum, .along_tokens = true}),
               input.For(p.precision));
    }
    // Behind dropout, the adapter's share cannot be a term of the sum.
    if (p.adapter.rank() != 0 && p.adapter.dropout.rate == 0)
      input_gradient.Add(Plain(du), Plain(p.adapter.a));
    if (p.da.wanted()) products.Add(WeightGradient(du, adapter_input, p.da));
  }
  products.Run(ctx, "MatMulVJP");
  for (size_t i = 0; i < group.size(); ++i) LaunchBiasVJP(ctx, prepared[i].dsum, group[i].dbias);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_OPS_PROJECTION_PRODUCTS_H_
