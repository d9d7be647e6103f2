// The spellings in which records hold a conversation: "messages", ShareGPT and Alpaca.

#ifndef CONTRAFLOW_IO_DATASET_CONVERSATIONS_H_
#define CONTRAFLOW_IO_DATASET_CONVERSATIONS_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/chat/conversation.h"
#include "contraflow/io/dataset/record.h"
#include "contraflow/io/jinja/from_json.h"
#include "contraflow/io/jinja/strings.h"

namespace contraflow::detail {

inline std::string UsualRole(const JsonView& given) {
  constexpr std::pair<std::string_view, const char*> kRoles[] = {
      {"system", "system"},   {"user", "user"},       {"assistant", "assistant"},
      {"tool", "tool"},       {"human", "user"},      {"gpt", "assistant"},
      {"bot", "assistant"},   {"model", "assistant"}, {"chatgpt", "assistant"},
      {"observation", "tool"}};
  std::string role(jinja::Stripped(given.As<std::string>()));
  for (const auto& [spelling, usual] : kRoles) {
    if (Lowercase(role) == spelling) return usual;
  }
  return role;
}

// Tables, and data sets whose tools differ in shape, hold such a value as JSON in a string.
inline jinja::Value Unpacked(const Record& record, std::string_view key) {
  if (!record.has(key)) return jinja::None();
  jinja::Value value = record.InOrder(key);
  if (value.text() == nullptr || !jinja::IsTrue(value)) return value;
  return jinja::ParseValue(value.text()->chars, Concat(record.source(), ": ", Quoted(key)));
}

// With the record's tools and other variables, but no message yet.
inline Conversation StartConversation(const Record& record) {
  Conversation conversation(record.source());
  for (const char* key : {"tools", "documents"}) {
    const jinja::Value list = Unpacked(record, key);
    if (!jinja::IsTrue(list)) continue;
    if (list.list() == nullptr) record[key].Expected("a list");
    conversation.SetVariable(key, list);
  }
  const jinja::Value variables = Unpacked(record, "chat_template_kwargs");
  if (!jinja::IsTrue(variables)) return conversation;
  if (variables.dict() == nullptr) record["chat_template_kwargs"].Expected("an object");
  for (const auto& [name, value] : variables.dict()->entries) conversation.SetVariable(name, value);
  return conversation;
}

inline void AddSystemMessage(const Record& record, Conversation& conversation) {
  if (const std::string text = record["system"].Or(""); !text.empty())
    conversation.Add("system", "content", text);
}

// {"from": ..., "value": ...}
inline void AddShareGptMessage(const JsonView& message, Conversation& conversation) {
  const std::string role = UsualRole(message["from"]);
  const auto text = message["value"].As<std::string>();
  if (role != "function_call") return conversation.Add(role, "content", text);
  const std::string source = conversation.source() + ": a function_call";
  ParseJson(text, source);
  const std::string fields =
      Concat(R"({"content": "", "tool_calls": [{"type": "function", "function": )", text, "}]}");
  conversation.Add("assistant", *jinja::ParseValue(fields, source).dict());
}

// A template would write an image as a placeholder, and a missing content as nothing.
inline void RequireTextContent(const JsonView& message, bool may_lack_it) {
  const JsonView content = message["content"];
  if (content.json().is_string() || (!content.present() && may_lack_it)) return;
  if (!content.json().is_array()) content.Expected("a string, or a list of parts");
  for (const JsonView& part : content.Items()) {
    if (part["type"].Or("text") != "text") part["type"].Refuse("is not text, which alone is read");
  }
}

// `key` holds a list of messages, or the text of one that has `role_of_text`.
inline void AddMessages(const Record& record, std::string_view key, const std::string& role_of_text,
                        Conversation& conversation) {
  const JsonView list = record[key];
  if (list.json().is_string() && key != "messages" && key != "conversations")
    return conversation.Add(role_of_text, "content", list.As<std::string>());
  if (!list.json().is_array() || list.json().empty()) list.Expected("a list of messages");
  const jinja::Value ordered = record.InOrder(key);
  for (size_t i = 0; i < list.json().size(); ++i) {
    const JsonView message = list.Item(i);
    const bool share_gpt = message["from"].present() && !message["role"].present();
    const std::string role = UsualRole(message[share_gpt ? "from" : "role"]);
    if (conversation.size() == 0 && role != "system") AddSystemMessage(record, conversation);
    if (share_gpt) {
      AddShareGptMessage(message, conversation);
    } else {
      if (role != "tool") RequireTextContent(message, message["tool_calls"].present());
      conversation.Add(role, *ordered.list()->items[i].dict());
    }
  }
}

// Up to the last question.
inline void AddAlpacaMessages(const Record& record, Conversation& conversation) {
  AddSystemMessage(record, conversation);
  for (const JsonView& pair : record["history"].Items()) {
    conversation.Add("user", "content", pair.Item(0).As<std::string>());
    conversation.Add("assistant", "content", pair.Item(1).As<std::string>());
  }
  const std::string input = record["input"].Or("");
  conversation.Add("user", "content",
                   record["instruction"].As<std::string>() + (input.empty() ? "" : "\n\n" + input));
}

// For a model without a chat template: a heading for each message.
inline std::string AlpacaPrompt(const Conversation& conversation) {
  std::string prompt;
  for (size_t i = 0; i < conversation.size(); ++i) {
    const std::string& role = conversation.role(i);
    prompt += role == "user" ? "### Instruction:\n" : role == "assistant" ? "### Response:\n" : "";
    prompt += conversation.Field(i, "content")->text()->chars + "\n\n";
  }
  return prompt + "### Response:\n";
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_CONVERSATIONS_H_
