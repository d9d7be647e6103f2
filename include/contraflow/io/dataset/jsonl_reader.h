// JSON Lines: one example a line, as "input_ids", "text", or "prompt" and "completion".

#ifndef CONTRAFLOW_IO_DATASET_JSONL_READER_H_
#define CONTRAFLOW_IO_DATASET_JSONL_READER_H_

#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/core/tokens.h"
#include "contraflow/io/dataset/reading.h"
#include "contraflow/io/dataset/text_blocks.h"
#include "contraflow/io/dataset/token_line.h"
#include "contraflow/io/dataset/unused_keys.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/tokenizer.h"

namespace contraflow::detail {

class JsonlReader {
 public:
  static void Read(const std::filesystem::path& path, const Reading& reading) {
    JsonlReader reader(path, reading);
    const size_t earlier_examples = reading.corpus.examples.size();
    TextBlocks blocks(path);
    std::string line;
    size_t number = 1;
    for (std::string_view block = blocks.Next(); !block.empty(); block = blocks.Next()) {
      for (bool line_ends = true; line_ends;) {
        const size_t end = block.find('\n');
        line += block.substr(0, end);
        Require(line.size() <= kMaxLineBytes, path, ": line ", number, " exceeds the limit of ",
                kMaxLineBytes, " bytes");
        line_ends = end != std::string_view::npos;
        if (line_ends) reader.AddLine(std::exchange(line, ""), number++);
        block.remove_prefix(end + 1);
      }
    }
    reader.AddLine(line, number);
    Require(reading.corpus.examples.size() > earlier_examples, path,
            ": the file holds no examples");
  }

 private:
  JsonlReader(const std::filesystem::path& path, const Reading& reading)
      : file_(path.string()), reading_(reading), corpus_(reading.corpus) {}

  void AddLine(std::string_view text, size_t number) {
    const size_t first = text.find_first_not_of(" \t");
    if (first == std::string_view::npos) return;
    const std::string source = Concat(file_, ": line ", number);
    Require(text[first] != '[' && text.substr(first) != "{", source,
            ": each line should be one whole JSON object (JSON Lines), not a list or part of one");
    const Json json = ParseJson(text, source);
    const JsonView line(json, source);
    if (line["input_ids"].present()) {
      AddIds(line);
    } else if (line["labels"].json().is_array()) {
      Fail(source, R"(: "labels" needs "input_ids")");
    } else if (line["text"].present()) {
      Require(!line["completion"].present(), source,
              R"(: both "text" and "completion" are given; keep the one to train on)");
      AddText(line);
    } else if (line["prompt"].present() || line["completion"].present()) {
      AddCompletion(line);
    } else {
      Fail(source, R"(: expected "text", "prompt" and "completion", or "input_ids")",
           line["messages"].present() ? R"(; write "messages" as a prompt and a completion)" : "");
    }
  }

  void AddIds(const JsonView& line) {
    const TokenLine tokens(line, corpus_.vocab_size, reading_.rules);
    tokens.AddTo(corpus_);
    if (tokens.has_other_positions()) WarnOf(line, "position_ids");
    // The text beside the ids is their source, but a completion also says what should count.
    bool says_what_counts = line["labels"].present();
    for (const std::string_view key : kLossMasks) says_what_counts |= line[key].present();
    if (line["completion"].present() && !says_what_counts) WarnOf(line, "completion");
    Note(line, "token ids",
         {"labels", "attention_mask", "completion_mask", "assistant_masks", "seq_lengths",
          "position_ids"});
  }

  void AddText(const JsonView& line) {
    const Framing framing = reading_.framing();
    Encoder& encoder = StartExample();
    encoder.Finish(line["text"].As<std::string>());
    encoder.Add(framing.AfterText(encoder.ids(), reading_.append_end_token, line.source()));
    const bool could_end = !reading_.pipeline().end_tokens.empty();
    if (could_end && !framing.Ended(encoder.ids())) ++corpus_.texts_without_end;
    framing.Open(encoder.ids());
    Store(line, encoder.ids(), 1);
    Note(line, "text", {"text"});
  }

  // The two are encoded apart, so that the prompt has the ids that it will have in generation.
  void AddCompletion(const JsonView& line) {
    const auto prompt = line["prompt"].As<std::string>();
    const auto completion = line["completion"].As<std::string>();
    const Framing framing = reading_.framing();
    Encoder& encoder = StartExample();
    std::vector<Token>& ids = encoder.ids();
    encoder.Finish(prompt);
    const size_t prompt_size = ids.size();
    if (!prompt.empty()) encoder.Continue();
    encoder.Finish(completion);
    encoder.Add(framing.AfterCompletion(std::span(ids).subspan(prompt_size), line.source()));
    const size_t opening_size = framing.Open(ids);
    Store(line, ids, opening_size + prompt_size);
    Note(line, "prompt and completion", {"prompt", "completion"});
  }

  Encoder& StartExample() {
    if (!encoder_) encoder_.emplace(reading_.pipeline(), file_);
    encoder_->ids().clear();
    return *encoder_;
  }

  void Store(const JsonView& line, const std::vector<Token>& ids, size_t first_target) {
    for (const Token id : ids) {
      if (static_cast<size_t>(id) >= corpus_.vocab_size) {
        Fail(line.source(), ": ", OutsideVocabulary(reading_.pipeline(), id));
      }
    }
    corpus_.Add(ids, first_target);
  }

  void Note(const JsonView& line, const char* form, std::initializer_list<std::string_view> used) {
    corpus_.forms.insert(form);
    const bool text_matters = !line["input_ids"].present();
    for (const std::string& key : UnusedKeys(line.json(), used, text_matters)) WarnOf(line, key);
  }

  // Once for each key.
  void WarnOf(const JsonView& line, const std::string& key) {
    if (!warned_of_.insert(Lowercase(key)).second) return;
    corpus_.warnings.push_back(Concat(line.source(), ": the key ", Quoted(key),
                                      " is ignored, here and in later lines like it"));
  }

  std::string file_;
  const Reading& reading_;
  Corpus& corpus_;
  std::optional<Encoder> encoder_;
  NameSet warned_of_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_JSONL_READER_H_
