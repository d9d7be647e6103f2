// For a Highway user's own per-target code. Include this after hwy/highway.h, and call any op with
// `contraflow::HWY_NAMESPACE::Bind(ctx)` in place of the context: it then runs this target's kernel
// with no dispatch. The rest is for the kernels of ops of your own, which ops/own_op.h runs.

#if defined(CONTRAFLOW_SIMD_KERNELS_INL_H_) == defined(HWY_TARGET_TOGGLE) || \
    !defined(CONTRAFLOW_DETAIL_KERNELS_INCLUDED)
#define CONTRAFLOW_DETAIL_KERNELS_INCLUDED
#undef CONTRAFLOW_SIMD_KERNELS_INL_H_
#ifndef HWY_TARGET_TOGGLE
#define CONTRAFLOW_SIMD_KERNELS_INL_H_
#endif

#include "hwy/highway.h"

#if !HWY_ONCE
#define CONTRAFLOW_DETAIL_HOST_BUILDS_KERNELS
#endif

#include "contraflow/core/context.h"
#include "contraflow/simd/all_kernels-inl.h"

namespace contraflow::HWY_NAMESPACE {

struct BoundContext {
  using Kernels = detail::HWY_STATIC_DISPATCH(table)::TargetKernels<HWY_TARGET>;
  operator Context&() const { return ctx; }  // NOLINT(google-explicit-constructor)
  Context& ctx;
};

inline BoundContext Bind(Context& ctx) { return {ctx}; }

}  // namespace contraflow::HWY_NAMESPACE

HWY_BEFORE_NAMESPACE();
namespace contraflow::HWY_NAMESPACE {

// The base of a pointwise function. `Function` has a static template At(d, x, slope), which returns
// the values at the vector x and sets their slopes.
template <class Function>
struct Pointwise {
  static void Kernel(Context& ctx, const detail::SlopeArgs& args) {
    using D = hwy::HWY_NAMESPACE::ScalableTag<float>;
    CONTRAFLOW_KERNELS::ForPieces(D(), ctx, args, CONTRAFLOW_KERNELS::SlopePiece<D, Function>);
  }

 private:
  friend Function;
  Pointwise() = default;
};

// Calls `body(const OpRow&)` in parallel, for each row of the first input. An input of one row is
// given with every row. The body must not throw.
template <class Body>
void ForEachRow(const detail::OwnOpCall& call, const Body& body) {
  CONTRAFLOW_KERNELS::ForOwnRows(hwy::HWY_NAMESPACE::ScalableTag<float>(), call.ctx(),
                                 StateOf(call), body);
}

// For a kernel that walks its operands itself. A row of any type in f32: where it lies, or in
// `buffer`, which has room for it.
inline const float* ReadRow(const AnyConstView& matrix, size_t row, float* buffer) {
  return CONTRAFLOW_KERNELS::Read(hwy::HWY_NAMESPACE::ScalableTag<float>(), matrix,
                                  {row, 0, matrix.cols()}, buffer);
}

// Overwrites a row of `out`, adds to it or skips it, as `out` asks.
inline void WriteRow(const float* values, const AnyGradient& out, size_t row) {
  if (out.wanted())
    CONTRAFLOW_KERNELS::Write(hwy::HWY_NAMESPACE::ScalableTag<float>(), values, out,
                              {row, 0, out.view.cols()});
}

}  // namespace contraflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_KERNELS_INL_H_
