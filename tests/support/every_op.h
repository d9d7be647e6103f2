// One call of each kernel, forward and backward, large enough to be cut into tasks. It is for what
// holds of a context as a whole: allocation, executors and independence.

#ifndef CONTRAFLOW_TESTS_SUPPORT_EVERY_OP_H_
#define CONTRAFLOW_TESTS_SUPPORT_EVERY_OP_H_

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect.h"

namespace contraflow::test {

class EveryOp {
 public:
  EveryOp() {
    for (size_t i = 0; i < x_.size(); ++i) testing::FillNormal(x_[i], Random(i));
    testing::FillNormal(w_, Random(3), 0.1f);
    testing::FillNormal(beta_, Random(4), 0.1f, 0.5f);
    for (size_t row = 0; row < kRows; ++row) ids_[row] = static_cast<Token>(row * 7 % kCols);
  }

  // Each op adds what it computes to the sums.
  void Run(Context& ctx) {
    const Rows &a = x_[0], &b = x_[1], &c = x_[2];
    const AnyConstView w = w_, row = w.Rows(0, 1), taps = w.Rows(0, 4);
    const AnyGradient da = Accumulate(sums_[0]), db = Accumulate(sums_[1]);
    const AnyGradient dc = Accumulate(sums_[2]), dw = Accumulate(dw_);
    const AnyGradient drow = Accumulate(AnyView(dw_).Rows(4, 1));
    const auto keep = [&] { Add(ctx, sums_[3], y_, sums_[3]); };

    MatMul(ctx, w, row, a, y_);
    keep();
    MatMulVJP(ctx, w, a, b, dw, da);
    MatMulVJP(ctx, w, a, b, kSkip, drow, kSkip);
    RMSNorm(ctx, row, a, y_);
    keep();
    RMSNormVJP(ctx, row, a, b, drow, da);
    GatedGelu(ctx, a, b, y_);
    keep();
    GatedGeluVJP(ctx, a, b, c, da, db);
    DropoutVJP(ctx, {0.5f}, a, da);
    RopeVJP(ctx, ids_, a, da);
    Softmax(ctx, a, y_);
    keep();
    SoftmaxVJP(ctx, y_, b, da);
    Embedding(ctx, w, ids_, y_);
    keep();
    EmbeddingVJP(ctx, ids_, a, dw);
    CrossEntropyVJP(ctx, a, ids_, da);
    HeadLossVJP(ctx, w, a, ids_, dw, da, {.softcap = 5});

    const Segment segments[] = {{0, 1}, {1, kRows - 1}};
    const AttentionOptions attention = {.heads = 2, .segments = segments};
    Attention(ctx, a, b, c, y_, saved_, attention);
    keep();
    AttentionVJP(ctx, a, b, c, y_, saved_, a, da, db, dc, attention);
    const AnyView context = AnyView(y_).Rows(0, 2);
    AdditivePooling(ctx, segments, row, a, w.Rows(0, 2), b, weights_, context);
    keep();
    AdditivePoolingVJP(ctx, segments, row, a, w.Rows(0, 2), b, weights_, context, drow, da, kSkip,
                       db);
    CausalConvolution(ctx, taps, row, a, y_, {segments});
    keep();
    CausalConvolutionVJP(ctx, taps, a, b, Accumulate(AnyView(dw_).Rows(0, 4)), drow, da,
                         {segments});
    RgLru(ctx, row, a, b, c, y_, {segments});
    keep();
    RgLruVJP(ctx, row, a, b, c, y_, a, drow, da, db, dc, {segments});

    GatedDeltaRule(ctx, a, b, c, log_decay_, beta_, y_, {.segments = segments});
    keep();
    GatedDeltaRuleVJP(ctx, a, b, c, log_decay_, beta_, a, da, db, dc, kSkip, kSkip,
                      {.segments = segments});

    RunLossesAndLayout(ctx, segments);

    const auto all = [](auto& tensor) { return std::span(tensor.data(), tensor.size()); };
    const UpdateSlot slots[] = {{all(sums_[3]), all(a), all(y_), all(second_moment_)}};
    const auto scale = static_cast<float>(1 / (1 + GradientSquaredNorm(ctx, slots)));
    SgdUpdate(ctx, slots, {.gradient_scale = scale});
    AdamWUpdate(ctx, slots, {.epsilon = 1});
  }

  Values Sums() const {
    std::vector<double> all(dw_.begin(), dw_.end());
    for (const auto& sum : sums_) all.insert(all.end(), sum.begin(), sum.end());
    return {1, all.size(), all};
  }

 private:
  void RunLossesAndLayout(Context& ctx, std::span<const Segment> segments) {
    const Rows &a = x_[0], &b = x_[1];
    const AnyGradient da = Accumulate(sums_[0]), db = Accumulate(sums_[1]);
    const AnyConstView two_rows = AnyConstView(w_).Rows(0, 2);
    LogSigmoidVJP(ctx, a, b, da);
    L2NormalizeVJP(ctx, a, b, da);
    SquaredErrorVJP(ctx, a, b, da, db);
    KLDivergenceVJP(ctx, a, b, da, db);
    SegmentMaxVJP(ctx, segments, a, two_rows, da);
    BroadcastRowsVJP(ctx, segments, a, Accumulate(AnyView(dw_).Rows(0, 2)));
    TransposeVJP(ctx, w_, Accumulate(dw_));
  }

  static constexpr size_t kRows = 150;
  static constexpr size_t kCols = 132;
  using Rows = Tensor<float, kRows, kCols>;

  std::array<Rows, 3> x_;
  std::array<Rows, 4> sums_;
  Rows y_, second_moment_;
  Tensor<float, kCols, kCols> w_, dw_;
  Tensor<float, kRows, 2> saved_, log_decay_, beta_;
  Tensor<float, kRows> weights_;
  std::array<Token, kRows> ids_ = {};
};

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_SUPPORT_EVERY_OP_H_
