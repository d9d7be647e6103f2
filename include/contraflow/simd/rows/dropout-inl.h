// Dropout, with the mask that DropoutMask::Keeps defines.

#if defined(CONTRAFLOW_SIMD_ROWS_DROPOUT_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_DROPOUT_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_DROPOUT_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_DROPOUT_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "contraflow/core/random.h"
#include "contraflow/simd/rows/pointwise-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// The mask goes by row and column, and a piece of dense operands may span several rows.
template <class D>
void DropoutPiece(const DropoutArgs& args, const Pieces<float>& p) {
  const hn::RebindToUnsigned<D> du;
  const size_t cols = args.in[0].cols();
  size_t row = p.at.row + p.at.col / cols, col = p.at.col % cols;
  for (size_t done = 0; done < p.at.size; done += cols - col, col = 0, ++row) {
    const float* in = p.in[0] + done;
    float* out = p.out[0] + done;
    const uint64_t bits = args.mask.random.Bits(row);
    ForLanes(D(), std::min(cols - col, p.at.size - done),
             [=, rate = args.mask.rate](auto lanes) HWY_ATTR {
               const auto factor =
                   DropoutFactor(D(), rate, hn::Set(du, static_cast<uint32_t>(bits)),
                                 hn::Set(du, static_cast<uint32_t>(bits >> 32)),
                                 hn::Iota(du, static_cast<uint32_t>(col + lanes.at)));
               lanes.Store(hn::Mul(lanes.Load(in), factor), out);
             });
  }
}

// Random::Bits of `count` rows, as halves. Each list needs room for one more vector.
HWY_INLINE void RowBits(const Random& random, size_t first, size_t count, uint32_t* low,
                        uint32_t* high) {
  const hn::ScalableTag<uint64_t> d64;
  const hn::Rebind<uint32_t, decltype(d64)> d32;
  auto state = hn::Add(hn::Set(d64, StateOf(random)),
                       hn::Mul(hn::Iota(d64, first), hn::Set(d64, kGoldenStep)));
  for (size_t row = 0; row < count; row += hn::Lanes(d64)) {
    auto x = hn::Mul(hn::Xor(state, hn::ShiftRight<30>(state)), hn::Set(d64, kMixMultipliers[0]));
    x = hn::Mul(hn::Xor(x, hn::ShiftRight<27>(x)), hn::Set(d64, kMixMultipliers[1]));
    x = hn::Xor(x, hn::ShiftRight<31>(x));
    hn::StoreU(hn::TruncateTo(d32, x), d32, low + row);
    hn::StoreU(hn::TruncateTo(d32, hn::ShiftRight<32>(x)), d32, high + row);
    state = hn::Add(state, hn::Set(d64, kGoldenStep * hn::Lanes(d64)));
  }
}

// For rows so short that a vector spans several. It takes their bits by a shuffle.
template <class D>
void NarrowDropoutPiece(const DropoutArgs& args, const Pieces<float>& p) {
  const hn::RebindToSigned<D> di;
  const hn::RebindToUnsigned<D> du;
  const size_t cols = args.in[0].cols(), skipped = p.at.col % cols;
  uint32_t low[kPointwisePiece + hn::MaxLanes(D())], high[kPointwisePiece + hn::MaxLanes(D())];
  RowBits(args.mask.random, p.at.row + p.at.col / cols, DivideUp(skipped + p.at.size, cols), low,
          high);
  ForLanes(D(), p.at.size,
           [&, rate = args.mask.rate, inverse = 1 / static_cast<float>(cols)](auto lanes) HWY_ATTR {
             const auto element = hn::Iota(di, static_cast<int32_t>(skipped + lanes.at));
             // Exact, because the numbers are small.
             const auto row =
                 hn::ConvertTo(di, hn::Mul(hn::Add(hn::ConvertTo(D(), element), hn::Set(D(), 0.5f)),
                                           hn::Set(D(), inverse)));
             const auto col =
                 hn::Sub(element, hn::Mul(row, hn::Set(di, static_cast<int32_t>(cols))));
             const int32_t first = hn::GetLane(row);
             const auto of_row = hn::IndicesFromVec(du, hn::Sub(row, hn::Set(di, first)));
             const auto factor = DropoutFactor(
                 D(), rate, hn::TableLookupLanes(hn::LoadU(du, low + first), of_row),
                 hn::TableLookupLanes(hn::LoadU(du, high + first), of_row), hn::BitCast(du, col));
             lanes.Store(hn::Mul(lanes.Load(p.in[0]), factor), p.out[0]);
           });
}

template <class D>
void Run(D d, Context& ctx, const DropoutArgs& args) {
  const bool narrow = args.dense() && args.in[0].cols() < 4 * hn::Lanes(d);
  ForPieces(d, ctx, args, narrow ? NarrowDropoutPiece<D> : DropoutPiece<D>);
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_DROPOUT_INL_H_
