// Batches, models and decoding. The numbers are those that the release gives.

#include <gtest/gtest.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "contraflow/contraflow.h"
#include "contraflow/testing.h"
#include "contraflow/testing/twins/model.h"
#include "tests/released/support.h"

namespace released::models {
namespace {

namespace twin = cf::testing::twin;
using Models = WithContext;
using Tiny = cf::Model<kTiny>;

static_assert(cf::kMaxLayers == 256 && cf::kMaxDimension == size_t{1} << 24);
static_assert(cf::ConfigFault(kTiny) == nullptr && cf::ConfigFault({}) != nullptr);
static_assert(cf::RepeatMixers({cf::Mixer::kLocalAttention, cf::Mixer::kRecurrent})[5] ==
              cf::Mixer::kRecurrent);
static_assert(Tiny::kHidden == 8 && Tiny::kVocabulary == 11 &&
              cf::Model<>::kHidden == cf::kDynamic);

TEST_F(Models, Batch) {
  cf::Batch batch;
  batch.Reserve(6);
  batch.Add(Tokens{1, 2});
  batch.Add(Tokens{3, 4}, Tokens{5, 6});
  batch.AddLabelled(Tokens{7, 8}, Tokens{9, 10});
  EXPECT_EQ(ToVector(batch.tokens()), (Tokens{1, 2, 3, 4, 7, 8}));
  EXPECT_EQ(ToVector(batch.targets()), (Tokens{2, cf::kIgnore, 5, 6, 10, cf::kIgnore}));
  EXPECT_EQ(ToVector(batch.positions()), (Tokens{0, 1, 0, 1, 0, 1}));
  EXPECT_TRUE(batch.size() == 6 && batch.segments().size() == 3 && batch.segments()[2].begin == 4);
  batch.Clear();
  EXPECT_EQ(batch.size(), 0U);
}

TEST_F(Models, LossAndGradient) {
  Tiny fixed;
  cf::Model<> dynamic(kTiny), narrow(kTiny, {cf::Precision::kBF16, /*recompute=*/true});
  cf::AnyModel& model = fixed;
  EXPECT_TRUE(model.config() == kTiny && narrow.options().recompute && model.origin().empty());
  model.set_origin("folder");
  EXPECT_EQ(model.origin(), "folder");

  const cf::Batch batch = TwoSequences();
  const cf::Loss loss = model.Evaluate(ctx, batch);
  EXPECT_EQ(loss.tokens, 9U);
  EXPECT_PRED2(Close, loss.mean(), 2.96277);
  EXPECT_PRED2(Close, dynamic.LossAndGradient(ctx, batch).sum, loss.sum);
  EXPECT_PRED2(Close, dynamic.parameters().at("layers.0.mlp.up_proj.weight").gradient()[5],
               0.0439843);
  EXPECT_NEAR(narrow.LossAndGradient(ctx, batch).mean(), loss.mean(), 0.1);

  const std::vector<float> weights(11, 2);
  cf::Tensor<float, 11, 11> soft;
  for (float& share : soft) share = 1.0f / 11;
  std::vector<std::string> finished;
  const cf::PassOptions pass = {cf::Random(1), weights, soft, [&](cf::Parameter& parameter) {
                                  finished.push_back(parameter.name());
                                }};
  const double sum = model.LossAndGradient(ctx, batch, pass).sum;
  EXPECT_PRED2(Close, sum, 51.0195);
  ASSERT_EQ(finished.size(), model.parameters().size());
  EXPECT_EQ(finished.back(), "embed_tokens.weight");
  EXPECT_PRED2(Close, model.Evaluate(ctx, batch, pass).sum, sum);
  const twin::Weights<double> values = twin::WeightsOf(model.parameters());
  EXPECT_PRED2(Close, twin::Model<double>(kTiny, values, batch, {}, pass).Loss(), sum);
}

TEST_F(Models, EveryMixerWithRope) {
  cf::Config config = kTiny;
  config.layers = 3;
  config.mixers = cf::RepeatMixers(
      {cf::Mixer::kRecurrent, cf::Mixer::kLocalAttention, cf::Mixer::kGlobalAttention});
  config.window = 3;
  config.rope = {100, 4, 32};
  config.local_rope = {50, 2};
  config.fused_qkv = true;
  config.recurrent_width = 6;
  EXPECT_PRED2(Close, cf::Model<>(config, {.seed = 2}).Evaluate(ctx, TwoSequences()).mean(),
               2.58374);
}

TEST_F(Models, OpenEnds) {
  Tiny model;
  const cf::Batch batch = TwoSequences();
  const twin::Model<double> reference(kTiny, twin::WeightsOf(model.parameters()), batch);
  cf::Tensor<float, cf::kDynamic, 8> embeddings(11), d_embeddings(11);
  cf::Tensor<float, cf::kDynamic, 11> logits(11);
  cf::testing::FillNormal(embeddings, cf::Random(1));

  const Tiny::HiddenStates hidden = model.Forward(ctx, batch);
  model.Logits(ctx, hidden, logits);
  EXPECT_PRED2(Close, logits(6, 2),
               reference.Logits(reference.HiddenStates(reference.Embeddings()))(6, 2));
  model.Backward(ctx, embeddings);
  EXPECT_TRUE(model.parameters().at("embed_tokens.weight").has_gradient());

  const cf::PassOptions pass = {.dropout = cf::Random(2)};
  EXPECT_PRED2(Close, Digest(model.Forward(ctx, batch, pass)), -0.963088);
  EXPECT_PRED2(Close, Digest(model.Forward(ctx, batch, embeddings, pass)), 0.315409);
  EXPECT_PRED2(Close, model.Forward(ctx, batch, embeddings)(6, 2),
               reference.HiddenStates(embeddings)(6, 2));
  model.Backward(ctx, embeddings, cf::Overwrite(d_embeddings));
  EXPECT_PRED2(Close, Digest(d_embeddings), 0.220567);
}

TEST_F(Models, Lora) {
  Tiny model({.lora = {.rank = 2, .alpha = 4, .targets = {"v_proj"}}});
  EXPECT_TRUE(model.parameters().at("norm.weight").frozen());
  const cf::AnyView b = model.parameters().at("layers.1.self_attn.v_proj.lora_B.weight").value();
  cf::testing::FillNormal(b, cf::Random(1));
  const double loss = model.Evaluate(ctx, TwoSequences()).mean();
  EXPECT_PRED2(Close, loss, 2.84085);
  model.MergeLora(ctx);
  EXPECT_EQ(Digest(b), 0);
  EXPECT_PRED2(Close, model.Evaluate(ctx, TwoSequences()).mean(), loss);
}

TEST_F(Models, Memory) {
  Tiny model({.weights = cf::InitialWeights::kDeferred});
  const cf::MemoryPlan plan = model.PlanMemory(ctx, {11, 7});
  EXPECT_TRUE(plan.weights > 0 && plan.gradients > 0 && plan.activations > 0);
  EXPECT_EQ(plan.total(), plan.weights + plan.gradients + plan.activations + plan.scratch);
  model.parameters().Allocate();
  model.parameters().Initialize(0);
  model.Reserve(ctx, {11, 7});
  EXPECT_EQ(model.Evaluate(ctx, TwoSequences()).sum, Tiny().Evaluate(ctx, TwoSequences()).sum);
}

TEST_F(Models, Decoding) {
  Tiny model;
  EXPECT_EQ(cf::Cache(kTiny).capacity(), 8192U);
  cf::Cache cache(kTiny, {.sequences = 2, .capacity = 8});
  const Tokens prompt = {1, 2, 3};
  const std::span<const cf::Token> tokens[] = {{}, prompt};
  cf::Tensor<float, 2, 11> logits;
  model.Decode(ctx, cache, tokens, logits);
  EXPECT_PRED2(Close, Digest(logits), -0.405198);
  EXPECT_TRUE(cache.sequences() == 2 && cache.length(0) == 0 && cache.length(1) == 3);
  cache.Clear(1);
  EXPECT_EQ(cache.length(1), 0U);

  EXPECT_EQ(cf::Generate(ctx, model, prompt).size(), 100U);
  const Tokens greedy = cf::Generate(ctx, model, prompt, {.max_tokens = 4, .temperature = 0});
  EXPECT_EQ(greedy, (Tokens{9, 9, 9, 9}));
  EXPECT_EQ(cf::Generate(ctx, model, prompt, {6, 2, 8, 0.9f, 5}), (Tokens{10, 1, 9, 5, 0, 0}));
  EXPECT_EQ(cf::Generate(ctx, model, prompt, {.top_k = 1, .end_tokens = {greedy.at(0)}}).size(),
            1U);
  EXPECT_EQ(cf::Generate(ctx, model, prompt, {}, [](cf::Token) { return false; }).size(), 1U);
}

}  // namespace
}  // namespace released::models
