// What the readers of configs, adapters and tokenizers give under each version of the rules, and
// how a config is spelt when it is saved. tests/python compares the latest with the peers.

#include <gtest/gtest.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io.h"
#include "contraflow/io/model_folder/name_pattern.h"
#include "contraflow/io/tokenizer.h"
#include "tests/io/text_fixtures.h"

namespace contraflow::text_test::reading_rules {
namespace {

using detail::DescribeModel;
using io::Rules;

class ReadingRulesTest : public FolderTest {
 protected:
  ReadingRulesTest() { Write("tokenizer.json", SmallTokenizer().dump()); }

  io::Tokenizer Tokenizer(Rules rules = io::kLatestRules) const {
    return io::LoadTokenizer(folder(), 20, {.rules = rules});
  }
  Ids Encode(std::string_view text, Rules rules) const {
    return Tokenizer(rules).Encode(text, io::SpecialTokens::kOmit);
  }
  std::string Warnings(std::string_view config) const {
    Write("tokenizer_config.json", config);
    EXPECT_TRUE(Tokenizer(Rules::kVersion1).warnings().empty());
    const io::Tokenizer tokenizer = Tokenizer();
    std::string all;
    for (const std::string& warning : tokenizer.warnings()) all += warning + '\n';
    return all;
  }
};

TEST_F(ReadingRulesTest, ATokenListedOnlyInTheDecoderIsOneId) {
  EXPECT_EQ(Warnings(R"({"added_tokens_decoder": {"12": {"content": "ba", "special": true}}})"),
            "");
  EXPECT_EQ(Encode("ba", Rules::kVersion2), Ids{12});
  EXPECT_EQ(Encode("ba", Rules::kVersion1), (Ids{kSpace, kB, kA}));
}

TEST_F(ReadingRulesTest, OnlyTheLatestRulesOpenTheOlderTokenizerFiles) {
  Write("added_tokens.json", R"({"ba": "12"})");
  ExpectError([&] { Tokenizer(); }, R"(added_tokens.json: "ba" should be an integer)");
  EXPECT_EQ(Encode("ab", Rules::kVersion1), Ids{kSpaceAb});
  Write("tokenizer_config.json", R"({"added_tokens_decoder": {"1x": {"content": "ba"}}})");
  ExpectError([&] { Tokenizer(); }, R"(has the key "1x", which should be an id)");
  EXPECT_EQ(Encode("ab", Rules::kVersion1), Ids{kSpaceAb});
}

TEST_F(ReadingRulesTest, TheFirstRulesPassOverAPieceNormalizer) {
  Json json = SmallTokenizer();
  json.erase("normalizer");
  json["piece_normalizer"] = {{"type", "Metaspace"}, {"replacement", "▁"}, {"prepend", "first"}};
  Write("tokenizer.json", json.dump());
  EXPECT_EQ(Encode("ab", Rules::kVersion2), Ids{kSpaceAb});
  EXPECT_EQ(Encode("ab", Rules::kVersion1), Ids{kAb});
  EXPECT_EQ(Warnings(R"({"legacy": false})"), "");
  json["piece_normalizer"]["whitespace_match"] = "any_unicode";
  Write("tokenizer.json", json.dump());
  ExpectError([&] { Tokenizer(); }, "piece_normalizer.whitespace_match");
}

TEST_F(ReadingRulesTest, SettingsThatAreNotAppliedAreNamed) {
  EXPECT_EQ(Warnings(R"({"add_bos_token": true, "add_eos_token": false, "add_prefix_space": null,
      "legacy": true, "split_special_tokens": false, "unk_token": "", "from_slow": false,
      "auto_map": {"AutoProcessor": "a.B"}, "model_max_length": 1})"),
            "");
  const Json unapplied = Json::parse(R"({"add_bos_token": false, "add_eos_token": true,
      "add_prefix_space": false, "legacy": false, "split_special_tokens": true, "from_slow": true,
      "fix_mistral_regex": true, "do_lower_case": true, "fast_tokenizer_files": ["other.json"],
      "auto_map": {"AutoTokenizer": ["a.B", null]}})");
  for (const auto& item : unapplied.items()) {
    const std::string warnings = Warnings(Json{{item.key(), item.value()}}.dump());
    EXPECT_NE(warnings.find("tokenizer_config.json: \"" + item.key()), std::string::npos);
    EXPECT_EQ(Tokenizer().Encode("ab</s>"), (Ids{kBos, kSpaceAb, kEos}));
  }
  EXPECT_NE(Warnings(R"({"added_tokens_decoder": {"12": {"content": "ba", "single_word": true}}})")
                .find("\"single_word\" is not applied"),
            std::string::npos);

  Json later = SmallTokenizer();
  later["version"] = "3.0";
  Write("tokenizer.json", later.dump());
  EXPECT_NE(Warnings("{}").find("\"version\""), std::string::npos);
}

TEST_F(ReadingRulesTest, AModelThatReadsBytesNamesATokenThatItSplits) {
  std::filesystem::remove(folder() / "tokenizer.json");
  Write("tokenizer_config.json", R"({"bos_token": "\n", "eos_token": "</s>"})");
  const io::Tokenizer tokenizer = io::LoadTokenizer(folder(), 256);
  ASSERT_EQ(tokenizer.warnings().size(), 1U);
  EXPECT_NE(tokenizer.warnings()[0].find("\"</s>\" is read as bytes"), std::string::npos);
}

constexpr Config kErfGemma = {.vocabulary = 11,
                              .hidden = 8,
                              .intermediate = 5,
                              .layers = 2,
                              .heads = 2,
                              .head_size = 4,
                              .activation = Activation::kGeluErf};

TEST_F(ReadingRulesTest, AnAdapterMayNotHoldLayersThatItsConfigLeavesOut) {
  const std::filesystem::path base = folder() / "base";
  const std::filesystem::path adapter = folder() / "adapter";
  io::SaveModel(Model<>(kErfGemma), base);
  io::SaveAdapter(io::LoadModel(base, {.model = {.lora = {.rank = 1, .targets = {"q_proj"}}}}),
                  adapter);
  const Json saved = detail::ReadJson(adapter / "adapter_config.json");
  const auto adapted_layers = [&](const Json& changes, Rules rules) {
    Json json = saved;
    json.update(changes);
    Write("adapter/adapter_config.json", json.dump());
    return detail::AdaptedLayers(io::LoadModel(base, {.adapter = adapter, .rules = rules})).size();
  };
  const Json narrowing = Json::parse(R"({"layers_to_transform": [0],
      "exclude_modules": ["1.self_attn.q_proj"], "target_modules": ".*0.*q_proj"})");
  for (const auto& item : narrowing.items()) {
    const Json changes = {{item.key(), item.value()}};
    EXPECT_EQ(adapted_layers(changes, Rules::kVersion1), 2U);
    ExpectError([&] { adapted_layers(changes, Rules::kVersion2); },
                item.key() + R"(" leaves out "model.layers.1.self_attn.q_proj")");
  }
  const Json mixed = {{"target_modules", "all-linear"}, {"layers_to_transform", 0}};
  ExpectError([&] { adapted_layers(mixed, Rules::kVersion2); }, "layers_to_transform");
  EXPECT_EQ(adapted_layers({{"target_modules", "(?i).*Q_PROJ"}}, Rules::kVersion2), 2U);
}

TEST(NamePatternTest, MatchesWholeNamesAsPythonDoes) {
  const auto matches = [](std::string_view pattern) {
    return detail::NamePattern(pattern).Matches("h.12.attn.c_proj");
  };
  for (const char* pattern :
       {".*", R"(h\.\d+\..*?proj)", R"(^h.[0-2]+.(mlp|attn)\.[^.]+$)", R"(.*\battn\b.*|)",
        "(?!.*mlp).*proj", R"((?:\w+\.)+[c-]_proj)", R"(\D*1?2x?\W.*)"}) {
    EXPECT_EQ(matches(pattern), true) << pattern;
  }
  for (const char* pattern : {"", "c_proj", R"(h\.\d\..*)", R"(.*\bproj)", "(?=.*mlp).*"}) {
    EXPECT_EQ(matches(pattern), false) << pattern;
  }
  for (const char* pattern : {"(", ")", "[a", "*.c_proj", "\\", "(?i)h.*", R"(\Ah.*\Z)",
                              ".*(?<!c_)proj", "((.*)*)*x", "((((.?){99}){99}){99}){99}"}) {
    EXPECT_EQ(matches(pattern), std::nullopt) << pattern;
  }
  EXPECT_EQ(matches(std::string(999, '(') + ".*" + std::string(999, ')')), std::nullopt);
}

Activation ActivationOf(const Json& json, Rules rules = io::kLatestRules) {
  return DescribeModel(json, "config.json", rules).config.activation;
}

Json PortableJson(detail::ModelDescription description) {
  detail::MakePortable(description);
  return description.json;
}

TEST(GeluTest, InGemmaItIsTheTanhFormAndIsSavedWithoutAmbiguity) {
  const Json gemma = {{"model_type", "gemma"}, {"hidden_act", "gelu"}};
  const std::pair<Rules, Activation> cases[] = {{Rules::kVersion1, Activation::kGeluErf},
                                                {Rules::kVersion2, Activation::kGeluTanh}};
  for (const auto& [rules, activation] : cases) {
    EXPECT_EQ(ActivationOf(gemma, rules), activation);
    const Json saved = PortableJson(DescribeModel(gemma, "config.json", rules));
    EXPECT_EQ(ActivationOf(saved, Rules::kVersion1), activation);
    EXPECT_EQ(ActivationOf(saved, Rules::kVersion2), activation);
  }
  const Json llama = {{"model_type", "llama"}, {"hidden_act", "gelu"}};
  EXPECT_EQ(ActivationOf(llama), Activation::kGeluErf);
  EXPECT_EQ(PortableJson(DescribeModel(llama, "config.json"))["hidden_act"], "gelu");
  EXPECT_EQ(detail::DescribeConfig(kErfGemma).json["hidden_act"], "gelu_python");
}

TEST(GeluTest, TheErfFormThatTheFirstReleaseSavedStays) {
  Json saved = Json::parse(R"({"architectures": ["GemmaForCausalLM"], "attention_bias": false,
      "attention_dropout": 0.0, "bos_token_id": null, "dtype": "float32", "eos_token_id": null,
      "head_dim": 4, "hidden_act": "gelu", "hidden_size": 8, "initializer_range": 0.02,
      "intermediate_size": 5, "max_position_embeddings": 8192, "model_type": "gemma",
      "num_attention_heads": 2, "num_hidden_layers": 2, "num_key_value_heads": 1,
      "pad_token_id": null, "rms_norm_eps": 1e-06, "rope_scaling": null, "rope_theta": 10000.0,
      "tie_word_embeddings": true, "torch_dtype": "float32", "vocab_size": 256})");
  EXPECT_EQ(ActivationOf(saved), Activation::kGeluErf);
  saved["transformers_version"] = "4.38.0";
  EXPECT_EQ(ActivationOf(saved), Activation::kGeluTanh);
}

TEST(PortableJsonTest, BothSpellingsOfRopeSayWhatWasRead) {
  for (const char* text : {
           R"({"model_type": "qwen2", "rope_theta": 3, "rope_parameters": {"rope_theta": 50}})",
           R"({"model_type": "llama", "rope_parameters": {"rope_type": "llama3", "factor": 8,
               "low_freq_factor": 1, "high_freq_factor": 4}})",
           R"({"model_type": "llama", "rope_scaling": {"rope_type": "default", "rope_theta": 7},
               "rope_parameters": {"rope_type": "linear", "factor": 2}})",
           R"({"model_type": "gemma3_text", "rope_parameters": {"sliding_attention":
               {"rope_theta": 9}, "full_attention": {"rope_type": "linear", "factor": 8}}})",
           R"({"model_type": "recurrent_gemma",
               "rope_parameters": {"partial_rotary_factor": 0.25}})",
       }) {
    const detail::ModelDescription read = DescribeModel(Json::parse(text), "config.json");
    const auto difference = [&](const Json& json) {
      return detail::ConfigDifference(DescribeModel(json, "config.json").config, read.config);
    };
    Json older = PortableJson(read);
    Json newer = older;
    EXPECT_EQ(difference(older), "") << text;
    older.erase("rope_parameters");
    EXPECT_EQ(difference(older), "") << text;
    for (const char* key :
         {"rope_theta", "rope_scaling", "rope_local_base_freq", "partial_rotary_factor"}) {
      newer.erase(key);
    }
    EXPECT_EQ(difference(newer), "") << text;
  }
}

TEST(PortableJsonTest, HalfAHeadIsExactlyAHalf) {
  const Config griffin = DescribeModel({{"model_type", "recurrent_gemma"}}, "config.json").config;
  EXPECT_EQ(detail::DescribeConfig(griffin).json["partial_rotary_factor"], 0.5);
}

}  // namespace
}  // namespace contraflow::text_test::reading_rules
