#include <gtest/gtest.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

using PointwiseMaker = std::function<OpCase(size_t rows, size_t cols)>;

// y from x.
PointwiseMaker Unary(const std::string& name, const Twin& twin, const OpCase::Call& forward,
                     const OpCase::Call& backward) {
  return [=](size_t rows, size_t cols) {
    return OpCase{.name = Concat(name, " of [", rows, ", ", cols, "]"),
                  .inputs = {{"x", rows, cols, 2}},
                  .outputs = {{"y", rows, cols}},
                  .twin = twin,
                  .forward = forward,
                  .backward = backward,
                  .may_alias = {{"y", "x"}, {"dx", "x"}, {"dx", "dy"}}};
  };
}

// y from a and b.
PointwiseMaker Binary(const std::string& name, const Twin& twin, const OpCase::Call& forward,
                      const OpCase::Call& backward) {
  return [=](size_t rows, size_t cols) {
    OpCase op = Unary(name, twin, forward, backward)(rows, cols);
    op.inputs = {{"a", rows, cols, 2}, {"b", rows, cols}};
    for (const char* output : {"y", "da", "db"}) {
      for (const char* input : {"a", "b", "dy"}) op.may_alias.emplace_back(output, input);
    }
    return op;
  };
}

void ExpectPointwise(const PointwiseMaker& make) {
  ExpectCorrect(make(3, 1));
  ExpectCorrect(make(2, 64));
  ExpectCorrect(make(5, 37));
  ExpectCorrect(make(0, 5));
  ExpectCorrect(make(5, 0));
  ExpectPromises(make(3, 19));
}

// Several tasks, and rows of several pieces.
void ExpectLargePointwise(const PointwiseMaker& make) {
  ExpectCorrect(make(3, 3091));
  ExpectCorrect(make(301, 29));
}

PointwiseMaker CopyCases() {
  return Unary(
      "Copy", [](const auto& t) { return t[0]; },
      [](Context& ctx, Arguments& a) { Copy(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { CopyVJP(ctx, a["dy"], a.d("x")); });
}

PointwiseMaker DropoutCases(float rate) {
  const DropoutMask mask = {rate, Random(7)};
  return Unary(
      Concat("Dropout at ", rate), [=](const auto& t) { return twin::Dropout(mask, t[0]); },
      [=](Context& ctx, Arguments& a) { Dropout(ctx, mask, a["x"], a["y"]); },
      [=](Context& ctx, Arguments& a) { DropoutVJP(ctx, mask, a["dy"], a.d("x")); });
}

PointwiseMaker GatedGeluCases(GeluForm form) {
  return Binary(
      "GatedGelu", [=](const auto& t) { return twin::GatedGelu(t[0], t[1], form); },
      [=](Context& ctx, Arguments& a) { GatedGelu(ctx, a["a"], a["b"], a["y"], form); },
      [=](Context& ctx, Arguments& a) {
        GatedGeluVJP(ctx, a["a"], a["b"], a["dy"], a.d("a"), a.d("b"), form);
      });
}

PointwiseMaker GeluCases(GeluForm form) {
  return Unary(
      "Gelu", [=](const auto& t) { return twin::Gelu(t[0], form); },
      [=](Context& ctx, Arguments& a) { Gelu(ctx, a["x"], a["y"], form); },
      [=](Context& ctx, Arguments& a) { GeluVJP(ctx, a["x"], a["dy"], a.d("x"), form); });
}

TEST(Copy, Shapes) { ExpectPointwise(CopyCases()); }

TEST(Copy, Large) { ExpectLargePointwise(CopyCases()); }

TEST(Scale, Shapes) {
  ExpectPointwise(Unary(
      "Scale", [](const auto& t) { return twin::Scale(-1.7f, t[0]); },
      [](Context& ctx, Arguments& a) { Scale(ctx, -1.7f, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { ScaleVJP(ctx, -1.7f, a["dy"], a.d("x")); }));
}

TEST(Add, Shapes) {
  ExpectPointwise(Binary(
      "Add", [](const auto& t) { return twin::Add(t[0], t[1]); },
      [](Context& ctx, Arguments& a) { Add(ctx, a["a"], a["b"], a["y"]); },
      [](Context& ctx, Arguments& a) { AddVJP(ctx, a["dy"], a.d("a"), a.d("b")); }));
}

TEST(Multiply, Shapes) {
  ExpectPointwise(Binary(
      "Multiply", [](const auto& t) { return twin::Multiply(t[0], t[1]); },
      [](Context& ctx, Arguments& a) { Multiply(ctx, a["a"], a["b"], a["y"]); },
      [](Context& ctx, Arguments& a) {
        MultiplyVJP(ctx, a["a"], a["b"], a["dy"], a.d("a"), a.d("b"));
      }));
}

TEST(Gelu, TanhForm) { ExpectPointwise(GeluCases(GeluForm::kTanh)); }

TEST(Gelu, ErfForm) { ExpectPointwise(GeluCases(GeluForm::kErf)); }

TEST(GatedGelu, TanhForm) { ExpectPointwise(GatedGeluCases(GeluForm::kTanh)); }

TEST(GatedGelu, ErfForm) { ExpectPointwise(GatedGeluCases(GeluForm::kErf)); }

TEST(GatedGelu, Large) { ExpectLargePointwise(GatedGeluCases(GeluForm::kTanh)); }

TEST(Silu, Shapes) {
  ExpectPointwise(Unary(
      "Silu", [](const auto& t) { return twin::Silu(t[0]); },
      [](Context& ctx, Arguments& a) { Silu(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { SiluVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

TEST(GatedSilu, Shapes) {
  ExpectPointwise(Binary(
      "GatedSilu", [](const auto& t) { return twin::GatedSilu(t[0], t[1]); },
      [](Context& ctx, Arguments& a) { GatedSilu(ctx, a["a"], a["b"], a["y"]); },
      [](Context& ctx, Arguments& a) {
        GatedSiluVJP(ctx, a["a"], a["b"], a["dy"], a.d("a"), a.d("b"));
      }));
}

TEST(Tanh, Shapes) {
  ExpectPointwise(Unary(
      "Tanh", [](const auto& t) { return twin::Tanh(t[0]); },
      [](Context& ctx, Arguments& a) { Tanh(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { TanhVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

TEST(Sigmoid, Shapes) {
  ExpectPointwise(Unary(
      "Sigmoid", [](const auto& t) { return twin::Sigmoid(t[0]); },
      [](Context& ctx, Arguments& a) { Sigmoid(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { SigmoidVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

TEST(Relu, Shapes) {
  ExpectPointwise(Unary(
      "Relu", [](const auto& t) { return twin::Relu(t[0]); },
      [](Context& ctx, Arguments& a) { Relu(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { ReluVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

TEST(ReluSquared, Shapes) {
  ExpectPointwise(Unary(
      "ReluSquared", [](const auto& t) { return twin::ReluSquared(t[0]); },
      [](Context& ctx, Arguments& a) { ReluSquared(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { ReluSquaredVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

TEST(LogSigmoid, Shapes) {
  ExpectPointwise(Unary(
      "LogSigmoid", [](const auto& t) { return twin::LogSigmoid(t[0]); },
      [](Context& ctx, Arguments& a) { LogSigmoid(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { LogSigmoidVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

// The inputs stay well above zero.
void ExpectElementary(const PointwiseMaker& make) {
  ExpectPointwise([&](size_t rows, size_t cols) {
    OpCase op = make(rows, cols);
    op.inputs = {{.name = "x", .rows = rows, .cols = cols, .deviation = 0.25f, .mean = 2}};
    return op;
  });
}

TEST(Exp, Shapes) {
  ExpectElementary(Unary(
      "Exp", [](const auto& t) { return twin::Exp(t[0]); },
      [](Context& ctx, Arguments& a) { Exp(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { ExpVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

TEST(Log, Shapes) {
  ExpectElementary(Unary(
      "Log", [](const auto& t) { return twin::Log(t[0]); },
      [](Context& ctx, Arguments& a) { Log(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { LogVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

TEST(Sqrt, Shapes) {
  ExpectElementary(Unary(
      "Sqrt", [](const auto& t) { return twin::Sqrt(t[0]); },
      [](Context& ctx, Arguments& a) { Sqrt(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { SqrtVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

TEST(Reciprocal, Shapes) {
  ExpectElementary(Unary(
      "Reciprocal", [](const auto& t) { return twin::Reciprocal(t[0]); },
      [](Context& ctx, Arguments& a) { Reciprocal(ctx, a["x"], a["y"]); },
      [](Context& ctx, Arguments& a) { ReciprocalVJP(ctx, a["x"], a["dy"], a.d("x")); }));
}

TEST(Elementary, EndsOfTheRange) {
  ForEachTarget([](Context& ctx) {
    const float given[] = {0, -0.0f, kInfinity, 89, 1e30f, -1, -kInfinity, 1};
    const View<const float, 8> x(given);
    Tensor<float, 8> y;
    const auto bits = [&](size_t i) { return std::bit_cast<uint32_t>(y.data()[i]); };
    constexpr uint32_t kPlus = 0x7F800000, kMinus = 0xFF800000, kMagnitude = 0x7FFFFFFF;
    Exp(ctx, x, y);
    for (const size_t i : {2u, 3u, 4u}) EXPECT_EQ(bits(i), kPlus) << i;
    EXPECT_EQ(bits(6), 0u);
    Log(ctx, x, y);
    for (const size_t i : {0u, 1u}) EXPECT_EQ(bits(i), kMinus) << i;
    EXPECT_EQ(bits(2), kPlus);
    for (const size_t i : {5u, 6u}) EXPECT_GT(bits(i) & kMagnitude, kPlus) << i;
    EXPECT_EQ(bits(7), 0u);
  });
}

TEST(Relu, HasNoSlopeAtZero) {
  ForEachTarget([](Context& ctx) {
    float x[] = {0, -0.0f, 1e-30f, kInfinity, -kInfinity}, dy[] = {1, 1, 1, 1, 1};
    ReluVJP(ctx, View<float, 5>(x), View<float, 5>(dy), Overwrite(View<float, 5>(dy)));
    EXPECT_TRUE(Near(View<float, 5>(dy), {1, 5, {0, 0, 1, 1, 0}}, 0));
  });
}

TEST(GatedActivate, TheOtherFunctions) {
  for (const Activation f :
       {Activation::kTanh, Activation::kSigmoid, Activation::kRelu, Activation::kReluSquared}) {
    ExpectPointwise(Binary(
        "GatedActivate", [=](const auto& t) { return twin::GatedActivate(f, t[0], t[1]); },
        [=](Context& ctx, Arguments& a) { GatedActivate(ctx, f, a["a"], a["b"], a["y"]); },
        [=](Context& ctx, Arguments& a) {
          GatedActivateVJP(ctx, f, a["a"], a["b"], a["dy"], a.d("a"), a.d("b"));
        }));
  }
}

TEST(Softcap, Shapes) {
  for (const float cap : {1.5f, 50.0f}) {
    ExpectPointwise(Unary(
        Concat("Softcap at ", cap), [=](const auto& t) { return twin::Softcap(cap, t[0]); },
        [=](Context& ctx, Arguments& a) { Softcap(ctx, cap, a["x"], a["y"]); },
        [=](Context& ctx, Arguments& a) { SoftcapVJP(ctx, cap, a["x"], a["dy"], a.d("x")); }));
  }
}

TEST(Softcap, RefusesABadCap) {
  Context ctx({.threads = 1});
  Matrix<float> x(2, 3);
  for (const float cap : {0.0f, -1.0f, kNaN, kInfinity}) {
    EXPECT_TRUE(Refuses([&] { Softcap(ctx, cap, x, x); }, "cap")) << cap;
    EXPECT_TRUE(Refuses([&] { SoftcapVJP(ctx, cap, x, x, Overwrite(x)); }, "cap")) << cap;
  }
}

TEST(Dropout, Shapes) {
  for (const float rate : {0.0f, 0.3f}) ExpectPointwise(DropoutCases(rate));
}

TEST(Dropout, NarrowRowsKeepTheirMaskAcrossPieces) {
  const DropoutMask mask = {0.5f, Random(7)};
  for (const std::string& target : Targets()) {
    Context ctx({.target = target});
    for (size_t cols = 1; cols <= 66; ++cols) {
      Matrix<float> x(2100 / cols, cols);
      std::ranges::fill(x, 1.0f);
      Dropout(ctx, mask, x, x);
      for (size_t i = 0; i < x.size(); ++i)
        ASSERT_EQ(x.data()[i], mask.Keeps(i / cols, static_cast<uint32_t>(i % cols)) ? 2 : 0)
            << target << ", " << cols;
    }
  }
}

TEST(Dropout, Large) { ExpectLargePointwise(DropoutCases(0.9f)); }

TEST(Dropout, RefusesABadRate) {
  Context ctx({.threads = 1});
  Matrix<float> x(2, 3);
  for (const float rate : {-0.1f, 1.0f, kNaN}) {
    EXPECT_TRUE(Refuses([&] { Dropout(ctx, {rate}, x, x); }, "rate")) << rate;
    EXPECT_TRUE(Refuses([&] { DropoutVJP(ctx, {rate}, x, Overwrite(x)); }, "rate")) << rate;
  }
}

TEST(Pointwise, EveryTailLength) {
  for (size_t cols = 2; cols <= 35; ++cols) {
    ExpectCorrect(GatedGeluCases(GeluForm::kTanh)(2, cols));
  }
}

}  // namespace
}  // namespace contraflow::test
