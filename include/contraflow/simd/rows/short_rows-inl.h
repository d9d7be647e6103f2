// The row ops for short rows of f32. Nothing in a row's work is a call, so the processor overlaps
// neighbouring rows. The formulas are those of the general kernels.

#if defined(CONTRAFLOW_SIMD_ROWS_SHORT_ROWS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_SHORT_ROWS_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_SHORT_ROWS_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_SHORT_ROWS_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "contraflow/simd/args/short_rows.h"
#include "contraflow/simd/math-inl.h"
#include "contraflow/simd/rows/row_maps-inl.h"
#include "contraflow/simd/rows/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class D>
class ShortRow {
 public:
  explicit ShortRow(size_t size) : size_(std::min(size, kShortRow)) {}

  float share() const { return 1 / static_cast<float>(size_); }

  template <class Body>
  HWY_INLINE void ForEach(const Body& body) const {
    const size_t n = hn::Lanes(D()), whole = size_ / n * n;
    HWY_UNROLL(4)
    for (size_t at = 0; at < whole; at += n) body(WholeLanes<D>{at});
    if (whole < size_) body(Lanes<D, true>{whole, size_ - whole});
  }

  template <class Term>
  HWY_INLINE float Sum(const Term& term) const {
    auto sum = hn::Zero(D());
    ForEach([&](auto lanes) HWY_ATTR { sum = hn::Add(sum, lanes.Pad(term(lanes))); });
    return hn::ReduceSum(D(), sum);
  }

  // Does with `term(lanes)` what `out` asks for.
  template <class Term>
  HWY_INLINE void Commit(const AnyGradient& out, size_t row, const Term& term) const {
    if (!out.wanted()) return;
    ForEach([&, to = RowOf(out.view, row), adds = out.mode == GradientMode::kAccumulate](auto lanes)
                HWY_ATTR {
                  const auto values = term(lanes);
                  lanes.Store(adds ? hn::Add(values, lanes.Load(to)) : values, to);
                });
  }

  // A buffer on the stack has room for whole vectors. Masked stores would stall the next loads.
  template <bool kTail>
  static HWY_INLINE WholeLanes<D> Whole(Lanes<D, kTail> lanes) {
    return {lanes.at};
  }
  struct Buffer {
    float values[kShortRow + HWY_MAX_LANES_D(D)];
  };

  // Writes exp(scale x - max) to `out`.
  HWY_INLINE Exponentials Exponentiate(const float* x, float scale, Buffer& out) const {
    const auto score = [=](auto lanes)
                           HWY_ATTR { return hn::Mul(lanes.Load(x), hn::Set(D(), scale)); };
    auto maxima = hn::Set(D(), kScoreFloor);
    ForEach([&](auto lanes) HWY_ATTR {
      const auto scores = lanes.Pad(score(lanes), kLowest);
      Whole(lanes).Store(scores, out.values);
      maxima = hn::Max(maxima, scores);
    });
    const float max = hn::ReduceMax(D(), maxima);
    return {max, Sum([&](auto lanes) HWY_ATTR {
              const auto e = Exp(D(), hn::Sub(Whole(lanes).Load(out.values), hn::Set(D(), max)));
              Whole(lanes).Store(e, out.values);
              return e;
            })};
  }

  // Writes x - mean to `out`, and returns that mean. The second sum takes out the first one's
  // error.
  HWY_INLINE float Centre(const float* x, float guess, Buffer& out) const {
    const auto difference = [=](auto lanes)
                                HWY_ATTR { return hn::Sub(lanes.Load(x), hn::Set(D(), guess)); };
    const float error = share() * Sum(difference);
    ForEach([&](auto lanes) HWY_ATTR {
      Whole(lanes).Store(hn::Sub(difference(lanes), hn::Set(D(), error)), out.values);
    });
    return guess + error;
  }

  HWY_INLINE float InverseRootMeanSquare(const float* x, float epsilon) const {
    return 1 / std::sqrt(share() * Sum([=](auto lanes) HWY_ATTR {
                           return hn::Mul(lanes.Load(x), lanes.Load(x));
                         }) +
                         epsilon);
  }

 private:
  size_t size_;
};

template <class D>
void Run(D d, Context& /*ctx*/, const ShortRows<SoftmaxArgs>& args) {
  const ShortRow<D> each(args.x.cols());
  typename ShortRow<D>::Buffer e;
  for (size_t row = 0; row < args.x.rows(); ++row) {
    const float inverse =
        1 / (static_cast<float>(each.Exponentiate(RowOf(args.x, row), args.options.scale, e).sum) +
             1e-30f);
    each.Commit(Overwrite(args.y), row, [&](auto lanes) HWY_ATTR {
      return hn::Mul(each.Whole(lanes).Load(e.values), hn::Set(d, inverse));
    });
  }
}

template <class D>
void Run(D d, Context& /*ctx*/, const ShortRows<SoftmaxVJPArgs>& args) {
  const ShortRow<D> each(args.y.cols());
  for (size_t row = 0; row < args.y.rows(); ++row) {
    const float *y = RowOf(args.y, row), *dy = RowOf(args.dy, row);
    const float mean =
        each.Sum([=](auto lanes) HWY_ATTR { return hn::Mul(lanes.Load(y), lanes.Load(dy)); });
    each.Commit(args.dx, row, [=, scale = args.options.scale](auto lanes) HWY_ATTR {
      return hn::Mul(hn::Mul(lanes.Load(y), hn::Set(d, scale)),
                     hn::Sub(lanes.Load(dy), hn::Set(d, mean)));
    });
  }
}

template <class D>
void Run(D d, Context& /*ctx*/, const ShortRows<CrossEntropyArgs>& args) {
  const ShortRow<D> each(args.logits.cols());
  const hn::RebindToSigned<D> di;
  const auto& weights = args.targets.options.weights;
  typename ShortRow<D>::Buffer e;
  for (size_t row = 0; row < args.logits.rows(); ++row) {
    if (!args.targets.counted(row)) {
      CommitZeros(args.dlogits, {row, 0, args.logits.cols()});
      continue;
    }
    const Token id = args.targets.ids[row];
    const float weight = weights.empty() ? 1 : weights[row];
    const Exponentials all = each.Exponentiate(RowOf(args.logits, row), 1, e);
    const auto sum = static_cast<float>(all.sum);
    *args.loss += {weight * (std::log(sum) + (double{all.max} - RowOf(args.logits, row)[id])), 1};
    each.Commit(args.dlogits, row, [&](auto lanes) HWY_ATTR {
      const auto is_target =
          hn::RebindMask(d, hn::Eq(hn::Iota(di, static_cast<Token>(lanes.at)), hn::Set(di, id)));
      const auto excess =
          hn::Sub(each.Whole(lanes).Load(e.values), hn::IfThenElseZero(is_target, hn::Set(d, sum)));
      return hn::Mul(excess, hn::Set(d, weight / sum));
    });
  }
}

template <class D>
void Run(D d, Context& /*ctx*/, const ShortRows<NormArgs>& args) {
  const ShortRow<D> each(args.x.cols());
  const float *gain = RowOf(args.gain, 0), *bias = RowOf(args.bias, 0);
  typename ShortRow<D>::Buffer centred;
  for (size_t row = 0; row < args.x.rows(); ++row) {
    const float* x = RowOf(args.x, row);
    if (args.centred) {
      const float sum = each.Sum([=](auto lanes) HWY_ATTR { return lanes.Load(x); });
      args.mean[row] = each.Centre(x, sum * each.share(), centred);
      x = centred.values;
    }
    const float inverse = each.InverseRootMeanSquare(x, args.epsilon);
    if (args.centred) args.inverse_deviation[row] = inverse;
    each.Commit(Overwrite(args.y), row, [=, offset = args.gain_offset](auto lanes) HWY_ATTR {
      return hn::MulAdd(hn::Mul(lanes.Load(x), hn::Set(d, inverse)),
                        hn::Add(lanes.Load(gain), hn::Set(d, offset)),
                        bias != nullptr ? lanes.Load(bias) : hn::Zero(d));
    });
  }
}

template <class D>
void Run(D d, Context& /*ctx*/, const ShortRows<NormVJPArgs>& args) {
  const ShortRow<D> each(args.x.cols());
  typename ShortRow<D>::Buffer centred, dgain = {}, dbias = {};
  for (size_t row = 0; row < args.x.rows(); ++row) {
    const float *x = RowOf(args.x, row), *dy = RowOf(args.dy, row);
    if (args.centred) {
      each.Centre(x, args.mean[row], centred);
      x = centred.values;
    }
    const float inverse =
        args.centred ? args.inverse_deviation[row] : each.InverseRootMeanSquare(x, args.epsilon);
    const auto u = [=](auto lanes) HWY_ATTR { return hn::Mul(lanes.Load(x), hn::Set(d, inverse)); };
    const auto g = [=, gain = RowOf(args.gain, 0), offset = args.gain_offset](auto lanes) HWY_ATTR {
      return hn::Mul(lanes.Load(dy), hn::Add(lanes.Load(gain), hn::Set(d, offset)));
    };
    const float mean_g = args.centred ? each.share() * each.Sum(g) : 0;
    const float mean_gu = each.share() * each.Sum([&](auto lanes) HWY_ATTR {
      const auto whole = each.Whole(lanes);
      whole.Store(hn::MulAdd(lanes.Load(dy), u(lanes), whole.Load(dgain.values)), dgain.values);
      whole.Store(hn::Add(lanes.Load(dy), whole.Load(dbias.values)), dbias.values);
      return hn::Mul(g(lanes), u(lanes));
    });
    each.Commit(args.dx, row, [=](auto lanes) HWY_ATTR {
      const auto along = hn::MulAdd(u(lanes), hn::Set(d, mean_gu), hn::Set(d, mean_g));
      return hn::Mul(hn::Sub(g(lanes), along), hn::Set(d, inverse));
    });
  }
  each.Commit(args.dgain, 0, [&](auto lanes) HWY_ATTR { return lanes.Load(dgain.values); });
  each.Commit(args.dbias, 0, [&](auto lanes) HWY_ATTR { return lanes.Load(dbias.values); });
}

template <class D>
void Run(D d, Context& /*ctx*/, const ShortRows<RowMapArgs>& args) {
  float buffer[kShortRow];
  for (size_t row = 0; row < args.x.rows(); ++row) {
    const Piece at = {row, 0, args.x.cols()};
    float* out = Destination(args.out, at, buffer);
    MapRow(d, args, RowOf(args.x, row), args.dy.empty() ? nullptr : RowOf(args.dy, row), out);
    Commit(d, out, args.out, at);
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_SHORT_ROWS_INL_H_
