// The losses on a tape. Each is a sum, with the count that its mean is taken over.

#ifndef CONTRAFLOW_AUTODIFF_LOSSES_H_
#define CONTRAFLOW_AUTODIFF_LOSSES_H_

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>

#include "contraflow/autodiff/arithmetic.h"
#include "contraflow/autodiff/record.h"
#include "contraflow/ops/cross_entropy.h"
#include "contraflow/ops/pair_losses.h"
#include "contraflow/ops/segment_pooling.h"
#include "contraflow/ops/token_losses.h"

namespace contraflow {

namespace detail {

// A loss's VJP takes its upstream gradient as a factor of the rows' weights.
class RowWeights {
 public:
  RowWeights(Tape& tape, std::span<const float> given, size_t rows)
      : given_(tape.KeepList(given)), scaled_(tape.Keep(1, rows).As<float>().data(), rows) {}

  std::span<const float> Times(AnyConstView upstream) const {
    const float factor = upstream.Get(0, 0);
    for (size_t row = 0; row < scaled_.size(); ++row)
      scaled_[row] = given_.empty() ? factor : factor * given_[row];
    return scaled_;
  }

 private:
  std::span<const float> given_;
  std::span<float> scaled_;
};

// `forward(ctx, operands...)` returns the Loss.
template <Taped... Operands>
TapeLoss RecordLoss(const auto& forward, const auto& backward, const Operands&... operands) {
  Loss loss;
  const Value<1, 1> sum = contraflow::Record<1, 1>(
      {1, 1},
      [&](Context& ctx, StaticView<Operands::kRows, Operands::kCols>... views, AnyView y) {
        loss = forward(ctx, views...);
        y.Set(0, 0, static_cast<float>(loss.sum));
      },
      backward, operands...);
  return {sum, loss};
}

template <Taped X, Taped Target>
TapeLoss RecordPairLoss(const char* op, const char* vjp, PairLoss kind, const X& input,
                        const Target& target, const LossOptions& options) {
  static_assert(MayEqual(X::kRows, Target::kRows) && MayEqual(X::kCols, Target::kCols),
                "wrong shape: a loss needs a target with the extents of its input");
  const RowWeights weights(TapeOf(input, target), options.weights, ViewOf(input).rows());
  return RecordLoss(
      [&](Context& ctx, AnyConstView x, AnyConstView t) {
        return ComparePair(ctx, op, kind, x, t, kSkip, kSkip, options);
      },
      [=](Context& ctx, AnyConstView x, AnyConstView t, AnyConstView, AnyConstView dloss,
          AnyGradient dx,
          AnyGradient dt) { ComparePair(ctx, vjp, kind, x, t, dx, dt, {weights.Times(dloss)}); },
      input, target);
}

}  // namespace detail

// The sum of all elements, as a loss that counts them.
template <size_t kRows, size_t kCols>
TapeLoss Sum(const Value<kRows, kCols>& input) {
  const AnyView columns = input.tape().Keep(1, input.cols());
  const std::span<float> sums = detail::Elements(columns);
  return detail::RecordLoss(
      [=](Context& ctx, AnyConstView x) {
        SegmentSum(ctx, {}, x, columns);
        return Loss{std::accumulate(sums.begin(), sums.end(), 0.0), x.size()};
      },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dloss, AnyGradient dx) {
        std::ranges::fill(sums, dloss.Get(0, 0));
        SegmentSumVJP(ctx, {}, columns, dx);
      },
      input);
}

// Soft targets get no gradient; KLDivergence gives its targets one.
template <size_t kRows, size_t kCols>
TapeLoss CrossEntropy(const Value<kRows, kCols>& logits, std::span<const Token> targets,
                      const CrossEntropyOptions& options = {}) {
  Tape& tape = logits.tape();
  targets = tape.KeepList(targets);
  const detail::RowWeights weights(tape, options.weights, logits.rows());
  const AnyConstView soft =
      options.soft_targets.empty() ? AnyConstView() : tape.Constant(options.soft_targets).view();
  return detail::RecordLoss(
      [&](Context& ctx, auto x) { return CrossEntropy(ctx, x, targets, options); },
      [=, softcap = options.softcap](Context& ctx, auto x, AnyConstView, AnyConstView dloss,
                                     AnyGradient dx) {
        CrossEntropyVJP(ctx, x, targets, dx, {weights.Times(dloss), soft, softcap});
      },
      logits);
}

template <Taped X, Taped Target>
TapeLoss SquaredError(const X& x, const Target& target, const LossOptions& options = {}) {
  return detail::RecordPairLoss("SquaredError", "SquaredErrorVJP", detail::PairLoss::kSquaredError,
                                x, target, options);
}

template <Taped X, Taped Target>
TapeLoss BinaryCrossEntropy(const X& logits, const Target& target,
                            const LossOptions& options = {}) {
  return detail::RecordPairLoss("BinaryCrossEntropy", "BinaryCrossEntropyVJP",
                                detail::PairLoss::kBinaryCrossEntropy, logits, target, options);
}

template <Taped X, Taped Target>
TapeLoss KLDivergence(const X& logits, const Target& target_logits,
                      const LossOptions& options = {}) {
  return detail::RecordPairLoss("KLDivergence", "KLDivergenceVJP", detail::PairLoss::kKLDivergence,
                                logits, target_logits, options);
}

// Each row's cross-entropy under the head w [vocabulary, hidden], which never holds all the logits.
template <Taped W, Taped X>
Value<X::kRows, 1> TokenLosses(const W& head, const X& input, std::span<const Token> targets) {
  static_assert(detail::MayEqual(X::kCols, W::kCols),
                "wrong shape: a head [vocabulary, hidden] needs as many columns as x");
  Tape& tape = detail::TapeOf(input, head);
  targets = tape.KeepList(targets);
  return Record<X::kRows, 1>(
      {detail::ViewOf(input).rows(), 1},
      [&](Context& ctx, AnyConstView w, AnyConstView x, AnyView y) {
        return TokenLosses(ctx, {.w = w, .precision = tape.options().precision}, x, targets,
                           detail::Elements(y));
      },
      [](Context& ctx, const SavedTokenLosses& saved, AnyConstView, AnyConstView, AnyConstView,
         AnyConstView dy, AnyGradient dw,
         AnyGradient dx) { TokenLossesVJP(ctx, saved, detail::Elements(dy), {.dw = dw}, dx); },
      head, input);
}

namespace detail {

template <size_t kRows>
TapeLoss SumOfTokenLosses(const Value<kRows, 1>& losses, std::span<const Token> targets,
                          std::span<const float> weights) {
  if (!weights.empty()) CheckCount("HeadLoss", "weights", weights.size(), {"x", losses.view()});
  const MatrixView<const float> column(weights.data(), weights.size(), 1);
  const TapeLoss sum = Sum(weights.empty() ? losses : losses * losses.tape().Constant(column));
  const auto ignored = static_cast<size_t>(std::ranges::count(targets, kIgnore));
  return {sum, Loss{sum.loss().sum, targets.size() - ignored}};
}

}  // namespace detail

// Their sum, with a weight for each row if any are given.
template <Taped W, Taped X>
TapeLoss HeadLoss(const W& head, const X& x, std::span<const Token> targets,
                  std::span<const float> weights = {}) {
  return detail::SumOfTokenLosses(TokenLosses(head, x, targets), targets, weights);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_LOSSES_H_
