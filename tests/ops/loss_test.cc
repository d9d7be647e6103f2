#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

enum LossFeature : unsigned { kIgnoring = 1, kWeighted = 2, kSoft = 4, kCapped = 8, kAll = 15 };

// Targets and options, and the memory behind them. Whatever belongs to an ignored row is NaN.
class LossSetting {
 public:
  LossSetting(size_t rows, size_t vocabulary, unsigned features)
      : features_(features), targets_(rows), weights_(rows), soft_(rows, vocabulary + 1) {
    Dice dice(rows + vocabulary);
    for (size_t row = 0; row < rows; ++row) {
      const bool ignored = Has(kIgnoring) && row > 0 && dice.OneIn(3);
      // The last token lies in a vector's tail.
      const size_t target = row == 0 ? vocabulary - 1 : dice.Between(0, vocabulary - 1);
      targets_[row] = ignored ? kIgnore : static_cast<Token>(target);
      weights_[row] = ignored ? kNaN : row == 0 ? 1.5f : dice.Among({0.0f, 0.5f, 2.0f, -1.0f});
      // Rounded distributions do not sum to 1, and the gradient must not assume it.
      for (size_t col = 0; col < vocabulary; ++col) {
        const auto share = static_cast<float>(dice.Between(0, 3)) / static_cast<float>(vocabulary);
        soft_(row, col) = ignored ? kNaN : share;
      }
      soft_(row, vocabulary) = kNaN;
    }
  }

  std::span<const Token> targets() const {
    return Has(kSoft) && !Has(kIgnoring) ? std::span<const Token>() : targets_;
  }

  CrossEntropyOptions options() const {
    CrossEntropyOptions options = {.softcap = Has(kCapped) ? 3.0f : 0.0f};
    if (Has(kWeighted)) options.weights = weights_;
    if (Has(kSoft)) options.soft_targets = soft_.view().Columns(0, soft_.cols() - 1);
    return options;
  }

  ElementTest ignored() const {
    return [targets = targets_](size_t row, size_t /*col*/) { return targets[row] == kIgnore; };
  }

  std::string Describe() const {
    return Concat(Has(kIgnoring) ? ", ignoring" : "", Has(kWeighted) ? ", weighted" : "",
                  Has(kSoft) ? ", soft" : "", Has(kCapped) ? ", capped" : "");
  }

  // The VJP must return the loss that the forward pass did.
  void Report(Context& ctx, Arguments& a, Pass pass, Loss loss) const {
    if (StateOf(ctx).planning) return;
    const auto ignored = static_cast<size_t>(std::count(targets_.begin(), targets_.end(), kIgnore));
    EXPECT_EQ(loss.tokens, targets_.size() - ignored);
    if (pass == Pass::kForward) return a["loss"].Set(0, 0, static_cast<float>(loss.sum));
    if (IsFinite(loss.sum)) {
      EXPECT_TRUE(Near({1, 1, {loss.sum}}, a["loss"], kOpTolerance, 1));
    }
  }

 private:
  bool Has(LossFeature feature) const { return (features_ & feature) != 0; }

  unsigned features_;
  std::vector<Token> targets_;
  std::vector<float> weights_;
  Matrix<float> soft_;
};

OpCase CrossEntropyCase(size_t rows, size_t vocabulary, unsigned features = 0) {
  const auto s = std::make_shared<LossSetting>(rows, vocabulary, features);
  return {
      .name = Concat("CrossEntropy of [", rows, ", ", vocabulary, "]", s->Describe()),
      .inputs = {{"logits", rows, vocabulary, 2, 0, Kind::kAnyType, s->ignored()}},
      .outputs = {{.name = "loss", .rows = 1, .cols = 1, .kind = Kind::kLoss}},
      .twin = [=](const auto& t) { return twin::CrossEntropy(t[0], s->targets(), s->options()); },
      .forward =
          [=](Context& ctx, Arguments& a) {
            s->Report(ctx, a, Pass::kForward,
                      CrossEntropy(ctx, a["logits"], s->targets(), s->options()));
          },
      .backward =
          [=](Context& ctx, Arguments& a) {
            s->Report(ctx, a, Pass::kBackward,
                      CrossEntropyVJP(ctx, a["logits"], s->targets(), a.d("logits"), s->options()));
          },
      .may_alias = {{"dlogits", "logits"}},
      .floor = vocabulary < 4 ? 1.0 : 0.0};
}

OpCase HeadLossCase(size_t rows, size_t hidden, size_t vocabulary, unsigned features = 0) {
  const auto s = std::make_shared<LossSetting>(rows, vocabulary, features);
  const float deviation = 2 / std::sqrt(static_cast<float>(hidden + 1));
  return {
      .name =
          Concat("HeadLoss of ", rows, " rows from ", hidden, " to ", vocabulary, s->Describe()),
      .inputs = {{"w", vocabulary, hidden, deviation},
                 {.name = "x", .rows = rows, .cols = hidden, .hidden = s->ignored()}},
      .outputs = {{.name = "loss", .rows = 1, .cols = 1, .kind = Kind::kLoss}},
      .twin = [=](const auto& t) { return twin::HeadLoss(t[0], t[1], s->targets(), s->options()); },
      .forward =
          [=](Context& ctx, Arguments& a) {
            s->Report(ctx, a, Pass::kForward,
                      HeadLoss(ctx, a["w"], a["x"], s->targets(), s->options()));
          },
      .backward =
          [=](Context& ctx, Arguments& a) {
            s->Report(
                ctx, a, Pass::kBackward,
                HeadLossVJP(ctx, a["w"], a["x"], s->targets(), a.d("w"), a.d("x"), s->options()));
          },
      .cost = rows * vocabulary * (hidden + 20) + 1,
      .floor = vocabulary < 4 ? 1.0 : 0.0,
      .rounds_to_bf16 = true,
      .f32_gradients = {"dw"}};
}

TEST(CrossEntropy, EveryMixOfOptions) {
  for (unsigned features = 0; features <= kAll; ++features) {
    ExpectCorrect(CrossEntropyCase(7, 19 + 3 * features, features));
  }
}

TEST(CrossEntropy, Shapes) {
  ExpectCorrect(CrossEntropyCase(3, 1));
  ExpectCorrect(CrossEntropyCase(1, 64));
  ExpectCorrect(CrossEntropyCase(0, 5));
}

TEST(CrossEntropy, Large) {
  ExpectCorrect(CrossEntropyCase(2, 9001));
  ExpectCorrect(CrossEntropyCase(301, 37, kAll));
  ExpectCorrect(CrossEntropyCase(2, 4099, kSoft | kWeighted));
}

TEST(CrossEntropy, Promises) {
  ExpectPromises(CrossEntropyCase(5, 19, kIgnoring));
  ExpectPromises(CrossEntropyCase(5, 19, kAll));
  ExpectPromises(CrossEntropyCase(5, 19, kCapped));
}

TEST(CrossEntropy, ALogitOfMinusInfinityRulesOutItsToken) {
  ForEachTarget([](Context& ctx) {
    const float logits[] = {0, -kInfinity, 0}, soft[] = {1, 0, 0};
    const Token target[] = {0};
    Tensor<float, 3> dlogits;
    for (const AnyConstView soft_targets : {AnyConstView(), {View<const float, 3>(soft)}}) {
      const Loss loss = CrossEntropyVJP(ctx, View<const float, 3>(logits), target,
                                        Overwrite(dlogits), {.soft_targets = soft_targets});
      EXPECT_NEAR(loss.sum, std::log(2.0), 1e-6);
      EXPECT_TRUE(Near(dlogits, {1, 3, {-0.5, 0, 0.5}}));
    }
  });
}

TEST(CrossEntropy, RefusesOptionsThatDoNotFit) {
  Context ctx({.threads = 1});
  Matrix<float> logits(2, 3), wide(2, 4);
  const Token targets[] = {0, 1}, negative[] = {0, -1};
  const float weights[] = {1};
  const auto refuses = [&](const CrossEntropyOptions& options, const char* words) {
    return Refuses([&] { CrossEntropyVJP(ctx, logits, targets, Overwrite(logits), options); },
                   words);
  };
  EXPECT_TRUE(refuses({.weights = weights}, "as many weights"));
  EXPECT_TRUE(refuses({.weights = std::span(logits.data(), 2)}, "share elements with weights"));
  EXPECT_TRUE(refuses({.soft_targets = wide}, "soft targets are [2, 4]"));
  EXPECT_TRUE(refuses({.soft_targets = logits}, "share elements with soft_targets"));
  EXPECT_TRUE(refuses({.softcap = -1}, "softcap"));
  EXPECT_TRUE(refuses({.softcap = kInfinity}, "softcap"));
  EXPECT_TRUE(Refuses([&] { CrossEntropy(ctx, logits, negative); }, "target -1 in row 1"));
  EXPECT_TRUE(Refuses([&] { CrossEntropy(ctx, logits, {}); }, "as many targets"));
}

TEST(HeadLoss, EveryMixOfOptions) {
  for (unsigned features = 0; features <= kAll; ++features) {
    ExpectCorrect(HeadLossCase(3 + features, 21 - features, 19 + 3 * features, features));
  }
}

TEST(HeadLoss, Shapes) {
  ExpectCorrect(HeadLossCase(3, 5, 1));
  ExpectCorrect(HeadLossCase(1, 32, 64));
  ExpectCorrect(HeadLossCase(0, 5, 7));
  ExpectCorrect(HeadLossCase(9, 0, 7));
}

// A chunk holds 512 counted rows.
TEST(HeadLoss, LargerThanAChunk) {
  ExpectCorrect(HeadLossCase(531, 9, 21));
  ExpectCorrect(HeadLossCase(901, 7, 11, kAll));
  ExpectCorrect(HeadLossCase(2, 3, 4099, kSoft | kWeighted));
}

TEST(HeadLoss, LargeVocabulary) { ExpectCorrect(HeadLossCase(11, 13, 2055, kIgnoring)); }

// All of these logits would take 8 GiB.
TEST(HeadLoss, NeverHoldsAllTheLogits) {
  Context ctx({.threads = 2});
  StateOf(ctx).planning = true;
  const MatrixView<float> w(nullptr, 262'144, 64), x(nullptr, 8193, 64);
  HeadLossVJP(ctx, w, x, std::vector<Token>(x.rows()), Overwrite(w), Overwrite(x));
  EXPECT_LT(StateOf(ctx).scratch.shared, size_t{260} << 20);
}

TEST(HeadLoss, Promises) {
  ExpectPromises(HeadLossCase(9, 9, 9, kIgnoring));
  ExpectPromises(HeadLossCase(5, 7, 19, kAll));
}

}  // namespace
}  // namespace contraflow::test
