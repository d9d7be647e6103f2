// Both checks of a list of parameters find the mistakes that a hand-written backward pass invites.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>

#include "contraflow/tape.h"
#include "contraflow/testing.h"
#include "tests/support/expect.h"

namespace contraflow::test {
namespace {

enum class Mistake : uint8_t {
  kNone,
  kResidualLost,
  kWrongSlope,
  kSlopeAtTheOutput,
  kSharedWeightOverwritten,
  kBiasForgotten,
  kScaleForgotten,
  kOtherMask,
  kMeanForSum,
  kOneElement
};

// h = x w' + bias, y = h + 0.9 dropout(relu(h)) w', and the cross-entropy of y.
class HandWritten {
 public:
  HandWritten() { parameters.Initialize(0); }

  Loss Forward() {
    MatMul(ctx_, w_.value(), bias_.value(), x_.value(), h_);
    Relu(ctx_, h_, active_);
    Dropout(ctx_, kMask, active_, active_);
    MatMul(ctx_, w_.value(), active_, y_);
    Scale(ctx_, 0.9f, y_, y_);
    Add(ctx_, h_, y_, y_);
    return CrossEntropy(ctx_, y_, kLabels);
  }

  static auto Formula(const auto& all) {
    namespace twin = testing::twin;
    const auto h = twin::MatMul(all.at("w"), all.at("bias"), all.at("x"));
    const auto branch = twin::MatMul(all.at("w"), twin::Dropout(kMask, twin::Relu(h)));
    return twin::CrossEntropy(twin::Add(h, twin::Scale(double{0.9f}, branch)), kLabels);
  }

  void Backward(Mistake mistake) {
    using enum Mistake;
    Forward();
    Rows dh, d, dactive;
    CrossEntropyVJP(ctx_, y_, kLabels, Overwrite(dh));
    if (mistake == kMeanForSum) Scale(ctx_, 1.0f / 6, dh, dh);
    ScaleVJP(ctx_, mistake == kScaleForgotten ? 1 : 0.9f, dh, Overwrite(d));
    MatMulVJP(ctx_, w_.value(), active_, d, w_.NextGradient(), Overwrite(dactive));
    DropoutVJP(ctx_, mistake == kOtherMask ? DropoutMask{0.2f, Random(1)} : kMask, dactive,
               Overwrite(d));
    ActivateVJP(ctx_, mistake == kWrongSlope ? Activation::kSilu : Activation::kRelu,
                mistake == kSlopeAtTheOutput ? y_ : h_, d,
                mistake == kResidualLost ? Overwrite(dh) : Accumulate(dh));
    if (mistake == kSharedWeightOverwritten) w_.ClearGradient();
    MatMulVJP(ctx_, w_.value(), x_.value(), dh, w_.NextGradient(),
              mistake == kBiasForgotten ? kSkip : bias_.NextGradient(), x_.NextGradient());
    if (mistake == kOneElement) w_.gradient()[100] += 1;
  }

  Parameters parameters;

 private:
  using Rows = Tensor<float, 6, 12>;
  static constexpr DropoutMask kMask = {0.2f};
  static constexpr Token kLabels[] = {3, 0, 11, 7, 7, 2};

  Context ctx_{{.threads = 1}};
  Parameter& x_ = parameters.Add({"x", 6, 12, {.deviation = 1}});
  Parameter& w_ = parameters.Add({"w", 12, 12, {.deviation = 0.3f}});
  Parameter& bias_ = parameters.Add({"bias", 1, 12, {.deviation = 0.3f}});
  Rows h_, active_, y_;
};

TEST(CheckParameters, BothFormsFindEachMistakeAndPassTheRightPass) {
  for (int i = 0; i <= static_cast<int>(Mistake::kOneElement); ++i) {
    HandWritten network;
    network.Backward(static_cast<Mistake>(i));
    const auto by_twin = testing::CheckParameters(
        [](const auto& all) { return HandWritten::Formula(all); }, network.parameters);
    const auto by_differences =
        testing::CheckByDifferences([&] { return network.Forward(); }, network.parameters);
    EXPECT_EQ(by_twin.ok(), i == 0) << "mistake " << i << "\n" << by_twin;
    EXPECT_EQ(by_differences.ok(), i == 0) << "mistake " << i << "\n" << by_differences;
  }
}

TEST(CheckByDifferences, LeavesTheValuesAsTheyWereAndPassesOverFrozenOnes) {
  HandWritten network;
  network.parameters.Freeze("x");
  network.Backward(Mistake::kNone);
  const Values before = network.parameters.at("w").value();
  EXPECT_EQ(testing::CheckByDifferences([&] { return network.Forward().sum; }, network.parameters)
                .tensors.size(),
            2u);
  const auto with_backward = [&] {
    network.Backward(Mistake::kNone);
    return network.Forward();
  };
  for (int i = 0; i < 2; ++i)
    EXPECT_TRUE(testing::CheckByDifferences(with_backward, network.parameters).ok());
  int calls = 0;
  const auto failing = [&] {
    detail::Require(++calls < 4, "enough");
    return network.Forward();
  };
  EXPECT_TRUE(
      Refuses([&] { static_cast<void>(testing::CheckByDifferences(failing, network.parameters)); },
              "enough"));
  EXPECT_TRUE(SameBits(network.parameters.at("w").value(), before));
}

TEST(CheckByDifferences, RefusesAForwardPassThatIsNotRepeatable) {
  HandWritten network;
  double drift = 0;
  EXPECT_TRUE(Refuses(
      [&] {
        static_cast<void>(testing::CheckByDifferences([&] { return ++drift; }, network.parameters));
      },
      "different losses"));
}

// At the usual starting weights, those of queries and keys hardly move the loss, and the terms of
// the loss cancel. The bias of the keys does not move it at all.
TEST(CheckByDifferences, JudgesFaintGradients) {
  Parameters parameters;
  const StaticSelfAttention<16> attention(parameters, "a",
                                          {.heads = 2, .head_size = 8, .qkv_bias = true});
  Context ctx({.threads = 1});
  Tape tape(ctx);
  Tensor<float, 6, 16> given;
  testing::FillNormal(given, Random(1));
  const auto forward = [&] {
    tape.Clear();
    const auto x = tape.Constant(given);
    return Sum(x + attention(x));
  };
  for (uint64_t seed = 0; seed < 3; ++seed) {
    for (const float factor : {1.0f, 0.0f, -1.0f}) {
      parameters.Initialize(seed);
      parameters.ClearGradients();
      tape.Backward(forward());
      for (float& slope : parameters.at("a.q_proj.weight").gradient()) slope *= factor;
      const auto all = testing::CheckByDifferences(forward, parameters, {.max_elements = 8});
      for (const testing::TensorReport& report : all.tensors) {
        EXPECT_EQ(report.ok, factor == 1 || report.name != "a.q_proj.weight") << report.ToString();
        EXPECT_EQ(report.too_small, report.name == "a.k_proj.bias") << report.ToString();
      }
    }
  }
}

}  // namespace
}  // namespace contraflow::test
