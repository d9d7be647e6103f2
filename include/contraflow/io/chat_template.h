// A model's chat template, which gives the same text as in transformers. docs/chat.md has the part
// of Jinja that it knows. Needs PCRE2 and utf8proc.
//
//   const ChatTemplate chat(tokenizer);
//   const auto prompt = tokenizer.Encode(chat.Render({{"user", "Hi!"}}), SpecialTokens::kOmit);

#ifndef CONTRAFLOW_IO_CHAT_TEMPLATE_H_
#define CONTRAFLOW_IO_CHAT_TEMPLATE_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/chat/renderer.h"
#include "contraflow/io/dataset/conversations.h"
#include "contraflow/io/tokenizer.h"

namespace contraflow::io {

struct ChatMessage {
  std::string role;
  std::string content;
};

// Immutable, cheap to copy, and safe to use from several threads. Its text holds all special
// tokens, so encode it with SpecialTokens::kOmit.
class ChatTemplate {
 public:
  // Refuses a tokenizer that has none.
  explicit ChatTemplate(const Tokenizer& tokenizer, const ChatOptions& options = {})
      : renderer_(std::make_shared<const detail::ChatRenderer>(
            detail::TokenizerAccess::PipelineOf(tokenizer), options)) {
    renderer_->RequireTemplate(kSource);
  }

  // With `add_generation_prompt`, the text ends where the assistant's next turn begins.
  std::string Render(const std::vector<ChatMessage>& messages,
                     bool add_generation_prompt = true) const {
    detail::Conversation conversation(kSource);
    for (const ChatMessage& message : messages) {
      for (const std::string_view text : {message.role, message.content})
        detail::Require(detail::ValidUtf8Prefix(text) == text.size(), "a message is not UTF-8");
      conversation.Add(message.role, "content", message.content);
    }
    return renderer_->Render(conversation, conversation.size(), add_generation_prompt);
  }

  // The same for a JSON object as in a data file: "messages", and perhaps "tools" and others.
  std::string RenderJson(std::string record, bool add_generation_prompt = true) const {
    const detail::Record parsed(std::move(record), kSource);
    detail::Conversation conversation = detail::StartConversation(parsed);
    detail::AddMessages(parsed, "messages", "user", conversation);
    return renderer_->Render(conversation, conversation.size(), add_generation_prompt);
  }

 private:
  static constexpr const char* kSource = "the messages";

  std::shared_ptr<const detail::ChatRenderer> renderer_;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_CHAT_TEMPLATE_H_
