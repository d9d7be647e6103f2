#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

struct DeltaShape {
  size_t rows, key_heads, heads, key_size, value_size;
};

OpCase DeltaCase(DeltaShape shape, const std::vector<Segment>& segments = {},
                 GatedDeltaOptions options = {}, float decay = 0.1f) {
  const auto [rows, key_heads, heads, key_size, value_size] = shape;
  options.key_heads = key_heads;
  options.segments = segments;
  const auto steps = [&](const char* name, size_t cols, float deviation = 1, float mean = 0) {
    return Operand{name, shape.rows, cols, deviation, mean, Kind::kAnyType, Padding(segments)};
  };
  const float length = options.normalize ? 1 : 0.7f / std::sqrt(static_cast<float>(key_size));
  return {
      .name = Concat("GatedDeltaRule of ", rows, " rows in ", segments.size(), " segments, ",
                     key_heads, " and ", heads, " heads of ", key_size, " and ", value_size,
                     ", decaying by ", decay),
      .inputs = {steps("q", key_heads * key_size), steps("k", key_heads * key_size, length),
                 steps("v", heads * value_size), steps("log_decay", heads, decay / 5, -decay),
                 steps("beta", heads, 0.15f, 0.6f)},
      .outputs = {steps("y", heads * value_size)},
      .twin =
          [options, segments](const auto& t) {
            return twin::GatedDeltaRule(t[0], t[1], t[2], t[3], t[4], options);
          },
      .forward =
          [options, segments](Context& ctx, Arguments& a) {
            GatedDeltaRule(ctx, a["q"], a["k"], a["v"], a["log_decay"], a["beta"], a["y"], options);
          },
      .backward =
          [options, segments](Context& ctx, Arguments& a) {
            GatedDeltaRuleVJP(ctx, a["q"], a["k"], a["v"], a["log_decay"], a["beta"], a["dy"],
                              a.d("q"), a.d("k"), a.d("v"), a.d("log_decay"), a.d("beta"), options);
          },
      .cost = 5 * rows * heads * key_size * value_size};
}

TEST(GatedDeltaRule, Shapes) {
  ExpectCorrect(DeltaCase({9, 2, 2, 5, 7}));
  ExpectCorrect(DeltaCase({2, 1, 1, 16, 32}));
  ExpectCorrect(DeltaCase({37, 2, 6, 19, 3}));
  ExpectCorrect(DeltaCase({0, 1, 2, 4, 4}));
}

TEST(GatedDeltaRule, Options) {
  ExpectCorrect(DeltaCase({35, 1, 2, 9, 5}, {}, {.scale = 2, .normalize = false}));
  ExpectCorrect(DeltaCase({7, 1, 1, 9, 5}, {}, {.epsilon = 3}));
}

TEST(GatedDeltaRule, LongSequencesThatEndAroundAChunk) {
  constexpr size_t kChunk = detail::GatedDeltaInputs::kChunk;
  for (const size_t rows : {kChunk, kChunk + 1, 2 * kChunk - 1, 9 * kChunk + 5})
    ExpectCorrect(DeltaCase({rows, 1, 2, 6, 5}, {}, {}, 0.01f));
}

TEST(GatedDeltaRule, Large) { ExpectCorrect(DeltaCase({121, 2, 4, 67, 83}, {{1, 75}, {78, 40}})); }

TEST(GatedDeltaRule, RandomSegments) {
  Dice dice(3);
  for (int i = 0; i < 4; ++i) {
    const std::vector<Segment> segments = dice.Segments(dice.Between(2, 4), 45, i % 2 == 0 ? 0 : 2);
    const size_t rows = segments.back().end() + dice.Between(0, 1), key_heads = dice.Between(1, 2);
    ExpectCorrect(DeltaCase(
        {rows, key_heads, key_heads * dice.Between(1, 2), dice.Between(2, 9), dice.Between(1, 9)},
        segments));
  }
}

TEST(GatedDeltaRule, Promises) {
  ExpectPromises(DeltaCase({7, 1, 2, 5, 3}, {{0, 3}, {4, 3}}));
  ExpectSequencesApart(DeltaCase({12, 1, 2, 5, 3}, {{0, 5}, {5, 2}, {7, 5}}), 12, {5, 2});
}

// Three chunks of two heads of 8, whose values a test may choose.
struct DeltaRun {
  static constexpr size_t kRows = 75;

  DeltaRun() {
    for (size_t i = 0; i < 3; ++i) testing::FillNormal(x[i], Random(i));
    testing::FillNormal(log_decay(), Random(3), 0.01f, -0.05f);
    testing::FillNormal(beta(), Random(4), 0.1f, 0.5f);
    testing::FillNormal(dy, Random(5));
  }

  Matrix<float>& keys() { return x[1]; }
  Matrix<float>& log_decay() { return x[3]; }
  Matrix<float>& beta() { return x[4]; }

  void ExpectAsTwin(double floor = 0) const {
    const auto forward = [](const auto&... t) { return twin::GatedDeltaRule(t...); };
    ForEachTarget([&](Context& ctx) {
      Matrix<float> y = dy;
      std::array<Matrix<float>, 5> d = x;
      GatedDeltaRule(ctx, x[0], x[1], x[2], x[3], x[4], y);
      GatedDeltaRuleVJP(ctx, x[0], x[1], x[2], x[3], x[4], dy, Overwrite(d[0]), Overwrite(d[1]),
                        Overwrite(d[2]), Overwrite(d[3]), Overwrite(d[4]));
      EXPECT_TRUE(
          Near(y, forward(Values(x[0]), Values(x[1]), Values(x[2]), Values(x[3]), Values(x[4]))));
      const testing::GradientReport report =
          testing::CheckVJP(forward,
                            {{"q", x[0], d[0]},
                             {"k", x[1], d[1]},
                             {"v", x[2], d[2]},
                             {"log_decay", x[3], d[3]},
                             {"beta", x[4], d[4]}},
                            dy, {.floor = floor, .max_elements = 8});
      EXPECT_TRUE(report.ok()) << report;
    });
  }

  Matrix<float> dy = Matrix<float>(kRows, 16);
  std::array<Matrix<float>, 5> x = {dy, dy, dy, Matrix<float>(kRows, 2), Matrix<float>(kRows, 2)};
};

TEST(GatedDeltaRule, UnderStrongDecay) {
  for (const float decay : {3.0f, 20.0f}) {
    DeltaRun run;
    testing::FillNormal(run.log_decay(), Random(3), decay / 5, -decay);
    run.ExpectAsTwin();
  }
}

// A sum of these logarithms has no digits left for the weak decays that follow.
TEST(GatedDeltaRule, WithWeakDecayAfterTotalDecay) {
  DeltaRun run;
  run.log_decay()(2, 0) = -1e4f;
  run.log_decay()(40, 0) = -200;
  run.log_decay()(33, 1) = -1e30f;
  run.ExpectAsTwin();
}

TEST(GatedDeltaRule, WithOneKeyAgainAndAgainAndNoDecay) {
  for (const float beta : {0.3f, 1.0f, 1.9f}) {
    DeltaRun run;
    for (size_t i = 16; i < run.keys().size(); ++i) run.keys().data()[i] = run.keys()(0, i % 16);
    testing::FillNormal(run.log_decay(), Random(), 0, 0);
    testing::FillNormal(run.beta(), Random(), 0, beta);
    // With a beta of 1, each step replaces all that the state holds, so decay has no gradient.
    run.ExpectAsTwin(/*floor=*/beta == 1 ? 1 : 0);
  }
}

TEST(GatedDeltaRule, GoesOnFromACarriedState) {
  const DeltaRun run;
  ForEachTarget([&, &x = run.x](Context& ctx) {
    Matrix<float> whole = run.dy, joined = run.dy, y = run.dy, state(2, 8 * 16);
    const auto walk = [&](std::span<const Segment> segments, AnyView to, const CarriedState& from) {
      GatedDeltaRule(ctx, x[0], x[1], x[2], x[3], x[4], to, {.segments = segments}, from);
    };
    testing::FillNormal(state, Random(), 0, kNaN);
    walk(std::vector<Segment>{{0, 66}, {66, 9}}, whole, {});
    size_t seen[] = {0, 0};
    const size_t pieces[][2] = {{1, 0}, {40, 2}, {0, 1}, {1, 1}, {24, 5}};
    for (const auto& piece : pieces) {
      const Segment segments[] = {{seen[0], piece[0]}, {66 + seen[1], piece[1]}};
      walk(segments, y, {state.view(), seen});
      for (size_t s = 0; s < 2; ++s) {
        Copy(ctx, y.view().Rows(segments[s].begin, piece[s]),
             joined.view().Rows(segments[s].begin, piece[s]));
        seen[s] += piece[s];
      }
    }
    EXPECT_TRUE(Near(joined, whole));
  });
}

TEST(GatedDeltaRule, RefusesHeadsAndStatesThatDoNotFit) {
  Context ctx({.threads = 1});
  Matrix<float> q(5, 6), v(5, 8), y(5, 8), gates(5, 4), state(1, 7);
  const size_t seen[] = {0};
  const auto refuses = [&](const GatedDeltaOptions& options, const char* words,
                           const CarriedState& carried = {}) {
    return Refuses([&] { GatedDeltaRule(ctx, q, q, v, gates, gates, y, options, carried); }, words);
  };
  EXPECT_TRUE(refuses({}, "not 4 whole heads"));
  EXPECT_TRUE(refuses({.key_heads = 3}, "multiple of the 3 key heads"));
  EXPECT_TRUE(refuses({.key_heads = 2, .epsilon = 0}, "epsilon"));
  EXPECT_TRUE(refuses({.key_heads = 2}, "must be [1, 24]", {state.view(), seen}));
}

}  // namespace
}  // namespace contraflow::test
