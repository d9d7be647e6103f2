// Layers and models on a tape give the gradients that they give by hand.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "contraflow/tape.h"
#include "tests/layers/formulas.h"
#include "tests/model/small_models.h"
#include "tests/support/contexts.h"

namespace contraflow::test {
namespace {

constexpr Segment kRowSegments[] = {{0, 5}, {5, 3}};
constexpr int32_t kRowPositions[] = {0, 1, 2, 3, 4, 0, 1, 2};

// `on_tape(x, sequences)` is the layer, which takes [8, 12] to [8, `out`].
void ExpectAsByHand(Parameters& parameters, const auto& layer, const auto& on_tape,
                    size_t out = 12) {
  Scramble(parameters);
  const Matrix<float> x = Noise(8, 12, 1), dy = Noise(8, out, 2);
  Matrix<float> y = dy, dx = x;
  Context ctx;
  Workspace workspace;
  const Pass pass = {ctx, workspace, kRowSegments, kRowPositions, Random(3).Fork(uint64_t{0})};
  layer.ApplyVJP(pass, layer.Apply(pass, x, y), dy, Overwrite(dx));
  const Outcome expected = GradientsOf(parameters);

  parameters.ClearGradients();
  Tape tape(ctx);
  tape.Clear(Random(3));
  const Value<8, 12> input = tape.Variable(x);
  const Value<> result = on_tape(input, Sequences{kRowSegments});
  tape.Backward(result, dy);
  EXPECT_TRUE(Near(result.view(), y));
  EXPECT_TRUE(Near(tape.GradientOf(input), dx));
  EXPECT_TRUE(Agree(GradientsOf(parameters), expected, kOpTolerance));

  // Any one trained parameter is a reason to record the layer.
  for (Parameter& trained : parameters) {
    parameters.Freeze("*");
    tape.Clear();
    EXPECT_FALSE(on_tape(tape.Constant(x), Sequences{}).needs_gradient());
    trained.Unfreeze();
    EXPECT_TRUE(on_tape(tape.Constant(x), Sequences{}).needs_gradient()) << trained.name();
  }
}

template <class Layer, class Options>
void ExpectStaticLayer(const Options& options, size_t out = 12) {
  Parameters parameters;
  const Layer layer(parameters, "layer", options);
  const auto call = [&](const auto& x, const Sequences& sequences) {
    if constexpr (requires { layer(x, sequences); }) {
      return layer(x, sequences);
    } else {
      return layer(x);
    }
  };
  ExpectAsByHand(parameters, layer, call, out);
}

TEST(LayersOnTape, EachLayerIsWhatItIsByHand) {
  ExpectStaticLayer<StaticLinear<12, 5>>(LinearOptions{.bias = true}, 5);
  ExpectStaticLayer<StaticLinear<12, 5>>(LinearOptions{.dropout = 0.3f}, 5);
  ExpectStaticLayer<StaticLinear<12, 5>>(LinearOptions{.lora = {2}}, 5);
  for (const NormKind kind : {NormKind::kRMS, NormKind::kRMSUnitOffset, NormKind::kLayer})
    ExpectStaticLayer<StaticNorm<12>>(NormOptions{kind, 0.1f});
  ExpectStaticLayer<StaticMlp<12>>(
      MlpOptions{.intermediate = 9, .activation = Activation::kRelu, .bias = true});
  ExpectStaticLayer<StaticRecurrentBlock<12>>(RecurrentBlockOptions{.width = 6, .blocks = 2});
  ExpectStaticLayer<StaticGatedDeltaNet<12>>(
      GatedDeltaNetOptions{.heads = 2, .key_size = 3, .value_size = 5});
  ExpectStaticLayer<StaticShortConvolution<12>>(ShortConvolutionOptions{.bias = true});
  ExpectStaticLayer<StaticSelfAttention<12>>(SelfAttentionOptions{.heads = 2,
                                                                  .head_size = 4,
                                                                  .rope = RopeOptions{},
                                                                  .qk_norms = NormOptions{},
                                                                  .attention_dropout = 0.2f});
}

TEST(LayersOnTape, ALayerWithoutStaticExtentsTakesApply) {
  Parameters parameters;
  const Linear layer(parameters, "layer", {.in = 12, .out = 5});
  ExpectAsByHand(
      parameters, layer,
      [&](const auto& x, const Sequences& sequences) { return Apply(layer, x, sequences); }, 5);
}

// x serves as both inputs of each layer.
TEST(LayersOnTape, LayersOfTwoInputsMatchFiniteDifferences) {
  Parameters parameters;
  const StaticParameter<8, 12> input(parameters, "x", {});
  const StaticCrossAttention<12> cross(parameters, "cross",
                                       {.heads = 3, .attention_dropout = 0.2f});
  const StaticAdditiveAttention<12, 12> pool(parameters, "pool", {.attention_size = 5});
  Scramble(parameters);
  Context ctx;
  Tape tape(ctx);
  const auto forward = [&] {
    tape.Clear(Random(1));
    const Value<8, 12> x = 3 * tape.Use(input);
    const Value<8, 12> mixed =
        cross(x, x, {.segments = kRowSegments, .memory_segments = kRowSegments});
    return Sum(Tanh(pool(mixed, SliceRows<2>(x, 3), {kRowSegments})));
  };
  tape.Backward(forward());
  const auto report = testing::CheckByDifferences(forward, parameters, {.tolerance = 2e-3});
  EXPECT_TRUE(report.ok()) << report;
}

TEST(ModelOnTape, HasTheModelsOwnLossAndGradient) {
  Context ctx;
  Tape tape(ctx);
  const Batch batch = BatchOf();
  ForEachFamily([&](const Config& config) {
    for (const size_t rank : {0u, 2u}) {
      Model<> model = Scrambled(
          config, {.lora = {.rank = rank, .targets = std::vector<std::string>(rank / 2, "*")}});
      const Outcome expected = Differentiate(ctx, model, batch);
      for (const bool whole_logits : {false, true}) {
        model.parameters().ClearGradients();
        tape.Clear();
        const Value<> hidden = HiddenStates(tape, model, batch);
        const Loss loss =
            tape.Backward(whole_logits ? CrossEntropy(HeadLogits(model, hidden), batch.targets())
                                       : HeadLoss(model, hidden, batch.targets()));
        Outcome outcome = GradientsOf(model.parameters());
        outcome["loss"] = Values(1, 1, {loss.sum});
        EXPECT_TRUE(Agree(outcome, expected, kOpTolerance));
        EXPECT_EQ(loss.tokens, model.Evaluate(ctx, batch).tokens);
      }
    }
  });
}

TEST(ModelOnTape, AFrozenModelPassesOnTheGradientOfItsEmbeddings) {
  static constexpr Config kTiny = {
      .vocabulary = 37, .hidden = 8, .intermediate = 9, .layers = 1, .heads = 2, .head_size = 4};
  Model<kTiny> model;
  Scramble(model.parameters());
  model.parameters().Freeze("*");
  Parameters prompt;
  const StaticParameter<9, 8> embeddings(prompt, "embeddings", {.deviation = 1});
  prompt.Initialize(0);
  const Batch batch = BatchOf({5, 4});
  Context ctx;
  Tape tape(ctx);
  const auto forward = [&] {
    tape.Clear();
    const Value<9, 8> own = HiddenStates(model, batch, tape.Use(embeddings));
    const Value<kDynamic, 8> looked_up = HiddenStates(tape, model, batch);
    EXPECT_FALSE(looked_up.needs_gradient());
    const auto sums =
        SegmentSum(batch.segments(), TokenLosses(model, own + looked_up, batch.targets()));
    return Sum(LogSigmoid(SliceRows<1>(sums, 1) - SliceRows<1>(sums, 0)));
  };
  tape.Backward(forward());
  const auto report = testing::CheckByDifferences(forward, prompt);
  EXPECT_TRUE(report.ok()) << report;
}

}  // namespace
}  // namespace contraflow::test
