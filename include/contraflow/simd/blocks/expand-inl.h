// Reads the blocks of core/block_type.h, and expands them to f32.

#if defined(CONTRAFLOW_SIMD_BLOCKS_EXPAND_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_BLOCKS_EXPAND_INL_H_
#undef CONTRAFLOW_SIMD_BLOCKS_EXPAND_INL_H_
#else
#define CONTRAFLOW_SIMD_BLOCKS_EXPAND_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "contraflow/core/block_type.h"
#include "contraflow/simd/args/common.h"
#include "contraflow/simd/args/operand.h"
#include "contraflow/simd/blocks/value_tables.h"
#include "contraflow/simd/lanes-inl.h"
#include "contraflow/simd/products/lookahead.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// In every type, so many elements share a scale and lie side by side in their bit planes.
inline constexpr size_t kRunSize = 16;
using RunTag = hn::CappedTag<float, kRunSize>;

// One block, as vectors of RunTag.
template <BlockType kType>
struct BlockReader {
  static constexpr const BlockFormat& kFormat = kFormatOf<kType>;
  using Signed = hn::RebindToSigned<RunTag>;

  // Whether a block is two runs of four bits, the second in the upper halves of the first's bytes.
  static constexpr bool kTwoNibbles =
      kFormat.size == 2 * kRunSize && kFormat.low.bits == 4 && kFormat.high.bits == 0;

  // Of such a block: the first run's levels plus 16 times the second's.
  HWY_INLINE hn::Vec<Signed> BothNibbles(size_t lane) const {
    return Widened<uint8_t>(kFormat.low.first_byte + lane);
  }

  // From element `first + lane` on, where `first` begins a run.
  HWY_INLINE hn::Vec<Signed> Levels(size_t first, size_t lane) const {
    if constexpr (kFormat.low.bits == 8) {
      return Widened<int8_t>(kFormat.low.byte(first) + lane);
    } else if constexpr (kFormat.high.bits == 0) {
      // The upper bits need no mask, which the compiler does not see.
      if (kTwoNibbles && first != 0) return hn::ShiftRight<4>(BothNibbles(lane));
      return Bits(kFormat.low, first, lane);
    } else {
      return hn::Or(Bits(kFormat.low, first, lane), hn::ShiftLeft<4>(HighBits(first, lane)));
    }
  }

  // Of the group that holds `element`.
  HWY_INLINE hn::Vec<RunTag> Scale(size_t element) const {
    const auto scale = Half(kFormat.scale_byte);
    if constexpr (kFormat.factors == GroupFactors::kNone) return scale;
    return hn::Mul(scale, Factor(FactorsOf(kFormat, bytes, element / kFormat.group).of_scale));
  }

  HWY_INLINE hn::Vec<RunTag> Offset(size_t element) const {
    const auto offset = Half(kFormat.scale_byte + sizeof(f16));
    if constexpr (kFormat.factors == GroupFactors::kNone) return offset;
    const int factor = FactorsOf(kFormat, bytes, element / kFormat.group).of_offset;
    return hn::Mul(hn::Neg(offset), Factor(factor));
  }

  // `kCount` elements of one group, from `first` on, which is a multiple of that count.
  template <size_t kCount>
  HWY_INLINE void Expand(size_t first, float* HWY_RESTRICT to) const {
    const RunTag d;
    const auto scale = Scale(first);
    const auto offset = kFormat.has_offset ? Offset(first) : hn::Zero(d);
    HWY_UNROLL(4)
    for (size_t i = 0; i < kCount; i += hn::Lanes(d)) {
      const auto levels = Levels(first + i / kRunSize * kRunSize, i % kRunSize);
      const auto steps = hn::ConvertTo(d, hn::Sub(levels, hn::Set(Signed(), kFormat.zero)));
      hn::StoreU(kFormat.has_offset ? hn::MulAdd(scale, steps, offset) : hn::Mul(scale, steps), d,
                 to + i);
    }
  }

  const uint8_t* bytes;
  const HalfValues& halves;

 private:
  template <class Byte>
  HWY_INLINE hn::Vec<Signed> Widened(size_t byte) const {
    const auto* from = reinterpret_cast<const Byte*>(bytes + byte);
    return hn::PromoteTo(Signed(), hn::LoadU(hn::Rebind<Byte, RunTag>(), from));
  }

  HWY_INLINE hn::Vec<Signed> Bits(const BitPlane& plane, size_t first, size_t lane) const {
    return hn::And(
        hn::ShiftRightSame(Widened<uint8_t>(plane.byte(first) + lane), plane.shift(first)),
        hn::Set(Signed(), plane.mask()));
  }

  HWY_INLINE hn::Vec<Signed> HighBits(size_t first, size_t lane) const {
    if constexpr (kFormat.high.width >= kRunSize) return Bits(kFormat.high, first, lane);
    // A bit for each element of the run, in two bytes.
    const auto bits = hn::Set(Signed(), HalfAt(bytes + kFormat.high.byte(first)).bits);
    return hn::And(hn::Shr(bits, hn::Iota(Signed(), static_cast<int32_t>(lane))),
                   hn::Set(Signed(), 1));
  }

  HWY_INLINE hn::Vec<RunTag> Half(size_t byte) const {
    return hn::Set(RunTag(), halves[HalfAt(bytes + byte)]);
  }

  static HWY_INLINE hn::Vec<RunTag> Factor(int factor) {
    return hn::Set(RunTag(), ValueOfFactor(factor));
  }
};

inline const uint8_t* RowOfBlocks(const StoredMatrix& stored, size_t row) {
  return reinterpret_cast<const uint8_t*>(stored.elements.address(row));
}

// Of columns that are whole pieces of `kCount` elements.
template <BlockType kType, size_t kCount>
HWY_INLINE void ExpandPieces(const StoredMatrix& stored, Range rows, Range cols, float* to,
                             size_t stride) {
  constexpr BlockFormat kFormat = kFormatOf<kType>;
  constexpr size_t kPerBlock = kFormat.size / kCount;
  constexpr size_t kRowsAhead = 16;  // no hardware prefetcher follows a narrow strip
  const size_t row_bytes = stored.elements.stride() * SizeOf(stored.elements.type());
  const size_t last_byte = DivideUp(cols.end, kFormat.size) * kFormat.bytes - 1;
  const HalfValues& halves = HalfValues::Get();
  const uint8_t* row = RowOfBlocks(stored, rows.begin);
  for (size_t left = rows.size(); left != 0; --left, row += row_bytes, to += stride) {
    FetchAhead(row, kRowsAhead * row_bytes + last_byte, 1);
    for (size_t piece = cols.begin / kCount, at = 0; at < cols.size(); ++piece, at += kCount) {
      const BlockReader<kType> block = {row + piece / kPerBlock * kFormat.bytes, halves};
      block.template Expand<kCount>(piece % kPerBlock * kCount, to + at);
    }
  }
}

// Of columns that are whole runs, to rows that lie `stride` apart. Whole groups are faster, since
// they read their scale once.
template <BlockType kType>
HWY_NOINLINE void ExpandRuns(const StoredMatrix& stored, Range rows, Range cols, float* to,
                             size_t stride) {
  constexpr size_t kGroup = kFormatOf<kType>.group;
  if (cols.begin % kGroup == 0 && cols.end % kGroup == 0) {
    ExpandPieces<kType, kGroup>(stored, rows, cols, to, stride);
  } else {
    ExpandPieces<kType, kRunSize>(stored, rows, cols, to, stride);
  }
}

// Writes the values of the quantised `stored` to `to`, row after row.
template <class D>
HWY_NOINLINE void ExpandBlocks(D /*d*/, const StoredMatrix& stored, float* to) {
  decltype(&ExpandRuns<BlockType::kQ8_0>) expand = nullptr;
  VisitBlockType(*stored.blocks, [&]<BlockType kType>() { expand = &ExpandRuns<kType>; });
  const size_t rows = stored.elements.rows(), stride = stored.elements.cols();
  const size_t end = stored.first_col + stride;
  for (size_t col = stored.first_col; col < end;) {
    const size_t first = col - col % kRunSize;
    const bool whole = first == col && end - col >= kRunSize;
    const size_t next = whole ? end - end % kRunSize : std::min(first + kRunSize, end);
    if (whole) expand(stored, {0, rows}, {col, next}, to, stride);
    for (size_t row = 0; !whole && row < rows; ++row) {
      float run[kRunSize];
      expand(stored, {row, row + 1}, {first, first + kRunSize}, run, 0);
      std::copy(run + (col - first), run + (next - first), to + row * stride);
    }
    to += next - col;
    col = next;
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_BLOCKS_EXPAND_INL_H_
