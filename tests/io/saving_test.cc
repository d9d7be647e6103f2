// What the library's saves do with the files that they find. tests/python has the commands'.

#include <gtest/gtest.h>

#include <filesystem>
#include <limits>
#include <string>
#include <utility>

#include "contraflow/io.h"
#include "tests/io/text_fixtures.h"
#include "tests/train/small_run.h"

namespace contraflow::saving_test {
namespace {

namespace fs = std::filesystem;
using detail::NameSet;
using text_test::ExpectError;

class SavingTest : public text_test::FolderTest {
 protected:
  SavingTest() {
    io::SaveModel(Model<>(train_test::kSmallModel), base());
    Write("base/tokenizer.json", "the base's");
    fs::create_directory(out());
  }

  fs::path base() const { return folder() / "base"; }
  fs::path out() const { return folder() / "out"; }
  Model<> Adapted() const { return io::LoadModel(base(), {.model = {.lora = {.rank = 1}}}); }
  std::string Contents(const char* name) const {
    return detail::ReadFile(folder() / name, 1 << 20);
  }
};

TEST_F(SavingTest, TokenizerFilesThatBelongToNoModelAreKeptAsBackups) {
  Write("out/tokenizer.json", "mine");
  Write("out/vocab.json", "mine too");
  Write("out/vocab.json.backup", "older");
  for (int twice = 0; twice < 2; ++twice) io::SaveModel(io::LoadModel(base()), out());
  EXPECT_EQ(detail::FileNames(out()),
            (NameSet{"config.json", "model.safetensors", "tokenizer.json", "tokenizer.json.backup",
                     "vocab.json.backup", "vocab.json.backup2"}));
  EXPECT_EQ(Contents("out/tokenizer.json.backup"), "mine");
  EXPECT_EQ(Contents("out/vocab.json.backup2"), "mine too");
}

TEST_F(SavingTest, AModelWithoutAnOriginLeavesTheFoldersTokenizer) {
  io::SaveModel(Model<>(train_test::kSmallModel), base());
  EXPECT_EQ(Contents("base/tokenizer.json"), "the base's");
}

TEST_F(SavingTest, AnAdapterReplacesOnlyATokenizerThatAnAdapterBrought) {
  io::SaveAdapter(Adapted(), out());
  Write("base/tokenizer.json", "another base's");
  io::SaveAdapter(Adapted(), out());
  EXPECT_EQ(Contents("out/tokenizer.json"), "another base's");

  fs::create_directory(folder() / "own");
  Write("own/tokenizer.json", "mine");
  for (int twice = 0; twice < 2; ++twice) io::SaveAdapter(Adapted(), folder() / "own");
  EXPECT_EQ(Contents("own/tokenizer.json"), "mine");
}

TEST_F(SavingTest, AnAdapterBesideAModelLeavesIt) {
  const Model<> adapted = Adapted();
  Write("base/user_parameters.safetensors", "the model's");
  io::SaveAdapter(adapted, base());
  EXPECT_EQ(detail::FileNames(base()),
            (NameSet{"adapter_config.json", "adapter_model.safetensors", "config.json",
                     "model.safetensors", "tokenizer.json", "user_parameters.safetensors"}));
}

TEST_F(SavingTest, TheTokenizerOutlivesTheOrigin) {
  const Model<> model = io::LoadModel(base());
  fs::remove_all(base());
  io::SaveModel(model, out());
  EXPECT_EQ(Contents("out/tokenizer.json"), "the base's");
}

TEST_F(SavingTest, TheEndTokenIsFoundWhereverTheTokenizerListsIt) {
  Write("base/tokenizer.json", text_test::SmallTokenizer().dump());
  for (const auto& [text, id] :
       {std::pair("</s>", 2), std::pair("ab", 6), std::pair("<late>", 9)}) {
    const text_test::Json settings = {{"eos_token", {{"content", text}}},
                                      {"added_tokens_decoder", {{"9", {{"content", "<late>"}}}}}};
    Write("base/tokenizer_config.json", settings.dump());
    io::SaveModel(io::LoadModel(base()), out());
    EXPECT_EQ(io::ReadEndTokens(out()), text_test::Ids{id});
  }
}

TEST_F(SavingTest, AFolderThatARunIsWritingIsRefused) {
  const detail::FolderLock run(out());
  ExpectError([&] { io::SaveModel(Adapted(), out()); }, "another run is writing");
  ExpectError([&] { io::SaveAdapter(Adapted(), out()); }, "another run is writing");
  EXPECT_TRUE(fs::is_empty(out()));
}

TEST_F(SavingTest, GradientsNeverReplaceTheirModel) {
  const std::string before = Contents("base/model.safetensors");
  ExpectError([&] { io::SaveGradients(io::LoadModel(base()), {}, base() / "model.safetensors"); },
              "never replaced");
  EXPECT_EQ(Contents("base/model.safetensors"), before);
}

TEST_F(SavingTest, AnInterruptedSaveIsNamed) {
  fs::rename(base() / "config.json", base() / ".config.json.previous");
  ExpectError([&] { io::LoadModel(base()); }, "a save into this folder was interrupted");
}

TEST_F(SavingTest, OnlyAValueThatRoundingMakesInfiniteIsRefused) {
  Model<> model = io::LoadModel(base());
  const AnyView gain = model.parameters().at("norm.weight").value();
  gain.Set(0, 0, std::numeric_limits<float>::infinity());
  gain.Set(0, 1, 65519);
  io::SaveModel(model, out(), {ElementType::kF16});
  gain.Set(0, 1, -65520);
  ExpectError([&] { io::SaveModel(model, out(), {ElementType::kF16}); },
              R"(norm.weight" has a value too large for f16)");
  gain.Set(0, 1, std::numeric_limits<float>::max());
  ExpectError([&] { io::SaveModel(model, out(), {ElementType::kBF16}); }, "too large for bf16");
}

TEST_F(SavingTest, AnAdaptersUserParameterBringsItsOwnMultipliers) {
  Model<> model = Adapted();
  Parameter& score =
      model.parameters().Add({.name = "score", .cols = 2, .learning_rate_multiplier = 2});
  io::SaveModel(model, base());
  score.set_learning_rate_multiplier(3);
  io::SaveAdapter(model, out());
  EXPECT_EQ(
      io::LoadModel(base(), {.adapter = out()}).parameters().at("score").learning_rate_multiplier(),
      3);
}

}  // namespace
}  // namespace contraflow::saving_test
