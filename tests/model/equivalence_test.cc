// Ways of running a model that must give the same result.

#include <gtest/gtest.h>

#include <cstddef>
#include <thread>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/model/small_models.h"

namespace contraflow::test {
namespace {

constexpr Precision kPrecisions[] = {Precision::kF32, Precision::kBF16, Precision::kInt8};

// Large enough that each op is cut into several tasks.
TEST(ModelEquivalence, LargeStepsHaveTheSameBitsAtAnyThreadCount) {
  ShufflingExecutor shuffler(64);
  Context one({.threads = 1}), two({.threads = 2}), five({.threads = 5});
  Context many({.executor = &shuffler});
  const Batch batch = BatchOf({301, 1, 130, 97});
  ForEachFamilyAndTheEncoder([&](Config config) {
    config.hidden = 105;
    config.intermediate = 203;
    config.vocabulary = 301;
    config.window = 110;
    for (const Precision precision : kPrecisions) {
      Model<> model =
          Scrambled(WithDropout(config), {precision, false, {.rank = 3, .dropout = 0.1f}});
      model.parameters().Unfreeze("*");
      const Outcome alone = Differentiate(one, model, batch, {Random(1)});
      for (Context* ctx : {&two, &five, &many}) {
        EXPECT_TRUE(Agree(Differentiate(*ctx, model, batch, {Random(1)}), alone))
            << "with " << ctx->threads() << " workers";
      }
    }
  });
  EXPECT_GT(shuffler.regions(), 0u);
}

TEST(ModelEquivalence, RecomputationGivesTheSameBitsWithDropout) {
  Context ctx;
  ForEachFamilyAndTheEncoder([&](const Config& config) {
    for (const Precision precision : kPrecisions) {
      for (const LoraOptions& lora : {LoraOptions{}, LoraOptions{.rank = 3, .dropout = 0.2f}}) {
        Model<> keeping = Scrambled(WithDropout(config), {precision, false, lora});
        Model<> rebuilding = Scrambled(WithDropout(config), {precision, true, lora});
        EXPECT_TRUE(Agree(Differentiate(ctx, rebuilding, BatchOf(), {Random(1)}),
                          Differentiate(ctx, keeping, BatchOf(), {Random(1)})));
      }
    }
  });
}

TEST(ModelEquivalence, DropoutFollowsItsSeedAndIsOffWithoutOne) {
  Context ctx;
  const Config plain = Small("gpt2");
  const double undropped = Scrambled(plain).Evaluate(ctx, BatchOf()).sum;
  for (float Config::*rate :
       {&Config::embedding_dropout, &Config::attention_dropout, &Config::residual_dropout}) {
    Config config = plain;
    config.*rate = 0.2f;
    Model<> model = Scrambled(config);
    const double dropped = model.Evaluate(ctx, BatchOf(), {Random(1)}).sum;
    EXPECT_NE(dropped, undropped);
    EXPECT_NE(dropped, model.Evaluate(ctx, BatchOf(), {Random(2)}).sum);
    EXPECT_EQ(dropped, model.Evaluate(ctx, BatchOf(), {Random(1)}).sum);
    EXPECT_NEAR(model.Evaluate(ctx, BatchOf()).sum, undropped, 1e-6 * undropped);
  }
}

TEST(ModelEquivalence, PackedDocumentsEqualSeparateRuns) {
  Context ctx;
  const std::vector<size_t> lengths = {9, 1, 14, 2};
  ForEachFamilyAndTheEncoder([&](const Config& config) {
    Model<> model = Scrambled(config);
    Loss loss;
    for (const size_t length : lengths) loss += model.LossAndGradient(ctx, BatchOf({length}));
    Outcome separate = GradientsOf(model.parameters());
    separate["loss"] = Values(1, 1, {loss.sum});
    EXPECT_TRUE(Agree(Differentiate(ctx, model, BatchOf(lengths)), separate, 1e-5));
    EXPECT_EQ(model.Evaluate(ctx, BatchOf(lengths)).tokens, loss.tokens);
    EXPECT_EQ(loss.tokens, 23u);
  });
}

TEST(ModelEquivalence, EarlierBatchesLeaveNothingBehind) {
  Context ctx;
  ForEachFamilyAndTheEncoder([&](const Config& config) {
    for (const bool recompute : {false, true}) {
      Model<> used = Scrambled(config, {.recompute = recompute});
      for (const Batch& batch : {BatchOf({6}), BatchOf({13, 8, 11}), BatchOf({3, 9})}) {
        Context fresh_ctx({.threads = 1});
        Model<> fresh = Scrambled(config);
        EXPECT_TRUE(Agree(Differentiate(ctx, used, batch), Differentiate(fresh_ctx, fresh, batch)));
        used.Evaluate(ctx, BatchOf({5, 4}));
      }
    }
  });
}

TEST(ModelEquivalence, OpenEndsEqualTheOneCallLoss) {
  Context ctx;
  const Batch batch = BatchOf();
  Model<> model = Scrambled(Small("gemma2"));
  const Outcome expected = Differentiate(ctx, model, batch);
  model.parameters().ClearGradients();

  Parameter& head = model.parameters().at("embed_tokens.weight");
  const auto hidden = model.Forward(ctx, batch);
  Matrix<float> d_hidden(hidden.rows(), hidden.cols());
  Matrix<float> logits(hidden.rows(), head.rows());
  HeadLossVJP(ctx, head.value(), hidden, batch.targets(), head.NextGradient(), Overwrite(d_hidden),
              {.softcap = model.config().final_softcap});
  model.Logits(ctx, hidden, logits);
  model.Backward(ctx, d_hidden);
  Outcome outcome = GradientsOf(model.parameters());
  outcome["loss"] = Values(1, 1, {CrossEntropy(ctx, logits, batch.targets()).sum});
  EXPECT_TRUE(Agree(outcome, expected, 1e-5));
}

TEST(ModelEquivalence, TwoContextsWorkFromTwoThreads) {
  const auto run = [](const char* family, Outcome* outcome) {
    Context ctx({.threads = 2});
    Model<> model = Scrambled(Small(family));
    for (int i = 0; i < 5; ++i) *outcome = Differentiate(ctx, model, BatchOf({150, 40}));
  };
  Outcome first, second, alone;
  std::thread other(run, "gemma2", &first);
  run("gpt2", &second);
  other.join();
  run("gemma2", &alone);
  EXPECT_TRUE(Agree(first, alone));
  run("gpt2", &alone);
  EXPECT_TRUE(Agree(second, alone));
}

}  // namespace
}  // namespace contraflow::test
