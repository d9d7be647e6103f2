// Parameters and layers. The numbers are those that the release gives.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/contraflow.h"
#include "contraflow/testing.h"
#include "tests/released/support.h"

namespace released::layers {
namespace {

class Layers : public WithContext {
 protected:
  Layers() {
    cf::testing::FillNormal(x, cf::Random(1));
    cf::testing::FillNormal(dy, cf::Random(2));
  }

  // The digest of y, dx and the parameters' gradients.
  double Results() const {
    double sum = Digest(y) + 2 * Digest(dx);
    for (const cf::Parameter& parameter : parameters) {
      const std::span<const float> gradient = parameter.gradient();
      if (!gradient.empty())
        sum += Digest(cf::View<const float, cf::kDynamic>(gradient.data(), gradient.size()));
    }
    return sum;
  }

  // In order, and without the layer's own name.
  std::string Names() const {
    std::string names;
    for (const cf::Parameter& parameter : parameters)
      names += (names.empty() ? "" : " ") + parameter.name().substr(2);
    return names;
  }

  template <class Layer>
  double RunWithResidual(Layer& layer) {
    parameters.Initialize(3);
    EXPECT_TRUE(layer.needs_input());
    layer.Forward(pass, x, y);
    const double plain = Digest(y);
    workspace.Clear();
    layer.Forward(pass, x, y, /*residual=*/x);
    EXPECT_PRED2(Close, Digest(y), plain + Digest(x));
    layer.Backward(pass, dy, cf::Overwrite(dx));
    EXPECT_THROW(layer.Backward(pass, dy, cf::Overwrite(dx)), cf::Error);
    return Results();
  }

  cf::Parameters parameters;
  cf::Workspace workspace;
  const std::vector<cf::Segment> segments = {{0, 4}, {4, 2}};
  const std::vector<int32_t> positions = {0, 1, 2, 3, 0, 1};
  const cf::Pass pass = {ctx, workspace, segments, positions, cf::Random(4), cf::ElementType::kF32};
  cf::Tensor<float, 6, 4> x, y, dx, dy;
};

TEST_F(Layers, Pass) {
  const cf::Pass plain = {ctx, workspace};
  EXPECT_TRUE(&plain.ctx == &ctx && &plain.workspace == &workspace && plain.segments.empty() &&
              plain.positions.empty() && !plain.dropout &&
              plain.activations == cf::ElementType::kF32);
  cf::Pass named = {.ctx = ctx,
                    .workspace = workspace,
                    .segments = std::span(segments),
                    .positions = std::span(positions),
                    .dropout = cf::Random(4),
                    .activations = cf::ElementType::kBF16};
  named.segments = pass.segments.first(1);
  const std::span<const cf::Segment> first = named.segments;
  EXPECT_TRUE(first.size() == 1 && first[0].length == 4 && named.positions[3] == 3);
}

TEST_F(Layers, Parameter) {
  cf::Parameter& w = parameters.Add({"head.weight", 4, 4, {1, 2, 3}, 4, 5});
  EXPECT_TRUE(w.name() == "head.weight" && w.rows() == 4 && w.cols() == 4 && w.size() == 16);
  EXPECT_TRUE(w.learning_rate_multiplier() == 4 && w.decay_multiplier() == 5);
  w.set_learning_rate_multiplier(6);
  w.set_decay_multiplier(7);
  EXPECT_TRUE(w.learning_rate_multiplier() == 6 && w.decay_multiplier() == 7);
  w.Initialize(1);
  EXPECT_PRED2(Close, Digest(std::as_const(w).value()), 5.88255);

  EXPECT_TRUE(!w.has_gradient() && w.gradient().empty());
  cf::MatMulVJP(ctx, w.value(), x, dy, w.NextGradient(), cf::kSkip);
  ASSERT_TRUE(w.has_gradient());
  const std::span<float> gradient = w.gradient();
  const float once = gradient[0];
  const cf::AnyGradient next = w.NextGradient();
  cf::MatMulVJP(ctx, w.value(), x, dy, next, cf::kSkip);
  EXPECT_PRED2(Close, w.gradient()[0], 2 * once);
  w.ClearGradient();
  EXPECT_FALSE(w.has_gradient());

  w.Freeze(cf::ElementType::kBF16);
  w.Freeze();
  EXPECT_TRUE(w.frozen() && w.value().type() == cf::ElementType::kBF16 &&
              !w.NextGradient().wanted());
  w.Unfreeze();
  EXPECT_TRUE(!w.frozen() && w.value().type() == cf::ElementType::kF32);
  EXPECT_EQ(cf::Parameter(cf::ParameterSpec{"alone", 2, 3}).size(), 6U);
}

TEST_F(Layers, Parameters) {
  parameters.DeferAllocation();
  cf::Parameter& a = parameters.Add({.name = "layers.1.up_proj.bias", .cols = 4});
  cf::Parameter& b =
      parameters.Add({.name = "layers.10.norm", .cols = 4, .initializer = {.mean = 1}});
  EXPECT_FALSE(parameters.allocated());
  parameters.Allocate();
  parameters.Initialize(0);
  parameters.ReserveGradients();
  EXPECT_TRUE(parameters.allocated() && b.value().Get(0, 3) == 1);
  const cf::Parameters& list = parameters;
  EXPECT_TRUE(list.size() == 2 && parameters.end() - parameters.begin() == 2 && &list[1] == &b &&
              &parameters[0] == &a);
  EXPECT_TRUE(parameters.Find(a.name()) == &a && list.Find("none") == nullptr &&
              &parameters.at(b.name()) == &b && &list.at(a.name()) == &a);
  EXPECT_THROW(list.at("none"), cf::Error);

  EXPECT_TRUE(cf::NameMatches("*_proj.bias", a.name()) && !cf::NameMatches("layers.1", b.name()));
  parameters.Freeze("*");
  parameters.Unfreeze("layers.1");
  EXPECT_TRUE(!a.frozen() && b.frozen());
  cf::CopyVJP(ctx, dy[0], a.NextGradient());
  parameters.ClearGradients();
  EXPECT_FALSE(a.has_gradient());
}

TEST_F(Layers, Linear) {
  const cf::LoraOptions lora = {2, 6, 0.25f, {"l"}};
  EXPECT_EQ(lora.scale(), 3);
  cf::Linear layer(parameters, "l", {4, 4, true, 0.5f, 0.25f, lora});
  EXPECT_TRUE(layer.in() == 4 && layer.out() == 4);
  EXPECT_EQ(Names(), "weight bias lora_A.weight lora_B.weight");
  EXPECT_PRED2(Close, RunWithResidual(layer), 3.65942);
}

TEST_F(Layers, Norm) {
  cf::Norm rms(parameters, "r", 4), layer(parameters, "l", 4, {cf::NormKind::kLayer, 0.1f});
  parameters.Initialize(3);
  EXPECT_TRUE(rms.trained());
  EXPECT_EQ(Names(), "weight weight bias");
  for (cf::Norm* norm : {&rms, &layer}) {
    norm->Forward(pass, x, y);
    norm->Backward(pass, dy, cf::Accumulate(dx));
  }
  EXPECT_PRED2(Close, Results(), 6.84688);
}

TEST_F(Layers, Mlp) {
  cf::Mlp layer(parameters, "l", {4, 6, cf::Activation::kSilu, true, false, 0.25f, 0.5f, 0.3f});
  EXPECT_EQ(Names(), "gate_proj.weight up_proj.weight down_proj.weight");
  EXPECT_PRED2(Close, RunWithResidual(layer), -0.0945083);
}

TEST_F(Layers, SelfAttention) {
  cf::SelfAttention layer(parameters, "l",
                          {.hidden = 4,
                           .heads = 2,
                           .head_size = 4,
                           .window = 3,
                           .rope = cf::RopeOptions(),
                           .qk_norms = cf::NormOptions(),
                           .deviation = 0.5f,
                           .output_deviation = 0.3f});
  EXPECT_EQ(Names(),
            "q_proj.weight k_proj.weight v_proj.weight o_proj.weight q_norm.weight k_norm.weight");
  EXPECT_PRED2(Close, RunWithResidual(layer), 1.51709);
}

TEST_F(Layers, GptAttention) {
  EXPECT_EQ(cf::GptAttentionOptions(4, 2, 8).attention_dropout, 0);
  EXPECT_FLOAT_EQ(cf::GptAttentionOptions(4, 2, 8).output_deviation, 0.005f);
  cf::SelfAttention layer(parameters, "l", cf::GptAttentionOptions(4, 2, 1, /*dropout=*/0.25f));
  EXPECT_EQ(Names(), "qkv_proj.weight qkv_proj.bias o_proj.weight o_proj.bias");
  EXPECT_PRED2(Close, RunWithResidual(layer), 0.632705);
}

TEST_F(Layers, RecurrentBlock) {
  cf::RecurrentBlock layer(
      parameters, "l",
      {.hidden = 4, .width = 6, .blocks = 2, .deviation = 0.5f, .output_deviation = 0.3f});
  EXPECT_EQ(Names(),
            "linear_x.weight linear_x.bias linear_y.weight linear_y.bias linear_out.weight "
            "linear_out.bias conv.weight conv.bias input_gate.weight input_gate.bias "
            "recurrent_gate.weight recurrent_gate.bias decay");
  EXPECT_PRED2(Close, RunWithResidual(layer), 0.463097);
}

TEST_F(Layers, AdditiveAttention) {
  cf::AdditiveAttention layer(parameters, "l", {4, 4, 3, true, false});
  parameters.Initialize(3);
  EXPECT_EQ(Names(), "input_proj.weight input_proj.bias state_proj.weight score.weight");
  const auto state = dy.view().Rows(4, 2), context = y.view().Rows(0, 2),
             dcontext = dy.view().Rows(0, 2);
  cf::Tensor<float, 2, 4> dstate;
  const std::span<const float> weights = layer.Forward(pass, x, state, context);
  EXPECT_PRED2(Close, weights[4] + weights[5], 1);
  layer.Backward(pass, dcontext, cf::Overwrite(dx), cf::Overwrite(dstate));
  layer.Forward(pass, x, state, context);
  const float dweights[] = {1, 2, 3, 4, 5, 6};
  layer.Backward(pass, dcontext, cf::Accumulate(dx), cf::kSkip, dweights);
  EXPECT_PRED2(Close, Results() + Digest(dstate), 0.548845);
}

}  // namespace
}  // namespace released::layers
