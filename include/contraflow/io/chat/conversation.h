// A conversation as a template sees it. Every string carries the number of its message.

#ifndef CONTRAFLOW_IO_CHAT_CONVERSATION_H_
#define CONTRAFLOW_IO_CHAT_CONVERSATION_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/jinja/value.h"
#include "contraflow/io/printable.h"

namespace contraflow::detail {

// The tag of text that is neither the template's nor a message's, such as a tool's description.
inline constexpr int32_t kOtherInput = -2;

inline jinja::Value Tagged(jinja::Budget& budget, const jinja::Value& value, int32_t tag) {
  if (const jinja::Text* text = value.text())
    return jinja::Text{text->chars, {{0, text->chars.size(), tag}}};
  if (const jinja::List* list = value.list()) {
    jinja::Values items;
    for (const jinja::Value& item : list->items) items.push_back(Tagged(budget, item, tag));
    return jinja::MakeList(budget, std::move(items));
  }
  if (value.dict() == nullptr) return value;
  jinja::Dict dict;
  for (const auto& [key, item] : value.dict()->entries)
    jinja::Set(budget, dict, Tagged(budget, key, tag), Tagged(budget, item, tag));
  return jinja::MakeDict(std::move(dict));
}

class Conversation {
 public:
  // `source` begins each message.
  explicit Conversation(std::string source) : source_(std::move(source)), budget_(source_) {}

  const std::string& source() const { return source_; }
  size_t size() const { return messages_.size(); }
  std::span<const jinja::Value> messages() const { return messages_; }
  const jinja::Dict& variables() const { return variables_; }

  const jinja::Value* Field(size_t message, std::string_view name) const {
    return messages_[message].dict()->Find(name);
  }
  const std::string& role(size_t message) const { return Field(message, "role")->text()->chars; }
  bool IsAnswer(size_t message) const { return role(message) == "assistant"; }

  // As in transformers, a field that is null is absent, and reasoning goes by all of its names.
  void Add(const std::string& role, const jinja::Dict& fields) {
    const auto tag = static_cast<int32_t>(size());
    jinja::Dict message;
    const auto set = [&](const jinja::Value& key, const jinja::Value& value) {
      jinja::Set(budget_, message, key, Tagged(budget_, value, tag));
    };
    // The role has no tag, since it is written before the part of a turn that a model writes.
    jinja::Set(budget_, message, "role", role);
    for (const auto& [key, value] : fields.entries) {
      if (!value.is_none() && key.text()->chars != "role") set(key, value);
    }
    for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
      if (message.Find(name) == nullptr) continue;
      const jinja::Value reasoning = *message.Find(name);
      if (message.Find("thinking") == nullptr) set("thinking", reasoning);
      set("reasoning_content", reasoning);
      break;
    }
    messages_.push_back(jinja::MakeDict(std::move(message)));
  }

  void Add(const std::string& role, const std::string& field, jinja::Value value) {
    jinja::Dict fields;
    jinja::Set(budget_, fields, field, std::move(value));
    Add(role, fields);
  }

  void SetVariable(const jinja::Value& name, const jinja::Value& value) {
    jinja::Set(budget_, variables_, name, Tagged(budget_, value, kOtherInput));
  }

 private:
  std::string source_;
  jinja::Budget budget_;
  jinja::Values messages_;
  jinja::Dict variables_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_CHAT_CONVERSATION_H_
