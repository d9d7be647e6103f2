// A prompt and its answer, in any of the forms that records have for them.

#ifndef CONTRAFLOW_IO_DATASET_EXCHANGE_H_
#define CONTRAFLOW_IO_DATASET_EXCHANGE_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/chat/turns.h"
#include "contraflow/io/dataset/conversations.h"
#include "contraflow/io/dataset/reading.h"

namespace contraflow::detail {

struct Exchange {
  const char* form;
  std::vector<std::string_view> keys;  // that it reads

  std::optional<Conversation> chat = {};
  size_t first_answer = 0;  // the messages before this one are only a prompt

  // Without a conversation.
  std::string prompt = {};
  std::optional<std::string> completion = {};
};

inline Exchange ReadAlpaca(const Record& record, Reading& reading) {
  Exchange exchange = {"instructions", {"instruction", "input", "output", "response", "system"}};
  Conversation conversation = StartConversation(record);
  AddAlpacaMessages(record, conversation);
  const char* answer_key = record.has("response") && !record.has("output") ? "response" : "output";
  if (record.has(answer_key)) exchange.completion = record[answer_key].As<std::string>();
  if (!reading.chat().has_template()) {
    exchange.prompt = AlpacaPrompt(conversation);
    return exchange;
  }
  if (exchange.completion) conversation.Add("assistant", "content", *exchange.completion);
  exchange.chat = std::move(conversation);
  return exchange;
}

// Absent if the record has none of these forms. The answer may be missing.
inline std::optional<Exchange> ReadExchange(const Record& record, Reading& reading) {
  const char* list_key = record.has("messages") ? "messages" : "conversations";
  // Some data sets repeat the first message as "prompt".
  if (record.has(list_key) && !record.has("completion")) {
    Exchange exchange = {
        "conversations", {list_key, "prompt", "system", "tools"}, StartConversation(record)};
    AddMessages(record, list_key, "", *exchange.chat);
    return exchange;
  }
  if (record["prompt"].json().is_array() || record["completion"].json().is_array()) {
    Exchange exchange = {
        "conversations", {"prompt", "completion", "system", "tools"}, StartConversation(record)};
    AddMessages(record, "prompt", "user", *exchange.chat);
    exchange.first_answer = exchange.chat->size();
    if (record.has("completion")) AddMessages(record, "completion", "assistant", *exchange.chat);
    return exchange;
  }
  if (record.has("prompt") || record.has("completion")) {
    Exchange exchange = {.form = "prompt and completion",
                         .keys = {"prompt", "completion"},
                         .prompt = record["prompt"].As<std::string>()};
    if (record.has("completion")) exchange.completion = record["completion"].As<std::string>();
    return exchange;
  }
  return record.has("instruction") ? std::optional(ReadAlpaca(record, reading)) : std::nullopt;
}

inline std::vector<std::string> EndTokenTexts(const Pipeline& pipeline) {
  std::vector<std::string> texts;
  texts.reserve(pipeline.end_tokens.size());
  for (const Token id : pipeline.end_tokens) texts.push_back(pipeline.Bytes(id));
  std::erase(texts, "");
  return texts;
}

// As generation would give it back: through the tokenizer, and up to its first end token.
inline std::string AsGenerated(std::string_view answer, std::span<const Token> prompt,
                               std::string_view source, Reading& reading) {
  io::StreamDecoder decoder(reading.tokenizer(), prompt, io::SpecialTokens::kInclude);
  std::string text;
  for (const Token id : reading.Encode(answer, source, /*continues=*/true)) {
    if (std::ranges::count(reading.pipeline().end_tokens, id) != 0) break;
    text += decoder.Push(id);
  }
  return text + decoder.Finish();
}

// Of a conversation, the answer is the assistant's last message, if it ends with one.
inline io::Question QuestionOf(Exchange exchange, std::string_view source, Reading& reading) {
  if (exchange.chat) {
    const Conversation& chat = *exchange.chat;
    const size_t last = chat.size() - 1;
    const bool answered = chat.IsAnswer(last) && last >= exchange.first_answer;
    exchange.prompt = reading.chat().Render(chat, answered ? last : chat.size(), true);
    const jinja::Value* content = chat.Field(last, "content");
    const jinja::Value* calls = chat.Field(last, "tool_calls");
    if (answered && content != nullptr && content->text() != nullptr &&
        (calls == nullptr || !jinja::IsTrue(*calls))) {
      exchange.completion = content->text()->chars;
    } else if (answered) {
      const std::vector<std::string> ends = EndTokenTexts(reading.pipeline());
      RenderedTurns turns(reading.chat(), chat, ends);
      for (const ByteRange& turn : turns.Answers(last))
        exchange.completion = turns.text().substr(turn.begin, turn.end - turn.begin);
    }
  }
  io::Question question = {reading.Encode(exchange.prompt, source)};
  if (!exchange.chat) reading.framing().Open(question.prompt);
  Require(!question.prompt.empty(), source, ": the prompt has no tokens");
  if (exchange.completion)
    question.answer = AsGenerated(*exchange.completion, question.prompt, source, reading);
  return question;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_EXCHANGE_H_
