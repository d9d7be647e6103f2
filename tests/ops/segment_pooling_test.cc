#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

OpCase PoolingCase(const char* name, const std::vector<Segment>& segments, size_t rows, size_t cols,
                   const Twin& formula, const OpCase::Call& forward, const OpCase::Call& backward) {
  return {.name = Concat(name, " of ", segments.size(), " sequences in [", rows, ", ", cols, "]"),
          .inputs = {{.name = "x", .rows = rows, .cols = cols, .hidden = Padding(segments)}},
          .outputs = {{"y", std::max<size_t>(segments.size(), 1), cols}},
          .twin = formula,
          .forward = forward,
          .backward = backward};
}

OpCase SegmentSumCase(const std::vector<Segment>& segments, size_t rows, size_t cols) {
  return PoolingCase(
      "SegmentSum", segments, rows, cols,
      [=](const auto& t) { return twin::SegmentSum(segments, t[0]); },
      [=](Context& ctx, Arguments& a) { SegmentSum(ctx, segments, a["x"], a["y"]); },
      [=](Context& ctx, Arguments& a) { SegmentSumVJP(ctx, segments, a["dy"], a.d("x")); });
}

OpCase SegmentMeanCase(const std::vector<Segment>& segments, size_t rows, size_t cols) {
  return PoolingCase(
      "SegmentMean", segments, rows, cols,
      [=](const auto& t) { return twin::SegmentMean(segments, t[0]); },
      [=](Context& ctx, Arguments& a) { SegmentMean(ctx, segments, a["x"], a["y"]); },
      [=](Context& ctx, Arguments& a) { SegmentMeanVJP(ctx, segments, a["dy"], a.d("x")); });
}

OpCase SegmentMaxCase(const std::vector<Segment>& segments, size_t rows, size_t cols) {
  return PoolingCase(
      "SegmentMax", segments, rows, cols,
      [=](const auto& t) { return twin::SegmentMax(segments, t[0]); },
      [=](Context& ctx, Arguments& a) { SegmentMax(ctx, segments, a["x"], a["y"]); },
      [=](Context& ctx, Arguments& a) { SegmentMaxVJP(ctx, segments, a["x"], a["dy"], a.d("x")); });
}

OpCase BroadcastCase(const std::vector<Segment>& segments, size_t rows, size_t cols) {
  OpCase op = PoolingCase(
      "BroadcastRows", segments, rows, cols,
      [=](const auto& t) { return twin::BroadcastRows(segments, t[0], rows); },
      [=](Context& ctx, Arguments& a) { BroadcastRows(ctx, segments, a["x"], a["y"]); },
      [=](Context& ctx, Arguments& a) { BroadcastRowsVJP(ctx, segments, a["dy"], a.d("x")); });
  std::swap(op.inputs, op.outputs);
  std::swap(op.inputs[0].name, op.outputs[0].name);
  return op;
}

void ExpectPooling(const auto& make) {
  const std::vector<Segment> padded = {{1, 4}, {5, 0}, {6, 1}, {9, 7}};
  ExpectCorrect(make({}, 5, 37));
  ExpectCorrect(make({}, 0, 5));
  ExpectCorrect(make({}, 3, 0));
  ExpectCorrect(make(padded, 18, 64));
  ExpectCorrect(make({{0, 300}, {300, 2}}, 302, 3));
  ExpectCorrect(make(padded, 16, 1100));
  ExpectPromises(make(padded, 16, 19));
}

TEST(SegmentSum, Shapes) { ExpectPooling(SegmentSumCase); }

TEST(SegmentMean, Shapes) { ExpectPooling(SegmentMeanCase); }

TEST(SegmentMax, Shapes) { ExpectPooling(SegmentMaxCase); }

TEST(BroadcastRows, Shapes) { ExpectPooling(BroadcastCase); }

TEST(SegmentMax, TheFirstOfEqualMaximaGetsTheGradient) {
  ForEachTarget([](Context& ctx) {
    float x[] = {1, -kInfinity, 3, -kInfinity, 3, -kInfinity}, dy[] = {5, 7};
    Tensor<float, 3, 2> dx;
    SegmentMaxVJP(ctx, {}, View<float, 3, 2>(x), View<float, 2>(dy), Overwrite(dx));
    EXPECT_TRUE(Near(dx, {3, 2, {0, 7, 5, 0, 0, 0}}, 0));
  });
}

}  // namespace
}  // namespace contraflow::test
