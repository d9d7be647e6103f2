// The layers as a user calls them. tests/model covers the options that a whole model reaches.

#include "contraflow/layers/layers.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "contraflow/testing.h"
#include "contraflow/testing/twins/model.h"
#include "tests/layers/formulas.h"
#include "tests/layers/scramble.h"
#include "tests/support/contexts.h"

namespace contraflow::test {
namespace {

// Three sequences in 18 rows, with padding that must never be read.
constexpr Segment kPadded[] = {{0, 5}, {6, 1}, {9, 7}};

Matrix<float> PaddedWith(float padding, Matrix<float> x) {
  for (const size_t row : {5u, 7u, 8u, 16u, 17u}) std::fill_n(&x(row, 0), x.cols(), padding);
  return x;
}

TEST(GptAttention, MatchesItsFormulaWithDropoutAndPadding) {
  Parameters parameters;
  SelfAttention layer(parameters, "attn", GptAttentionOptions(21, 3, 2, 0.2f));
  Scramble(parameters);
  const Random dropout(5);
  const auto mask = [&](const char* site) {
    return DropoutMask{0.2f, dropout.Fork(Random().Fork(site).Bits(0))};
  };
  const Matrix<float> x = Noise(18, 21, 1), dy = Noise(18, 21, 2);
  const auto loss = [&](const Named& all) {
    const auto qkv = Affine(all, "attn.qkv_proj", all.at("x"));
    const auto mixed = twin::Attention(qkv.Columns(0, 21), qkv.Columns(21, 21), qkv.Columns(42, 21),
                                       {.heads = 3, .dropout = mask("attn"), .segments = kPadded});
    return testing::Project(twin::Dropout(mask("attn.o_proj"), Affine(all, "attn.o_proj", mixed)),
                            PaddedWith(0, dy));
  };
  ForEachTarget([&](Context& ctx) {
    Workspace workspace;
    const Pass pass = {.ctx = ctx, .workspace = workspace, .segments = kPadded, .dropout = dropout};
    Matrix<float> spoiled = PaddedWith(kNaN, x), y = spoiled, dx = spoiled;
    parameters.ClearGradients();
    layer.Forward(pass, spoiled, y);
    layer.Backward(pass, PaddedWith(kNaN, dy), Overwrite(dx));
    ExpectGradientsOf(loss, parameters, {{"x", x, dx}});
  });
}

TEST(GptAttention, StartsAndDecaysAsGpt2Does) {
  Parameters parameters;
  const SelfAttention layer(parameters, "attn", GptAttentionOptions(96, 4, 8));
  parameters.Initialize(0);
  const auto deviation = [&](const char* name) {
    const Values values = parameters.at(name).value();
    return std::sqrt(testing::Project(values, values) / static_cast<double>(values.size()));
  };
  EXPECT_EQ(parameters.size(), 4u);
  EXPECT_NEAR(deviation("attn.qkv_proj.weight"), 0.02, 5e-4);
  EXPECT_NEAR(deviation("attn.o_proj.weight"), 0.02 / 4, 2e-4);
  for (const Parameter& parameter : parameters) {
    const bool bias = NameMatches("bias", parameter.name());
    EXPECT_EQ(parameter.decay_multiplier(), bias ? 0 : 1);
    EXPECT_EQ(Largest(parameter.value()) == 0, bias);
  }
  EXPECT_TRUE(Refuses([] { GptAttentionOptions(10, 3, 1); }, "heads"));
}

TEST(SelfAttentionLayer, LooksBothWaysWithInterleavedPartialRope) {
  const RopeOptions rope = {.head_size = 7, .rotated_size = 4, .interleaved = true};
  Parameters parameters;
  SelfAttention layer(parameters, "attn",
                      {.hidden = 11,
                       .heads = 4,
                       .kv_heads = 2,
                       .head_size = 7,
                       .causal = false,
                       .rope = rope,
                       .qkv_bias = true,
                       .output_bias = true});
  Scramble(parameters);
  const std::vector<int32_t> positions = {3, 4, 9, 10, 700};
  Matrix<float> x = Noise(5, 11, 1), dy = Noise(5, 11, 2), y = x, dx = dy;
  Context ctx;
  Workspace workspace;
  const Pass pass = {.ctx = ctx, .workspace = workspace, .positions = positions};
  layer.Forward(pass, x, y, /*residual=*/x);
  layer.Backward(pass, dx, Accumulate(dx));
  const auto loss = [&](const Named& all) {
    const auto project = [&](const char* name) { return Affine(all, name, all.at("x")); };
    const auto mixed = twin::Attention(twin::Rope(positions, project("attn.q_proj"), rope),
                                       twin::Rope(positions, project("attn.k_proj"), rope),
                                       project("attn.v_proj"), {.heads = 4, .causal = false});
    return testing::Project(twin::Add(all.at("x"), Affine(all, "attn.o_proj", mixed)), dy);
  };
  ExpectGradientsOf(loss, parameters, {{"x", x, dx}});
}

TEST(AdditiveAttentionLayer, MatchesItsFormulaOverValidStepsOnly) {
  Parameters parameters;
  AdditiveAttention layer(parameters, "attn", {19, 6, 17, true, true});
  Scramble(parameters);
  const Matrix<float> x = Noise(18, 19, 1), state = Noise(3, 6, 2);
  const Matrix<float> dcontext = Noise(3, 19, 3), dweights = Noise(1, 18, 4);
  const auto formula = [&](const Named& all) {
    return twin::AdditivePooling(kPadded, all.at("attn.score.weight"),
                                 Affine(all, "attn.input_proj", all.at("x")),
                                 Affine(all, "attn.state_proj", all.at("state")), all.at("x"));
  };
  const auto loss = [&](const Named& all) {
    const auto [weights, context] = formula(all);
    return testing::Project(context, dcontext) + testing::Project(weights, dweights);
  };
  twin::Weights<double> point = twin::WeightsOf(parameters);
  point.insert({{"x", x}, {"state", state}});
  const double expected = loss(Named(point.begin(), point.end())).real();
  ForEachTarget([&](Context& ctx) {
    Workspace workspace;
    const Pass pass = {ctx, workspace, kPadded};
    Matrix<float> spoiled = PaddedWith(kNaN, x), dx = spoiled, context = dcontext, dstate = state;
    parameters.ClearGradients();
    const Values weights = detail::AsRow(layer.Forward(pass, spoiled, state, context));
    EXPECT_NEAR(testing::Project(Values(context), dcontext) + testing::Project(weights, dweights),
                expected, 1e-5);
    layer.Backward(pass, dcontext, Overwrite(dx), Overwrite(dstate), dweights);
    ExpectGradientsOf(loss, parameters, {{"x", x, dx}, {"state", state, dstate}});
  });
}

template <class Layer, class Options>
void ExpectPaddingEqualsEachSequenceAlone(const Options& options) {
  Parameters parameters;
  Layer layer(parameters, "block", options);
  Scramble(parameters);
  Context ctx;
  Workspace workspace;
  Matrix<float> x = PaddedWith(kNaN, Noise(18, 11, 1)), dy = PaddedWith(kNaN, Noise(18, 11, 2));
  Matrix<float> y(18, 11), dx = y, y_alone = y, dx_alone = y;
  for (const auto [begin, length] : kPadded) {
    layer.Forward({ctx, workspace}, x.view().Rows(begin, length),
                  y_alone.view().Rows(begin, length));
    layer.Backward({ctx, workspace}, dy.view().Rows(begin, length),
                   Overwrite(dx_alone.view().Rows(begin, length)));
  }
  const Outcome alone = GradientsOf(parameters);
  parameters.ClearGradients();
  layer.Forward({ctx, workspace, kPadded}, x, y);
  layer.Backward({ctx, workspace, kPadded}, dy, Overwrite(dx));
  EXPECT_TRUE(Near(PaddedWith(0, y), y_alone));
  EXPECT_TRUE(Near(dx, dx_alone));
  ASSERT_EQ(alone.size(), parameters.size());
  for (const auto& [name, gradient] : GradientsOf(parameters)) {
    EXPECT_TRUE(Near(gradient, alone.at(name))) << name;
  }
}

TEST(RecurrentLayers, PaddingEqualsEachSequenceAlone) {
  ExpectPaddingEqualsEachSequenceAlone<RecurrentBlock>(
      RecurrentBlockOptions{.hidden = 11, .width = 18, .blocks = 2});
  ExpectPaddingEqualsEachSequenceAlone<GatedDeltaNet>(
      GatedDeltaNetOptions{.hidden = 11, .heads = 2, .key_size = 5, .value_size = 7});
  ExpectPaddingEqualsEachSequenceAlone<ShortConvolution>(
      ShortConvolutionOptions{.hidden = 11, .bias = true});
}

// For a layer of 8 columns in and out.
template <class Layer, class... Options>
void ExpectMisuseRefused(const Options&... options) {
  Parameters parameters;
  Layer layer(parameters, "layer", options...);
  Context ctx;
  Workspace workspace;
  const Pass pass = {ctx, workspace};
  Matrix<float> x = Noise(4, 8, 1), y = x, dy = x, dx = x, short_of_a_row(3, 8), narrow(4, 7);
  const auto refuses = [&](AnyConstView upstream, AnyView destination, const char* words) {
    return Refuses([&] { layer.Backward(pass, upstream, Overwrite(destination)); }, words);
  };
  EXPECT_TRUE(refuses(dy, dx, "Forward"));
  EXPECT_TRUE(Refuses([&] { layer.Forward(pass, narrow, y); }, "[4, 7]"));
  EXPECT_TRUE(Refuses([&] { layer.Forward(pass, x, short_of_a_row); }, "[3, 8]"));
  EXPECT_TRUE(
      Refuses([&] { layer.Forward(pass, x, x), layer.Backward(pass, dy, kSkip); }, "share"));
  layer.Forward(pass, x, y);
  EXPECT_TRUE(Refuses([&] { layer.Forward(pass, narrow, y); }, "[4, 7]"));
  EXPECT_TRUE(refuses(dy, narrow, "Forward of its own"));
  layer.Forward(pass, x, y);
  workspace.Clear();
  EXPECT_TRUE(refuses(dy, dx, "cleared"));

  layer.Forward(pass, x, y);
  EXPECT_TRUE(refuses(short_of_a_row, dx, "[3, 8]"));
  EXPECT_TRUE(refuses(dy, narrow, "[4, 7]"));
  EXPECT_TRUE(refuses(dy, x, "share"));
  const std::map<std::string, Pass> others = {
      {"segments", {ctx, workspace, std::vector<Segment>{{0, 1}, {1, 3}}}},
      {"positions", {.ctx = ctx, .workspace = workspace, .positions = std::vector{0, 1, 2, 3}}},
      {"dropout", {.ctx = ctx, .workspace = workspace, .dropout = Random(1)}},
      {"precision", {.ctx = ctx, .workspace = workspace, .precision = Precision::kInt8}},
      {"activations", {.ctx = ctx, .workspace = workspace, .activations = ElementType::kBF16}}};
  for (const auto& other : others) {
    EXPECT_TRUE(Refuses([&] { layer.Backward(other.second, dy, kSkip); }, other.first));
  }
  EXPECT_TRUE(GradientsOf(parameters).empty());
  layer.Backward(pass, dy, Overwrite(dx));
  EXPECT_EQ(GradientsOf(parameters).size(), parameters.size());
  EXPECT_TRUE(refuses(dy, dx, "Forward"));
}

TEST(Layers, RefuseABackwardPassThatWouldBeWrong) {
  ExpectMisuseRefused<Linear>(LinearOptions{.in = 8, .out = 8, .bias = true, .lora = {.rank = 2}});
  ExpectMisuseRefused<Norm>(size_t{8}, NormOptions{NormKind::kLayer});
  ExpectMisuseRefused<Mlp>(MlpOptions{.hidden = 8, .intermediate = 5});
  ExpectMisuseRefused<SelfAttention>(GptAttentionOptions(8, 2, 1));
  ExpectMisuseRefused<RecurrentBlock>(RecurrentBlockOptions{.hidden = 8, .width = 6});
  ExpectMisuseRefused<GatedDeltaNet>(
      GatedDeltaNetOptions{.hidden = 8, .key_size = 3, .value_size = 2});
  ExpectMisuseRefused<ShortConvolution>(ShortConvolutionOptions{.hidden = 8});
}

TEST(Layers, RefuseAWeightWhoseInputWasNotSaved) {
  Parameters parameters;
  Mlp mlp(parameters, "mlp", {.hidden = 8, .intermediate = 5});
  Context ctx;
  Workspace workspace;
  Matrix<float> x = Noise(4, 8, 1), y = x;
  parameters.Freeze("*");
  mlp.Forward({ctx, workspace}, x, y);
  parameters.Unfreeze("up_proj");
  EXPECT_TRUE(Refuses([&] { mlp.Backward({ctx, workspace}, y, kSkip); }, "unfrozen"));
  EXPECT_TRUE(GradientsOf(parameters).empty());
}

TEST(AdditiveAttentionLayer, ARefusedBackwardPassMarksNoGradient) {
  Parameters parameters;
  AdditiveAttention layer(parameters, "attn", {8, 6, 5});
  Context ctx;
  Workspace workspace;
  const Pass pass = {ctx, workspace};
  Matrix<float> x(4, 8), state(1, 6), context(1, 8), wrong(2, 3);
  layer.Forward(pass, x, state, context);
  EXPECT_TRUE(Refuses([&] { layer.Backward(pass, wrong, kSkip, kSkip); }, "[2, 3]"));
  EXPECT_TRUE(Refuses([&] { layer.Backward(pass, context, Overwrite(wrong), kSkip); }, "dx"));
  EXPECT_TRUE(Refuses([&] { layer.Backward(pass, context, kSkip, Overwrite(wrong)); }, "dstate"));
  EXPECT_TRUE(Refuses([&] { layer.Backward(pass, context, kSkip, Overwrite(state)); }, "share"));
  EXPECT_TRUE(Refuses([&] { layer.Backward(pass, context, kSkip, kSkip, wrong); }, "dweights"));
  EXPECT_TRUE(GradientsOf(parameters).empty());
}

TEST(Layers, CompareTwoPassesByWhatTheyHold) {
  Parameters parameters;
  AdditiveAttention layer(parameters, "attn", {8, 6, 5});
  Context ctx;
  Workspace workspace;
  Matrix<float> x(4, 8), state(2, 6), context(2, 8);
  std::vector<Segment> segments = {{0, 1}, {1, 3}};
  Pass pass = {ctx, workspace, segments, {}, Random(1)};
  const auto backward = [&] { layer.Backward(pass, context, kSkip, kSkip); };
  layer.Forward(pass, x, state, context);
  segments[1].length = 2;
  EXPECT_TRUE(Refuses(backward, "segments"));
  pass.segments = std::vector<Segment>{{0, 1}, {1, 3}};
  pass.dropout = Random(2);
  EXPECT_TRUE(Refuses(backward, "dropout"));
  pass.dropout = Random(1);
  backward();
  EXPECT_EQ(GradientsOf(parameters).size(), parameters.size());
}

TEST(Layers, APassKeepsSegmentsThatWereTemporary) {
  Parameters parameters;
  SelfAttention layer(parameters, "attn", GptAttentionOptions(8, 2, 1));
  Scramble(parameters);
  Context ctx;
  Workspace workspace;
  const std::vector<size_t> lengths = {5, 3};
  const Pass pass = {ctx, workspace, PackedSegments(lengths)};
  // It would take the place of a vector that had been freed.
  const std::vector<Segment> others = {{0, 1}, {1, 7}};
  const std::vector<Segment> same = PackedSegments(lengths);
  Matrix<float> x = Noise(8, 8, 1), y = x, expected = x;
  layer.Forward(pass, x, y);
  layer.Forward({ctx, workspace, same}, x, expected);
  EXPECT_TRUE(SameBits(y, expected));
  EXPECT_EQ((pass.segments.empty() ? std::span<const Segment>() : pass.segments).size(), 2u);
}

TEST(Layers, RefuseParametersThatHaveNoMemoryYet) {
  Parameters parameters;
  parameters.DeferAllocation();
  Linear linear(parameters, "linear", {8, 8});
  Norm norm(parameters, "norm", 8);
  Context ctx;
  Workspace workspace;
  Matrix<float> x(4, 8), y(4, 8);
  EXPECT_TRUE(Refuses([&] { linear.Forward({ctx, workspace}, x, y); }, "Allocate"));
  EXPECT_TRUE(Refuses([&] { norm.Forward({ctx, workspace}, x, y); }, "Allocate"));
}

TEST(Layers, HaveOneKvHeadAndATrainedBaseWeightUnlessTold) {
  Parameters parameters;
  const SelfAttention attention(parameters, "attn", {.hidden = 16, .heads = 8, .head_size = 2});
  EXPECT_EQ(parameters.at("attn.q_proj.weight").rows(), 16u);
  EXPECT_EQ(parameters.at("attn.k_proj.weight").rows(), 2u);
  const Linear linear(parameters, "linear", {.in = 4, .out = 4, .lora = {.rank = 2}});
  EXPECT_FALSE(parameters.at("linear.weight").frozen());
  EXPECT_FALSE(parameters.at("linear.lora_A.weight").frozen());
}

}  // namespace
}  // namespace contraflow::test
