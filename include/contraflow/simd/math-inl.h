// The elementary functions. Unlike Highway's, they pass a NaN on, and they stay right in a host
// built with -ffast-math.

#if defined(CONTRAFLOW_SIMD_MATH_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_MATH_INL_H_
#undef CONTRAFLOW_SIMD_MATH_INL_H_
#else
#define CONTRAFLOW_SIMD_MATH_INL_H_
#endif

#include <cstdint>
#include <numbers>

#include "contraflow/core/random.h"
#include "contraflow/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// The coefficients ascend.
template <class D, class... Higher>
HWY_INLINE hn::Vec<D> Polynomial(D d, hn::Vec<D> x, float constant, Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) {
    return hn::Set(d, constant);
  } else {
    return hn::MulAdd(Polynomial(d, x, higher...), x, hn::Set(d, constant));
  }
}

// Under -ffast-math a comparison or a square root may drop a NaN, so NaNs are found by their bits.
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
inline constexpr bool kCompilerIgnoresNans = true;
#else
inline constexpr bool kCompilerIgnoresNans = false;
#endif

template <class D>
HWY_INLINE hn::Mask<D> HasNanBits(D d, hn::Vec<D> x) {
  const hn::RebindToSigned<D> di;
  const auto magnitude = hn::And(hn::BitCast(di, x), hn::Set(di, 0x7FFFFFFF));
  return hn::RebindMask(d, hn::Gt(magnitude, hn::Set(di, 0x7F800000)));
}

// False for a NaN.
template <class D>
HWY_INLINE hn::Mask<D> Below(D d, hn::Vec<D> x, float bound) {
  const auto below = hn::Lt(x, hn::Set(d, bound));
  return kCompilerIgnoresNans ? hn::AndNot(HasNanBits(d, x), below) : below;
}

template <class D>
HWY_INLINE hn::Vec<D> SquareRoot(D d, hn::Vec<D> x) {
  return kCompilerIgnoresNans ? hn::IfThenElse(HasNanBits(d, x), x, hn::Sqrt(x)) : hn::Sqrt(x);
}

// max - x, for an x that is at most `max`. Abs keeps a compiler that may reorder sums from adding
// what follows to a large maximum, where it would be lost.
template <class D>
HWY_INLINE hn::Vec<D> DistanceBelow(D d, float max, hn::Vec<D> x) {
  return hn::Abs(hn::Sub(hn::Set(d, max), x));
}

// Splits exp(x) into power * (1 + result), where the power is one of two. For |x| <= 87.
template <class D>
HWY_INLINE hn::Vec<D> SplitExp(D d, hn::Vec<D> x, hn::Vec<D>& power) {
  const hn::RebindToSigned<D> di;
  // Adding this leaves the rounded exponent, with its bias, in the low bits.
  const auto shifter = hn::Set(d, 0x1.8p23f + 127);
  const auto bits =
      hn::BitCast(di, hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), shifter));
  power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), bits)));
  const auto n = hn::ConvertTo(d, hn::Sub(bits, hn::BitCast(di, shifter)));
  // ln 2 in two parts, so that the first product is exact.
  const auto r =
      hn::NegMulAdd(n, hn::Set(d, 1.42860677e-6f), hn::NegMulAdd(n, hn::Set(d, 0x1.62e4p-1f), x));
  return hn::Mul(r, Polynomial(d, r, 1.0f, 1 / 2.0f, 1 / 6.0f, 1 / 24.0f, 1 / 120.0f, 1 / 720.0f));
}

// For x <= 87, within 3e-7 relative; zero below -87.
template <class D>
HWY_INLINE hn::Vec<D> Exp(D d, hn::Vec<D> x) {
  auto power = hn::Zero(d);
  const auto rest = SplitExp(d, x, power);
  return hn::IfThenZeroElse(Below(d, x, -87), hn::MulAdd(rest, power, power));
}

// exp(x) - 1 for x <= 0, within 7e-7 relative.
template <class D>
HWY_INLINE hn::Vec<D> ExpMinusOne(D d, hn::Vec<D> x) {
  auto power = hn::Zero(d);
  const auto rest = SplitExp(d, hn::IfThenElse(Below(d, x, -87), hn::Set(d, -87), x), power);
  const auto one = hn::Set(d, 1);
  // The choice keeps a small result exact even if the compiler reorders the sum.
  return hn::IfThenElse(hn::Eq(power, one), rest, hn::MulAdd(rest, power, hn::Sub(power, one)));
}

// Within 8e-7 relative.
template <class D>
HWY_INLINE hn::Vec<D> Tanh(D d, hn::Vec<D> x) {
  // A least-squares fit for |x| < 1, which is where a softcap's inputs nearly always lie.
  const auto fitted =
      hn::Mul(x, Polynomial(d, hn::Mul(x, x), 1.0f, -0.33332956f, 0.133260125f, -0.0534815462f,
                            0.0203267206f, -0.00623014567f, 0.00104859937f));
  const auto small = hn::Lt(hn::Abs(x), hn::Set(d, 1));
  if (hn::AllTrue(d, small)) return fitted;
  const auto e = Exp(d, hn::Mul(hn::Abs(x), hn::Set(d, -2))), one = hn::Set(d, 1);
  const auto magnitude = hn::Div(hn::Sub(one, e), hn::Add(one, e));
  return hn::IfThenElse(small, fitted, hn::CopySignToAbs(magnitude, x));
}

// The value and its slope, each within 6e-7 relative.
template <class D>
HWY_INLINE hn::Vec<D> Sigmoid(D d, hn::Vec<D> x, hn::Vec<D>& slope) {
  const auto e = Exp(d, hn::Neg(hn::Abs(x)));
  const auto larger = hn::Div(hn::Set(d, 1), hn::Add(hn::Set(d, 1), e));
  const auto smaller = hn::Mul(e, larger);
  slope = hn::Mul(smaller, larger);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), smaller, larger);
}

// max(x, 0)
template <class D>
HWY_INLINE hn::Vec<D> Rectified(D d, hn::Vec<D> x) {
  return hn::IfThenZeroElse(Below(d, x, 0), x);
}

// The value and its slope, each within 6e-7 relative.
template <class D>
HWY_INLINE hn::Vec<D> LogSigmoid(D d, hn::Vec<D> x, hn::Vec<D>& slope) {
  const auto e = Exp(d, hn::Neg(hn::Abs(x))), one = hn::Set(d, 1);
  slope = hn::Div(hn::IfThenElse(Below(d, x, 0), one, e), hn::Add(one, e));
  // log(1 + e) = 2 atanh(s), and s is at most a third.
  const auto s = hn::Div(e, hn::Add(hn::Set(d, 2), e));
  const auto series = Polynomial(d, hn::Mul(s, s), 2.0f, 2 / 3.0f, 2 / 5.0f, 2 / 7.0f, 2 / 9.0f,
                                 2 / 11.0f, 2 / 13.0f);
  return hn::NegMulAdd(s, series, hn::IfThenElseZero(Below(d, x, 0), x));
}

// The standard normal distribution and its density, within 3e-7 absolute.
template <class D>
HWY_INLINE hn::Vec<D> NormalDistribution(D d, hn::Vec<D> x, hn::Vec<D>& density) {
  const auto one = hn::Set(d, 1);
  const auto bell = Exp(d, hn::Mul(hn::Mul(x, x), hn::Set(d, -0.5f)));
  density =
      hn::Mul(bell, hn::Set(d, std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>));
  // A least-squares fit of tail / (bell t) for |x| <= 14, beyond which the bell is zero.
  const auto t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(d, 0.3f), one));
  const auto tail = hn::Mul(
      hn::Mul(bell, t), Polynomial(d, t, 0.119628721f, 0.120759605f, 0.0998995303f, 0.128535178f,
                                   -0.0534951502f, 0.205998675f, -0.156910937f, 0.0355842236f));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), tail, hn::Sub(one, tail));
}

// Of an angle in units of 2^-32 turns, within 2e-7 absolute.
template <class D, class Phase>
HWY_INLINE hn::Vec<D> SineAndCosine(D d, Phase phase, hn::Vec<D>& cosine) {
  const hn::RebindToUnsigned<D> du;
  const auto quarter = hn::Set(du, 1u << 30);
  const auto quadrant = hn::And(hn::Add(phase, hn::Set(du, 1u << 29)), hn::Set(du, 3u << 30));
  const auto x =
      hn::Mul(hn::ConvertTo(d, hn::BitCast(hn::RebindToSigned<D>(), hn::Sub(phase, quadrant))),
              hn::Set(d, std::numbers::pi_v<float> * 0x1p-31f));
  const auto x2 = hn::Mul(x, x);
  const auto s =
      hn::Mul(x, Polynomial(d, x2, 1.0f, -1 / 6.0f, 1 / 120.0f, -1 / 5040.0f, 1 / 362880.0f));
  const auto c = Polynomial(d, x2, 1.0f, -1 / 2.0f, 1 / 24.0f, -1 / 720.0f, 1 / 40320.0f);
  const auto odd = hn::RebindMask(d, hn::TestBit(quadrant, quarter));
  const auto sign = hn::Set(du, 1u << 31);
  cosine =
      hn::Xor(hn::IfThenElse(odd, s, c), hn::BitCast(d, hn::And(hn::Add(quadrant, quarter), sign)));
  return hn::Xor(hn::IfThenElse(odd, c, s), hn::BitCast(d, hn::And(quadrant, sign)));
}

// 1 / (1 - rate) where DropoutMask::Keeps, and else 0. `low` and `high` are the halves of the row's
// random bits.
template <class D, class Words>
HWY_INLINE hn::Vec<D> DropoutFactor(D d, float rate, Words low, Words high, Words column) {
  const hn::RebindToUnsigned<D> du;
  auto x = hn::Mul(hn::Xor(column, low), hn::Set(du, kDropoutMultipliers[0]));
  x = hn::Mul(hn::Add(hn::Xor(x, hn::ShiftRight<16>(x)), high),
              hn::Set(du, kDropoutMultipliers[1]));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(du, kDropoutMultipliers[2]));
  const auto dropped =
      hn::Lt(hn::ShiftRight<8>(x), hn::Set(du, static_cast<uint32_t>(rate * 0x1p24f)));
  return hn::IfThenZeroElse(hn::RebindMask(d, dropped), hn::Set(d, 1 / (1 - rate)));
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_MATH_INL_H_
