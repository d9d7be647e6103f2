// From a model's tokenizer, end tokens and chat templates to the keys of a GGUF file. llama.cpp has
// a few fixed ways to encode text, so the keys are read back and tried.

#ifndef CONTRAFLOW_IO_GGUF_TOKENIZER_WRITER_H_
#define CONTRAFLOW_IO_GGUF_TOKENIZER_WRITER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/chat/template_files.h"
#include "contraflow/io/gguf/header_writer.h"
#include "contraflow/io/gguf/tokenizer_reader.h"
#include "contraflow/io/tokenizer.h"

namespace contraflow::detail {

class GgufTokenizerWriter {
 public:
  // Returns a sentence for each way in which llama.cpp will differ.
  static std::vector<std::string> Write(const TextFiles& files, size_t vocabulary,
                                        GgufHeaderWriter& header) {
    if (files.gguf() && std::ranges::all_of(files.Names(), [&](const std::string& name) {
          return files.InGguf(name);
        })) {
      files.gguf()->ForEachEntry(
          "tokenizer.",
          [&](std::string_view /*key*/, std::string_view entry) { header.CopyEntry(entry); });
      return {};
    }
    if (!files.Has(kTokenizerFile) && vocabulary != kByteVocabSize) {
      header.Set("tokenizer.ggml.model", "none");
      return {Concat(files.model(), " has no ", kTokenizerFile,
                     ", so the file gets no tokenizer, and llama.cpp can only be given ids")};
    }
    return GgufTokenizerWriter(files, vocabulary, header).warnings_;
  }

 private:
  GgufTokenizerWriter(const TextFiles& files, size_t vocabulary, GgufHeaderWriter& header)
      : header_(header),
        json_(files.Read(kTokenizerFile, kMaxTokenizerBytes)),
        pipeline_(files.Has(kTokenizerFile)
                      ? PipelineOf(files, json_, vocabulary)
                      : ReadBytePipeline(files, vocabulary, io::kLatestRules)),
        model_(JsonView(json_, pipeline_.source)["model"]),
        warnings_(pipeline_.warnings) {
    ListTokens();
    if (pipeline_.recipe.word_pieces) {
      WriteWordPieces();
    } else if (pipeline_.recipe.byte_level || pipeline_.reads_bytes) {
      WriteByteLevel();
    } else {
      WriteSentencePiece();
    }
    header.Set(kGgufTokens, tokens_);
    header.Set("tokenizer.ggml.token_type", kinds_);
    if (!pipeline_.recipe.word_pieces) WriteRoles(files);
    WriteTemplates(files);
    if (!pipeline_.reads_bytes) CompareIds();
  }

  // One for each row of the embedding.
  void ListTokens() {
    for (size_t id = 0; id < pipeline_.vocab_size; ++id) {
      const Pipeline::Entry entry =
          id < pipeline_.entries.size() ? pipeline_.entries[id] : Pipeline::Entry();
      const auto added = pipeline_.recipe.added.find(static_cast<Token>(id));
      std::string& text = tokens_.emplace_back(entry.text);
      GgufToken& kind = kinds_.emplace_back(GgufToken::kNormal);
      if (added != pipeline_.recipe.added.end()) {
        text = added->second;
        kind = entry.special ? GgufToken::kControl : GgufToken::kUserDefined;
      } else if (text.empty()) {
        text = Concat("[PAD", id, "]");
        kind = GgufToken::kUnused;
      } else if (pipeline_.reads_bytes) {
        text.clear();
        AppendByteLetters(entry.text, text);
      }
      ids_[text] = static_cast<Token>(id);
    }
  }

  std::string_view PreTokenizerName() const {
    if (pipeline_.reads_bytes) return kGgufPreTokenizers[0].names[0];  // nothing merges anyway
    const GgufPreTokenizer* best = nullptr;
    for (const GgufPreTokenizer& pre : kGgufPreTokenizers) {
      std::vector<std::string> splits;
      if (pre.splits_digits) splits.emplace_back(kOneDigit);
      splits.emplace_back(pre.words.empty() ? kGpt2Words : pre.words);
      if (splits != pipeline_.recipe.splits || pipeline_.recipe.prefixes_space) continue;
      if (best == nullptr || pre.prefers_whole_words == model_["ignore_merges"].Or(false))
        best = &pre;
    }
    Require(best != nullptr, pipeline_.source, ": GGUF has no name that we know for the way in ",
            "which this tokenizer cuts text into words");
    return best->names[0];
  }

  void WriteByteLevel() {
    header_.Set("tokenizer.ggml.model", "gpt2");
    header_.Set("tokenizer.ggml.pre", PreTokenizerName());
    if (pipeline_.recipe.composes) header_.Set("tokenizer.ggml.normalizer.nfc", true);
    std::vector<std::string> merges;
    for (const Json& merge : model_["merges"].json()) {
      const auto [left, right] = PartsOfMerge(merge);
      merges.push_back(Concat(left, " ", right));
    }
    header_.Set("tokenizer.ggml.merges", merges);
  }

  // A token's score is minus the rank of the first merge that makes it.
  void WriteSentencePiece() {
    Require(ids_.contains(kSpaceSign), pipeline_.source,
            ": llama.cpp needs a tokenizer that is byte-level, or in SentencePiece's style");
    constexpr float kNeverMerged = -1e9f;
    std::vector<float> scores(tokens_.size(), kNeverMerged);
    float score = 0;
    for (const Json& merge : model_["merges"].json()) {
      const auto [left, right] = PartsOfMerge(merge);
      const auto id = static_cast<size_t>(ids_.at(Concat(left, right)));
      scores[id] = std::max(scores[id], --score);
    }
    for (size_t id = 0; id < tokens_.size(); ++id) {
      // llama.cpp seeks added tokens before it replaces spaces, and would print the sign.
      const bool has_space = tokens_[id].find(kSpaceSign) != std::string::npos;
      if (kinds_[id] == GgufToken::kUserDefined && has_space) kinds_[id] = GgufToken::kNormal;
      if (ByteOfFallbackToken(tokens_[id])) kinds_[id] = GgufToken::kByte;
    }
    header_.Set("tokenizer.ggml.model", "llama");
    header_.Set("tokenizer.ggml.pre", "default");
    header_.Set("tokenizer.ggml.scores", scores);
    header_.Set("tokenizer.ggml.add_space_prefix", pipeline_.recipe.prefixes_space);
  }

  void WriteWordPieces() {
    Require(pipeline_.opening.size() == 1 && pipeline_.closing.size() == 1 &&
                ids_.contains("[PAD]") && ids_.contains("[MASK]"),
            pipeline_.source, ": llama.cpp needs word pieces with BERT's special tokens");
    const auto set = [&](std::string_view role, Token id) {
      header_.Set(GgufTokenKey(role), static_cast<uint32_t>(id));
    };
    set("bos", pipeline_.opening[0]);
    set("eos", pipeline_.closing[0]);
    set("seperator", pipeline_.closing[0]);
    set("unknown", ids_.at(model_["unk_token"].As<std::string>()));
    set("padding", ids_.at("[PAD]"));
    set("mask", ids_.at("[MASK]"));
    const auto prefix = model_["continuing_subword_prefix"].As<std::string>();
    for (size_t id = 0; id < tokens_.size(); ++id) {
      std::string& token = tokens_[id];
      if (kinds_[id] != GgufToken::kNormal) continue;
      token = token.starts_with(prefix) ? token.substr(prefix.size()) : Concat(kSpaceSign, token);
    }
    header_.Set("tokenizer.ggml.model", "bert");
    header_.Set("tokenizer.ggml.pre", "default");
    header_.Set(kGgufLowercases, pipeline_.recipe.lowercases);
    header_.Set(kGgufStripsAccents, pipeline_.recipe.strips_accents);
    if (!pipeline_.recipe.lowercases)
      warnings_.emplace_back(
          "older releases of llama.cpp put all text in lower case, which this tokenizer does not");
  }

  std::optional<Token> Named(const JsonView& token) const {
    const auto found = ids_.find((token.json().is_object() ? token["content"] : token).Or(""));
    return found != ids_.end() ? std::optional(found->second) : std::nullopt;
  }

  void WriteRoles(const TextFiles& files) {
    const auto set = [&](std::string_view role, std::optional<Token> id) {
      if (id) header_.Set(GgufTokenKey(role), static_cast<uint32_t>(*id));
    };
    const Json settings_json = files.Read(kTokenizerConfigFile);
    const JsonView settings(settings_json, files.Find(kTokenizerConfigFile).string());
    const bool opens = !pipeline_.opening.empty();
    set("bos", opens ? pipeline_.opening[0] : Named(settings["bos_token"]));
    set("unknown", Named((model_["unk_token"].present() ? model_ : settings)["unk_token"]));
    set("padding", Named(settings["pad_token"]));
    header_.Set("tokenizer.ggml.add_bos_token", opens);
    header_.Set("tokenizer.ggml.add_eos_token", !pipeline_.closing.empty());

    const std::vector<Token> ends = ReadEndTokens(files, pipeline_);
    const size_t roles = std::size(kGgufEndRoles);
    for (size_t i = 0; i < std::min(ends.size(), roles); ++i) set(kGgufEndRoles[i], ends[i]);
    if (ends.empty())
      warnings_.emplace_back("the model has no end token, and llama.cpp will assume one");
    if (ends.size() > roles)
      warnings_.push_back(Concat("GGUF holds only the first ", roles, " of the end tokens"));
  }

  void WriteTemplates(const TextFiles& files) {
    std::vector<std::string> others;
    for (const auto& [name, text] : ChatTemplates(files)) {
      if (name != "default") others.push_back(name);
      header_.Set(name == "default" ? std::string(kGgufTemplate) : Concat(kGgufTemplate, ".", name),
                  text);
    }
    if (!others.empty()) header_.Set("tokenizer.chat_templates", others);
  }

  // Ordinary text, text beside added tokens, and a sample of the vocabulary.
  std::vector<std::string> TrialTexts() const {
    std::vector<std::string> texts = {"It's 12345.67, and we've\n\n  gone:\tcaf\xC3\xA9 (x)!  ",
                                      " A space first."};
    const auto& added = pipeline_.recipe.added;
    for (auto token = added.begin(); token != added.end() && texts.size() < 500; ++token)
      texts.push_back(Concat("one ", token->second, " two", token->second, "three"));
    for (size_t id = 0; id < tokens_.size(); id += 1 + tokens_.size() / 2000) {
      if (kinds_[id] != GgufToken::kNormal) continue;
      std::string text = pipeline_.Bytes(static_cast<Token>(id));
      if (ValidUtf8Prefix(text) == text.size()) texts.push_back(std::move(text));
    }
    return texts;
  }

  void CompareIds() {
    const Json json = GgufTokenizerReader(header_.Parsed(pipeline_.source)).Tokenizer();
    const Pipeline written = PipelineReader::Read({json, pipeline_.source}, pipeline_.vocab_size);
    if (written.opening != pipeline_.opening || written.closing != pipeline_.closing)
      warnings_.emplace_back(
          "llama.cpp will put other tokens around a text than the tokenizer does");
    Encoder ours(pipeline_, pipeline_.source), theirs(written, pipeline_.source);
    for (const std::string& text : TrialTexts()) {
      for (Encoder* encoder : {&ours, &theirs}) {
        encoder->ids().clear();
        encoder->Finish(text);
      }
      if (ours.ids() == theirs.ids()) continue;
      warnings_.push_back(Concat("llama.cpp will give other ids than ", pipeline_.source,
                                 " for some texts, such as ", Quoted(text)));
      return;
    }
  }

  GgufHeaderWriter& header_;
  Json json_;
  Pipeline pipeline_;
  JsonView model_;
  std::vector<std::string> warnings_;
  std::vector<std::string> tokens_;
  std::vector<GgufToken> kinds_;
  StringMap<Token> ids_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_TOKENIZER_WRITER_H_
