// The product kernel for int8: each word is four rounded elements, and the sums are int32. Its left
// operand is rounded beforehand, and weights are rounded as they are packed.
//
// A target without a dot product of bytes widens them to 16 bits and multiplies pairs. That is
// exact, whereas x86's multiplication of pairs of bytes would saturate.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "contraflow/simd/args/products.h"
#include "contraflow/simd/products/epilogue-inl.h"
#include "contraflow/simd/products/f32_kernel-inl.h"
#include "contraflow/simd/products/int8_pack-inl.h"
#include "contraflow/simd/products/tile-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Highway does not reach AVX-VNNI. The intrinsic would need a target attribute on the whole tile.
template <class Words>
HWY_INLINE Words AddVnniDots(Words sums, [[maybe_unused]] Words unsigned_bytes,
                             [[maybe_unused]] Words signed_bytes) {
#if CONTRAFLOW_DETAIL_AVX_VNNI && HWY_TARGET == HWY_AVX2
  __asm__("%{vex%} vpdpbusd %2, %1, %0"
          : "+x"(sums.raw)
          : "x"(unsigned_bytes.raw), "x"(signed_bytes.raw));
#endif
  return sums;
}

template <bool kDot>
struct Int8Kernel : Int8Packing<Int8Kernel<kDot>, kDot> {
  using Packed = std::conditional_t<kDot, int8_t, int16_t>;
  using Sum = int32_t;
  static constexpr Instruction kInstruction =
      kDot ? Instruction::kInt8Dot : Instruction::kInt16Pairs;
  static constexpr size_t kTileRows = 6;
  static constexpr size_t kTileVectors = kVectorsInSixRows;
  static constexpr BlockSizes kBlocks = BlockSizesFor(Precision::kInt8, HWY_MAX_BYTES);

  template <class D, class Sums>
  static HWY_INLINE Sums MulAdd(D /*d*/, hn::Vec<D> a, hn::Vec<D> b, Sums sums) {
    const hn::RebindToSigned<D> di;
    const auto left = hn::BitCast(di, a);
    const auto right = hn::BitCast(di, b);
#if HWY_TARGET == HWY_SCALAR
    const auto low = [](auto v) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(v)); };
    return hn::MulAdd(low(left), low(right),
                      hn::MulAdd(hn::ShiftRight<16>(left), hn::ShiftRight<16>(right), sums));
#else
    const hn::Repartition<Packed, D> packed;
    if constexpr (kDot && kMayHaveVnni) {
      return AddVnniDots(sums, right, left);
    } else if constexpr (kDot) {
      const hn::Repartition<std::conditional_t<kUnsignedRight, uint8_t, int8_t>, D> of_right;
      return hn::SumOfMulQuadAccumulate(di, hn::BitCast(of_right, right), hn::BitCast(packed, left),
                                        sums);
    } else {
      return hn::Add(
          sums, hn::WidenMulPairwiseAdd(di, hn::BitCast(packed, left), hn::BitCast(packed, right)));
    }
#endif
  }

  static constexpr bool Stores(ElementType type) { return FloatEpilogue::Stores(type); }

  template <size_t kVectors, class D, size_t... kI, class... Sums>
  static HWY_INLINE void StoreTile(D d, const Block& block, size_t row, size_t col,
                                   std::index_sequence<kI...> indices, Sums... sums) {
    const hn::RebindToSigned<D> di;
    const float* row_trailers = block.a.data + row * block.a.row_step + block.words;
    const size_t step = block.b.depth_step;
    const float* column_trailers = ColumnAt<Int8Kernel>(d, block.b, col) + block.words * step;
    const auto scaled = [&](size_t i, auto sum) HWY_ATTR {
      const float* of_row = row_trailers + i / kVectors * block.a.row_step;
      const float* of_columns = column_trailers + i % kVectors * hn::Lanes(d);
      const auto both = [=](size_t word) HWY_ATTR {
        return hn::Mul(hn::Set(d, of_row[word]), hn::LoadU(d, of_columns + word * step));
      };
      if constexpr (kUnsignedRight) sum = hn::Add(sum, hn::Set(di, WordAt(of_row + kOffsetWord)));
      return hn::MulAdd(hn::ConvertTo(d, sum), both(kScaleWord), both(kMeanWord));
    };
    AddRiderAndStore<kVectors>(d, block, row, col, column_trailers + kUsedTrailerWords * step,
                               indices, scaled(kI, sums)...);
  }

 private:
  template <size_t kVectors, class D, size_t... kI, class... Sums>
  static HWY_INLINE void AddRiderAndStore(D d, const Block& block, size_t row, size_t col,
                                          const float* b, std::index_sequence<kI...> indices,
                                          Sums... sums) {
    const auto* a = reinterpret_cast<const float*>(block.rider.address(row));
    const size_t n = hn::Lanes(d), row_step = block.rider.stride(), b_step = block.b.depth_step;
    for (size_t left = block.rider.cols(); left != 0; --left, ++a, b += b_step)
      ((sums = hn::MulAdd(hn::Set(d, a[kI / kVectors * row_step]),
                          hn::LoadU(d, b + kI % kVectors * n), sums)),
       ...);
    FloatEpilogue::StoreTile<kVectors>(d, block, row, col, indices, sums...);
  }

  static HWY_INLINE int32_t WordAt(const float* word) {
    int32_t bits = 0;
    std::memcpy(&bits, word, sizeof bits);
    return bits;
  }
};

// Calls `function(kernel)`. With or without AVX-VNNI, the bits are the same.
template <class Function>
HWY_INLINE void WithInt8Kernel([[maybe_unused]] Context& ctx, const Function& function) {
  if constexpr (kMayHaveVnni) {
    if (StateOf(ctx).avx_vnni) return function(Int8Kernel<kMayHaveVnni>());
  }
  function(Int8Kernel<kHasInt8Dot>());
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_INT8_KERNEL_INL_H_
