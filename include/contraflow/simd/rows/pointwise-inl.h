// The kernels that treat each element alone: arithmetic and activations.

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

// Calls `body(piece, worker's buffers)` in parallel. Dense operands count as one long row, so their
// width does not matter.
template <class Body>
HWY_INLINE void ForPiecesOf(Context& ctx, const PointwiseArgs& args, const Body& body) {
  const AnyConstView& first = args.in[0];
  const size_t rows = args.dense() ? 1 : first.rows();
  const size_t cols = args.dense() ? first.size() : first.cols();
  const size_t per_row = DivideUp(cols, kPointwisePiece), count = rows * per_row;
  const size_t step = RowsPerTask(count, std::min(cols, kPointwisePiece - 1), ctx.threads());
  ForRanges(ctx, count, step, [&](Range pieces, ScratchCursor scratch) HWY_ATTR {
    const PointwiseArgs::Worker buffers(scratch);
    for (size_t i = pieces.begin; i < pieces.end; ++i) {
      const size_t col = i % per_row * kPointwisePiece;
      body(Piece{i / per_row, col, std::min(kPointwisePiece, cols - col)}, buffers);
    }
  });
}

// Not a template of its body, so that kernels share one copy of it. Where all is bf16 and nothing
// is accumulated, `bf16_body` saves the passes through buffers.
template <class D, class Args>
HWY_NOINLINE void ForPieces(D d, Context& ctx, const Args& args, PieceBody<Args> body,
                            PieceBody<Args, bf16> bf16_body = nullptr) {
  for (const AnyConstView& in : args.in) {
    if (!in.empty() && in.type() != ElementType::kBF16) bf16_body = nullptr;
  }
  for (const AnyGradient& out : args.out) {
    if (out.wanted() &&
        (out.mode != GradientMode::kOverwrite || out.view.type() != ElementType::kBF16))
      bf16_body = nullptr;
  }
  ForPiecesOf(ctx, args, [&](Piece at, const PointwiseArgs::Worker& buffers) HWY_ATTR {
    if (bf16_body != nullptr) {
      Pieces<bf16> p = {at, {}, {}};
      for (size_t i = 0; i < 3 && !args.in[i].empty(); ++i)
        p.in[i] = reinterpret_cast<const bf16*>(args.in[i].address(at.row, at.col));
      for (size_t i = 0; i < 2; ++i)
        p.out[i] = args.out[i].wanted()
                       ? reinterpret_cast<bf16*>(args.out[i].view.address(at.row, at.col))
                       : reinterpret_cast<bf16*>(buffers.out[i]);
      return bf16_body(args, p);
    }
    Pieces<float> p = {at, {}, {}};
    for (size_t i = 0; i < 3 && !args.in[i].empty(); ++i)
      p.in[i] = Read(d, args.in[i], at, buffers.in[i]);
    for (size_t i = 0; i < 2; ++i) p.out[i] = Destination(args.out[i], at, buffers.out[i]);
    body(args, p);
    for (size_t i = 0; i < 2; ++i) Commit(d, p.out[i], args.out[i], at);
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
  } else if constexpr (kFunction == Activation::kRelu) {
    // A NaN is its own slope.
    const auto y = Rectified(d, x);
    slope = hn::IfThenElse(Below(d, hn::Neg(x), 0), hn::Set(d, 1), y);
    return y;
  } else if constexpr (kFunction == Activation::kReluSquared) {
    const auto root = Rectified(d, x);
    slope = hn::Add(root, root);
    return hn::Mul(root, root);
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

// The slope of tanh(x) is four times that of sigmoid(2 x), which needs no tanh.
template <class D>
void TanhVJPPiece(const ActivationArgs& /*args*/, const Pieces<float>& p) {
  ForLanes(D(), p.at.size, [p](auto lanes) HWY_ATTR {
    const auto x = lanes.Load(p.in[0]);
    auto slope = hn::Zero(D());
    Sigmoid(D(), hn::Add(x, x), slope);
    lanes.Store(hn::Mul(hn::Mul(slope, hn::Set(D(), 4)), lanes.Load(p.in[1])), p.out[0]);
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
  auto body = ActivationBody<D, float>(args, std::make_index_sequence<size_t{7} * 4>());
  if (args.activation == Activation::kTanh && args.pass == ActivationPass::kPlainVJP &&
      args.cap == 1)
    body = TanhVJPPiece<D>;
  ForPieces(d, ctx, args, body,
            ActivationBody<D, bf16>(args, std::make_index_sequence<size_t{3} * 4>()));
}

// `Function::At(d, x, slope)` returns the value.
template <class D, class Function>
void SlopePiece(const SlopeArgs& args, const Pieces<float>& p) {
  ForLanes(D(), p.at.size, [p, backward = args.backward](auto lanes) HWY_ATTR {
    auto slope = hn::Zero(D());
    const auto y = Function::At(D(), lanes.Load(p.in[0]), slope);
    lanes.Store(backward ? hn::Mul(slope, lanes.Load(p.in[1])) : y, p.out[0]);
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_POINTWISE_INL_H_
