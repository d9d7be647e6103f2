// Ops of a user's own keep the promises of ours. examples/own_op.cc has them in a precompiled
// program.

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_SPR | HWY_AVX3_ZEN4 | HWY_SVE2 | HWY_SVE2_128)

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#define HWY_TARGET_INCLUDE "tests/header_only/own_op_header_only_test.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// After Highway.
#include "contraflow/simd/kernels-inl.h"
// And then the ops.
#include "contraflow/ops/own_op.h"
#include "tests/support/expect_promises.h"

HWY_BEFORE_NAMESPACE();
namespace host::HWY_NAMESPACE {
namespace cf = contraflow;
namespace hn = hwy::HWY_NAMESPACE;

struct Cube : cf::HWY_NAMESPACE::Pointwise<Cube> {
  template <class D>
  static hn::Vec<D> At(D d, hn::Vec<D> x, hn::Vec<D>& slope) {
    slope = hn::Mul(hn::Set(d, 3), hn::Mul(x, x));
    return hn::Mul(x, hn::Mul(x, x));
  }
};

// y = gain x. Given dy too, its outputs are dx and dgain.
void Amplify(const cf::OpCall& call) {
  cf::HWY_NAMESPACE::ForEachRow(call, [](const cf::OpRow& row) HWY_ATTR {
    const std::span<const float> x = row.in[0], gain = row.in[1], dy = row.in[2];
    for (size_t i = 0; i < row.sums[0].size(); ++i) row.sums[0][i] += x[i] * dy[i];
    for (size_t i = 0; i < row.out[0].size(); ++i)
      row.scratch[i] = gain[i] * (dy.empty() ? x[i] : dy[i]);
    std::copy_n(row.scratch.begin(), row.out[0].size(), row.out[0].begin());
  });
}

// The rows in reverse order, which is its own VJP.
void Flip(const cf::OpCall& call, int64_t* target) {
  *target = HWY_TARGET;
  const size_t rows = call.input(0).rows();
  call.shared_scratch().back() = 1;
  call.ctx().ParallelFor(rows, [&](size_t row, size_t worker) HWY_ATTR {
    const float* values =
        cf::HWY_NAMESPACE::ReadRow(call.input(0), row, call.worker_scratch(worker).data());
    cf::HWY_NAMESPACE::WriteRow(values, call.output(0), rows - 1 - row);
  });
}

void Delegate(const cf::OpCall& call, const std::function<void(cf::Context&)>& other) {
  other(call.ctx());
}

}  // namespace host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE

namespace host {
const contraflow::OwnActivation kCube = CONTRAFLOW_OWN_ACTIVATION(Cube);
const contraflow::OwnKernel kAmplify = CONTRAFLOW_OWN_KERNEL(Amplify);
const contraflow::OwnKernel kFlip = CONTRAFLOW_OWN_KERNEL(Flip);
const contraflow::OwnKernel kDelegate = CONTRAFLOW_OWN_KERNEL(Delegate);
}  // namespace host

namespace contraflow::test {
namespace {

OpCase CubeCase(size_t rows, size_t cols) {
  return {
      .name = Concat("Cube of [", rows, ", ", cols, "]"),
      .inputs = {{"x", rows, cols}},
      .outputs = {{"y", rows, cols}},
      .twin = [](const auto& t) { return twin::Multiply(t[0], twin::Multiply(t[0], t[0])); },
      .forward = [](Context& ctx, Arguments& a) { Activate(ctx, host::kCube, a["x"], a["y"]); },
      .backward = [](Context& ctx,
                     Arguments& a) { ActivateVJP(ctx, host::kCube, a["x"], a["dy"], a.d("x")); },
      .may_alias = {{"y", "x"}, {"dx", "x"}, {"dx", "dy"}}};
}

OpCase AmplifyCase(size_t rows, size_t cols) {
  return {
      .name = Concat("Amplify of [", rows, ", ", cols, "]"),
      .inputs = {{"x", rows, cols}, {"gain", 1, cols}},
      .outputs = {{"y", rows, cols}},
      .twin =
          [=](const auto& t) { return twin::Multiply(t[0], twin::BroadcastRows({}, t[1], rows)); },
      .forward =
          [=](Context& ctx, Arguments& a) {
            RunOp(ctx, host::kAmplify,
                  {.name = "Amplify",
                   .inputs = {a["x"], a["gain"]},
                   .outputs = {Overwrite(a["y"])},
                   .in_place = true,
                   .worker_floats = cols});
          },
      .backward =
          [=](Context& ctx, Arguments& a) {
            RunOp(ctx, host::kAmplify,
                  {.name = "AmplifyVJP",
                   .inputs = {a["x"], a["gain"], a["dy"]},
                   .outputs = {a.d("x")},
                   .sums = {a.d("gain")},
                   .in_place = true,
                   .worker_floats = cols});
          },
      .may_alias = {{"y", "x"}, {"dx", "x"}, {"dx", "dy"}}};
}

int64_t Flip(Context& ctx, AnyConstView x, AnyGradient y) {
  int64_t target = 0;
  RunOp(ctx, host::kFlip,
        {.name = "Flip",
         .inputs = {x},
         .outputs = {y},
         .worker_floats = x.cols(),
         .shared_floats = 100},
        &target);
  return target;
}

OpCase FlipCase() {
  return {.name = "Flip",
          .inputs = {{"x", 3, 19}},
          .outputs = {{"y", 3, 19}},
          .twin =
              [](const auto& t) {
                return twin::GatherRows(std::array{2, 1, 0}, t[0]);
              },
          .forward = [](Context& ctx, Arguments& a) { Flip(ctx, a["x"], Overwrite(a["y"])); },
          .backward = [](Context& ctx, Arguments& a) { Flip(ctx, a["dy"], a.d("x")); }};
}

TEST(OwnOp, APointwiseOneNeedsOnlyItsValueAndSlope) {
  ExpectCorrect(CubeCase(5, 37));
  ExpectCorrect(CubeCase(301, 70));
  ExpectPromises(CubeCase(3, 19));
}

TEST(OwnOp, RowsComeInF32AndSumsKeepTheirBits) {
  for (const size_t rows : {0u, 1u, 5u, 700u}) ExpectCorrect(AmplifyCase(rows, 37));
  ExpectEveryMixOfModes(AmplifyCase(3, 19));
  ExpectFloatModeKept(AmplifyCase(3, 19));
}

TEST(OwnOp, AKernelMayWalkItsOperandsItself) { ExpectCorrect(FlipCase()); }

TEST(OwnOp, SharedElementsAreRefusedUnlessItSaysOtherwise) {
  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    ExpectAliasingAsStated(AmplifyCase(3, 19), pass);
    ExpectAliasingAsStated(FlipCase(), pass);
  }
}

TEST(OwnOp, RowsThatDoNotMatchAreRefused) {
  Context ctx;
  Matrix<float> x(3, 4), gain(1, 4), two_rows(2, 4);
  const auto amplify = [&](AnyConstView second, AnyView y) {
    RunOp(ctx, host::kAmplify, {"Amplify", {x, second}, {Overwrite(y)}});
  };
  EXPECT_TRUE(Refuses([&] { amplify(gain, two_rows); }, "Amplify: output 0 has 2 rows"));
  Matrix<float> y(3, 4);
  EXPECT_TRUE(Refuses([&] { amplify(two_rows, y); }, "Amplify: input 1 has 2 rows"));
}

TEST(OwnOp, AKernelThatCallsAnotherOpIsRefused) {
  Context ctx;
  Matrix<float> x(3, 4);
  const auto cube = [&](Context& same) { Activate(same, host::kCube, x, x); };
  EXPECT_TRUE(
      Refuses([&] { RunOp(ctx, host::kDelegate, {"Delegate"}, cube); }, "must not call other ops"));
  cube(ctx);
}

TEST(OwnOp, RunsOnTheContextsTargetAndHasALineInTheProfile) {
  ForEachTarget([](Context& ctx) {
    Matrix<float> x(3, 4), y(3, 4);
    Profile profile;
    ctx.set_profile(&profile);
    EXPECT_EQ(hwy::TargetName(Flip(ctx, x, Overwrite(y))), ctx.target());
    ActivateVJP(ctx, host::kCube, x, x, Overwrite(y));
    ASSERT_EQ(profile.entries().size(), 2u);
    EXPECT_EQ(profile.entries()[0].op, "Flip");
    EXPECT_EQ(profile.entries()[0].bytes, 2 * 12 * sizeof(float));
    EXPECT_EQ(profile.entries()[1].op, "CubeVJP");
  });
}

}  // namespace
}  // namespace contraflow::test

#endif
