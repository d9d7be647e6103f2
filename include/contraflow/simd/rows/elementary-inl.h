// The elementary functions as ops, over the whole range of f32.

#if defined(CONTRAFLOW_SIMD_ROWS_ELEMENTARY_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_ELEMENTARY_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_ELEMENTARY_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_ELEMENTARY_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <numbers>

#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/rows/pointwise-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Near the ends of the range, exp(32) is split off. The product then overflows or underflows where
// it should.
template <class D>
HWY_INLINE hn::Vec<D> ExpOfAny(D d, hn::Vec<D> x) {
  constexpr float kShift = 32, kFactor = 7.89629602e13f;
  const auto large = Below(d, hn::Neg(x), -64), small = Below(d, x, -64);
  const auto lowered = hn::Sub(hn::Min(x, hn::Set(d, 100)), hn::Set(d, kShift));
  const auto rest =
      hn::IfThenElse(large, lowered, hn::IfThenElse(small, hn::Add(x, hn::Set(d, kShift)), x));
  const auto factor = hn::IfThenElse(large, hn::Set(d, kFactor),
                                     hn::IfThenElse(small, hn::Set(d, 1 / kFactor), hn::Set(d, 1)));
  return hn::Mul(Exp(d, rest), factor);
}

// x = m 2^n with m near 1, and log(m) = 2 atanh(s). The other cases are told apart by their bits.
template <class D>
HWY_INLINE hn::Vec<D> Logarithm(D d, hn::Vec<D> x) {
  constexpr int32_t kRootOfHalf = 0x3F3504F3, kSmallest = 0x00800000, kInfinity = 0x7F800000;
  const hn::RebindToSigned<D> di;
  const auto bits = hn::BitCast(di, x), magnitude = hn::And(bits, hn::Set(di, 0x7FFFFFFF));
  const auto above = hn::Sub(magnitude, hn::Set(di, kRootOfHalf));
  const auto m =
      hn::BitCast(d, hn::Add(hn::And(above, hn::Set(di, kSmallest - 1)), hn::Set(di, kRootOfHalf)));
  const auto s = hn::Div(hn::Sub(m, hn::Set(d, 1)), hn::Add(m, hn::Set(d, 1)));
  const auto series = Polynomial(d, hn::Mul(s, s), 2.0f, 2 / 3.0f, 2 / 5.0f, 2 / 7.0f, 2 / 9.0f);
  const auto n = hn::ConvertTo(d, hn::ShiftRight<23>(above));
  auto y =
      hn::BitCast(di, hn::MulAdd(n, hn::Set(d, std::numbers::ln2_v<float>), hn::Mul(s, series)));
  y = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, kInfinity)), y, bits);
  y = hn::IfThenElse(hn::Lt(bits, hn::Zero(di)), hn::Set(di, 0x7FC00000), y);
  y = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, kSmallest)), hn::Set(di, -kSmallest),
                     y);  // -inf
  return hn::BitCast(d, y);
}

template <Elementary kFunction>
struct ElementaryFunction {
  template <class D>
  static HWY_INLINE hn::Vec<D> At(D d, hn::Vec<D> x, hn::Vec<D>& slope) {
    if constexpr (kFunction == Elementary::kExp) {
      slope = ExpOfAny(d, x);
      return slope;
    } else if constexpr (kFunction == Elementary::kLog) {
      slope = hn::Div(hn::Set(d, 1), x);
      return Logarithm(d, x);
    } else if constexpr (kFunction == Elementary::kSqrt) {
      const auto y = SquareRoot(d, x);
      slope = hn::Div(hn::Set(d, 0.5f), y);
      return y;
    } else if constexpr (kFunction == Elementary::kReciprocal) {
      const auto y = hn::Div(hn::Set(d, 1), x);
      slope = hn::Neg(hn::Mul(y, y));
      return y;
    } else {
      return LogSigmoid(d, x, slope);
    }
  }
};

template <class D>
void Run(D d, Context& ctx, const ElementaryArgs& args) {
  using enum Elementary;
  constexpr PieceBody<SlopeArgs> kBodies[] = {
      SlopePiece<D, ElementaryFunction<kExp>>, SlopePiece<D, ElementaryFunction<kLog>>,
      SlopePiece<D, ElementaryFunction<kSqrt>>, SlopePiece<D, ElementaryFunction<kReciprocal>>,
      SlopePiece<D, ElementaryFunction<kLogSigmoid>>};
  ForPieces<D, SlopeArgs>(d, ctx, args, kBodies[static_cast<size_t>(args.function)]);
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_ELEMENTARY_INL_H_
