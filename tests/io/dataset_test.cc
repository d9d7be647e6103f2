// Data files, and the batches made from them.

#include "contraflow/io/dataset.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/core/random.h"
#include "contraflow/io/tokenizer.h"
#include "tests/io/text_fixtures.h"

namespace contraflow::text_test {
namespace {

using Sequence = std::pair<Ids, Ids>;  // inputs and targets
using Sequences = std::vector<Sequence>;
constexpr Token kNo = kIgnore;

// The sequences of batches [begin, end).
Sequences Read(BatchSource& source, uint64_t begin, uint64_t end) {
  Sequences sequences;
  Batch batch;
  for (uint64_t index = begin; index < end; ++index) {
    source.Fill(index, batch);
    EXPECT_LE(batch.size(), source.limits().tokens);
    for (const Segment& segment : batch.segments()) {
      EXPECT_LE(segment.length, source.limits().sequence_length);
      const auto copy = [&](std::span<const Token> all) {
        const std::span part = all.subspan(segment.begin, segment.length);
        return Ids(part.begin(), part.end());
      };
      sequences.emplace_back(copy(batch.tokens()), copy(batch.targets()));
    }
  }
  return sequences;
}

Sequences InOrder(const io::Dataset& data, size_t length = SIZE_MAX) {
  io::SequentialBatches source(data, {2, length});
  return Read(source, 0, source.batches_per_epoch());
}

class DatasetTest : public FolderTest {
 protected:
  void UseSmallTokenizer() {
    Write("tokenizer.json", SmallTokenizer().dump());
    Write("config.json", R"({"eos_token_id": 2})");
    vocab_size_ = kVocabSize;
  }

  io::Dataset Load(const std::string& name, std::string_view contents) const {
    SaveSeed("dataset_fuzz", contents);
    return io::LoadDataset(Write(name, contents), folder(), vocab_size_);
  }
  io::Dataset Text(std::string_view contents) const { return Load("data.txt", contents); }
  io::Dataset Jsonl(std::string_view contents) const { return Load("data.jsonl", contents); }

  // Example i repeats the token i, from 2 to 9 times.
  io::Dataset Numbered(int count) const {
    std::string lines;
    for (int i = 0; i < count; ++i) {
      lines += Json{{"input_ids", Ids(static_cast<size_t>(2 + i % 8), i)}}.dump() + '\n';
    }
    return Jsonl(lines);
  }

 private:
  size_t vocab_size_ = 256;
};

TEST_F(DatasetTest, DividesTextIntoSequences) {
  const Sequence abc = {{'a', 'b', 'c'}, {'b', 'c', kNo}};
  const Sequence def = {{'d', 'e', 'f'}, {'e', 'f', kNo}};
  EXPECT_EQ(InOrder(Text("abcdefgh"), 3), (Sequences{abc, def, {{'g', 'h'}, {'h', kNo}}}));
  EXPECT_EQ(InOrder(Text("abcdefg"), 3), (Sequences{abc, def}));
  EXPECT_EQ(io::SequentialBatches(Text("abc"), {SIZE_MAX, SIZE_MAX}).limits().tokens, 3u);
}

TEST_F(DatasetTest, TextFromWindowsEqualsCleanText) {
  EXPECT_EQ(InOrder(Text("\xEF\xBB\xBFx\r\n\r\ny\rz")), InOrder(Text("x\n\ny\nz")));
  EXPECT_EQ(Text("x\n\ny\nz").size(), 6u);
}

TEST_F(DatasetTest, BlocksGiveTheIdsOfTheWholeText) {
  UseSmallTokenizer();
  const io::Tokenizer tokenizer = io::LoadTokenizer(folder(), kVocabSize);
  const std::string tail = " abé\r\n</s>\xF0\x9F\x98\x80\xF0\x9F\x98\x80 ab";
  for (size_t inside = 0; inside <= tail.size(); ++inside) {
    const std::string text = std::string(detail::TextBlocks::kBlockBytes - inside, ' ') + tail;
    const io::Dataset data = io::LoadDataset(Write("data.txt", text), tokenizer);
    ASSERT_EQ(InOrder(data)[0].first, tokenizer.Encode(detail::ReplaceAll(text, "\r", "")));
  }
}

TEST_F(DatasetTest, ReadsEachFormOfExample) {
  UseSmallTokenizer();
  const io::Dataset data = Jsonl(R"({"text": "ab a", "id": 7}
    {"prompt": "ab", "completion": "a ab"}
    {"prompt": "ab", "completion": "b</s>"}
    {"input_ids": [3, 4, 5], "text": "unused"}
    {"input_ids": [3, 4, 5], "labels": [-100, -100, 5]}
    {"input_ids": [3, 4, 5, 6], "labels": [1, 10, -100, 0]}
    {"input_ids": [3, 4, 0], "attention_mask": [1, 1, 0], "labels": null})");
  EXPECT_EQ(InOrder(data),
            (Sequences{{{kBos, kSpaceAb, kSpace, kA}, {kSpaceAb, kSpace, kA, kNo}},
                       {{kBos, kSpaceAb, kA, kSpaceAb, kEos}, {kNo, kA, kSpaceAb, kEos, kNo}},
                       {{kBos, kSpaceAb, kB, kEos}, {kNo, kB, kEos, kNo}},
                       {{3, 4, 5}, {4, 5, kNo}},
                       {{3, 4, 5}, {kNo, 5, kNo}},
                       {{3, 4, 5, 6}, {10, kNo, 0, kNo}},
                       {{3, 4}, {4, kNo}}}));
}

TEST_F(DatasetTest, SpecialTokensThatTheTextHoldsAreNotAddedAgain) {
  UseSmallTokenizer();
  Json closing = SmallTokenizer();
  closing["post_processor"]["single"].push_back({{"SpecialToken", {{"id", "</s>"}}}});
  closing["post_processor"]["special_tokens"]["</s>"] = {{"ids", {kEos}}};
  Write("tokenizer.json", closing.dump());
  const io::Tokenizer tokenizer = io::LoadTokenizer(folder(), kVocabSize);
  for (const char* text : {"ab", "<s>ab", "ab</s>", "<s>ab</s>"}) {
    EXPECT_EQ(InOrder(Text(text))[0].first, (Ids{kBos, kSpaceAb, kEos})) << text;
    EXPECT_EQ(InOrder(Jsonl(Json{{"text", text}}.dump())), InOrder(Text("ab"))) << text;
  }
  EXPECT_EQ(InOrder(Text("ab</s>\n"))[0].first, (Ids{kBos, kSpaceAb, kEos, kSpace, kNewline}));
  for (const char* prompt : {"ab", "<s>ab"}) {
    EXPECT_EQ(tokenizer.EncodePrompt(prompt), (Ids{kBos, kSpaceAb}));
    EXPECT_EQ(InOrder(Jsonl(Json{{"prompt", prompt}, {"completion", "a"}}.dump())),
              (Sequences{{{kBos, kSpaceAb, kA, kEos}, {kNo, kA, kEos, kNo}}}));
  }
  EXPECT_EQ(InOrder(Jsonl(R"({"prompt": "", "completion": "<s>ab"})")),
            (Sequences{{{kBos, kSpaceAb, kEos}, {kSpaceAb, kEos, kNo}}}));
  // The end of an earlier turn is not that of this one.
  EXPECT_EQ(InOrder(Jsonl(R"({"prompt": "</s>", "completion": "\n"})"))[0].first,
            (Ids{kBos, kEos, kNewline, kEos}));
}

TEST_F(DatasetTest, EachFileOfTextHasItsOwnSpecialTokens) {
  UseSmallTokenizer();
  const io::Dataset data = io::LoadDataFiles({Write("a.txt", "ab"), Write("b.txt", "<s>ab</s>")},
                                             folder(), kVocabSize, {.append_end_token = true});
  EXPECT_EQ(InOrder(data)[0].first, (Ids{kBos, kSpaceAb, kEos, kBos, kSpaceAb, kEos}));
  EXPECT_EQ(io::SequentialBatches(data, {1, 4}).counted_tokens(), 4u);
  EXPECT_EQ(io::ShuffledBatches(data, {1, 4}, 0).counted_tokens(), 5u);
}

TEST_F(DatasetTest, HonoursTheKeysOfTrlsTokenisedFormats) {
  const io::Dataset data =
      Jsonl(R"({"input_ids": [3, 4, 5], "completion_mask": [false, false, true]}
    {"input_ids": [3, 4, 5, 6], "assistant_masks": [0, 1, 0, 1], "completion_mask": [1, 1, 1, 0]}
    {"input_ids": [3, 4, 5], "labels": [3, -100, 7], "completion_mask": [1, 1, 1]}
    {"input_ids": [3, 4, 5, 6, 7], "seq_lengths": [2, 3], "completion_mask": [0, 1, 1, 0, 1]}
    {"input_ids": [0, 3, 4, 5, 6], "position_ids": [1, 0, 1, 0, 1], "attention_mask": [0, 1, 1, 1, 1]})");
  EXPECT_EQ(InOrder(data), (Sequences{{{3, 4, 5}, {kNo, 5, kNo}},
                                      {{3, 4, 5, 6}, {4, kNo, kNo, kNo}},
                                      {{3, 4, 5}, {kNo, 7, kNo}},
                                      {{3, 4}, {4, kNo}},
                                      {{5, 6, 7}, {kNo, 7, kNo}},
                                      {{3, 4}, {4, kNo}},
                                      {{5, 6}, {6, kNo}}}));
  EXPECT_TRUE(data.warnings().empty());
}

TEST_F(DatasetTest, WarnsOfKeysThatMeanSomethingAndAreNotApplied) {
  UseSmallTokenizer();
  const std::pair<const char*, const char*> cases[] = {
      {R"({"text": "a", "Label": 1})", "Label"},
      {R"({"text": "a", "prompt": "b"})", "prompt"},
      {R"({"text": "a", "completion_mask": [1]})", "completion_mask"},
      {R"({"prompt": "a", "completion": "b", "system": "c"})", "system"},
      {R"({"input_ids": [1, 2], "loss_mask": [0, 1]})", "loss_mask"},
      {R"({"input_ids": [1, 2], "position_ids": [5, 6]})", "position_ids"},
      {R"({"input_ids": [1, 2], "prompt": "a", "completion": "b"})", "completion"}};
  for (const auto& [line, key] : cases) {
    const io::Dataset data = Jsonl(line);
    ASSERT_EQ(data.warnings().size(), 1u) << line;
    EXPECT_NE(data.warnings()[0].find(detail::Concat("line 1: the key \"", key, "\"")),
              std::string::npos);
  }
  EXPECT_TRUE(
      Jsonl(R"({"input_ids": [1, 2], "text": "a", "url": "b", "label": null})").warnings().empty());
}

TEST_F(DatasetTest, HoldsOutSomethingToCountAndLeavesSomething) {
  const auto sizes = [&](std::string_view rows) {
    std::string lines;
    for (const char row : rows) {
      lines +=
          Json{{"input_ids", {1, 2, 3}}, {"completion_mask", {0, row == '+' ? 1 : 0, 1}}}.dump() +
          '\n';
    }
    const io::DataSplit split = io::HoldOut(Jsonl(lines), 2);
    return std::pair(split.training.size(), split.validation.has_value());
  };
  EXPECT_EQ(sizes("+++++++++-"), std::pair(size_t{8}, true));
  EXPECT_EQ(sizes("---------------------++"), std::pair(size_t{22}, true));
  EXPECT_EQ(sizes("-+-"), std::pair(size_t{3}, false));
}

TEST_F(DatasetTest, IdsOfAnyWidthNeedNoTokenizer) {
  for (const Token last : {254, 255, 256, 65535, 65536, 262143, 1 << 24}) {
    const Json line = {{"input_ids", {last, 1, last}}, {"labels", {0, last, kNo}}};
    const auto size = static_cast<size_t>(last) + 1;
    EXPECT_EQ(InOrder(io::LoadDataset(Write("ids.JSONL", line.dump()), folder(), size)),
              (Sequences{{{last, 1, last}, {last, kNo, kNo}}}));
  }
}

TEST_F(DatasetTest, JsonlAsUsersSaveItEqualsCleanJsonl) {
  const io::Dataset clean = Jsonl("{\"text\":\"ab\"}\n{\"text\":\"cd\"}\n");
  const io::Dataset saved = Jsonl("\xEF\xBB\xBF\r\n{\"text\":\"ab\"}\r\n \t\r\n{\"text\": \"cd\"}");
  EXPECT_EQ(InOrder(saved), InOrder(clean));
  EXPECT_EQ(InOrder(Jsonl(R"({"text": "a\r\n"})"))[0].first, (Ids{'a', '\r', '\n'}));
}

TEST_F(DatasetTest, CountsCutAndSkippedExamples) {
  const io::Dataset data = Jsonl(R"({"input_ids": [1, 2, 3]}
    {"input_ids": [1, 2, 3], "labels": [-100, -100, 3]}
    {"input_ids": []}
    {"input_ids": [4, 5]})");
  const io::ShuffledBatches batches(data, {1, 2}, 0);
  EXPECT_EQ(batches.examples_cut(), 1u);
  EXPECT_EQ(batches.examples(), 2u);
  EXPECT_EQ(batches.counted_tokens(), 2u);
  EXPECT_EQ(batches.examples_skipped(), 2u);
  EXPECT_EQ(InOrder(data, 2), (Sequences{{{1, 2}, {2, kNo}}, {{4, 5}, {5, kNo}}}));
  ExpectError([&] { InOrder(data, 1); }, "no token to count within the sequence length of 1");
}

TEST_F(DatasetTest, ErrorsNameTheFileAndLine) {
  ExpectError([&] { Jsonl(R"({"prompt": "a", "completion": "b"})"); }, "eos_token_id");
  UseSmallTokenizer();
  const std::pair<std::string, std::string> cases[] = {
      {R"({"text": "a)", "invalid JSON at column 12"},
      {R"([{"text": "a"}])", "each line should be one whole JSON object"},
      {R"({"text": 3})", R"("text" should be a string)"},
      {R"({"prompt": "a"})", R"("completion" is missing)"},
      {R"({"question": "a"})", R"(expected "text")"},
      {R"({"messages": []})", R"("messages" should be a list of messages)"},
      {R"({"text": "a", "completion": "b"})", "both"},
      {R"({"text": "a", "labels": [1]})", R"("labels" needs "input_ids")"},
      {R"({"text": "<image>"})", R"(the token "<image>" has the id 11)"},
      {R"({"input_ids": [1, 11]})", R"("input_ids[1]" should be an id)"},
      {R"({"input_ids": [-100]})", R"("input_ids[0]" should be an id)"},
      {R"({"input_ids": [1.5]})", R"("input_ids[0]" should be an id)"},
      {R"({"input_ids": [1], "labels": [-1]})", R"("labels[0]" should be -100 or an id)"},
      {R"({"input_ids": [1], "labels": [18446744073709551516]})", R"("labels[0]" should be)"},
      {R"({"input_ids": [1], "completion_mask": [2]})", R"("completion_mask[0]" should be 0 or 1)"},
      {R"({"input_ids": [1, 2], "seq_lengths": [1]})", R"("seq_lengths" adds up to 1)"},
      {R"({"input_ids": [1], "labels": [1, 2]})", R"("labels" has 2 entries)"},
  };
  for (const auto& bad : cases) {
    ExpectError([&] { Jsonl("{\"text\": \"a\"}\n\n" + bad.first); },
                "data.jsonl: line 3: " + bad.second);
  }
  ExpectError([&] { Jsonl("\n \n"); }, "data.jsonl: the file holds no examples");
  ExpectError([&] { Jsonl(std::string(detail::kMaxLineBytes + 1, ' ')); }, "line 1 exceeds");
  ExpectError([&] { Text(""); }, "data.txt: the file is empty");
  ExpectError([&] { Text(std::string(70000, '\n') + "\xE9 "); }, "line 70001: not UTF-8");
  ExpectError([&] { Text("a\n<image>\n"); }, "data.txt: line 2: the token");
  ExpectError([&] { Text(std::string("a\0b\0", 4)); }, "line 1: a zero byte");
  ExpectError([&] { Text("\xFF\xFEx"); }, "UTF-16");
  ExpectError([&] { Text("version https://git-lfs.github.com/spec/v1\n"); }, "Git LFS pointer");
}

TEST_F(DatasetTest, HoldsOutTheLastTenth) {
  const io::DataSplit examples = io::HoldOut(Numbered(20));
  EXPECT_EQ(examples.training.size(), 18u);
  EXPECT_EQ(InOrder(examples.validation.value_or(examples.training))[0].first[0], 18);
  const io::DataSplit text = io::HoldOut(Text("abcde"));
  EXPECT_EQ(InOrder(text.training)[0].first, (Ids{'a', 'b', 'c'}));
  EXPECT_EQ(InOrder(text.validation.value_or(text.training))[0].first, (Ids{'d', 'e'}));
  EXPECT_EQ(io::HoldOut(Numbered(2)).training.size(), 1u);
  EXPECT_FALSE(io::HoldOut(Numbered(1)).validation);
  EXPECT_FALSE(io::HoldOut(Text("abc")).validation);
}

TEST_F(DatasetTest, PacksEveryExampleOnceAnEpoch) {
  const io::Dataset data = Numbered(200);  // 1,100 tokens
  io::ShuffledBatches source(data, {1, 32}, 5);
  const uint64_t epoch = source.batches_per_epoch();
  EXPECT_LE(epoch, 36u);
  EXPECT_EQ(source.limits().tokens, 32u);
  Sequences first = Read(source, 0, epoch);
  Sequences later = Read(source, 1000 * epoch, 1001 * epoch);
  EXPECT_NE(first, later);
  for (Sequences* sequences : {&first, &later}) {
    std::ranges::sort(*sequences);
    EXPECT_EQ(*sequences, InOrder(data));
  }
}

TEST_F(DatasetTest, WindowsCoverTheTrainingTextFromNewOffsets) {
  std::string text(90, ' ');
  std::iota(text.begin(), text.end(), ' ');
  io::ShuffledBatches source(io::HoldOut(Text(text)).training, {2, 8}, 5);
  ASSERT_EQ(source.batches_per_epoch(), 5u);
  Ids all_targets(80);
  std::iota(all_targets.begin(), all_targets.end(), ' ' + 1);
  std::set<std::set<Token>> tilings;
  for (uint64_t epoch = 0; epoch < 10; ++epoch) {
    Ids seen;
    std::set<Token> starts;
    for (const auto& [inputs, targets] : Read(source, 5 * epoch, 5 * epoch + 5)) {
      for (size_t i = 0; i < inputs.size(); ++i) EXPECT_EQ(targets[i], inputs[i] + 1);
      seen.insert(seen.end(), targets.begin(), targets.end());
      starts.insert(inputs[0]);
    }
    std::ranges::sort(seen);
    EXPECT_EQ(seen, all_targets);
    tilings.insert(starts);
  }
  EXPECT_GT(tilings.size(), 3u);

  io::ShuffledBatches tiny(Text("ab"), {2, 64}, 0);
  EXPECT_EQ(Read(tiny, 7, 8), Sequences(2, {{'a'}, {'b'}}));
}

TEST_F(DatasetTest, ABatchDependsOnItsIndexAlone) {
  for (const io::Dataset& data : {Numbered(50), Text("the quick brown fox jumps over the dog")}) {
    io::ShuffledBatches small(data, {2, 9}, 1);
    io::ShuffledBatches large(data, {6, 9}, 1);
    Read(small, 0, 50);
    EXPECT_EQ(Read(small, 30, 36), Read(large, 10, 12));

    Batch batch;
    small.Fill(0, batch);
    const std::pair storage(batch.tokens().data(), batch.segments().data());
    for (uint64_t index = 1; index < 50; ++index) small.Fill(index, batch);
    EXPECT_EQ(std::pair(batch.tokens().data(), batch.segments().data()), storage);
  }
}

TEST_F(DatasetTest, TheFingerprintFollowsTheStream) {
  const auto of = [&](const char* labels, io::BatchShape shape, uint64_t seed) {
    const std::string line = detail::Concat(R"({"input_ids": [1, 2, 3], "labels": )", labels, "}");
    return io::ShuffledBatches(Jsonl(line), shape, seed).fingerprint();
  };
  EXPECT_EQ(of("[1, 2, 3]", {1, 4}, 0), of("[1,2,3]", {1, 4}, 0));
  const std::set different = {of("[1, 2, 3]", {1, 4}, 0), of("[1, -100, 3]", {1, 4}, 0),
                              of("[1, 2, 4]", {1, 4}, 0), of("[1, 2, 3]", {2, 4}, 0),
                              of("[1, 2, 3]", {1, 2}, 0), of("[1, 2, 3]", {1, 4}, 1)};
  EXPECT_EQ(different.size(), 6u);
}

TEST(PermutedTest, VisitsEachIndexOnce) {
  for (uint64_t size = 1; size < 70; ++size) {
    std::set<uint64_t> seen;
    for (uint64_t i = 0; i < size; ++i) seen.insert(detail::Permuted(i, size, Random(size)));
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

}  // namespace
}  // namespace contraflow::text_test
