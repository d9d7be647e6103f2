// The products of the linear op, which MatMul and Projections both come down to. All else of a
// projection stays out, so that a program which only calls MatMul compiles no other kernels.

#ifndef CONTRAFLOW_OPS_PROJECTION_PRODUCTS_H_
#define CONTRAFLOW_OPS_PROJECTION_PRODUCTS_H_

#include <array>
#include <cstddef>
#include <span>

#include "contraflow/ops/products.h"
#include "contraflow/ops/projection.h"

namespace contraflow::detail {

// y = x w' + bias + scale u b', for at most kMost projections. Without dropout it adds the
// residual.
template <size_t kMost>
void MultiplyProjections(Runner auto& ctx, AnyConstView x, std::span<const Projection> group) {
  ProductList<kMost> products;
  for (const Projection& p : group) {
    Product& y = products.Add(ProjectionProduct(x, p.w, p.y));
    y.bias = p.bias;
    if (p.adapter.rank() != 0) y.Add(Plain(p.u), Transposed(p.adapter.b), p.adapter.scale);
    if (p.dropout.rate == 0) y.residual = p.residual;
  }
  products.Run(ctx, "MatMul");
}

// What the backward products take besides a ProjectionVJP.
struct PreparedGradients {
  AnyConstView dsum = {};           // dy, before the dropout
  AnyConstView du = {};             // with an adapter
  AnyConstView adapter_input = {};  // for da
};

// dx = the sum of dsum w, dw = dsum' x, dbias, and the same two from du to dx and da.
template <size_t kMost>
void MultiplyProjectionsVJP(Runner auto& ctx, AnyConstView x, std::span<const ProjectionVJP> group,
                            const std::array<PreparedGradients, kMost>& prepared, AnyGradient dx) {
  ProductList<1 + 2 * kMost> products;
  Product& input_gradient = products.Add(Product(dx, PrecisionOf(x)));
  for (size_t i = 0; i < group.size(); ++i) {
    const ProjectionVJP& p = group[i];
    const auto& [dsum, du, adapter_input] = prepared[i];
    input_gradient.Add(Plain(dsum), Plain(p.w));
    products.Add(WeightGradient(dsum, x, p.dw));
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
