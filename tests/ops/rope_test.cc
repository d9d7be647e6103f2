#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

// Positions are mostly runs, as in packed documents, which start anywhere up to `farthest`.
OpCase RopeCase(size_t rows, size_t cols, RopeOptions options = {}, size_t farthest = 100) {
  Dice dice(rows + cols);
  std::vector<int32_t> positions(rows);
  for (size_t row = 0; row < rows; ++row) {
    positions[row] = row > 0 && !dice.OneIn(rows / 4 + 2)
                         ? positions[row - 1] + 1
                         : static_cast<int32_t>(dice.Between(0, farthest + 5)) - 5;
  }
  return {
      .name = Concat("Rope of [", rows, ", ", cols, "] in heads of ", options.head_size,
                     " turning ", options.rotated_size, options.interleaved ? " interleaved" : "",
                     " up to ", farthest),
      .inputs = {{"x", rows, cols}},
      .outputs = {{"y", rows, cols}},
      .twin = [=](const auto& t) { return twin::Rope(positions, t[0], options); },
      .forward = [=](Context& ctx, Arguments& a) { Rope(ctx, positions, a["x"], a["y"], options); },
      .backward = [=](Context& ctx,
                      Arguments& a) { RopeVJP(ctx, positions, a["dy"], a.d("x"), options); },
      .may_alias = {{"y", "x"}, {"dx", "dy"}}};
}

TEST(Rope, Shapes) {
  ExpectCorrect(RopeCase(5, 38));
  ExpectCorrect(RopeCase(5, 2));
  ExpectCorrect(RopeCase(7, 128, {.head_size = 64}));
  ExpectCorrect(RopeCase(7, 128, {.head_size = 64, .interleaved = true}));
  ExpectCorrect(RopeCase(7, 63, {.head_size = 21, .rotated_size = 10}));
  ExpectCorrect(RopeCase(0, 6));
}

TEST(Rope, Scaling) {
  ExpectCorrect(RopeCase(9, 32, {.frequencies = {.base = 1e6, .factor = 8}}));
  ExpectCorrect(
      RopeCase(9, 64, {.frequencies = {.base = 5e5, .factor = 32, .original_length = 8192}}, 9000));
}

TEST(Rope, GainsDivisorsAndPairsThatStandStill) {
  for (const RopeBlend blend : {RopeBlend::kYarn, RopeBlend::kYarnUnrounded}) {
    const RopeFrequencies yarn = {
        .factor = 4, .original_length = 64, .high_turns = 8, .blend = blend, .gain = 1.2};
    ExpectCorrect(RopeCase(9, 38, {.frequencies = yarn}));
  }
  ExpectCorrect(RopeCase(9, 46, {23, 6, false, {.gain = 1.3, .divisors = {1, 2.5f, 7}}}));
  ExpectCorrect(RopeCase(9, 40, {.frequencies = {.base = 10, .turned_share = 0.25}}));
}

TEST(Rope, FarPositions) {
  for (const size_t farthest : {200'000u, 2'000'000'000u}) {
    ExpectCorrect(RopeCase(9, 64, {.head_size = 32}, farthest));
  }
}

TEST(Rope, Large) { ExpectCorrect(RopeCase(701, 36, {.head_size = 18}, 5000)); }

TEST(Rope, RandomOptions) {
  Dice dice(5);
  for (int i = 0; i < 16; ++i) {
    const size_t rotated = 2 * dice.Between(1, 35);
    const size_t head = rotated + (dice.OneIn(2) ? 0 : dice.Between(1, 20));
    const size_t rows = dice.Between(1, 8), heads = dice.Between(1, 3);
    ExpectCorrect(RopeCase(rows, heads * head, {head, rotated, i % 2 == 0, {.base = 100}}));
  }
}

TEST(Rope, Promises) {
  ExpectPromises(RopeCase(3, 44, {.head_size = 22}));
  ExpectPromises(RopeCase(3, 46, {.head_size = 23, .rotated_size = 18, .interleaved = true}));
}

TEST(Rope, RefusesOptionsThatDoNotFit) {
  Context ctx({.threads = 1});
  Matrix<float> x(1, 12);
  const int32_t positions[] = {0};
  const auto refuses = [&](const RopeOptions& options, const char* words) {
    return Refuses([&] { Rope(ctx, positions, x, x, options); }, words);
  };
  EXPECT_TRUE(refuses({.head_size = 8}, "whole heads"));
  EXPECT_TRUE(refuses({.head_size = 3}, "even"));
  EXPECT_TRUE(refuses({.head_size = 4, .rotated_size = 6}, "at most 4"));
  EXPECT_TRUE(refuses({.frequencies = {.base = 0}}, "positive"));
  EXPECT_TRUE(refuses({.frequencies = {.factor = -1}}, "positive"));
  EXPECT_TRUE(Refuses([&] { Rope(ctx, {}, x, x); }, "as many positions"));
}

}  // namespace
}  // namespace contraflow::test
