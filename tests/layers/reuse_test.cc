// A layer holds nothing of a pass, so it can be used twice in one, and in two at once.

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/layers/layers.h"
#include "contraflow/testing.h"
#include "contraflow/testing/twins/model.h"
#include "tests/layers/formulas.h"
#include "tests/layers/scramble.h"
#include "tests/support/contexts.h"

namespace contraflow::test {
namespace {

// A layer of a user's own, from public tools alone: y = tanh(x W' + bias) * x.
class SelfGate {
 public:
  struct Saved {
    SavedCall call;
    AnyConstView x;
    Linear::Saved linear;
    AnyView before, gate;
  };

  SelfGate(Parameters& parameters, const std::string& name, size_t width)
      : linear_(parameters, name, {.in = width, .out = width, .bias = true}) {}

  Saved Apply(const Pass& pass, AnyConstView x, AnyView y) const {
    const Frame frame(pass, x.rows());
    const AnyView before = frame.Keep(x.cols()), gate = frame.Keep(x.cols());
    const Linear::Saved linear = linear_.Apply(pass, x, before);
    Tanh(pass.ctx, before, gate);
    Multiply(pass.ctx, gate, x, y);
    return {{identity(), pass, x, y}, x, linear, before, gate};
  }

  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx) const {
    s.call.Check(identity(), pass, dy, dx);
    const Frame frame(pass, dy.rows());
    const AnyView d = frame.Borrow(dy.cols());
    MultiplyVJP(pass.ctx, s.gate, s.x, dy, Overwrite(d), dx);
    TanhVJP(pass.ctx, s.before, d, Overwrite(d));
    linear_.ApplyVJP(pass, s.linear, d, dx.wanted() ? Accumulate(dx.view) : kSkip);
  }

 private:
  LayerIdentity identity() const { return {.name = "SelfGate", .key = linear_.identity().key}; }

  Linear linear_;
};

using Formula = std::function<Exact(const Named&, const Exact&)>;

// Two passes of other sizes each apply the layer to its own result. The first ends first.
template <class Layer, class... Options>
void ExpectRightWhenReused(const Formula& formula, const Options&... options) {
  Parameters parameters;
  const Layer layer(parameters, "layer", options...);
  Scramble(parameters);
  const Matrix<float> x[] = {Noise(5, 8, 1), Noise(9, 8, 2)};
  const Matrix<float> dy[] = {Noise(5, 8, 3), Noise(9, 8, 4)};
  const auto loss = [&](const Named& all) {
    return testing::Project(formula(all, formula(all, all.at("x0"))), dy[0]) +
           testing::Project(formula(all, formula(all, all.at("x1"))), dy[1]);
  };
  ForEachTarget([&](Context& ctx) {
    Workspace workspace;
    const Pass pass = {ctx, workspace};
    Matrix<float> middle[] = {x[0], x[1]}, y[] = {x[0], x[1]}, dx[] = {x[0], x[1]};
    std::vector<typename Layer::Saved> inner, outer;
    for (const size_t i : {0U, 1U}) inner.push_back(layer.Apply(pass, x[i], middle[i]));
    for (const size_t i : {0U, 1U}) outer.push_back(layer.Apply(pass, middle[i], y[i]));
    parameters.ClearGradients();
    for (const size_t i : {0U, 1U}) {
      Matrix<float> dmiddle = x[i];
      layer.ApplyVJP(pass, outer[i], dy[i], Overwrite(dmiddle));
      layer.ApplyVJP(pass, inner[i], dmiddle, Overwrite(dx[i]));
    }
    ExpectGradientsOf(loss, parameters, {{"x0", x[0], dx[0]}, {"x1", x[1], dx[1]}});
  });
}

TEST(ReusedLayer, Linear) {
  const auto formula = [](const Named& all, const Exact& x) {
    const Exact u = twin::MatMul(all.at("layer.lora_A.weight"), x);
    return twin::Add(Affine(all, "layer", x), twin::MatMul(all.at("layer.lora_B.weight"), u));
  };
  ExpectRightWhenReused<Linear>(
      formula, LinearOptions{.in = 8, .out = 8, .bias = true, .lora = {.rank = 2}});
}

TEST(ReusedLayer, Norm) {
  const auto formula = [](const Named& all, const Exact& x) {
    return twin::LayerNorm(all.at("layer.weight"), all.at("layer.bias"), x, {.epsilon = 0.1f});
  };
  ExpectRightWhenReused<Norm>(formula, size_t{8}, NormOptions{NormKind::kLayer, 0.1f});
}

TEST(ReusedLayer, Mlp) {
  const auto formula = [](const Named& all, const Exact& x) {
    return Affine(
        all, "layer.down_proj",
        twin::GatedGelu(Affine(all, "layer.gate_proj", x), Affine(all, "layer.up_proj", x)));
  };
  ExpectRightWhenReused<Mlp>(formula, MlpOptions{.hidden = 8, .intermediate = 11, .bias = true});
}

TEST(ReusedLayer, SelfAttention) {
  const auto formula = [](const Named& all, const Exact& x) {
    const Exact qkv = Affine(all, "layer.qkv_proj", x);
    return Affine(
        all, "layer.o_proj",
        twin::Attention(qkv.Columns(0, 8), qkv.Columns(8, 8), qkv.Columns(16, 8), {.heads = 2}));
  };
  ExpectRightWhenReused<SelfAttention>(formula, GptAttentionOptions(8, 2, 1, 0));
}

TEST(ReusedLayer, RecurrentBlock) {
  const auto formula = [](const Named& all, const Exact& x) {
    const Exact convolved = twin::CausalConvolution(
        all.at("layer.conv.weight"), all.at("layer.conv.bias"), Affine(all, "layer.linear_x", x));
    const Exact h =
        twin::RgLru(all.at("layer.decay"), convolved, Affine(all, "layer.input_gate", convolved),
                    Affine(all, "layer.recurrent_gate", convolved));
    return Affine(all, "layer.linear_out", twin::GatedGelu(Affine(all, "layer.linear_y", x), h));
  };
  ExpectRightWhenReused<RecurrentBlock>(
      formula, RecurrentBlockOptions{.hidden = 8, .width = 6, .blocks = 1});
}

TEST(ReusedLayer, OfAUsersOwn) {
  const auto formula = [](const Named& all, const Exact& x) {
    return twin::Multiply(twin::Tanh(Affine(all, "layer", x)), x);
  };
  ExpectRightWhenReused<SelfGate>(formula, size_t{8});
}

// As a decoder does it: the first step's context is the second's state.
TEST(ReusedLayer, AdditiveAttention) {
  Parameters parameters;
  const AdditiveAttention layer(parameters, "attn", {8, 8, 5, true, true});
  Scramble(parameters);
  const Matrix<float> x = Noise(7, 8, 1), state = Noise(1, 8, 2), dy = Noise(1, 8, 3);
  const auto loss = [&](const Named& all) {
    const Segment whole[] = {{0, 7}};
    Exact context = all.at("state");
    for (int step = 0; step < 2; ++step) {
      context = twin::AdditivePooling(whole, all.at("attn.score.weight"),
                                      Affine(all, "attn.input_proj", all.at("x")),
                                      Affine(all, "attn.state_proj", context), all.at("x"))
                    .context;
    }
    return testing::Project(context, dy);
  };
  ForEachTarget([&](Context& ctx) {
    Workspace workspace;
    const Pass pass = {ctx, workspace};
    Matrix<float> middle = state, y = state, dmiddle = state, dstate = state, dx = x;
    const AdditiveAttention::Saved first = layer.Apply(pass, x, state, middle);
    const AdditiveAttention::Saved second = layer.Apply(pass, x, middle, y);
    parameters.ClearGradients();
    layer.ApplyVJP(pass, second, dy, Overwrite(dx), Overwrite(dmiddle));
    layer.ApplyVJP(pass, first, dmiddle, Accumulate(dx), Overwrite(dstate));
    ExpectGradientsOf(loss, parameters, {{"x", x, dx}, {"state", state, dstate}});
  });
}

TEST(SavedActivations, ServeOnlyTheirOwnLayerAndWorkspace) {
  Parameters parameters;
  const MlpOptions options = {.hidden = 8, .intermediate = 5};
  const Mlp mlp(parameters, "mlp", options), other(parameters, "other", options);
  Context ctx;
  Workspace workspace, elsewhere;
  const Pass pass = {ctx, workspace};
  Matrix<float> x(4, 8), y(4, 8);
  const Mlp::Saved saved = mlp.Apply(pass, x, y);
  EXPECT_TRUE(Refuses([&] { other.ApplyVJP(pass, saved, y, kSkip); }, "another layer"));
  EXPECT_TRUE(Refuses([&] { mlp.ApplyVJP({ctx, elsewhere}, saved, y, kSkip); }, "same workspace"));
  EXPECT_TRUE(Refuses([&] { mlp.ApplyVJP(pass, {}, y, kSkip); }, "of its own"));
  EXPECT_TRUE(GradientsOf(parameters).empty());
  mlp.ApplyVJP(pass, Mlp::Saved(saved), y, kSkip);
  EXPECT_TRUE(Refuses([&] { mlp.ApplyVJP(pass, saved, y, kSkip); }, "used this one up"));
}

TEST(SavedActivations, GoWithTheMemoryOfAWorkspaceAndNotWithItsAddress) {
  Parameters parameters;
  const Mlp mlp(parameters, "mlp", {.hidden = 8, .intermediate = 5});
  Context ctx;
  Workspace workspace;
  Matrix<float> x(4, 8), y(4, 8);
  const Mlp::Saved saved = mlp.Apply({ctx, workspace}, x, y);
  Workspace moved = std::exchange(workspace, Workspace());
  EXPECT_TRUE(Refuses([&] { mlp.ApplyVJP({ctx, workspace}, saved, y, kSkip); }, "same workspace"));
  mlp.ApplyVJP({ctx, moved}, saved, y, kSkip);
  EXPECT_EQ(GradientsOf(parameters).size(), parameters.size());
}

template <class F>
concept LendsMemory = requires {
  std::declval<F>().Borrow(1);
};
static_assert(LendsMemory<const Frame&> && !LendsMemory<Frame>, "a temporary frame ends at once");

TEST(SavedActivations, OfAProjectionHoldBothOfItsMasks) {
  Parameters parameters;
  const Linear layer(parameters, "layer",
                     {.in = 4, .out = 4, .dropout = 0.5f, .lora = {.rank = 2, .dropout = 0.25f}});
  Context ctx;
  Workspace workspace;
  Matrix<float> y(3, 4);
  const Projection saved =
      layer.Into({.ctx = ctx, .workspace = workspace, .dropout = Random(1)}, y);
  const ProjectionVJP back = layer.From({ctx, workspace}, saved, y);
  EXPECT_EQ(back.dropout.rate, 0.5f);
  EXPECT_EQ(back.adapter.dropout.rate, 0.25f);
}

TEST(SavedActivations, OfAnMlpSufficeForADownProjectionThatWasFrozen) {
  Parameters parameters;
  const Mlp mlp(parameters, "mlp", {.hidden = 8, .intermediate = 5});
  Scramble(parameters);
  Context ctx;
  Workspace workspace;
  const Pass pass = {ctx, workspace};
  Matrix<float> x = Noise(4, 8, 1), y = x;
  mlp.ApplyVJP(pass, mlp.Apply(pass, x, y), x, kSkip);
  const Values expected = GradientsOf(parameters).at("mlp.down_proj.weight");
  parameters.Freeze("down_proj");
  const Mlp::Saved saved = mlp.Apply(pass, x, y);
  parameters.Unfreeze("down_proj");
  mlp.ApplyVJP(pass, saved, x, kSkip);
  EXPECT_TRUE(SameBits(GradientsOf(parameters).at("mlp.down_proj.weight"), expected));
}

}  // namespace
}  // namespace contraflow::test
