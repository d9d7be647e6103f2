// Files that programs wrote with the release, and the numbers that it gives for them.

#include <gtest/gtest.h>

#include <map>
#include <string>

#include "contraflow/io.h"
#include "contraflow/io/checkpoint.h"
#include "tests/released/support.h"

namespace released::stored {
namespace {

using Stored = WithContext;

// No field has its default but fused_qkv, which does not combine with qk_norms.
constexpr cf::Config kOwn = {
    .vocabulary = 11,
    .hidden = 6,
    .intermediate = 5,
    .layers = 3,
    .heads = 4,
    .kv_heads = 2,
    .head_size = 4,
    .max_positions = 9,
    .embedding_scale = cf::EmbeddingScale::kSqrtHiddenInBf16,
    .learned_positions = true,
    .padding_token = 10,
    .tied_head = false,
    .final_softcap = 7,
    .norm = cf::NormKind::kLayer,
    .norm_epsilon = 1e-3f,
    .post_norms = true,
    .qk_norms = true,
    .activation = cf::Activation::kSigmoid,
    .gated_mlp = false,
    .mlp_bias = true,
    .mixers = {cf::Mixer::kRecurrent, cf::Mixer::kLocalAttention, cf::Mixer::kGlobalAttention},
    .window = 3,
    .rope = {500, 8, 64, 2, 5},
    .local_rope = {200, 2, 32, 3, 6},
    .rotated_size = 2,
    .attention_scale = 0.7f,
    .attention_softcap = 4,
    .qkv_bias = true,
    .attention_output_bias = true,
    .recurrent_width = 8,
    .convolution_width = 3,
    .sqrt_slope_limit = 100,
    .embedding_dropout = 0.1f,
    .attention_dropout = 0.2f,
    .residual_dropout = 0.3f,
    .initial_deviation = 0.4f,
    .depth_scaled_outputs = true};

TEST_F(Stored, AModelThatFitsNoFamily) {
  EXPECT_TRUE(cf::io::ReadConfig(kFiles / "own_model") == kOwn);
  cf::Model<> model = cf::io::LoadModel(kFiles / "own_model");
  EXPECT_PRED2(Close, model.Evaluate(ctx, TwoSequences()).mean(), 2.69303);
  EXPECT_PRED2(Close, model.Evaluate(ctx, TwoSequences(), {.dropout = cf::Random(1)}).mean(),
               2.5621);
  EXPECT_PRED2(Close, Digest(model.parameters().at("layers.0.recurrent.conv.weight").value()),
               -0.432297);

  const cf::Parameter& own = model.parameters().at("classifier.weight");
  EXPECT_TRUE(own.rows() == 2 && own.cols() == 6 && !own.frozen());
  EXPECT_TRUE(own.learning_rate_multiplier() == 10 && own.decay_multiplier() == 0.3f);
  EXPECT_PRED2(Close, Digest(own.value()), -0.856469);
}

TEST_F(Stored, ThatModelFillsAStaticOneWithItsParameterAdded) {
  cf::Model<kOwn> model;
  const cf::Parameter& own = model.parameters().Add({"classifier.weight", 2, 6});
  cf::io::LoadWeights(model, kFiles / "own_model");
  EXPECT_PRED2(Close, model.Evaluate(ctx, TwoSequences()).mean(), 2.69303);
  EXPECT_PRED2(Close, Digest(own.value()), -0.856469);
}

TEST_F(Stored, AnAdapterWithParametersOfItsOwn) {
  cf::Model<> model = cf::io::LoadModel(kFiles / "own_model", {.adapter = kFiles / "own_adapter"});
  const cf::LoraOptions& lora = model.options().lora;
  EXPECT_TRUE(lora.rank == 2 && lora.scale() == 1.5f && lora.dropout == 0.25f);
  EXPECT_PRED2(Close, model.Evaluate(ctx, TwoSequences()).mean(), 2.57515);
  EXPECT_PRED2(Close, Digest(model.parameters().at("lm_head.lora_B.weight").value()), -0.0672091);

  const cf::Parameter& probe = model.parameters().at("probe.bias");
  EXPECT_TRUE(probe.rows() == 1 && probe.cols() == 3 && !probe.frozen());
  EXPECT_TRUE(probe.learning_rate_multiplier() == 0.5f && probe.decay_multiplier() == 0);
  EXPECT_PRED2(Close, Digest(probe.value()), -1.06318);

  // Both folders hold this one, and the adapter's values win.
  const cf::Parameter& shared = model.parameters().at("classifier.weight");
  EXPECT_PRED2(Close, Digest(shared.value()), -0.926985);
}

// The release wrote "gelu" here because the program asked for the erf form.
TEST_F(Stored, AGemmaWithTheErfGelu) {
  cf::Config config = kTiny;
  config.activation = cf::Activation::kGeluErf;
  cf::Model<> loaded = cf::io::LoadModel(kFiles / "gemma_erf"), built(config);
  EXPECT_TRUE(loaded.config() == config);
  cf::io::LoadWeights(built, kFiles / "gemma_erf");
  const double loss = loaded.Evaluate(ctx, TwoSequences()).mean();
  EXPECT_PRED2(Close, loss, 3.69121);
  EXPECT_EQ(built.Evaluate(ctx, TwoSequences()).mean(), loss);
}

// `contraflow train` also stores a "batch"; this one is the caller's, and is no number.
TEST_F(Stored, ACheckpointWithTheCallersSettings) {
  cf::Model<> model(kTiny);
  cf::TokenBatches data(Text(), 2, 5, /*seed=*/3);
  cf::Trainer trainer(ctx, model, data, {.steps = 6, .learning_rate = {.peak = 0.02f}, .seed = 4});
  const auto restore = [&](const std::map<std::string, std::string>& settings) {
    cf::io::Checkpoint(trainer, kFiles / "own_settings.checkpoint", settings).Restore();
  };
  EXPECT_THROW(restore({{"batch", "two rows"}, {"colour", "red"}}), cf::Error);
  EXPECT_THROW(restore({{"batch", "one row"}, {"colour", "green"}}), cf::Error);
  EXPECT_THROW(restore({{"colour", "green"}}), cf::Error);
  EXPECT_EQ(trainer.step(), 0U);

  restore({{"batch", "two rows"}, {"colour", "green"}});
  EXPECT_TRUE(trainer.step() == 3 && trainer.optimizer().updates() == 3);
  EXPECT_PRED2(Close, Digest(model.parameters().at("embed_tokens.weight").value()), -0.122876);
  EXPECT_PRED2(Close, trainer.Run().loss.mean(), 1.64466);
}

}  // namespace
}  // namespace released::stored
