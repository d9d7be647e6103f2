#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

Operand Steps(const char* name, size_t rows, size_t cols, const std::vector<Segment>& segments) {
  return {.name = name, .rows = rows, .cols = cols, .hidden = Padding(segments)};
}

OpCase ConvolutionCase(size_t rows, size_t cols, size_t taps,
                       const std::vector<Segment>& segments = {}) {
  return {
      .name = Concat("CausalConvolution of [", rows, ", ", cols, "] in ", segments.size(),
                     " segments with ", taps, " taps"),
      .inputs = {{"w", taps, cols}, {"bias", 1, cols}, Steps("x", rows, cols, segments)},
      .outputs = {Steps("y", rows, cols, segments)},
      .twin = [=](const auto& t) { return twin::CausalConvolution(t[0], t[1], t[2], segments); },
      .forward =
          [=](Context& ctx, Arguments& a) {
            CausalConvolution(ctx, a["w"], a["bias"], a["x"], a["y"], {segments});
          },
      .backward =
          [=](Context& ctx, Arguments& a) {
            CausalConvolutionVJP(ctx, a["w"], a["x"], a["dy"], a.d("w"), a.d("bias"), a.d("x"),
                                 {segments});
          },
      .any_rows = {"w"}};
}

// Griffin's decays lie near -5, where 1 - a^2 cancels.
OpCase RgLruCase(size_t rows, size_t cols, const std::vector<Segment>& segments = {},
                 float decay = -2) {
  return {.name = Concat("RgLru of [", rows, ", ", cols, "] in ", segments.size(),
                         " segments with decays near ", decay),
          .inputs = {{"decay", 1, cols, 1, decay},
                     Steps("x", rows, cols, segments),
                     Steps("input_gate", rows, cols, segments),
                     Steps("recurrence_gate", rows, cols, segments)},
          .outputs = {Steps("h", rows, cols, segments)},
          .twin = [=](const auto& t) { return twin::RgLru(t[0], t[1], t[2], t[3], segments); },
          .forward =
              [=](Context& ctx, Arguments& a) {
                RgLru(ctx, a["decay"], a["x"], a["input_gate"], a["recurrence_gate"], a["h"],
                      {segments});
              },
          .backward =
              [=](Context& ctx, Arguments& a) {
                RgLruVJP(ctx, a["decay"], a["x"], a["input_gate"], a["recurrence_gate"], a["h"],
                         a["dh"], a.d("decay"), a.d("x"), a.d("input_gate"), a.d("recurrence_gate"),
                         {segments});
              },
          .cost = 150 * rows * cols};
}

// Runs two sequences of 9 steps in pieces, the second lagging behind, and joins the outputs.
using Resumable = std::function<void(Context&, AnyConstView x, AnyView y, std::span<const Segment>,
                                     const CarriedState&)>;
void ExpectPiecesEqualWhole(size_t cols, size_t state_cols, const Resumable& op) {
  ForEachTarget([&](Context& ctx) {
    Matrix<float> x(18, cols), whole(18, cols), joined(18, cols), y(18, cols), state(2, state_cols);
    testing::FillNormal(x, Random(1));
    testing::FillNormal(state, Random(), 0, kNaN);
    op(ctx, x, whole, std::vector<Segment>{{0, 9}, {9, 9}}, {});
    size_t seen[] = {0, 0};
    const size_t pieces[][2] = {{1, 0}, {1, 2}, {0, 1}, {5, 1}, {2, 5}};
    for (const auto& piece : pieces) {
      const Segment segments[] = {{seen[0], piece[0]}, {9 + seen[1], piece[1]}};
      op(ctx, x, y, segments, {state.view(), seen});
      for (size_t s = 0; s < 2; ++s) {
        Copy(ctx, y.view().Rows(segments[s].begin, piece[s]),
             joined.view().Rows(segments[s].begin, piece[s]));
        seen[s] += piece[s];
      }
    }
    EXPECT_TRUE(Near(joined, whole));
  });
}

TEST(CausalConvolution, Shapes) {
  ExpectCorrect(ConvolutionCase(9, 19, 4));
  ExpectCorrect(ConvolutionCase(5, 32, 1));
  ExpectCorrect(ConvolutionCase(3, 9, 7));
  ExpectCorrect(ConvolutionCase(0, 5, 4));
  ExpectCorrect(ConvolutionCase(5, 0, 4));
}

TEST(CausalConvolution, Large) {
  ExpectCorrect(ConvolutionCase(61, 275, 4, {{1, 40}, {43, 17}}));
  ExpectCorrect(ConvolutionCase(7, 3101, 3));
}

TEST(CausalConvolution, WithoutABias) {
  ForEachTarget([](Context& ctx) {
    Matrix<float> w(3, 19), x(5, 19), y(5, 19);
    testing::FillNormal(w, Random(1));
    testing::FillNormal(x, Random(2));
    CausalConvolution(ctx, w, AnyConstView(), x, y);
    EXPECT_TRUE(Near(y, twin::CausalConvolution(Values(w), Values(1, 19), Values(x))));
  });
}

TEST(CausalConvolution, Promises) {
  ExpectPromises(ConvolutionCase(4, 19, 4));
  ExpectPromises(ConvolutionCase(9, 19, 3, {{0, 4}, {5, 4}}));
  ExpectSequencesApart(ConvolutionCase(12, 19, 4, {{0, 5}, {5, 2}, {7, 5}}), 12, {5, 2});
}

TEST(CausalConvolution, GoesOnFromACarriedState) {
  for (const size_t taps : {1u, 4u}) {
    Matrix<float> w(taps, 147), bias(1, 147);
    testing::FillNormal(w, Random(2));
    testing::FillNormal(bias, Random(3));
    ExpectPiecesEqualWhole(147, (taps - 1) * 147,
                           [&](Context& ctx, auto x, auto y, auto segments, const auto& state) {
                             CausalConvolution(ctx, w, bias, x, y, {segments}, state);
                           });
  }
}

TEST(RgLru, Shapes) {
  ExpectCorrect(RgLruCase(9, 19));
  ExpectCorrect(RgLruCase(1, 32));
  ExpectCorrect(RgLruCase(0, 5));
  ExpectCorrect(RgLruCase(5, 0));
}

TEST(RgLru, SlowAndFastDecays) {
  for (const float decay : {-12.0f, -6.0f, 1.0f}) ExpectCorrect(RgLruCase(9, 19, {}, decay));
}

TEST(RgLru, Large) {
  ExpectCorrect(RgLruCase(21, 275, {{1, 11}, {13, 7}}));
  ExpectCorrect(RgLruCase(500, 5, {}, -5));
}

TEST(RgLru, Promises) {
  ExpectPromises(RgLruCase(7, 19, {{0, 3}, {4, 3}}));
  ExpectSequencesApart(RgLruCase(12, 19, {{0, 5}, {5, 2}, {7, 5}}), 12, {5, 2});
}

TEST(RgLru, GoesOnFromACarriedState) {
  Matrix<float> decay(1, 147), input_gate(18, 147), recurrence_gate(18, 147);
  testing::FillNormal(decay, Random(2), 1, -3);
  testing::FillNormal(input_gate, Random(3));
  testing::FillNormal(recurrence_gate, Random(4));
  ExpectPiecesEqualWhole(147, 147,
                         [&](Context& ctx, auto x, auto h, auto segments, const auto& state) {
                           RgLru(ctx, decay, x, input_gate, recurrence_gate, h, {segments}, state);
                         });
}

// With x = [0, 1] and gates of 0, h[1] = sqrt(1 - a^2) / 2 for a = exp(-4 softplus(decay)).
TEST(RgLru, LimitsTheSlopeOfItsSquareRoot) {
  ForEachTarget([](Context& ctx) {
    for (const float value : {-5.0f, -20.0f, -200.0f}) {
      Tensor<float, 1> decay, ddecay;
      Tensor<float, 2, 1> x, gate, h, dgate;
      decay[0] = value, x(1, 0) = 1;
      RgLru(ctx, decay, x, gate, gate, h);
      RgLruVJP(ctx, decay, x, gate, gate, h, x, Overwrite(ddecay), kSkip, kSkip, Overwrite(dgate),
               {.sqrt_slope_limit = 1000});
      const double softplus = std::log1p(std::exp(double{value}));
      const double slope = std::min(1000.0, 0.5 / std::sqrt(-std::expm1(-8 * softplus)));
      const double of_softplus = 4 * slope * std::exp(-8 * softplus);
      const double sigmoid = 1 / (1 + std::exp(-double{value}));
      EXPECT_TRUE(Near(ddecay, {1, 1, {of_softplus * sigmoid}}, kOpTolerance, 1e-20)) << value;
      EXPECT_TRUE(Near(dgate, {2, 1, {0, of_softplus * softplus / 2}}, kOpTolerance, 1e-20));
    }
  });
}

// Where a rounds to 1 the root's slope is infinite, but the gradient tends to zero.
TEST(RgLru, AShutGateGivesFiniteGradients) {
  ForEachTarget([](Context& ctx) {
    Tensor<float, 1> decay, ddecay;
    Tensor<float, 2, 1> x, open, shut, h, dshut;
    x(0, 0) = x(1, 0) = 1, shut(1, 0) = -200;
    RgLru(ctx, decay, x, open, shut, h);
    RgLruVJP(ctx, decay, x, open, shut, h, x, Overwrite(ddecay), kSkip, kSkip, Overwrite(dshut));
    EXPECT_TRUE(Near(h, {2, 1, {0.5, 0.5}}));
    EXPECT_TRUE(Near(ddecay, {1, 1}, kOpTolerance, 1));
    EXPECT_TRUE(Near(dshut, {2, 1}, kOpTolerance, 1));
  });
}

TEST(Recurrences, RandomSegments) {
  Dice dice(8);
  for (int i = 0; i < 8; ++i) {
    const std::vector<Segment> segments = dice.Segments(dice.Between(2, 5), 7, i % 2 == 0 ? 0 : 2);
    const size_t rows = segments.back().end() + dice.Between(0, 1), cols = dice.Between(8, 40);
    ExpectCorrect(ConvolutionCase(rows, cols, dice.Between(1, 5), segments));
    ExpectCorrect(RgLruCase(rows, cols, segments));
  }
}

TEST(Recurrences, RefuseAStateThatDoesNotFit) {
  Context ctx({.threads = 1});
  Matrix<float> w(3, 4), row(1, 4), x(5, 4), y(5, 4), state(1, 7);
  const size_t seen[] = {0};
  EXPECT_TRUE(Refuses(
      [&] {
        CausalConvolution(ctx, w, row, x, y, {}, {state.view(), seen});
      },
      "must be [1, 8]"));
  EXPECT_TRUE(Refuses([&] { RgLru(ctx, row, x, x, x, y, {}, {state.view(), seen}); }, "[1, 4]"));
  EXPECT_TRUE(Refuses([&] { RgLru(ctx, row, x, x, x, y, {}, {row.view(), seen}); }, "share"));
}

}  // namespace
}  // namespace contraflow::test
