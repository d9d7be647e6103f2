// GGUF from a program. python/test_gguf_*.py compare with llama.cpp and its package.

#include <gtest/gtest.h>

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "contraflow/io.h"
#include "contraflow/io/export.h"
#include "tests/io/text_fixtures.h"
#include "tests/model/small_models.h"

namespace contraflow::gguf_test {
namespace {

namespace fs = std::filesystem;
using test::Agree;
using test::BatchOf;
using test::Differentiate;
using text_test::ExpectError;

constexpr const char* kUp = "layers.0.mlp.up_proj.weight";
constexpr const char* kQuery = "layers.0.self_attn.q_proj.weight";

class GgufTest : public text_test::FolderTest {
 protected:
  static Config InBlocks(const std::string& family) {
    Config config = test::Small(family);
    config.hidden = config.intermediate = 32;
    config.heads = config.kv_heads = 4;
    config.head_size = 8;
    return config;
  }

  fs::path Export(const Config& config, WeightType type) {
    io::SaveModel(test::Scrambled(config), folder());
    io::ExportGguf(ctx_, {.model = folder(), .out = file(), .type = type, .overwrite = true});
    return file();
  }

  fs::path file() const { return folder() / "model.gguf"; }

  Context ctx_;
};

TEST_F(GgufTest, EachFamilyComesBackAsTheSameModel) {
  for (const char* family : {"llama", "qwen3", "gemma", "gemma2", "gemma3", "gpt2"}) {
    SCOPED_TRACE(family);
    Config config = InBlocks(family);
    config.attention_scale = 0;
    Model<> read = io::LoadModel(Export(config, ElementType::kF32));
    Model<> saved = io::LoadModel(folder());
    EXPECT_NEAR(read.Evaluate(ctx_, BatchOf()).mean(), saved.Evaluate(ctx_, BatchOf()).mean(),
                1e-5);
    EXPECT_EQ(io::ReadConfig(file()), read.config());
  }
}

TEST_F(GgufTest, ATokenizerInSentencePieceStyleComesBack) {
  const Config config = {.vocabulary = text_test::kVocabSize,
                         .hidden = 4,
                         .intermediate = 2,
                         .layers = 1,
                         .heads = 2,
                         .head_size = 2};
  io::SaveModel(Model<>(config), folder());
  Write("tokenizer.json", text_test::SmallTokenizer().dump());
  Write("tokenizer_config.json", R"({"eos_token": "</s>", "chat_template": "x"})");
  io::ExportGguf(ctx_, {.model = folder(), .out = file()});
  const io::Tokenizer tokenizer = io::LoadTokenizer(file(), config.vocabulary);
  using enum text_test::Id;
  const std::vector<Token> ids = {kBos, kSpaceAb, kSpace, kC3, kA9, kA, kEos};
  EXPECT_EQ(tokenizer.Encode("ab éa</s>"), ids);
  EXPECT_EQ(tokenizer.Decode(ids), "ab éa");
  EXPECT_EQ(io::ReadEndTokens(file()), std::vector<Token>{kEos});
  text_test::SaveSeed("gguf_fuzz", detail::ReadFile(file(), detail::kMaxJsonBytes));
}

TEST_F(GgufTest, SmallFilesOfBlocksSeedTheFuzzer) {
  Config config = InBlocks("llama");
  config.vocabulary = config.layers = config.heads = config.kv_heads = 1;
  config.intermediate = 1;
  config.head_size = 4;
  const std::string bytes = detail::ReadFile(Export(config, BlockType::kQ4_0), 4096);
  EXPECT_TRUE(io::LoadModel(file(), {.freeze = {"*"}}).parameters().at(kUp).quantized());
  text_test::SaveSeed("gguf_fuzz", bytes);
}

TEST(RopeFactors, GiveBackSettingsOfTheSameFrequencies) {
  for (const double factor : {8.0, 32.0}) {
    const RopeFrequencies published = {.base = 500000, .factor = factor, .original_length = 8192};
    for (const size_t pairs : {32U, 64U})
      EXPECT_EQ(detail::RopeOfFactors(500000, detail::RopeFactors(published, pairs)), published);
  }
  // From a ramp that no pair lies on, to one that all do.
  for (const double high_turns : {1.001, 2.0, 30.0, 1e4}) {
    const RopeFrequencies rope = {
        .base = 100, .factor = 3, .original_length = 700, .high_turns = high_turns};
    const auto found = detail::RopeOfFactors(100, detail::RopeFactors(rope, 8));
    ASSERT_TRUE(found.has_value());
    for (size_t i = 0; i < 8; ++i) EXPECT_NEAR((*found)(i, 8) / rope(i, 8), 1, 1e-4);
  }
  EXPECT_FALSE(detail::RopeOfFactors(100, std::vector<float>{1, 4, 2, 4}).has_value());
}

TEST_F(GgufTest, BlocksAreMappedUnlessTheirRowsMoveAndGiveTheBitsOfTheirValues) {
  Export(InBlocks("llama"), BlockType::kQ4_0);
  for (const Precision precision : {Precision::kF32, Precision::kBF16, Precision::kInt8}) {
    io::LoadOptions options = {.model = {.precision = precision, .lora = {3}}};
    Model<> blocks = io::LoadModel(file(), options);
    options.frozen.type = ElementType::kF32;
    Model<> wide = io::LoadModel(file(), options);
    EXPECT_EQ(blocks.parameters().at(kUp).borrowed(), detail::kMapsFiles);
    EXPECT_FALSE(blocks.parameters().at(kQuery).borrowed());
    EXPECT_EQ(blocks.parameters().at(kQuery).bytes(), 32 * 18);
    EXPECT_FALSE(wide.parameters().at(kUp).quantized());
    test::ForEachTarget([&](Context& ctx) {
      EXPECT_TRUE(
          Agree(Differentiate(ctx, blocks, BatchOf()), Differentiate(ctx, wide, BatchOf())));
    });
  }
}

TEST_F(GgufTest, LoadingIntoAModelThatHasMemoryChangesItsTypes) {
  const Config config = InBlocks("qwen3");
  Model<> fresh = io::LoadModel(Export(config, BlockType::kQ8_0), {.freeze = {"*"}});
  const double loss = fresh.Evaluate(ctx_, BatchOf()).sum;
  Model<> model(config);
  io::LoadWeights(model, file(), {.freeze = {"*"}});
  EXPECT_EQ(model.Evaluate(ctx_, BatchOf()).sum, loss);
  io::LoadWeights(fresh, folder(), {.frozen = {.type = BlockType::kQ8_0}});
  EXPECT_EQ(fresh.Evaluate(ctx_, BatchOf()).sum, loss);
  io::LoadWeights(model, folder());
  EXPECT_EQ(model.parameters().at(kUp).type(), WeightType(ElementType::kF32));
  ExpectError([&] { io::LoadWeights(model, file(), {.frozen = {.type = BlockType::kQ6_K}}); },
              "q6_k is only read");
}

TEST_F(GgufTest, WhatWouldWriteIntoBlocksIsRefusedAndWhatSavesThemExpandsThem) {
  Model<> model =
      io::LoadModel(Export(InBlocks("qwen3"), BlockType::kQ8_0), {.model = {.lora = {2}}});
  const double loss = model.Evaluate(ctx_, BatchOf()).sum;
  io::SaveParameters(model.parameters(), folder() / "parameters");
  ExpectError([&] { model.MergeLora(ctx_); }, "is held in q8_0 blocks");
  ExpectError([&] { io::LoadParameters(model.parameters(), folder() / "parameters"); }, "blocks");
  EXPECT_EQ(model.Evaluate(ctx_, BatchOf()).sum, loss);

  Model<> wide(model.config(), model.options());
  io::LoadParameters(wide.parameters(), folder() / "parameters");
  EXPECT_EQ(wide.Evaluate(ctx_, BatchOf()).sum, loss);
  model.parameters().Unfreeze("*");
  EXPECT_EQ(model.Evaluate(ctx_, BatchOf()).sum, loss);
}

TEST_F(GgufTest, ADeferredModelKeepsTheBlocksThatItWasSizedWith) {
  Export(InBlocks("qwen3"), ElementType::kF16);
  Model<> model = io::LoadModel(file(), {.model = {.weights = InitialWeights::kDeferred},
                                         .freeze = {"*"},
                                         .frozen = {.type = BlockType::kQ4_0}});
  io::LoadWeights(model, file());
  EXPECT_TRUE(model.parameters().at(kUp).quantized());
}

TEST_F(GgufTest, RandomWeightsAreQuantisedFromTheSameDraw) {
  io::SaveModel(Model<>(InBlocks("qwen3")), folder());
  fs::remove(folder() / "model.safetensors");
  io::LoadOptions options = {.freeze = {"*"}, .allow_random_weights = true};
  const Model<> wide = io::LoadModel(folder(), options);
  options.frozen.type = BlockType::kQ4_0;
  EXPECT_TRUE(
      test::SameBits(io::LoadModel(folder(), options).parameters().at(kUp).weights(),
                     Quantize(ctx_, wide.parameters().at(kUp).weights(), BlockType::kQ4_0)));
}

}  // namespace
}  // namespace contraflow::gguf_test
