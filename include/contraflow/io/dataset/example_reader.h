// From a record to an example of the next token: ids, and which of them count.

#ifndef CONTRAFLOW_IO_DATASET_EXAMPLE_READER_H_
#define CONTRAFLOW_IO_DATASET_EXAMPLE_READER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/chat/turns.h"
#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/dataset/exchange.h"
#include "contraflow/io/dataset/reading.h"
#include "contraflow/io/dataset/token_line.h"

namespace contraflow::detail {

class ExampleReader {
 public:
  ExampleReader(Reading& reading, Corpus& corpus) : reading_(reading), corpus_(corpus) {}

  void operator()(const Record& record) {
    if (record.has("input_ids")) return AddIds(record);
    Require(!record["labels"].json().is_array(), record.source(),
            R"(: "labels" needs "input_ids")");
    if (record.has("text")) return AddText(record);
    std::optional<Exchange> exchange;
    if (!record.has("chosen") || record.has("messages") || record.has("completion"))
      exchange = ReadExchange(record, reading_);
    if (!exchange) {
      record.RefuseForm(R"("text", "prompt" and "completion", "messages", "conversations", )"
                        R"("instruction" and "output", or "input_ids")");
    }
    const bool is_alpaca = exchange->keys[0] == "instruction";
    if (!exchange->completion && (!exchange->chat || is_alpaca))
      record[is_alpaca ? "output" : "completion"].Expected("a string");
    if (exchange->chat) {
      AddConversation(record, *exchange->chat, exchange->first_answer);
    } else {
      AddCompletion(record, exchange->prompt, *exchange->completion);
    }
    Note(record, exchange->form, exchange->keys);
    if (reading_.options().keeps_questions) {
      corpus_.questions[corpus_.examples.size() - 1] =
          QuestionOf(std::move(*exchange), record.source(), reading_);
    }
  }

 private:
  void AddIds(const Record& record) {
    const JsonView line = record.view();
    const TokenLine tokens(line, corpus_.vocab_size, reading_.rules());
    tokens.AddTo(corpus_);
    if (tokens.has_other_positions()) reading_.WarnOfKey(record, "position_ids");
    // The text beside the ids is their source, but a completion also says what should count.
    bool says_what_counts = record.has("labels");
    for (const std::string_view key : kLossMasks) says_what_counts |= record.has(key);
    if (record.has("completion") && !says_what_counts) reading_.WarnOfKey(record, "completion");
    Note(record, "token ids",
         {"labels", "attention_mask", "completion_mask", "assistant_masks", "seq_lengths",
          "position_ids"});
  }

  void AddText(const Record& record) {
    Require(!record.has("completion"), record.source(),
            R"(: both "text" and "completion" are given; keep the one to train on)");
    const std::vector<Token> ids = reading_.EncodeWhole(
        record["text"].As<std::string>(), record.source(), reading_.options().append_end_token);
    const bool could_end = !reading_.pipeline().end_tokens.empty();
    if (could_end && !reading_.framing().Ended(ids)) ++corpus_.texts_without_end;
    corpus_.Add(ids, 1);
    Note(record, "text", {"text"});
  }

  // The two are encoded apart, so that the prompt has the ids that it will have in generation.
  void AddCompletion(const Record& record, const std::string& prompt,
                     const std::string& completion) {
    std::vector<Token> ids = reading_.Encode(prompt, record.source());
    const size_t prompt_size = ids.size();
    const std::vector<Token> answer = reading_.Encode(completion, record.source(), !prompt.empty());
    Reading::Extend(ids, answer);
    Reading::Extend(ids, reading_.framing().AfterCompletion(answer, record.source()));
    const size_t opening_size = reading_.framing().Open(ids);
    corpus_.Add(ids, opening_size + prompt_size);
  }

  void AddConversation(const Record& record, const Conversation& chat, size_t first_answer) {
    const Pipeline& pipeline = reading_.pipeline();
    const std::vector<std::string> end_texts = EndTokenTexts(pipeline);
    RenderedTurns turns(reading_.chat(), chat, end_texts);
    const std::vector<Token> ids = reading_.Encode(turns.text(), record.source());
    const std::vector<Token> labels = Labels(turns.text(), ids, turns.Answers(first_answer));
    corpus_.AddLabelled(ids, labels);

    const bool ends = std::ranges::find_first_of(labels, pipeline.end_tokens) != labels.end();
    if (!ends && corpus_.examples.back().CountsWithin(SIZE_MAX)) {
      reading_.Warn("no end", record,
                    "no end token closes the answer, so the model does not learn to stop "
                    "(--end-token names one)");
    }
    reading_.WarnOfMessages(record, chat);
  }

  // As in transformers, a token counts if any part of it lies in an answer.
  std::vector<Token> Labels(std::string_view text, std::span<const Token> ids,
                            std::span<const ByteRange> answers) {
    std::string decoded;
    std::vector<size_t> offsets = {0};
    for (const Token id : ids) offsets.push_back((decoded += reading_.pipeline().Bytes(id)).size());
    // A tokenizer may add, drop or compose characters. It does the same to the start of the text.
    const auto in_decoded = [&, exact = decoded == text](size_t offset) {
      if (exact) return offset;
      size_t size = 0;
      const std::string_view start = text.substr(0, ValidUtf8Prefix(text.substr(0, offset)));
      for (const Token id : reading_.Encode(start, ""))
        size += reading_.pipeline().Bytes(id).size();
      return size;
    };
    std::vector<Token> labels(ids.size(), static_cast<Token>(corpus_.vocab_size));
    size_t token = 0;
    for (const ByteRange& answer : answers) {
      const size_t begin = in_decoded(answer.begin), end = in_decoded(answer.end);
      for (; token < ids.size() && offsets[token] < end; ++token) {
        if (offsets[token + 1] > begin) labels[token] = ids[token];
      }
    }
    return labels;
  }

  void Note(const Record& record, const char* form, const std::vector<std::string_view>& used) {
    corpus_.forms.insert(form);
    reading_.WarnOfKeysBut(record, used);
  }

  Reading& reading_;
  Corpus& corpus_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_EXAMPLE_READER_H_
