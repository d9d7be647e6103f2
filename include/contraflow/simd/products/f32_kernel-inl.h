// The product kernel that rounds nothing: each word is an f32. It runs on every target, and serves
// any precision for which there is nothing faster.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_F32_KERNEL_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_F32_KERNEL_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_F32_KERNEL_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_F32_KERNEL_INL_H_
#endif

#include <cstddef>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/products/epilogue-inl.h"
#include "contraflow/simd/products/pack-inl.h"
#include "contraflow/simd/products/tile-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

struct F32Kernel : ElementwisePacking<F32Kernel>, FloatEpilogue {
  using Packed = float;
  using Sum = float;
  static constexpr ProductPrecision kRounding = ProductPrecision::kF32;
  static constexpr Instruction kInstruction = Instruction::kMulAdd;
  static constexpr size_t kTileRows = 6;
  static constexpr size_t kTileVectors = kVectorsInSixRows;
  static constexpr BlockSizes kBlocks = BlockSizesFor(Precision::kF32, HWY_MAX_BYTES);

  static constexpr bool kBuilt = true;
  static bool Suits(const ContextState& /*state*/) { return true; }

  template <class D, bool kTail, class T>
  static HWY_INLINE hn::Vec<D> LoadWords(Lanes<D, kTail> lanes, const T* first, size_t /*stride*/,
                                         size_t /*rows*/) {
    return lanes.Load(first);
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> MulAdd(D /*d*/, hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D> sum) {
    return hn::MulAdd(a, b, sum);
  }
};

// to = source', for `source` in f32.
template <class D>
void TransposeFloats(D d, const AnyConstView& source, float* to, size_t to_stride) {
  const Panels rows = {.data = to, .depth_step = to_stride, .panel_step = PanelWidth<F32Kernel>(d)};
  F32Kernel::PackRightTransposed(d, source, rows, nullptr);
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_F32_KERNEL_INL_H_
