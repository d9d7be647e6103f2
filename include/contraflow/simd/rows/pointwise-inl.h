// The kernels that treat each element alone: arithmetic, activations and dropout.

#if defined(CONTRAFLOW_SIMD_ROWS_POINTWISE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_POINTWISE_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_POINTWISE_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_POINTWISE_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <utility>

#include "contraflow/simd/args/pointwise.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// One piece of each input and output. Bodies load all inputs before they store.
template <class T>
struct Pieces {
  Piece at;
  const T* in[3];
  T* out[2];
};

template <class Args, class T = float>
using PieceBody = void (*)(const Args&, const Pieces<T>&);

// Not a template of its body, so that kernels share one copy of it. Where all is bf16 and nothing
// is accumulated, `bf16_body` saves the passes through buffers.
template <class D, class Args>
HWY_NOINLINE void ForPieces(D d, Context& ctx, const Args& args, PieceBody<Args> body,
                            PieceBody<Args, bf16> bf16_body = nullptr) {
  const size_t cols = args.in[0].cols();
  for (const AnyConstView& in : args.in) {
    if (!in.empty() && in.type() != ElementType::kBF16) bf16_body = nullptr;
  }
  for (const AnyGradient& out : args.out) {
    if (out.wanted() &&
        (out.mode != GradientMode::kOverwrite || out.view.type() != ElementType::kBF16))
      bf16_body = nullptr;
  }
  ForRows(ctx, args.in[0].rows(), cols, [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    const PointwiseArgs::Worker buffers(scratch);
    for (size_t col = 0; col < cols; col += kPointwisePiece) {
      const size_t size = std::min(kPointwisePiece, cols - col);
      if (bf16_body != nullptr) {
        Pieces<bf16> p = {{row.row, col, size}, {}, {}};
        for (size_t i = 0; i < 3 && !args.in[i].empty(); ++i)
          p.in[i] = reinterpret_cast<const bf16*>(args.in[i].address(row.row, col));
        for (size_t i = 0; i < 2; ++i)
          p.out[i] = args.out[i].wanted()
                         ? reinterpret_cast<bf16*>(args.out[i].view.address(row.row, col))
                         : reinterpret_cast<bf16*>(buffers.out[i]);
        bf16_body(args, p);
        continue;
      }
      Pieces<float> p = {{row.row, col, size}, {}, {}};
      for (size_t i = 0; i < 3 && !args.in[i].empty(); ++i)
        p.in[i] = Read(d, args.in[i], p.at, buffers.in[i]);
      for (size_t i = 0; i < 2; ++i) p.out[i] = Destination(args.out[i], p.at, buffers.out[i]);
      body(args, p);
      for (size_t i = 0; i < 2; ++i) Commit(d, p.out[i], args.out[i], p.at);
    }
  });
}

template <class D, Arithmetic kOperation>
void ArithmeticPiece(const ArithmeticArgs& args, const Pieces<float>& p) {
  const float factor = args.factor;
  ForLanes(D(), p.at.size, [=](auto lanes) HWY_ATTR {
    const auto a = lanes.Load(p.in[0]);
    if constexpr (kOperation == Arithmetic::kScale) {
      lanes.Store(hn::Mul(a, hn::Set(D(), factor)), p.out[0]);
    } else if constexpr (kOperation == Arithmetic::kAdd) {
      lanes.Store(hn::Add(a, lanes.Load(p.in[1])), p.out[0]);
    } else if constexpr (kOperation == Arithmetic::kMultiply) {
      lanes.Store(hn::Mul(a, lanes.Load(p.in[1])), p.out[0]);
    } else if constexpr (kOperation == Arithmetic::kMultiplyVJP) {
      const auto b = lanes.Load(p.in[1]), dy = lanes.Load(p.in[2]);
      lanes.Store(hn::Mul(dy, b), p.out[0]);
      lanes.Store(hn::Mul(dy, a), p.out[1]);
    } else {
      lanes.Store(a, p.out[0]);
      if constexpr (kOperation == Arithmetic::kAddVJP) lanes.Store(a, p.out[1]);
    }
  });
}

template <class D>
void Run(D d, Context& ctx, const ArithmeticArgs& args) {
  using enum Arithmetic;
  constexpr PieceBody<ArithmeticArgs> kBodies[] = {
      ArithmeticPiece<D, kCopy>,   ArithmeticPiece<D, kScale>,    ArithmeticPiece<D, kAdd>,
      ArithmeticPiece<D, kAddVJP>, ArithmeticPiece<D, kMultiply>, ArithmeticPiece<D, kMultiplyVJP>};
  ForPieces(d, ctx, args, kBodies[static_cast<size_t>(args.operation)]);
}

// cap * tanh(x / cap) and its slope.
template <class D>
HWY_INLINE hn::Vec<D> Softcapped(D d, float cap, hn::Vec<D> x, hn::Vec<D>& slope) {
  const auto t = Tanh(d, hn::Mul(x, hn::Set(d, 1 / cap)));
  slope = hn::NegMulAdd(t, t, hn::Set(d, 1));
  return hn::Mul(t, hn::Set(d, cap));
}

// The value and slope of an activation.
template <Activation kFunction, class D>
HWY_INLINE hn::Vec<D> Activated(D d, float cap, hn::Vec<D> x, hn::Vec<D>& slope) {
  if constexpr (kFunction == Activation::kTanh) {
    return Softcapped(d, cap, x, slope);
  } else if constexpr (kFunction == Activation::kSigmoid) {
    return Sigmoid(d, x, slope);
  } else {
    // The others are x gate(x).
    auto gate = hn::Zero(d), gate_slope = gate;
    if constexpr (kFunction == Activation::kSilu) {
      gate = Sigmoid(d, x, gate_slope);
    } else if constexpr (kFunction == Activation::kGeluErf) {
      gate = NormalDistribution(d, x, gate_slope);
    } else {
      // (1 + tanh(u)) / 2 = sigmoid(2 u), which does not cancel in the negative tail.
      constexpr float kLinear =
          2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
      constexpr float kCubic = 0.044715f * kLinear;
      // Limited where the result has saturated, so that the slope is never zero times infinity.
      const auto square = hn::Min(hn::Mul(x, x), hn::Set(d, 1e4f));
      gate = Sigmoid(d, hn::Mul(x, Polynomial(d, square, kLinear, kCubic)), gate_slope);
      gate_slope = hn::Mul(gate_slope, Polynomial(d, square, kLinear, 3 * kCubic));
    }
    slope = hn::MulAdd(x, gate_slope, gate);
    return hn::Mul(x, gate);
  }
}

template <class D, class T, Activation kFunction, ActivationPass kPass>
void ActivationPiece(const ActivationArgs& args, const Pieces<T>& p) {
  ForLanes(D(), p.at.size, [p, cap = args.cap](auto lanes) HWY_ATTR {
    auto slope = hn::Zero(D());
    const auto y = Activated<kFunction>(D(), cap, lanes.Load(p.in[0]), slope);
    if constexpr (kPass == ActivationPass::kPlain) {
      lanes.Store(y, p.out[0]);
    } else if constexpr (kPass == ActivationPass::kPlainVJP) {
      lanes.Store(hn::Mul(slope, lanes.Load(p.in[1])), p.out[0]);
    } else if constexpr (kPass == ActivationPass::kGated) {
      lanes.Store(hn::Mul(y, lanes.Load(p.in[1])), p.out[0]);
    } else {
      const auto b = lanes.Load(p.in[1]), dy = lanes.Load(p.in[2]);
      lanes.Store(hn::Mul(hn::Mul(dy, b), slope), p.out[0]);
      lanes.Store(hn::Mul(dy, y), p.out[1]);
    }
  });
}

template <class D, class T, size_t... kI>
PieceBody<ActivationArgs, T> ActivationBody(const ActivationArgs& args,
                                            std::index_sequence<kI...> /*all*/) {
  constexpr PieceBody<ActivationArgs, T> kBodies[] = {
      ActivationPiece<D, T, static_cast<Activation>(kI / 4),
                      static_cast<ActivationPass>(kI % 4)>...};
  const size_t index = static_cast<size_t>(args.activation) * 4 + static_cast<size_t>(args.pass);
  return index < sizeof...(kI) ? kBodies[index] : nullptr;
}

// Only the first three activations, those of MLPs, have a body for bf16.
template <class D>
void Run(D d, Context& ctx, const ActivationArgs& args) {
  ForPieces(d, ctx, args, ActivationBody<D, float>(args, std::make_index_sequence<size_t{5} * 4>()),
            ActivationBody<D, bf16>(args, std::make_index_sequence<size_t{3} * 4>()));
}

template <class D>
void DropoutPiece(const DropoutArgs& args, const Pieces<float>& p) {
  const hn::RebindToUnsigned<D> du;
  ForLanes(
      D(), p.at.size,
      [p, du, rate = args.mask.rate, bits = args.mask.random.Bits(p.at.row)](auto lanes) HWY_ATTR {
        const auto factor = DropoutFactor(D(), rate, hn::Set(du, static_cast<uint32_t>(bits)),
                                          hn::Set(du, static_cast<uint32_t>(bits >> 32)),
                                          hn::Iota(du, static_cast<uint32_t>(p.at.col + lanes.at)));
        lanes.Store(hn::Mul(lanes.Load(p.in[0]), factor), p.out[0]);
      });
}

template <class D>
void Run(D d, Context& ctx, const DropoutArgs& args) {
  ForPieces(d, ctx, args, DropoutPiece<D>);
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_POINTWISE_INL_H_
