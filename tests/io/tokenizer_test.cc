// The tokenizer's interface and refusals, and the JSON reader beneath it. Agreement with the
// `tokenizers` package is in tests/python/test_tokenizer.py.

#include "contraflow/io/tokenizer.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/core/random.h"
#include "contraflow/io/json.h"
#include "contraflow/io/printable.h"
#include "tests/io/text_fixtures.h"

namespace contraflow::text_test {
namespace {

using io::SpecialTokens;

using JsonTest = FolderTest;

TEST_F(JsonTest, NamesTheCauseAndPlace) {
  const std::pair<std::string, std::string> cases[] = {
      {"{\n \"a\": 1,\n}", "f: invalid JSON at line 3, column 1: unexpected '}'"},
      {"{\"a\": [1, 2", "unexpected end of input"},
      {"[1e999]", "number overflow"},
      {"\"\xFF\"", "ill-formed UTF-8"},
      {"", "f: empty"},
      {std::string("{}\0x", 4), "zero bytes"},
      {std::string(65, '[') + std::string(65, ']'), "nesting exceeds the limit of 64"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
  };
  for (const auto& bad : cases) ExpectError([&] { detail::ParseJson(bad.first, "f"); }, bad.second);
  EXPECT_EQ(detail::ParseJson("\xEF\xBB\xBF[1]\r\n", "f"), Json::array({1}));
  EXPECT_TRUE(detail::ParseJson("\"\\\"" + std::string(99, '[') + '"', "f").is_string());

  ExpectError([&] { detail::ReadJson(Write("big", "[1, 2]"), 5); }, "big: its 6 bytes exceed");
  ExpectError([&] { detail::ReadJson(folder() / "none"); }, "none: No such file");
  ExpectError([&] { detail::ReadJson(folder()); }, "a folder");
}

TEST_F(JsonTest, ChecksTypesAndRanges) {
  const Json json = Json::parse(R"({"a": {"b": [1, -2]}, "n": null, "x": 1e300, "s": "\u001b"})");
  const detail::JsonView view(json, "f");
  EXPECT_EQ(view["a"]["b"].As<Ids>(), (Ids{1, -2}));
  EXPECT_EQ(view["n"]["deeper"].Or(7), 7);
  ExpectError([&] { view["a"]["b"].As<std::vector<size_t>>(); },
              R"("a.b[1]" should be an integer)");
  ExpectError([&] { view["x"].As<float>(); }, "a finite number");
  ExpectError([&] { view["x"]["y"]; }, R"("x" should be an object)");
  ExpectError([&] { view["s"].As<bool>(); }, R"(not "\x1b")");
  ExpectError([&] { view["z"].As<int>(); }, R"(f: "z" is missing)");
}

TEST(PrintableTest, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(io::Printable("é\t你\n"), "é\t你\n");
  EXPECT_EQ(io::Printable("\x1b[2J\r\xC2\x9B\xFF\xE4\xBD"), R"(\x1b[2J\x0d\xc2\x9b\xff\xe4\xbd)");
}

class TokenizerTest : public FolderTest {
 protected:
  io::Tokenizer Load(const Json& json = SmallTokenizer(), size_t vocab_size = kVocabSize) const {
    SaveSeed("tokenizer_fuzz", json.dump());
    Write("tokenizer.json", json.dump());
    return io::LoadTokenizer(folder(), vocab_size);
  }

  Ids EndTokens() const {
    const io::Tokenizer tokenizer = Load();
    return {tokenizer.end_tokens().begin(), tokenizer.end_tokens().end()};
  }

  static Json With(const std::string& place, const Json& value) {
    Json json = SmallTokenizer();
    json[Json::json_pointer(place)] = value;
    return json;
  }

  static Json Split(const std::string& regex) {
    return {{"type", "Split"}, {"pattern", {{"Regex", regex}}}, {"behavior", "Isolated"}};
  }
};

TEST_F(TokenizerTest, EncodesAndDecodes) {
  const io::Tokenizer tokenizer = Load();
  const Ids ids = {kBos, kSpaceAb, kAb, kSpace, kC3, kA9, kEos};
  EXPECT_EQ(tokenizer.Encode("abab é</s>"), ids);
  EXPECT_EQ(tokenizer.Encode("b??a", SpecialTokens::kOmit), (Ids{kSpace, kB, kUnk, kA}));
  EXPECT_EQ(tokenizer.Decode(ids), "abab é");
  EXPECT_EQ(tokenizer.Decode(ids, SpecialTokens::kInclude), "<s> abab é</s>");
  EXPECT_EQ(tokenizer.Decode(Ids{-1, kA, 5000}), "a");
  ExpectError([&] { tokenizer.Encode("a\xC3"); }, "not UTF-8 at byte 1");
  ExpectError([&] { tokenizer.Encode("<image>"); }, "outside the model's vocabulary of 11");
}

TEST_F(TokenizerTest, EachPreTokenizerSeparatesWords) {
  const auto encode = [&](const Json& step) {
    Json json = With("/pre_tokenizer", step);
    json["normalizer"] = {{"type", "NFC"}};
    return Load(json).Encode("abe\u0301 ab", SpecialTokens::kOmit);
  };
  EXPECT_EQ(encode(Split(R"((?i:A)|\s+(?!\S))")), (Ids{kA, kB, kC3, kA9, kUnk, kA, kB}));
  EXPECT_EQ(encode({{"type", "Metaspace"}, {"replacement", "▁"}}),
            (Ids{kSpaceAb, kC3, kA9, kSpaceAb}));
  EXPECT_EQ(encode({{"type", "ByteLevel"}, {"add_prefix_space", false}}),
            (Ids{kAb, kUnk, kUnk, kAb}));
}

TEST_F(TokenizerTest, StreamsWholeCharactersAfterAPrompt) {
  io::StreamDecoder decoder(Load(), Ids{kBos, kSpaceAb});
  EXPECT_EQ(decoder.Push(kSpaceAb), " ab");
  EXPECT_EQ(decoder.Push(kC3), "");
  EXPECT_EQ(decoder.Push(kA9), "é");
  EXPECT_EQ(decoder.Push(kC3), "");
  EXPECT_EQ(decoder.Push(kA), "\uFFFDa");
  EXPECT_EQ(decoder.Push(kC3), "");
  EXPECT_EQ(decoder.Finish(), "\uFFFD");
  EXPECT_EQ(decoder.Finish(), "");
}

TEST_F(TokenizerTest, ReadsBytesOnlyWithAVocabularyOf256) {
  const io::Tokenizer bytes = io::LoadTokenizer(folder(), 256);
  EXPECT_EQ(bytes.Encode(std::string("a\0\xFF", 3)), (Ids{'a', 0, 0xFF}));
  // An overlong form, a surrogate and a cut character, replaced as Python does.
  EXPECT_EQ(bytes.Decode(Ids{0xC0, 0x80, 0xED, 0xA0, 'x', 0xF0, 0x9F, 0x98}),
            "\uFFFD\uFFFD\uFFFD\uFFFDx\uFFFD");
  ExpectError([&] { io::LoadTokenizer(folder(), 300); }, "tokenizer.json: no such file");
  ExpectError([&] { io::LoadTokenizer(folder() / "typo", 256); }, "no such folder");
}

TEST_F(TokenizerTest, FindsTheEndTokens) {
  EXPECT_EQ(EndTokens(), Ids{});
  Write("config.json", R"({"model_type": "llama"})");
  EXPECT_EQ(EndTokens(), Ids{2});
  Write("config.json", R"({"model_type": "llama", "eos_token_id": 50256})");
  EXPECT_EQ(EndTokens(), Ids{});
  Write("config.json", R"({"eos_token_id": 4})");
  EXPECT_EQ(EndTokens(), Ids{4});
  Write("generation_config.json", R"({"eos_token_id": [5, 2]})");
  EXPECT_EQ(EndTokens(), (Ids{5, 2}));
  Write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  EXPECT_EQ(EndTokens(), (Ids{2, 5}));
  Write("tokenizer_config.json", R"({"eos_token": {"content": "<s>"}})");
  EXPECT_EQ(EndTokens(), (Ids{1, 5, 2}));
}

TEST_F(TokenizerTest, RefusesByName) {
  const auto refuses = [&](const std::string& place, const Json& value, const std::string& cause) {
    ExpectError([&] { Load(With(place, value)); }, cause);
  };
  refuses("/model/type", "Unigram",
          R"(tokenizer.json: "model" has the unsupported type "Unigram")");
  refuses("/normalizer/normalizers/1/type", "Precompiled", "Precompiled");
  refuses("/pre_tokenizer/type", "Whitespace", "Whitespace");
  refuses("/post_processor/type", "RobertaProcessing", "RobertaProcessing");
  refuses("/decoder/type", "CTC", "CTC");
  refuses("/model/dropout", 0.1, "dropout");
  refuses("/model/end_of_word_suffix", "</w>", "end_of_word_suffix");
  refuses("/added_tokens/0/single_word", true, "single_word");
  refuses("/model/vocab/a", 5, "gives the id 5 to two tokens");
  refuses("/model/vocab/a", 4'000'000'000, "below the limit");
  refuses("/model/vocab/a", 11, "do not fit the model's vocabulary of 11");
  refuses("/model/merges/0", "b a", R"("model.merges[0]" needs the missing token "ba")");
  refuses("/model/merges/0", 3, "a pair of tokens");
  refuses("/post_processor/special_tokens/<s>/ids/0", 11, "from 0 to 10");
  refuses("/post_processor/special_tokens/<s>/ids", Ids(17, 1), "the limit of 16");
  refuses("/added_tokens/0/content", std::string(5000, 'x'), "the limit of 4096 bytes");
  refuses("/normalizer/normalizers/1/content", std::string(50, ' '), "lengthen text");
  refuses("/normalizer/normalizers", std::vector<Json>(17, {{"type", "NFC"}}), "the limit of 16");
  refuses("/pre_tokenizer", Split("(a"), "is invalid");
  refuses("/pre_tokenizer", Split("a*"), "matches empty text");
  for (const char* regex : {"^a", "(?<=a)b", R"(a\b)", "[a&&b]", "a{1,2}+", R"(\C)", R"(\p{L)"}) {
    refuses("/pre_tokenizer", Split(regex), "unsupported syntax");
  }
}

TEST_F(TokenizerTest, StopsAPatternThatBacktracksWithoutEnd) {
  const io::Tokenizer tokenizer = Load(With("/pre_tokenizer", Split(R"((a|aa)+\d)")));
  ExpectError([&] { tokenizer.Encode(std::string(80, 'a')); }, "match limit");
}

TEST(MergeQueueTest, PopsInOrderWhilePushesContinue) {
  const Random random(3);
  detail::MergeQueue queue;
  std::multiset<detail::MergeQueue::Merge> expected;
  for (uint64_t i = 0; i < 6000 || !expected.empty(); ++i) {
    if (expected.empty() || i < 1000 || (i < 6000 && random.Below(3 * i, 2) == 0)) {
      const detail::MergeQueue::Merge merge(random.Below(3 * i + 1, 40),
                                            random.Below(3 * i + 2, 99));
      queue.Push(merge);
      expected.insert(merge);
    } else {
      ASSERT_EQ(queue.Pop(), expected.extract(expected.begin()).value());
    }
  }
  EXPECT_EQ(queue.Pop(), std::nullopt);
}

}  // namespace
}  // namespace contraflow::text_test
