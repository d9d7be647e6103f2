// Rounds rows to Q8_0 and Q4_0, to the bits that ggml's reference gives. No product feeds a sum
// directly, since a fused multiply-add would round otherwise on some targets.

#if defined(CONTRAFLOW_SIMD_BLOCKS_QUANTIZE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_BLOCKS_QUANTIZE_INL_H_
#undef CONTRAFLOW_SIMD_BLOCKS_QUANTIZE_INL_H_
#else
#define CONTRAFLOW_SIMD_BLOCKS_QUANTIZE_INL_H_
#endif

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "contraflow/simd/args/quantize.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// The first element of a block whose magnitude is the largest. It compares bits, so a NaN wins.
HWY_INLINE float LargestElement(const float* block) {
  const RunTag d;
  const hn::RebindToSigned<RunTag> di;
  const auto magnitudes = [=](size_t i) HWY_ATTR {
    return hn::BitCast(di, hn::Abs(hn::LoadU(d, block + i)));
  };
  constexpr size_t kSize = BlockSize(BlockType::kQ4_0);
  auto largest = hn::Zero(di);
  for (size_t i = 0; i < kSize; i += hn::Lanes(d)) largest = hn::Max(largest, magnitudes(i));
  largest = hn::MaxOfLanes(di, largest);
  auto place = hn::Set(di, kSize);
  for (size_t i = 0; i < kSize; i += hn::Lanes(d)) {
    const auto places = hn::Iota(di, static_cast<int32_t>(i));
    place = hn::Min(place, hn::IfThenElse(hn::Eq(magnitudes(i), largest), places, place));
  }
  return block[hn::ReduceMin(di, place)];
}

// Writes the scale at the beginning of a block, and returns the inverse of its f32.
HWY_INLINE hn::Vec<RunTag> StoreScale(float scale, uint8_t* block) {
  const f16 half = scale;
  std::memcpy(block, &half.bits, sizeof half.bits);
  return hn::Set(RunTag(), scale != 0 && IsFinite(scale) ? 1 / scale : 0);
}

HWY_INLINE void StoreBytes(hn::Vec<hn::RebindToSigned<RunTag>> values, uint8_t* to) {
  const hn::Rebind<uint8_t, RunTag> bytes;
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<RunTag>(), values)), bytes, to);
}

inline void RoundToQ8(const float* x, uint8_t* block) {
  constexpr BlockFormat kFormat = kFormatOf<BlockType::kQ8_0>;
  const RunTag d;
  const auto inverse = StoreScale(std::abs(LargestElement(x)) / 127, block);
  for (size_t i = 0; i < kFormat.size; i += hn::Lanes(d)) {
    const auto steps = hn::Mul(hn::LoadU(d, x + i), inverse);
    // The number just below a half rounds halves, and nothing less, away from zero.
    const auto raised = hn::CopySign(hn::Add(hn::Abs(steps), hn::Set(d, 0x1.fffffep-2f)), steps);
    StoreBytes(hn::ConvertTo(hn::RebindToSigned<RunTag>(), raised), block + kFormat.low.byte(i));
  }
}

// The largest element gets the level 0, so that the side with eight steps serves it.
inline void RoundToQ4(const float* x, uint8_t* block) {
  constexpr BlockFormat kFormat = kFormatOf<BlockType::kQ4_0>;
  const RunTag d;
  const auto inverse = StoreScale(LargestElement(x) / -8, block);
  const auto levels = [&](size_t i) HWY_ATTR {
    const auto steps = hn::Min(hn::Mul(hn::LoadU(d, x + i), inverse), hn::Set(d, 7));
    return hn::ConvertTo(hn::RebindToSigned<RunTag>(), hn::Add(steps, hn::Set(d, 8.5f)));
  };
  for (size_t i = 0; i < kFormat.low.width; i += hn::Lanes(d)) {
    StoreBytes(hn::Or(levels(i), hn::ShiftLeft<4>(levels(i + kFormat.low.width))),
               block + kFormat.low.byte(i));
  }
}

template <class D>
void Run(D d, Context& ctx, const QuantizeArgs& args) {
  const Operand w = Plain(args.w);
  const BlockFormat format = FormatOf(args.type);
  ForRows(ctx, w.rows(), w.cols(), [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    const float* x =
        ReadRow(d, w, 0, row.row, {0, row.size}, TableRowScratch(scratch, row.size).row);
    auto* block = reinterpret_cast<uint8_t*>(args.blocks) + row.row * RowBytes(args.type, row.size);
    for (size_t col = 0; col < row.size; col += format.size, block += format.bytes) {
      if (args.type == BlockType::kQ8_0) {
        RoundToQ8(x + col, block);
      } else {
        RoundToQ4(x + col, block);
      }
    }
  });
}

template <class D>
void Run(D d, Context& ctx, const DequantizeArgs& args) {
  const Operand w = Plain(args.w);
  ForRows(ctx, w.rows(), w.cols(), [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    float* buffer = Destination(Overwrite(args.y), row, TableRowScratch(scratch, row.size).row);
    Commit(d, ReadRow(d, w, 0, row.row, {0, row.size}, buffer), Overwrite(args.y), row);
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_BLOCKS_QUANTIZE_INL_H_
