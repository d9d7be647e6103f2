// What a model refuses, and the faults that other libraries' models have shipped.

#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "tests/model/small_models.h"

namespace contraflow::test {
namespace {

Batch OneSequence(const std::vector<Token>& inputs, const std::vector<Token>& targets) {
  Batch batch;
  batch.Add(inputs, targets);
  return batch;
}

TEST(ModelRefusal, ABadBatchChangesNoGradient) {
  Context ctx;
  Model<> model = Scrambled(Small("gpt2"));
  const Outcome outcome = Differentiate(ctx, model, BatchOf());
  const Outcome gradients = GradientsOf(model.parameters());
  const auto expect_refused = [&](const Batch& batch, const PassOptions& pass,
                                  std::string_view words) {
    EXPECT_TRUE(Refuses([&] { model.Evaluate(ctx, batch, pass); }, words));
    EXPECT_TRUE(Refuses([&] { model.LossAndGradient(ctx, batch, pass); }, words));
    EXPECT_TRUE(Agree(GradientsOf(model.parameters()), gradients)) << words;
    // A refusal must not leave a cleared gradient marked as written either.
    model.parameters().ClearGradients();
    EXPECT_TRUE(Refuses([&] { model.LossAndGradient(ctx, batch, pass); }, words));
    EXPECT_TRUE(GradientsOf(model.parameters()).empty()) << words;
    EXPECT_TRUE(Agree(Differentiate(ctx, model, BatchOf()), outcome)) << words;
  };
  const std::vector<float> two_weights = {1, 1};
  const Matrix<float> narrow_targets(21, 36);
  expect_refused(OneSequence({1, 37}, {1, 1}), {}, "token 37");
  expect_refused(OneSequence({-1, 1}, {1, 1}), {}, "token -1");
  expect_refused(OneSequence({1, 1}, {1, 37}), {}, "target 37");
  expect_refused(BatchOf({402}), {}, "401");
  expect_refused(BatchOf(), {.token_weights = two_weights}, "weights");
  expect_refused(BatchOf(), {.soft_targets = narrow_targets}, "soft targets");
}

TEST(ModelRefusal, BackwardNeedsItsForwardAndMatchingShapes) {
  Context ctx;
  Model<> model = Scrambled(Small("gemma"));
  const Batch batch = BatchOf({5});
  Matrix<float> right(5, 22), short_of_a_row(4, 22), short_of_a_column(5, 21);
  EXPECT_TRUE(Refuses([&] { model.Backward(ctx, right); }, "Forward"));
  for (Matrix<float>* wrong : {&short_of_a_row, &short_of_a_column}) {
    EXPECT_TRUE(Refuses([&] { model.Forward(ctx, batch, *wrong); }, "embeddings"));
    model.Forward(ctx, batch, right);
    EXPECT_TRUE(Refuses([&] { model.Backward(ctx, *wrong); }, "d_hidden"));
    EXPECT_TRUE(Refuses([&] { model.Backward(ctx, right, Overwrite(*wrong)); }, "d_embeddings"));
  }
  model.Evaluate(ctx, batch);
  EXPECT_TRUE(Refuses([&] { model.Backward(ctx, right); }, "Forward"));
  EXPECT_TRUE(GradientsOf(model.parameters()).empty());

  model.Forward(ctx, batch);
  model.Backward(ctx, right);
  EXPECT_TRUE(Refuses([&] { model.Backward(ctx, right); }, "Forward"));
}

TEST(ModelRefusal, ForwardChecksOptionsThatOnlyALossReads) {
  Context ctx;
  Model<> model = Scrambled(Small("gemma"));
  const Batch batch = BatchOf({3});
  const PassOptions too_many = {.token_weights = std::vector<float>(99, 1)};
  const Matrix<float> embeddings(3, 22), soft_targets(4, 37);
  EXPECT_TRUE(Refuses([&] { model.Forward(ctx, batch, too_many); }, "there are 99"));
  EXPECT_TRUE(Refuses([&] { model.Forward(ctx, batch, embeddings, too_many); }, "there are 99"));
  EXPECT_TRUE(
      Refuses([&] { model.Forward(ctx, batch, {.soft_targets = soft_targets}); }, "[4, 37]"));
  EXPECT_EQ(model.Forward(ctx, BatchOf({99}), too_many).rows(), 99u);
}

TEST(ModelRefusal, ARefusedForwardLeavesNoMixOfTwoBatches) {
  Context ctx;
  Model<> model = Scrambled(Small("gpt2"));
  model.Forward(ctx, BatchOf({5}));
  EXPECT_TRUE(Refuses([&] { model.Forward(ctx, BatchOf({402})); }, "401"));
  EXPECT_TRUE(Refuses([&] { model.Backward(ctx, Matrix<float>(402, 21)); },
                      "Model::Backward: it needs a Forward"));
}

TEST(ModelRefusal, AMergeThatOverflowsF16ChangesNoWeight) {
  Context ctx;
  Model<> model = Scrambled(Small("gemma"), {.lora = {.rank = 2}});
  Parameters& parameters = model.parameters();
  for (Parameter& parameter : parameters) {
    if (parameter.frozen()) parameter.Freeze(ElementType::kF16);
  }
  const AnyView b = parameters.at("layers.1.mlp.up_proj.lora_B.weight").value();
  const Values first = parameters.at("layers.0.mlp.up_proj.weight").value();
  b.Set(0, 0, 1e8f);
  EXPECT_TRUE(Refuses([&] { model.MergeLora(ctx); }, "layers.1.mlp.up_proj.weight"));
  EXPECT_TRUE(SameBits(parameters.at("layers.0.mlp.up_proj.weight").value(), first));

  b.Set(0, 0, 1);
  const double loss = model.Evaluate(ctx, BatchOf()).sum;
  model.MergeLora(ctx);
  EXPECT_NEAR(model.Evaluate(ctx, BatchOf()).sum, loss, 0x1p-10 * loss);
}

// Their input was not saved, or their whole layer was not.
TEST(ModelRefusal, UnfreezingBetweenForwardAndBackward) {
  Context ctx;
  for (const char* frozen : {"layers.0.mlp", "layers.1.self_attn", "*"}) {
    Model<> model = Scrambled(Small("gemma"));
    model.parameters().Freeze(frozen);
    model.Forward(ctx, BatchOf({5}));
    model.parameters().Unfreeze("*");
    EXPECT_TRUE(Refuses([&] { model.Backward(ctx, Matrix<float>(5, 22)); }, "unfrozen"));
    EXPECT_TRUE(GradientsOf(model.parameters()).empty());
  }
}

TEST(ModelRefusal, AnyOneParameterUnfrozenInBetweenIsRefusedOrRight) {
  Context ctx;
  ForEachFamilyAndTheEncoder([&](const Config& config) {
    Model<> model = Scrambled(config);
    model.parameters().Unfreeze("*");
    Matrix<float> d_hidden(5, config.hidden);
    testing::FillNormal(d_hidden, Random(1));
    model.Forward(ctx, BatchOf({5}));
    model.Backward(ctx, d_hidden);
    const Outcome expected = GradientsOf(model.parameters());
    for (Parameter& parameter : model.parameters()) {
      model.parameters().ClearGradients();
      parameter.Freeze();
      model.Forward(ctx, BatchOf({5}));
      parameter.Unfreeze();
      const bool refused = Refuses([&] { model.Backward(ctx, d_hidden); }, "unfrozen");
      EXPECT_TRUE(Agree(GradientsOf(model.parameters()), refused ? Outcome() : expected))
          << parameter.name();
    }
  });
}

TEST(ModelRefusal, ConfigsAndOptionsThatMakeNoSense) {
  const auto refuses = [](const std::function<void(Config&, ModelOptions&)>& spoil,
                          std::string_view words) {
    Config config = Small("gemma");
    ModelOptions options;
    spoil(config, options);
    return Refuses([&] { Model<>(config, options).parameters(); }, words);
  };
  EXPECT_TRUE(refuses([](Config& c, ModelOptions&) { c.hidden = 0; }, "positive"));
  EXPECT_TRUE(refuses([](Config& c, ModelOptions&) { c.kv_heads = 3; }, "kv_heads"));
  EXPECT_TRUE(refuses([](Config& c, ModelOptions&) { c.layers = 257; }, "256"));
  EXPECT_TRUE(refuses([](Config& c, ModelOptions&) { c.head_size = 7; }, "even"));
  EXPECT_TRUE(
      refuses([](Config&, ModelOptions& o) { o.lora = {.rank = 2, .dropout = 1}; }, "dropout"));
  EXPECT_TRUE(refuses(
      [](Config&, ModelOptions& o) {
        o.lora = {2, 0, 0, {"q_proj", "qq"}};
      },
      "qq"));

  Context ctx;
  Model<> deferred(Small("gemma"), {.weights = InitialWeights::kDeferred});
  EXPECT_TRUE(Refuses([&] { deferred.Evaluate(ctx, BatchOf()); }, "llocate"));
  EXPECT_TRUE(Refuses([&] { deferred.PlanMemory(ctx, {size_t{1} << 62, 512}); }, ""));
}

// With no layers, and a norm whose epsilon and gain cancel, the logits are E E'.
TEST(ModelFault, TiedWeightsDriftApart) {
  Context ctx;
  Model<> model({.vocabulary = 2,
                 .hidden = 2,
                 .intermediate = 1,
                 .heads = 1,
                 .head_size = 2,
                 .embedding_scale = EmbeddingScale::kNone,
                 .norm = NormKind::kRMS,
                 .norm_epsilon = 1e12f});
  Parameters& parameters = model.parameters();
  for (size_t i = 0; i < 4; ++i) {
    parameters.at("embed_tokens.weight").value().Set(i / 2, i % 2, i / 2 == i % 2 ? 1.0f : 0.0f);
    parameters.at("norm.weight").value().Set(0, i % 2, 1e6f);
  }
  parameters.Freeze("norm");
  EXPECT_TRUE(Agree(Differentiate(ctx, model, OneSequence({0}, {1})),
                    {{"loss", Values(1, 1, {1.313262})},
                     {"embed_tokens.weight", Values(2, 2, {1.462117, -0.731059, -0.731059, 0})}},
                    1e-5));
  EXPECT_EQ(parameters.size(), 2u) << "the head has no parameter, and so no state, of its own";
}

TEST(ModelFault, EveryLabelIgnored) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    Model<> model = Scrambled(config);
    for (const Batch& batch : {OneSequence({1, 2}, {kIgnore, kIgnore}), Batch()}) {
      Differentiate(ctx, model, BatchOf());
      const Outcome outcome = Differentiate(ctx, model, batch);
      for (const auto& [name, values] : outcome) {
        EXPECT_TRUE(Near(values, Values(values.rows(), values.cols()))) << name;
      }
      EXPECT_EQ(model.Evaluate(ctx, batch).tokens, 0u);
    }
  });
}

TEST(ModelFault, ANaNReachesItsOwnDocumentOnly) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    Model<> model = Scrambled(config);
    const Batch batch = BatchOf({6, 4, 7});
    Matrix<float> x(batch.size(), config.hidden);
    testing::FillNormal(x, Random(1));
    const Values clean = model.Forward(ctx, batch, x);
    x(7, 3) = kNaN;
    const Values spoiled = model.Forward(ctx, batch, x);
    EXPECT_FALSE(IsFinite(spoiled(9, 0)));
    EXPECT_TRUE(SameBits(spoiled.Rows(0, 6), clean.Rows(0, 6)));
    EXPECT_TRUE(SameBits(spoiled.Rows(10, 7), clean.Rows(10, 7)));

    model.parameters().at("layers.0.mlp.down_proj.weight").value().Set(1, 1, kNaN);
    EXPECT_FALSE(IsFinite(model.LossAndGradient(ctx, batch).sum));
  });
}

TEST(ModelFault, ThePaddingRowGetsAGradientFromATiedHeadOnly) {
  Context ctx;
  for (const bool tied : {false, true}) {
    Config config = Small("gemma");
    config.tied_head = tied;
    const auto row_of_token_3 = [&](Token padding) {
      config.padding_token = padding;
      Model<> model = Scrambled(config);
      return Differentiate(ctx, model, OneSequence({3, 4}, {5, 6}))
          .at("embed_tokens.weight")
          .Rows(3, 1);
    };
    EXPECT_EQ(Largest(row_of_token_3(3)) > 0, tied);
    EXPECT_FALSE(Near(row_of_token_3(3), row_of_token_3(-1), 0.01));
    EXPECT_TRUE(SameBits(row_of_token_3(4), row_of_token_3(-1)));
  }
}

TEST(ModelFault, SizeOverflow) {
  Config config = Small("gemma");
  config.vocabulary = 262144;
  config.hidden = 8193;
  Model<> model(config, {.weights = InitialWeights::kDeferred});
  EXPECT_EQ(model.parameters().at("embed_tokens.weight").size(), 2'147'745'792u);
  EXPECT_GT(model.PlanMemory(Context(), {64, 64}).gradients, 4 * size_t{2'147'745'792});
  const size_t huge = size_t{1} << 33;
  EXPECT_TRUE(Refuses([&] { model.parameters().Add({"own", huge, huge}); }, "overflow"));
}

}  // namespace
}  // namespace contraflow::test
