// The vector exp, tanh, erf, sigmoid, sine and cosine, seen through the ops that use them, against
// the standard library in double. The bounds are those of docs/ops.md.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "contraflow/ops/ops.h"
#include "contraflow/testing.h"
#include "tests/support/contexts.h"
#include "tests/support/expect.h"

namespace contraflow::test {
namespace {

// Even steps near zero, and all magnitudes from 1e-30 to `largest`, with both signs.
Matrix<float> Arguments(float largest) {
  constexpr size_t kSteps = 8191;
  Matrix<float> x(4, kSteps);
  for (size_t i = 0; i < kSteps; ++i) {
    const double share = static_cast<double>(i) / (kSteps - 1);
    x(0, i) = static_cast<float>(12 * share);
    x(1, i) = static_cast<float>(1e-30 * std::pow(1e30 * largest, share));
    x(2, i) = -x(0, i);
    x(3, i) = -x(1, i);
  }
  return x;
}

// Each error is relative to its expected value, or to `floor` if that is larger.
class Bound {
 public:
  Bound(const char* name, double bound, double floor) : name_(name), bound_(bound), floor_(floor) {}
  ~Bound() { ::testing::Test::RecordProperty(name_, detail::Concat(largest_)); }

  void Check(const Values& actual, const Values& expected) {
    EXPECT_TRUE(EachElement(actual, expected, [this](double a, double b) {
      const double error = std::abs(a - b) / std::max(std::abs(b), floor_);
      largest_ = std::max(largest_, error);
      return error <= bound_;
    })) << name_;
  }

 private:
  const char* name_;
  double bound_, floor_, largest_ = 0;
};

constexpr double kRelative = 1e-35;

void ExpectAccurate(Activation f, float largest, Bound value, Bound slope) {
  const Matrix<float> x = Arguments(largest);
  Matrix<float> ones = x, y = x;
  std::fill(ones.begin(), ones.end(), 1.0f);
  constexpr double kStep = 1e-100;
  testing::Array<testing::Complex> stepped{Values(x)};
  for (testing::Complex& z : stepped) z.imag(kStep);
  stepped = testing::twin::Activate(f, stepped);
  Values values = testing::twin::Activate<double>(f, x), slopes = values;
  for (size_t i = 0; i < slopes.size(); ++i) slopes[i] = stepped[i].imag() / kStep;
  ForEachTarget([&](Context& ctx) {
    Activate(ctx, f, x, y);
    value.Check(y, values);
    ActivateVJP(ctx, f, x, ones, Overwrite(y));
    slope.Check(y, slopes);
  });
}

TEST(Accuracy, ExpAndLog) {
  Matrix<float> x = Arguments(88.7f), positive = Arguments(3e38f), y = x;
  for (float& value : x) value = std::max(value, -87.0f);
  for (float& value : positive) value = value > 0 ? value : 1 - value;
  Bound exp("exp", 1e-6, kRelative), log("log", 1e-6, kRelative);
  ForEachTarget([&](Context& ctx) {
    Exp(ctx, x, y);
    exp.Check(y, testing::twin::Exp<double>(x));
    Log(ctx, positive, y);
    log.Check(y, testing::twin::Log<double>(positive));
  });
}

TEST(Accuracy, LogSigmoid) {
  const Matrix<float> x = Arguments(3e38f);
  Matrix<float> ones = x, y = x;
  std::fill(ones.begin(), ones.end(), 1.0f);
  Bound value("value", 1e-6, 1e-30), slope("slope", 1e-6, 1e-30);
  ForEachTarget([&](Context& ctx) {
    LogSigmoid(ctx, x, y);
    value.Check(y, testing::twin::LogSigmoid<double>(x));
    LogSigmoidVJP(ctx, x, ones, Overwrite(y));
    slope.Check(y, testing::twin::Sigmoid(testing::twin::Scale<double>(-1, x)));
  });
}

TEST(Accuracy, Tanh) {
  ExpectAccurate(Activation::kTanh, 3e38f, {"value", 1e-6, kRelative}, {"slope", 1e-6, 1});
}

TEST(Accuracy, Sigmoid) {
  ExpectAccurate(Activation::kSigmoid, 3e38f, {"value", 1e-6, 1e-30}, {"slope", 1e-6, 1e-30});
}

TEST(Accuracy, Silu) {
  ExpectAccurate(Activation::kSilu, 3e38f, {"value", 1e-6, 1e-29}, {"slope", 1e-6, 1});
}

TEST(Accuracy, GeluTanh) {
  ExpectAccurate(Activation::kGeluTanh, 3e38f, {"value", 1e-6, 0.1}, {"slope", 1e-6, 1});
}

TEST(Accuracy, GeluErf) {
  ExpectAccurate(Activation::kGeluErf, 3e38f, {"value", 1e-6, 0.1}, {"slope", 1e-6, 1});
}

// The softmax of [0, x] is [1, exp(x)] over its sum.
TEST(Accuracy, Exp) {
  const Matrix<float> arguments = Arguments(200);
  Matrix<float> x(arguments.size(), 2), y = x;
  for (size_t i = 0; i < x.rows(); ++i) x(i, 1) = arguments.data()[i];
  const Values expected = testing::twin::Softmax<double>(x);
  Bound bound("value", 1e-6, 1e-30);
  ForEachTarget([&](Context& ctx) {
    Softmax(ctx, x, y);
    bound.Check(y, expected);
  });
}

// Rope turns [1, 0] into [cosine, sine].
TEST(Accuracy, SineAndCosine) {
  std::vector<int32_t> positions(20'000);
  Matrix<float> x(positions.size(), 2), y = x;
  for (size_t i = 0; i < positions.size(); ++i) {
    positions[i] = static_cast<int32_t>(i % 2 == 0 ? i : Random().Bits(i));
    x(i, 0) = 1;
  }
  const Values expected = testing::twin::Rope<double>(positions, x);
  Bound bound("value", 1e-6, 1);
  ForEachTarget([&](Context& ctx) {
    Rope(ctx, positions, x, y);
    bound.Check(y, expected);
  });
}

// One token takes nearly everything, and a quarter of a million share the rest.
TEST(Accuracy, CrossEntropyOfALargeVocabulary) {
  Matrix<float> logits(1, 262'144);
  logits(0, 0) = 17;
  const Token target[] = {0};
  const double expected = testing::twin::CrossEntropy<double>(logits, target);
  ForEachTarget([&](Context& ctx) {
    EXPECT_NEAR(CrossEntropy(ctx, logits, target).sum, expected, kOpTolerance);
  });
}

}  // namespace
}  // namespace contraflow::test
