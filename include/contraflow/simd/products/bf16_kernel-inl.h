// The product kernel on the bf16 dot product: each word is two bf16, and the sums are f32. That
// instruction doubles the rate on Zen and Graviton, but halves it on Sapphire Rapids and Apple's
// cores.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_BF16_KERNEL_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_BF16_KERNEL_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_BF16_KERNEL_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_BF16_KERNEL_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/products/epilogue-inl.h"
#include "contraflow/simd/products/pack-inl.h"
#include "contraflow/simd/products/tile-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Highway 1.4 claims it for SVE2_128, but emulates it there unless the whole build has it.
#if HWY_NATIVE_DOT_BF16 && ((HWY_TARGET & HWY_ALL_SVE) == 0 || HWY_SVE_HAVE_BF16_FEATURE)
inline constexpr bool kHasBf16Dot = true;
#else
inline constexpr bool kHasBf16Dot = false;
#endif

struct Bf16Kernel : ElementwisePacking<Bf16Kernel>, FloatEpilogue {
  using Packed = bf16;
  using Sum = float;
  static constexpr ProductPrecision kRounding = ProductPrecision::kBF16;
  static constexpr Instruction kInstruction =
      kHasBf16Dot ? Instruction::kBf16Dot : Instruction::kMulAdd;
  static constexpr size_t kTileRows = 6;
  static constexpr size_t kTileVectors = kVectorsInSixRows;
  static constexpr BlockSizes kBlocks = BlockSizesFor(Precision::kBF16, HWY_MAX_BYTES);

// Emulating the dot product is slower than widening, so only the tests do it: they can then check
// this kernel on any CPU.
#ifdef CONTRAFLOW_DETAIL_EMULATE_BF16_DOT
  static constexpr bool kBuilt = HWY_TARGET != HWY_SCALAR;
#else
  static constexpr bool kBuilt = kHasBf16Dot;
#endif

  static bool Suits(const ContextState& state) {
    constexpr int64_t kFastOn = HWY_AVX3_ZEN4 | (HWY_OS_APPLE ? 0 : HWY_ALL_NEON | HWY_ALL_SVE);
    constexpr bool kDotIsFaster = kHasBf16Dot && (HWY_TARGET & kFastOn) != 0;
    return state.bf16_method == Bf16Method::kDot ||
           (state.bf16_method == Bf16Method::kAuto && kDotIsFaster);
  }

  template <class D, bool kTail, class T>
  static HWY_INLINE hn::Vec<D> LoadWords(Lanes<D, kTail> lanes, const T* first, size_t stride,
                                         size_t rows) {
    auto words = LoadHalves(lanes, first);
    if (rows > 1) words = hn::Or(words, hn::ShiftLeft<16>(LoadHalves(lanes, first + stride)));
    return hn::BitCast(D(), words);
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> MulAdd(D d, hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D> sum) {
    const hn::Repartition<hwy::bfloat16_t, D> halves;
    auto odd = hn::Zero(d);
    const auto even =
        hn::ReorderWidenMulAccumulate(d, hn::BitCast(halves, a), hn::BitCast(halves, b), sum, odd);
    return hn::RearrangeToOddPlusEven(even, odd);
  }

 private:
  // Rounded to bf16, in the low half of each lane.
  template <class D, bool kTail, class T>
  static HWY_INLINE auto LoadHalves(Lanes<D, kTail> lanes, const T* row) {
    const hn::Rebind<uint16_t, D> du16;
    const hn::RebindToUnsigned<D> du;
    if constexpr (std::is_same_v<T, bf16>) {
      const auto* bits = reinterpret_cast<const uint16_t*>(row + lanes.at);
      return hn::PromoteTo(du, kTail ? hn::LoadN(du16, bits, lanes.count) : hn::LoadU(du16, bits));
    } else {
      return hn::PromoteTo(
          du, hn::BitCast(du16, hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, D>(), lanes.Load(row))));
    }
  }
};

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_BF16_KERNEL_INL_H_
