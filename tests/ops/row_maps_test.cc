#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>

#include "contraflow/ops/ops.h"
#include "tests/support/as_static.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

// With a static width, these take the kernel for short rows.
template <size_t kCols = kDynamic>
OpCase LogSoftmaxCase(size_t rows, size_t cols = kCols) {
  using Rows = StaticWidth<kCols>;
  return {.name = Concat("LogSoftmax of [", rows, ", ", cols, "]"),
          .inputs = {{"x", rows, cols, 2}},
          .outputs = {{"y", rows, cols}},
          .twin = [](const auto& t) { return twin::LogSoftmax(t[0]); },
          .forward = [](Context& ctx, Arguments& a) { LogSoftmax(ctx, Rows{a["x"]}, a["y"]); },
          .backward = [](Context& ctx,
                         Arguments& a) { LogSoftmaxVJP(ctx, Rows{a["y"]}, a["dy"], a.d("x")); },
          .may_alias = {{"y", "x"}, {"dx", "y"}, {"dx", "dy"}},
          .floor = cols < 4 ? 1.0 : 0.0};
}

template <size_t kCols = kDynamic>
OpCase L2NormalizeCase(size_t rows, size_t cols = kCols, float epsilon = 1e-12f) {
  using Rows = StaticWidth<kCols>;
  return {.name = Concat("L2Normalize of [", rows, ", ", cols, "] with ", epsilon),
          .inputs = {{"x", rows, cols}},
          .outputs = {{"y", rows, cols}},
          .twin = [=](const auto& t) { return twin::L2Normalize(t[0], {epsilon}); },
          .forward = [=](Context& ctx,
                         Arguments& a) { L2Normalize(ctx, Rows{a["x"]}, a["y"], {epsilon}); },
          .backward =
              [=](Context& ctx, Arguments& a) {
                L2NormalizeVJP(ctx, Rows{a["x"]}, a["dy"], a.d("x"), {epsilon});
              },
          .may_alias = {{"y", "x"}, {"dx", "x"}, {"dx", "dy"}},
          .floor = cols < 4 ? 1.0 : 0.0};
}

TEST(LogSoftmax, Shapes) {
  for (const size_t cols : {0u, 1u, 37u, 64u}) ExpectCorrect(LogSoftmaxCase(5, cols));
  ExpectCorrect(LogSoftmaxCase(0, 5));
  ExpectCorrect(LogSoftmaxCase<19>(5));
  ExpectPromises(LogSoftmaxCase(3, 19));
  ExpectPromises(LogSoftmaxCase<19>(3));
}

TEST(LogSoftmax, Large) {
  ExpectCorrect(LogSoftmaxCase(3, 4099));
  ExpectCorrect(LogSoftmaxCase(301, 37));
}

TEST(LogSoftmax, TakesHugeScoresAndMinusInfinity) {
  ForEachTarget([](Context& ctx) {
    float x[] = {1e30f, -kInfinity, 1e30f}, dy[] = {1, 0, 0};
    const View<float, kDynamic> y(x, 3), d(dy, 3);
    LogSoftmax(ctx, y, y);
    EXPECT_NEAR(x[0], std::log(0.5), 1e-6);
    EXPECT_EQ(x[1], -kInfinity);
    LogSoftmaxVJP(ctx, y, d, Overwrite(d));
    EXPECT_TRUE(Near(d, {1, 3, {0.5, 0, -0.5}}));
  });
}

TEST(L2Normalize, Shapes) {
  for (const size_t cols : {0u, 2u, 37u, 64u}) ExpectCorrect(L2NormalizeCase(5, cols));
  ExpectCorrect(L2NormalizeCase(0, 5));
  ExpectCorrect(L2NormalizeCase<19>(5));
  ExpectCorrect(L2NormalizeCase(20, 16, /*epsilon=*/4));  // about half the rows are shorter
  ExpectPromises(L2NormalizeCase(3, 19));
  ExpectPromises(L2NormalizeCase<19>(3));
}

TEST(L2Normalize, Large) { ExpectCorrect(L2NormalizeCase(5, 4099)); }

TEST(L2Normalize, AZeroRowStaysZeroAndEpsilonMustBePositive) {
  ForEachTarget([](Context& ctx) {
    Matrix<float> x(1, 5);
    L2Normalize(ctx, x, x);
    EXPECT_EQ(Largest(x), 0);
    EXPECT_TRUE(Refuses([&] { L2Normalize(ctx, x, x, {0}); }, "epsilon"));
  });
}

}  // namespace
}  // namespace contraflow::test
