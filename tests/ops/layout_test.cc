// The ops that only move elements.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

OpCase TransposeCase(size_t rows, size_t cols) {
  return {.name = Concat("Transpose of [", rows, ", ", cols, "]"),
          .inputs = {{"x", rows, cols}},
          .outputs = {{"y", cols, rows}},
          .twin = [](const auto& t) { return twin::Transpose(t[0]); },
          .forward = [](Context& ctx, Arguments& a) { Transpose(ctx, a["x"], a["y"]); },
          .backward = [](Context& ctx, Arguments& a) { TransposeVJP(ctx, a["dy"], a.d("x")); }};
}

OpCase ConcatenateColumnsCase(size_t shared, size_t first, size_t second) {
  return {
      .name = Concat("ConcatenateColumns of ", first, " and ", second, " by ", shared),
      .inputs = {{"a", shared, first}, {"b", shared, second}},
      .outputs = {{"y", shared, first + second}},
      .twin = [](const auto& t) { return twin::ConcatenateColumns(t[0], t[1]); },
      .forward = [](Context& ctx,
                    Arguments& a) { ConcatenateColumns(ctx, a["a"], a["b"], a["y"]); },
      .backward = [](Context& ctx,
                     Arguments& a) { ConcatenateColumnsVJP(ctx, a["dy"], a.d("a"), a.d("b")); }};
}

OpCase ConcatenateRowsCase(size_t shared, size_t first, size_t second) {
  return {
      .name = Concat("ConcatenateRows of ", first, " and ", second, " by ", shared),
      .inputs = {{"a", first, shared}, {"b", second, shared}},
      .outputs = {{"y", first + second, shared}},
      .twin = [](const auto& t) { return twin::ConcatenateRows(t[0], t[1]); },
      .forward = [](Context& ctx, Arguments& a) { ConcatenateRows(ctx, a["a"], a["b"], a["y"]); },
      .backward = [](Context& ctx,
                     Arguments& a) { ConcatenateRowsVJP(ctx, a["dy"], a.d("a"), a.d("b")); }};
}

OpCase GatherRowsCase(const std::vector<int32_t>& taken, size_t rows, size_t cols) {
  return {.name = Concat("GatherRows of ", taken.size(), " from [", rows, ", ", cols, "]"),
          .inputs = {{"x", rows, cols}},
          .outputs = {{"y", taken.size(), cols}},
          .twin = [=](const auto& t) { return twin::GatherRows(taken, t[0]); },
          .forward = [=](Context& ctx, Arguments& a) { GatherRows(ctx, taken, a["x"], a["y"]); },
          .backward = [=](Context& ctx,
                          Arguments& a) { GatherRowsVJP(ctx, taken, a["dy"], a.d("x")); }};
}

TEST(Transpose, Shapes) {
  ExpectCorrect(TransposeCase(1, 7));
  ExpectCorrect(TransposeCase(16, 32));
  ExpectCorrect(TransposeCase(37, 5));
  ExpectCorrect(TransposeCase(0, 5));
  ExpectCorrect(TransposeCase(131, 70));
  ExpectPromises(TransposeCase(5, 5));
  ExpectPromises(TransposeCase(3, 19));
}

TEST(Concatenate, Shapes) {
  for (const auto make : {ConcatenateColumnsCase, ConcatenateRowsCase}) {
    ExpectCorrect(make(5, 19, 3));
    ExpectCorrect(make(1, 1, 40));
    ExpectCorrect(make(3, 0, 4));
    ExpectCorrect(make(0, 2, 4));
    ExpectPromises(make(3, 4, 19));
  }
}

TEST(GatherRows, Shapes) {
  ExpectCorrect(GatherRowsCase({4, 0, 4, 4, 2}, 6, 37));
  ExpectCorrect(GatherRowsCase({}, 3, 5));
  ExpectPromises(GatherRowsCase({2, 0, 2, 2}, 3, 19));
}

}  // namespace
}  // namespace contraflow::test
