// BERT's tokenizer.json from a list of tokens alone, as GGUF files and early folders have it.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_WORD_LIST_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_WORD_LIST_H_

#include <filesystem>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail {

inline constexpr std::string_view kWordListFile = "vocab.txt";

// `ids` are by token, and `settings` is tokenizer_config.json.
inline Json WordPieceTokenizer(Json ids, const JsonView& settings, std::string_view source) {
  Json added = Json::array();
  const auto special = [&](const char* role, const char* usual) {
    const JsonView named = settings[role];
    const std::string text = (named.json().is_object() ? named["content"] : named).Or(usual);
    Require(ids.contains(text), source, ": it lacks the token ", Quoted(text));
    added.push_back({{"id", ids[text]},
                     {"content", text},
                     {"special", true},
                     {"normalized", false},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false}});
    return Json::array({text, ids[text]});
  };
  special("pad_token", "[PAD]");
  const Json unknown = special("unk_token", "[UNK]");
  const Json framing = {{"type", "BertProcessing"},
                        {"cls", special("cls_token", "[CLS]")},
                        {"sep", special("sep_token", "[SEP]")}};
  special("mask_token", "[MASK]");
  return {{"version", "1.0"},
          {"added_tokens", added},
          {"normalizer",
           {{"type", "BertNormalizer"},
            {"clean_text", true},
            {"handle_chinese_chars", settings["tokenize_chinese_chars"].Or(true)},
            {"strip_accents", settings["strip_accents"].json()},
            {"lowercase", settings["do_lower_case"].Or(true)}}},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"post_processor", framing},
          {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}},
          {"model",
           {{"type", "WordPiece"},
            {"unk_token", unknown[0]},
            {"continuing_subword_prefix", "##"},
            {"max_input_chars_per_word", 100},
            {"vocab", ids}}}};
}

// The file has a token on each line.
inline Json TokenizerOfWordList(const std::filesystem::path& path, const JsonView& settings) {
  std::istringstream lines(ReadFile(path, kMaxTokenizerBytes));
  Json ids = Json::object();
  size_t id = 0;
  for (std::string line; std::getline(lines, line); ++id) {
    Require(ValidUtf8Prefix(line) == line.size(), path, ": line ", id + 1, " is not UTF-8");
    if (id == 0 && line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (!line.empty()) ids[line] = id;
  }
  return WordPieceTokenizer(std::move(ids), settings, path.string());
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_WORD_LIST_H_
