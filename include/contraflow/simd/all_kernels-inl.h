// Every kernel, for the current target. Each is a template, so an unused one generates no code.
//
// Include this once for each target. The kernels' own guards follow CONTRAFLOW_TARGET_TOGGLE, which
// flips here, because Highway's toggle depends on what else the host has included.

#include "hwy/highway.h"

#if HWY_TARGET != HWY_STATIC_TARGET || !defined(CONTRAFLOW_DETAIL_STATIC_KERNELS)
#if HWY_TARGET == HWY_STATIC_TARGET
#define CONTRAFLOW_DETAIL_STATIC_KERNELS
#endif

#include "contraflow/simd/attention/additive_attention-inl.h"
#include "contraflow/simd/attention/attention-inl.h"
#include "contraflow/simd/attention/attention_slices-inl.h"
#include "contraflow/simd/blocks/quantize-inl.h"
#include "contraflow/simd/products/head-inl.h"
#include "contraflow/simd/products/int8_products-inl.h"
#include "contraflow/simd/products/peak-inl.h"
#include "contraflow/simd/products/products-inl.h"
#include "contraflow/simd/products/small_products-inl.h"
#include "contraflow/simd/rows/dropout-inl.h"
#include "contraflow/simd/rows/elementary-inl.h"
#include "contraflow/simd/rows/embedding-inl.h"
#include "contraflow/simd/rows/norm-inl.h"
#include "contraflow/simd/rows/optimizer-inl.h"
#include "contraflow/simd/rows/own_rows-inl.h"
#include "contraflow/simd/rows/pair_losses-inl.h"
#include "contraflow/simd/rows/pointwise-inl.h"
#include "contraflow/simd/rows/rope-inl.h"
#include "contraflow/simd/rows/row_maps-inl.h"
#include "contraflow/simd/rows/short_rows-inl.h"
#include "contraflow/simd/rows/softmax-inl.h"
#include "contraflow/simd/rows/transpose_matrix-inl.h"
#include "contraflow/simd/sequences/convolution-inl.h"
#include "contraflow/simd/sequences/gated_delta-inl.h"
#include "contraflow/simd/sequences/gated_delta_vjp-inl.h"
#include "contraflow/simd/sequences/rg_lru-inl.h"
#include "contraflow/simd/sequences/segment_pooling-inl.h"

HWY_BEFORE_NAMESPACE();

template <>
struct contraflow::detail::HWY_STATIC_DISPATCH(table)::TargetKernels<HWY_TARGET> {
  template <class Args>
  static void Run(Context& ctx, const Args& args) {
    CONTRAFLOW_KERNELS::Run(hwy::HWY_NAMESPACE::ScalableTag<float>(), ctx, args);
  }
};

HWY_AFTER_NAMESPACE();

#ifdef CONTRAFLOW_TARGET_TOGGLE
#undef CONTRAFLOW_TARGET_TOGGLE
#else
#define CONTRAFLOW_TARGET_TOGGLE
#endif

#endif
