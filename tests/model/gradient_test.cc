// The model's loss and every parameter's gradient, against the twin and its complex step.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/testing.h"
#include "contraflow/testing/twins/model.h"
#include "tests/model/small_models.h"
#include "tests/support/random_blocks.h"

namespace contraflow::test {
namespace {

namespace twin = testing::twin;
using testing::Array;
using testing::Complex;
using testing::NumericalGradient;

// Of each trained parameter: some elements, and a random direction that covers all of them.
std::map<std::string, NumericalGradient> TrueGradients(const AnyModel& model, const Batch& batch,
                                                       const PassOptions& pass, size_t elements) {
  twin::Weights<Complex> weights;
  for (const auto& [name, value] : twin::WeightsOf(model.parameters())) {
    weights.emplace(name, value);
  }
  std::map<std::string, NumericalGradient> gradients;
  for (const Parameter& parameter : model.parameters()) {
    if (parameter.frozen()) continue;
    const auto loss = [&](const std::vector<Array<Complex>>& moved) {
      twin::Weights<Complex> all = weights;
      all[parameter.name()] = moved[0];
      return twin::Model(model.config(), std::move(all), batch, model.options().lora, pass).Loss();
    };
    const testing::CheckOptions options = {
        .tolerance = kModelTolerance, .max_elements = elements, .seed = gradients.size()};
    gradients.emplace(parameter.name(),
                      NumericalGradient::Measure(loss, {parameter.value()}, 0, options));
  }
  return gradients;
}

void ExpectTrueGradients(AnyModel& model, const Batch& batch = BatchOf(),
                         const PassOptions& pass = {}, size_t elements = 3) {
  const auto truth = TrueGradients(model, batch, pass, elements);
  const double loss = twin::Model(model.config(), twin::WeightsOf(model.parameters()), batch,
                                  model.options().lora, pass)
                          .Loss();
  double largest_error = 0;
  ForEachTarget([&](Context& ctx) {
    const Outcome outcome = Differentiate(ctx, model, batch, pass);
    EXPECT_NEAR(outcome.at("loss")[0], loss, 1e-5 * loss);
    EXPECT_NEAR(model.Evaluate(ctx, batch, pass).sum, loss, 1e-5 * loss);
    ASSERT_EQ(outcome.size(), truth.size() + 1);
    for (const auto& [name, gradient] : truth) {
      const testing::TensorReport report = gradient.Judge(name, outcome.at(name));
      EXPECT_TRUE(report.ok) << report.ToString();
      largest_error = std::max(largest_error, report.error);
    }
  });
  static int checks = 0;
  ::testing::Test::RecordProperty(detail::Concat("error", ++checks), detail::Concat(largest_error));
}

TEST(ModelGradient, EveryParameterOfEveryFamily) {
  ForEachFamilyAndTheEncoder([](const Config& config) {
    Model<> model = Scrambled(config);
    ExpectTrueGradients(model, BatchOf(), {}, 6);
  });
}

// The twin gets the constant itself, so a member that the model loses would show.
TEST(ModelGradient, OfAStaticConfig) {
  static constexpr Config kConfig = {
      .vocabulary = 37,
      .hidden = 10,
      .intermediate = 7,
      .layers = 2,
      .heads = 2,
      .head_size = 4,
      .final_softcap = 3,
      .mixers = RepeatMixers({Mixer::kGlobalAttention, Mixer::kLocalAttention}),
      .window = 3,
      .rope = {.base = 50}};
  static_assert(Model<kConfig>::HiddenStates::kCols == 10);
  Model<kConfig> model;
  Scramble(model.parameters());
  ExpectTrueGradients(model);

  Context ctx;
  const Batch batch = BatchOf();
  const double loss =
      twin::Model(kConfig, twin::WeightsOf(model.parameters()), batch, {}, {}).Loss();
  Tensor<float, kDynamic, Model<kConfig>::kVocabulary> logits(batch.size());
  model.Logits(ctx, model.Forward(ctx, batch), logits);
  EXPECT_NEAR(CrossEntropy(ctx, logits, batch.targets()).sum, loss, 1e-5 * loss);
}

TEST(ModelGradient, AdaptersOnEveryProjection) {
  ForEachFamilyAndTheEncoder([](const Config& config) {
    Model<> model = Scrambled(config, {.lora = {.rank = 3, .alpha = 5}});
    ExpectTrueGradients(model);
  });
}

TEST(ModelGradient, AdaptersOnChosenLayersBesideTrainedWeights) {
  for (const char* family : {"recurrent_gemma", "llama"}) {
    const Config config = Small(family);
    const char* mixer = config.recurrent_width != 0 ? "linear_*" : "k_proj";
    Model<> model =
        Scrambled(config, {.lora = {.rank = 2, .targets = {"lm_head", "up_proj", mixer}}});
    ExpectTrueGradients(model);
    model.parameters().Unfreeze("*");
    ExpectTrueGradients(model);
  }
}

TEST(ModelGradient, WithDropout) {
  ForEachFamilyAndTheEncoder([](const Config& config) {
    Model<> model = Scrambled(WithDropout(config), {.lora = {.rank = 3, .dropout = 0.25f}});
    model.parameters().Unfreeze("*");
    ExpectTrueGradients(model, BatchOf(), {.dropout = Random(7)}, 0);
  });
}

TEST(ModelGradient, WithTokenWeightsAndSoftTargets) {
  const Batch batch = BatchOf();
  Model<> model = Scrambled(Small("gemma2"));
  Tensor<float, kDynamic> weights(batch.size());
  testing::FillNormal(weights, Random(1), 0.3f, 1);
  ExpectTrueGradients(model, batch, {.token_weights = weights});

  Context ctx;
  Matrix<float> soft(batch.size(), model.config().vocabulary);
  testing::FillNormal(soft, Random(2));
  Softmax(ctx, soft, soft);
  ExpectTrueGradients(model, batch, {.token_weights = weights, .soft_targets = soft});
}

// Options that no family combines, and the activations that none has.
TEST(ModelGradient, OfOtherArchitectures) {
  Config config = Small("gpt2");
  config.activation = Activation::kGeluErf;
  config.kv_heads = 1;
  config.learned_positions = config.tied_head = false;
  config.rotated_size = 4;
  config.post_norms = true;
  Config shallow = Small("gemma");
  shallow.layers = 0;
  for (const Config& other : {config, shallow}) {
    Model<> model = Scrambled(other);
    ExpectTrueGradients(model);
  }
}

TEST(ModelGradient, OfLongSequencesPastATileAndAWindow) {
  for (const char* family : {"gemma2", "recurrent_gemma", "qwen3_5"}) {
    Config config = Small(family);
    config.window = 33;
    Model<> model = Scrambled(config);
    ExpectTrueGradients(model, BatchOf({171, 3}), {}, 0);
  }
}

TEST(ModelGradient, FromOwnEmbeddingsAndOwnLoss) {
  Context ctx;
  ForEachFamilyAndTheEncoder([&](const Config& config) {
    const Batch batch = BatchOf();
    Model<> model = Scrambled(config);
    Matrix<float> x(batch.size(), config.hidden), dx = x, dy = x;
    testing::FillNormal(x, Random(1));
    testing::FillNormal(dy, Random(2));
    const Values hidden = model.Forward(ctx, batch, x);
    model.Backward(ctx, dy, Overwrite(dx));
    EXPECT_FALSE(model.parameters().at("embed_tokens.weight").has_gradient());

    const twin::Weights<double> weights = twin::WeightsOf(model.parameters());
    const std::string name = "layers.0.mlp.down_proj.weight";
    const auto forward = [&]<class T>(const Array<T>& embeddings, const Array<T>& weight) {
      twin::Weights<T> all(weights.begin(), weights.end());
      all[name] = weight;
      return twin::Model(config, std::move(all), batch).HiddenStates(embeddings);
    };
    EXPECT_TRUE(Near(hidden, forward(Values(x), weights.at(name))));
    const testing::GradientReport report = testing::CheckVJP(
        forward, {{"x", x, dx}, {name, weights.at(name), GradientsOf(model.parameters()).at(name)}},
        dy, {.tolerance = kModelTolerance, .max_elements = 8});
    EXPECT_TRUE(report.ok()) << report;
  });
}

double Length(const Values& values) { return std::sqrt(testing::Project(values, values)); }

// The f32 gradients stand in for exact ones: the tests above hold them within 1e-4.
TEST(ModelGradient, InBf16WithEitherMethod) {
  double largest_error = 0;
  Context exact;
  ForEachFamilyAndTheEncoder([&](const Config& config) {
    for (const size_t rank : {size_t{0}, size_t{3}}) {
      Model<> wide = Scrambled(config, {.lora = {rank}});
      Model<> narrow = Scrambled(config, {.precision = Precision::kBF16, .lora = {rank}});
      const Outcome truth = Differentiate(exact, wide, BatchOf());
      const auto check = [&](Context& ctx) {
        const Outcome outcome = Differentiate(ctx, narrow, BatchOf());
        EXPECT_FALSE(Agree(outcome, truth, kModelTolerance)) << "nothing was rounded";
        for (const auto& [name, values] : truth) {
          const double error =
              Length(twin::Add(outcome.at(name), twin::Scale(-1, values))) / Length(values);
          EXPECT_LT(error, 0.07) << name;
          largest_error = std::max(largest_error, error);
        }
      };
      ForEachTarget(check, {.threads = 1, .bf16_method = Bf16Method::kDot});
      ForEachTarget(check, {.threads = 1, .bf16_method = Bf16Method::kWiden});
    }
  });
  RecordProperty("error", detail::Concat(largest_error));
}

TEST(ModelGradient, OverAQuantisedBase) {
  Config config = Small("qwen3");
  config.layers = 1;
  config.hidden = 256;
  config.intermediate = 32;
  config.head_size = 8;
  Model<> model = Scrambled(config, {.lora = {.rank = 2, .targets = {"*_proj", "lm_head"}}});
  using enum BlockType;
  const std::map<std::string, BlockType> types = {{"embed_tokens", kQ6_K},
                                                  {"layers.0.self_attn.q_proj", kQ4_K},
                                                  {"layers.0.self_attn.k_proj", kQ5_K},
                                                  {"layers.0.self_attn.v_proj", kQ8_0},
                                                  {"layers.0.self_attn.o_proj", kQ4_0},
                                                  {"layers.0.mlp.gate_proj", kQ4_1},
                                                  {"layers.0.mlp.up_proj", kQ5_0},
                                                  {"layers.0.mlp.down_proj", kQ5_1}};
  for (const auto& [layer, type] : types) {
    Parameter& weight = model.parameters().at(layer + ".weight");
    QuantizedMatrix blocks(type, weight.rows(), weight.cols());
    FillBlocks(blocks.bytes(), type, Random().Fork(layer));
    weight.Freeze(std::move(blocks));
  }
  model.parameters().Unfreeze("mixer_norm");
  ExpectTrueGradients(model, BatchOf({5, 2}));
  ExpectTrueGradients(model, BatchOf({2}));  // in dot products
}

}  // namespace
}  // namespace contraflow::test
