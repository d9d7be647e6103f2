// How a tile of f32 sums leaves the registers. Scaling, adding a bias or a residual and rounding
// all happen on the way, so none of them costs a pass over memory.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_EPILOGUE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_EPILOGUE_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_EPILOGUE_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_EPILOGUE_INL_H_
#endif

#include <cstddef>
#include <utility>

#include "contraflow/core/unreachable.h"
#include "contraflow/simd/products/tile-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

struct FloatEpilogue {
  // Other outputs are summed in an f32 buffer, and converted afterwards.
  static constexpr bool Stores(ElementType type) {
    switch (type) {
      case ElementType::kF32:
      case ElementType::kBF16:
        return true;
      case ElementType::kF16:
        return false;
    }
    Unreachable();
  }

  // Sum i is vector i % kVectors of the tile's row i / kVectors.
  template <size_t kVectors, class D, size_t... kI, class... Sums>
  static HWY_INLINE void StoreTile(D d, const Block& block, size_t row, size_t col,
                                   std::index_sequence<kI...> /*indices*/, Sums... sums) {
    const size_t n = hn::Lanes(d);
    const auto lanes = [=](size_t i, size_t stride) HWY_ATTR {
      return WholeLanes<D>{i / kVectors * stride + i % kVectors * n};
    };
    const auto scale = hn::Set(d, block.scale);
    if (block.start != nullptr) {
      const float* start = block.start + row * block.start_stride + col;
      ((sums = hn::MulAdd(sums, scale, lanes(kI, block.start_stride).Load(start))), ...);
    } else if (block.scale != 1) {
      ((sums = hn::Mul(sums, scale)), ...);
    }
    const size_t stride = block.out.stride();
    std::byte* out = block.out.address(row, col);
    switch (block.out.type()) {
      case ElementType::kF32:
        (lanes(kI, stride).Store(sums, reinterpret_cast<float*>(out)), ...);
        return;
      case ElementType::kBF16:
        (lanes(kI, stride).Store(sums, reinterpret_cast<bf16*>(out)), ...);
        return;
      case ElementType::kF16:
        break;
    }
    Unreachable();
  }
};

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_EPILOGUE_INL_H_
