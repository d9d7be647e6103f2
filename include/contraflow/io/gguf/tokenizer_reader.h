// From the tokenizer in a GGUF file to the JSON files of a folder that give the same ids as
// llama.cpp does. Everything else then reads those, and saves them with a model.

#ifndef CONTRAFLOW_IO_GGUF_TOKENIZER_READER_H_
#define CONTRAFLOW_IO_GGUF_TOKENIZER_READER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/header.h"
#include "contraflow/io/gguf/pre_tokenizers.h"
#include "contraflow/io/gguf/special_tokens.h"
#include "contraflow/io/model_folder/word_list.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail {

inline bool HasTokenizer(const GgufHeader& header) {
  const std::string model = header["tokenizer.ggml.model"].Or("none");
  return model != "none" && model != "no_vocab";
}

class GgufTokenizerReader {
 public:
  explicit GgufTokenizerReader(const GgufHeader& header)
      : header_(header), tokens_(Texts(kGgufTokens)) {
    if (tokens_.empty()) header[kGgufTokens].Refuse("holds no token");
    for (const int32_t kind : NumberOfEachToken("tokenizer.ggml.token_type", int32_t{1}))
      kinds_.push_back(static_cast<GgufToken>(kind));
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (IsUsualEnd(id)) kinds_[id] = GgufToken::kControl;
    }
  }

  // tokenizer.json
  Json Tokenizer() const {
    if (has_word_pieces()) return WordPieces();
    Json json = {{"version", "1.0"}, {"added_tokens", Json::array()}, {"model", {{"type", "BPE"}}}};
    Json& vocabulary = json["model"]["vocab"] = Json::object();
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (!IsUsed(id)) continue;
      vocabulary[tokens_[id]] = id;
      if (IsAdded(id)) json["added_tokens"].push_back(AddedToken(id));
    }
    const JsonView model = header_["tokenizer.ggml.model"];
    if (UsesSentencePiece(header_) || model.json() == "gemma4") {
      DescribeSentencePiece(json);
    } else if (model.json() == "gpt2") {
      DescribeByteLevel(json);
    } else {
      model.Refuse("is ", Quoted(model.Or("")),
                   ", which is not supported; these are: gpt2, llama, gemma4, bert");
    }
    return json;
  }

  // tokenizer_config.json
  Json Settings() const {
    if (has_word_pieces()) return SettingsOfWordPieces();
    Json json = {{"tokenizer_class", "PreTrainedTokenizerFast"}};
    for (const auto& [key, role] : {std::pair{"bos_token", "bos"},
                                    {"eos_token", "eos"},
                                    {"unk_token", "unknown"},
                                    {"pad_token", "padding"}}) {
      // To name an ordinary token here would make it an added one.
      if (const std::optional<size_t> id = InRole(role); id && IsAdded(*id))
        json[key] = tokens_[*id];
    }
    Json templates = Json::array();
    header_.ForEachEntry(kGgufTemplate, [&](std::string_view key, std::string_view /*entry*/) {
      const std::string_view ending = key.substr(kGgufTemplate.size());
      if (!ending.empty() && !ending.starts_with('.')) return;
      templates.push_back({{"name", ending.empty() ? "default" : ending.substr(1)},
                           {"template", header_[key].As<std::string>()}});
    });
    const bool only_default = templates.size() == 1 && templates[0]["name"] == "default";
    if (!templates.empty())
      json["chat_template"] = only_default ? templates[0]["template"] : templates;
    return json;
  }

  // generation_config.json
  Json Generation() const {
    std::vector<size_t> ends;
    const auto add = [&](size_t id) {
      if (std::ranges::count(ends, id) == 0) ends.push_back(id);
    };
    for (const std::string_view role : kGgufEndRoles) {
      if (const std::optional<size_t> id = InRole(role)) add(*id);
    }
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (IsUsualEnd(id)) add(id);
    }
    Json json = SpecialTokenIds(header_);
    if (!ends.empty()) json["eos_token_id"] = ends;
    return json;
  }

 private:
  std::vector<std::string> Texts(std::string_view key) const {
    Json lists = header_.WithList(key);
    if (lists.empty()) header_[key].Expected("a list");
    std::vector<std::string> texts;
    for (Json& item : lists.front()) {
      std::string* text = item.get_ptr<std::string*>();
      if (text == nullptr || ValidUtf8Prefix(*text) != text->size())
        header_[key].Refuse("should hold text in UTF-8, but item ", texts.size(), " is not that");
      texts.push_back(std::move(*text));
    }
    return texts;
  }

  template <class Number>
  std::vector<Number> NumberOfEachToken(std::string_view key, Number fallback) const {
    const Json lists = header_.WithList(key);
    const JsonView list = JsonView(lists, header_.source())[key];
    const auto numbers = list.Or(std::vector<Number>(tokens_.size(), fallback));
    if (numbers.size() < tokens_.size()) list.Refuse("is shorter than the list of tokens");
    return numbers;
  }

  std::optional<size_t> InRole(std::string_view role) const {
    const std::optional<Token> id = TokenInRole(header_, role);
    if (!id || static_cast<size_t>(*id) >= tokens_.size()) return std::nullopt;
    return static_cast<size_t>(*id);
  }

  // Converters keep one end token, and some took the others for ordinary ones. So llama.cpp knows
  // them by their text.
  bool IsUsualEnd(size_t id) const {
    constexpr std::string_view kEnds[] = {"<|im_end|>",    "<|eot_id|>",    "<|eom_id|>",
                                          "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>",
                                          "<|end|>",       "<turn|>"};
    return std::ranges::count(kEnds, tokens_[id]) != 0;
  }

  bool IsUsed(size_t id) const { return kinds_[id] != GgufToken::kUnused && !tokens_[id].empty(); }

  // Whether it is sought in the text before anything else happens.
  bool IsAdded(size_t id) const {
    return !tokens_[id].empty() &&
           (kinds_[id] == GgufToken::kControl || kinds_[id] == GgufToken::kUserDefined ||
            kinds_[id] == GgufToken::kUnknown);
  }

  Json AddedToken(size_t id) const {
    return {{"id", id},
            {"content", tokens_[id]},
            {"special", kinds_[id] != GgufToken::kUserDefined},
            {"normalized", false},
            {"single_word", false},
            {"lstrip", false},
            {"rstrip", false}};
  }

  Json Framing(bool adds_bos_by_default) const {
    Json framing = {{"type", "TemplateProcessing"}, {"special_tokens", Json::object()}};
    const auto add = [&](const char* role, bool by_default) {
      const std::optional<size_t> id = InRole(role);
      if (!id || !header_[Concat("tokenizer.ggml.add_", role, "_token")].Or(by_default)) return;
      const std::string& text = tokens_[*id];
      framing["special_tokens"][text] = {
          {"id", text}, {"ids", Json::array({*id})}, {"tokens", Json::array({text})}};
      framing["single"].push_back({{"SpecialToken", {{"id", text}, {"type_id", 0}}}});
    };
    add("bos", adds_bos_by_default);
    framing["single"].push_back({{"Sequence", {{"id", "A"}, {"type_id", 0}}}});
    add("eos", false);
    framing["pair"] = framing["single"];
    framing["pair"].push_back({{"Sequence", {{"id", "B"}, {"type_id", 1}}}});
    return framing;
  }

  const GgufPreTokenizer& PreTokenizer() const {
    const JsonView stated = header_["tokenizer.ggml.pre"];
    const std::string name = stated.Or("default");
    std::string known;
    for (const GgufPreTokenizer& pre : kGgufPreTokenizers) {
      if (!name.empty() && std::ranges::count(pre.names, name) != 0) return pre;
      AppendListed(known, pre.names[0]);
    }
    if (name == "default")
      stated.Refuse("does not say how text is cut into words; convert the model again");
    stated.Refuse("is ", Quoted(name), ", which is not supported; these are: ", known);
  }

  bool has_word_pieces() const { return header_["tokenizer.ggml.model"].json() == "bert"; }

  Json SettingsOfWordPieces() const {
    const bool lowercases = header_[kGgufLowercases].Or(true);
    Json json = {{"tokenizer_class", "BertTokenizer"},
                 {"do_lower_case", lowercases},
                 {"strip_accents", header_[kGgufStripsAccents].Or(lowercases)}};
    for (const auto& [key, role] : kGgufWordPieceRoles) {
      if (const std::optional<size_t> id = InRole(role)) json[key] = tokens_[*id];
    }
    return json;
  }

  // GGUF marks the pieces that begin a word, where BERT marks the others.
  Json WordPieces() const {
    Json ids = Json::object();
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const std::string& token = tokens_[id];
      if (!IsUsed(id)) continue;
      if (token.starts_with(kSpaceSign)) {
        ids[token.substr(kSpaceSign.size())] = id;
      } else {
        ids[IsAdded(id) || (token.starts_with('[') && token.ends_with(']')) ? token
                                                                            : "##" + token] = id;
      }
    }
    const Json settings = SettingsOfWordPieces();
    return WordPieceTokenizer(std::move(ids), {settings, header_.source()}, header_.source());
  }

  void DescribeByteLevel(Json& json) const {
    const GgufPreTokenizer& pre = PreTokenizer();
    Json steps = Json::array();
    if (pre.splits_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
    if (!pre.words.empty()) {
      steps.push_back({{"type", "Split"},
                       {"pattern", {{"Regex", pre.words}}},
                       {"behavior", "Isolated"},
                       {"invert", false}});
    }
    json["decoder"] = {{"type", "ByteLevel"},
                       {"add_prefix_space", false},
                       {"trim_offsets", false},
                       {"use_regex", pre.words.empty()}};
    steps.push_back(json["decoder"]);
    if (header_["tokenizer.ggml.normalizer.nfc"].Or(false)) json["normalizer"] = {{"type", "NFC"}};
    json["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
    json["post_processor"] = Framing(pre.adds_bos);
    json["model"]["merges"] = Texts("tokenizer.ggml.merges");
    json["model"]["ignore_merges"] = pre.prefers_whole_words;
  }

  void DescribeSentencePiece(Json& json) const {
    const auto replace = [](std::string_view from, std::string_view to) {
      return Json{{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
    };
    Json normalizers = Json::array();
    Json decoders =
        Json::array({replace(kSpaceSign, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
    if (header_["tokenizer.ggml.add_space_prefix"].Or(UsesSentencePiece(header_))) {
      normalizers.push_back({{"type", "Prepend"}, {"prepend", kSpaceSign}});
      decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1U}, {"stop", 0U}});
    }
    normalizers.push_back(replace(" ", kSpaceSign));
    json["normalizer"] = {{"type", "Sequence"}, {"normalizers", normalizers}};
    json["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
    json["post_processor"] = Framing(true);
    Json& model = json["model"];
    model["merges"] =
        UsesSentencePiece(header_) ? MergesByScore() : Json(Texts("tokenizer.ggml.merges"));
    model["byte_fallback"] = model["fuse_unk"] = true;
    if (const std::optional<size_t> unknown = InRole("unknown"))
      model["unk_token"] = tokens_[*unknown];
  }

  // SentencePiece joins any two neighbours that make a token: those with the best score first, and
  // of equals the leftmost. Merges have no ties, so there the longest left part stands in for that.
  Json MergesByScore() const {
    struct Merge {
      float score;
      std::string_view left, right;
    };
    const std::vector<float> scores = NumberOfEachToken("tokenizer.ggml.scores", 0.0f);
    std::unordered_set<std::string_view> known;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (IsUsed(id) && kinds_[id] != GgufToken::kByte) known.insert(tokens_[id]);
    }
    std::vector<Merge> merges;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (kinds_[id] != GgufToken::kNormal) continue;
      const std::string_view token = tokens_[id];
      Require(token.size() <= kMaxPieceBytes, header_.source(), ": token ", id,
              " exceeds the limit of ", kMaxPieceBytes, " bytes");
      for (size_t cut = 1; cut < token.size(); ++cut) {
        const Merge merge = {scores[id], token.substr(0, cut), token.substr(cut)};
        if (known.contains(merge.left) && known.contains(merge.right)) merges.push_back(merge);
      }
      Require(merges.size() <= kMaxTokenizerIds, header_.source(),
              ": the tokenizer's merges exceed the limit of ", kMaxTokenizerIds);
    }
    std::ranges::stable_sort(merges, std::greater(), [](const Merge& merge) {
      return std::pair(merge.score, merge.left.size());
    });
    Json list = Json::array();
    for (const Merge& merge : merges) list.push_back(Json::array({merge.left, merge.right}));
    return list;
  }

  const GgufHeader& header_;
  std::vector<std::string> tokens_;
  std::vector<GgufToken> kinds_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_TOKENIZER_READER_H_
