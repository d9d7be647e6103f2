// The linear op: several projections of one input x [rows, in], such as Q, K and V. They share
// their parallel regions, and the input's gradient is one sum of products.
// Sums are f32. If x is bf16, other operands may be rounded to bf16 too. A projection may ask
// for int8, as MatMul may; its adapter is not rounded that far. No output may share elements with
// anything.

#ifndef CONTRAFLOW_OPS_PROJECTIONS_H_
#define CONTRAFLOW_OPS_PROJECTIONS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>

#include "contraflow/ops/dropout.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/low_rank.h"
#include "contraflow/ops/products.h"
#include "contraflow/ops/projection.h"
#include "contraflow/ops/projection_products.h"
#include "contraflow/ops/temporaries.h"

namespace contraflow {
namespace detail {

// The input's gradient has two terms for each projection with an adapter.
inline constexpr size_t kProjectionsAtOnce = Product::kMaxTerms / 2;

void ProjectGroup(Runner auto& ctx, AnyConstView x, std::span<const Projection> group) {
  const Temporaries temporaries(ctx);
  ProductList<kProjectionsAtOnce> products;
  for (const Projection& p : group) {
    if (p.adapter.rank() == 0) continue;
    products.Add(ProjectionProduct(AdapterInput(ctx, temporaries, p.adapter, x), p.adapter.a, p.u));
  }
  products.Run(ctx, "Lora");

  MultiplyProjections<kProjectionsAtOnce, Int8::kOffered>(ctx, x, group);

  for (const Projection& p : group) {
    if (p.dropout.rate == 0) continue;
    Dropout(ctx, p.dropout, p.y, p.y);
    if (!p.residual.empty()) Add(ctx, p.residual, p.y, p.y);
  }
}

// The gradient before the dropout. If the products would round it, it is rounded once, here.
AnyConstView GradientOfSum(Runner auto& ctx, const Temporaries& temporaries, AnyConstView x,
                           const ProjectionVJP& p) {
  const ElementType type = PreparedType(x);
  const bool only_int8 = p.precision == Precision::kInt8 && p.adapter.rank() == 0;
  if (p.dropout.rate == 0 && (type == ElementType::kF32 || type == p.dy.type() || only_int8))
    return p.dy;
  const AnyView dsum = temporaries.Take(type, p.dy.rows(), p.dy.cols());
  if (p.dropout.rate == 0) {
    Copy(ctx, p.dy, dsum);
  } else {
    DropoutVJP(ctx, p.dropout, p.dy, Overwrite(dsum));
  }
  return dsum;
}

void ProjectGroupVJP(Runner auto& ctx, AnyConstView x, std::span<const ProjectionVJP> group,
                     AnyGradient dx) {
  const Temporaries temporaries(ctx);
  const ProductPrecision precision = PrecisionOf(x);
  ProductList<2 * kProjectionsAtOnce> products;
  std::array<PreparedGradients, kProjectionsAtOnce> prepared;
  for (size_t i = 0; i < group.size(); ++i) {
    const ProjectionVJP& p = group[i];
    const AnyConstView dsum = prepared[i].dsum = GradientOfSum(ctx, temporaries, x, p);
    if (p.adapter.rank() == 0) continue;
    const AnyView du = temporaries.TakeF32(x.rows(), p.adapter.rank());
    prepared[i].du = du;
    if (p.da.wanted()) prepared[i].adapter_input = AdapterInput(ctx, temporaries, p.adapter, x);
    products.Add(Product(Overwrite(du), precision))
        .Add(Plain(dsum), Plain(p.adapter.b), p.adapter.scale);
    products.Add(Product(p.db, precision)).Add(Transposed(dsum), Plain(p.u), p.adapter.scale);
  }
  products.Run(ctx, "LoraVJP");

  MultiplyProjectionsVJP<kProjectionsAtOnce, Int8::kOffered>(ctx, x, group, prepared, dx);

  for (size_t i = 0; i < group.size() && dx.wanted(); ++i) {
    const LowRank& adapter = group[i].adapter;
    if (adapter.rank() != 0 && adapter.dropout.rate != 0)
      AddAdapterShare(ctx, adapter, prepared[i].du, dx.view);
  }
}

template <class T>
std::span<const T> GroupFrom(std::span<const T> all, size_t first) {
  return all.subspan(first, std::min(kProjectionsAtOnce, all.size() - first));
}

}  // namespace detail

void Projections(Runner auto&& ctx, AnyConstView x, std::span<const Projection> projections) {
  detail::CheckProjections(ctx, x, projections);
  for (size_t first = 0; first < projections.size(); first += detail::kProjectionsAtOnce)
    detail::ProjectGroup(ctx, x, detail::GroupFrom(projections, first));
}

// dx is the sum over all the projections. The elements of x are read only for dw and da; without
// those, x gives just its shape and type, and need not have been kept.
void ProjectionsVJP(Runner auto&& ctx, AnyConstView x, std::span<const ProjectionVJP> projections,
                    AnyGradient dx) {
  detail::Require(!projections.empty(), "ProjectionsVJP: there must be at least one projection");
  detail::CheckProjectionsVJP(ctx, x, projections, dx);
  for (size_t first = 0; first < projections.size(); first += detail::kProjectionsAtOnce) {
    detail::ProjectGroupVJP(ctx, x, detail::GroupFrom(projections, first), dx);
    if (dx.wanted()) dx.mode = GradientMode::kAccumulate;
  }
}

// The same two, for a list in braces.
void Projections(Runner auto&& ctx, AnyConstView x, std::initializer_list<Projection> projections) {
  Projections(ctx, x, std::span(projections));
}

void ProjectionsVJP(Runner auto&& ctx, AnyConstView x,
                    std::initializer_list<ProjectionVJP> projections, AnyGradient dx) {
  ProjectionsVJP(ctx, x, std::span(projections), dx);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_PROJECTIONS_H_
