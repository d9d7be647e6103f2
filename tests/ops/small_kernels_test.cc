// The kernels that static extents choose: small products, and row ops on short rows.

#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/as_static.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

// Those kernels are the only ones that need no scratch.
void ExpectSmallKernels(const OpCase& op) {
  ShufflingExecutor executor(4);
  Context ctx({.executor = &executor});
  Trial(op).Run(ctx);
  EXPECT_EQ(StateOf(ctx).scratch.shared + StateOf(ctx).scratch.per_worker, 0u) << op.name;
  EXPECT_EQ(executor.regions(), 0u) << op.name;
  ExpectCorrect(op);
}

template <size_t kIn, size_t kOut>
OpCase SmallMatMulCase(size_t rows) {
  using W = AsStatic<kOut, kIn>;
  return {.name = Concat("small MatMul of ", rows, " x ", kIn, " x ", kOut),
          .inputs = {{"w", kOut, kIn}, {"bias", 1, kOut}, {"x", rows, kIn}},
          .outputs = {{"y", rows, kOut}},
          .twin = [](const auto& t) { return twin::MatMul(t[0], t[1], t[2]); },
          .forward = [](Context& ctx,
                        Arguments& a) { MatMul(ctx, W{a["w"]}, a["bias"], a["x"], a["y"]); },
          .backward =
              [](Context& ctx, Arguments& a) {
                MatMulVJP(ctx, W{a["w"]}, a["x"], a["dy"], a.d("w"), a.d("bias"), a.d("x"));
              },
          .cost = rows * kIn * kOut,
          .floor = 1};
}

TEST(SmallMatMul, EveryKindOfTile) {
  for (const size_t rows : {1u, 2u, 3u, 8u, 13u}) {
    ExpectSmallKernels(SmallMatMulCase<1, 1>(rows));
    ExpectSmallKernels(SmallMatMulCase<16, 16>(rows));
    ExpectSmallKernels(SmallMatMulCase<21, 5>(rows));
    ExpectSmallKernels(SmallMatMulCase<3, 53>(rows));
    ExpectSmallKernels(SmallMatMulCase<119, 35>(rows));
  }
}

TEST(SmallMatMul, LargestShapes) {
  ExpectSmallKernels(SmallMatMulCase<128, 128>(16));
  ExpectSmallKernels(SmallMatMulCase<2, 3>(900));
}

TEST(SmallMatMul, OtherCallsTakeTheGeneralKernel) {
  ExpectCorrect(SmallMatMulCase<16, 16>(0));
  ExpectCorrect(SmallMatMulCase<129, 3>(4));
  ExpectCorrect(SmallMatMulCase<64, 64>(65));
}

TEST(SmallMatMul, Promises) {
  ExpectPromises(SmallMatMulCase<19, 21>(5));
  ExpectPromises(SmallMatMulCase<19, 21>(2));
}

template <size_t kCols>
std::vector<OpCase> ShortRowCases(size_t rows) {
  using Rows = StaticWidth<kCols>;
  const auto name = [=](const char* op) {
    return Concat("short ", op, " of [", rows, ", ", kCols, "]");
  };
  const Operand x = {"x", rows, kCols}, y = {"y", rows, kCols}, gain = {"gain", 1, kCols};
  const auto saved = [=](const char* what) {
    return Operand{.name = what, .rows = 1, .cols = rows, .kind = Kind::kSaved};
  };
  const std::vector<std::pair<std::string, std::string>> on_x = {
      {"y", "x"}, {"dx", "x"}, {"dx", "dy"}};
  const double floor = kCols < 4 ? 1 : 0;
  constexpr RMSNormOptions kOffset = {.epsilon = 0.01f, .unit_offset = true};
  std::vector<Token> targets(rows, kCols - 1);
  std::vector<float> weights(rows, 1.5f);
  targets[1] = kIgnore;
  targets[2] = 0;
  weights[2] = 0.25f;
  return {{.name = name("Softmax"),
           .inputs = {x},
           .outputs = {y},
           .twin = [](const auto& t) { return twin::Softmax(t[0], {.scale = -1.5f}); },
           .forward = [](Context& ctx,
                         Arguments& a) { Softmax(ctx, Rows{a["x"]}, a["y"], {.scale = -1.5f}); },
           .backward =
               [](Context& ctx, Arguments& a) {
                 SoftmaxVJP(ctx, Rows{a["y"]}, a["dy"], a.d("x"), {.scale = -1.5f});
               },
           .may_alias = {{"y", "x"}, {"dx", "y"}, {"dx", "dy"}},
           .floor = floor},
          {.name = name("RMSNorm"),
           .inputs = {gain, x},
           .outputs = {y},
           .twin = [=](const auto& t) { return twin::RMSNorm(t[0], t[1], kOffset); },
           .forward = [=](Context& ctx,
                          Arguments& a) { RMSNorm(ctx, a["gain"], Rows{a["x"]}, a["y"], kOffset); },
           .backward =
               [=](Context& ctx, Arguments& a) {
                 RMSNormVJP(ctx, a["gain"], Rows{a["x"]}, a["dy"], a.d("gain"), a.d("x"), kOffset);
               },
           .may_alias = on_x,
           .floor = floor},
          {.name = name("LayerNorm"),
           .inputs = {gain, {"bias", 1, kCols}, {"x", rows, kCols, 1, 30}},
           .outputs = {y, saved("mean"), saved("inverse")},
           .twin = [](const auto& t) { return twin::LayerNorm(t[0], t[1], t[2], {0.01f}); },
           .forward =
               [](Context& ctx, Arguments& a) {
                 LayerNorm(ctx, a["gain"], a["bias"], Rows{a["x"]}, a["y"], a["mean"], a["inverse"],
                           {0.01f});
               },
           .backward =
               [](Context& ctx, Arguments& a) {
                 LayerNormVJP(ctx, a["gain"], Rows{a["x"]}, a["mean"], a["inverse"], a["dy"],
                              a.d("gain"), a.d("bias"), a.d("x"));
               },
           .may_alias = on_x,
           .floor = floor},
          {.name = name("CrossEntropy"),
           .inputs = {{.name = "x",
                       .rows = rows,
                       .cols = kCols,
                       .hidden = [](size_t row, size_t) { return row == 1; }}},
           .outputs = {{.name = "loss", .rows = 1, .cols = 1, .kind = Kind::kLoss}},
           .twin = [=](const auto& t) { return twin::CrossEntropy(t[0], targets, {weights}); },
           .forward =
               [=](Context& ctx, Arguments& a) {
                 a["loss"].Set(
                     0, 0,
                     static_cast<float>(CrossEntropy(ctx, Rows{a["x"]}, targets, {weights}).sum));
               },
           .backward =
               [=](Context& ctx, Arguments& a) {
                 CrossEntropyVJP(ctx, Rows{a["x"]}, targets, a.d("x"), {weights});
               },
           .may_alias = {{"dx", "x"}},
           .floor = floor}};
}

TEST(ShortRows, EveryKindOfWidth) {
  for (const auto& cases : {ShortRowCases<1>(3), ShortRowCases<3>(256), ShortRowCases<16>(5),
                            ShortRowCases<37>(4), ShortRowCases<64>(9)}) {
    for (const OpCase& op : cases) ExpectSmallKernels(op);
  }
}

TEST(ShortRows, Promises) {
  for (const OpCase& op : ShortRowCases<19>(4)) ExpectPromises(op);
}

TEST(DensePointwise, IsCutIntoTheSameTasksAtAnyWidth) {
  struct Counter final : Executor {
    size_t workers() const override { return 4; }
    void Run(size_t count, TaskFunction function) override {
      tasks = count;
      for (size_t task = 0; task < count; ++task) function(task, 0);
    }
    size_t tasks = 0;
  } counter;
  Context ctx({.executor = &counter});
  Matrix<float> x(1, 65536);
  for (const size_t cols : {1u, 64u, 65536u}) {
    const AnyView cut = AnyView(x).WithColumns(cols);
    Add(ctx, cut, cut, cut);
    EXPECT_EQ(std::exchange(counter.tasks, 0), 8u) << cols;
  }
}

}  // namespace
}  // namespace contraflow::test
