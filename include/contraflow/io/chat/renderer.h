// Gives a model's template the variables that transformers would.

#ifndef CONTRAFLOW_IO_CHAT_RENDERER_H_
#define CONTRAFLOW_IO_CHAT_RENDERER_H_

#include <cstddef>
#include <ctime>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "contraflow/io/chat/conversation.h"
#include "contraflow/io/chat/template_files.h"
#include "contraflow/io/jinja/from_json.h"
#include "contraflow/io/jinja/interpreter.h"
#include "contraflow/io/jinja/parser.h"
#include "contraflow/io/model_folder/end_tokens.h"
#include "contraflow/io/tokenizer/pipeline.h"

namespace contraflow {
namespace io {

struct ChatOptions {
  // A JSON object of further variables for the template, such as {"enable_thinking": false}.
  std::string variables = {};
  std::optional<std::time_t> now = {};  // for a template that writes the date; absent: the clock's
};

}  // namespace io

namespace detail {

class ChatRenderer {
 public:
  ChatRenderer(const Pipeline& pipeline, const io::ChatOptions& options)
      : model_(pipeline.files->model().string()) {
    for (const auto& [name, source] : ChatTemplates(*pipeline.files)) {
      if (name != "default" && name != "tool_use") continue;
      templates_[name] = jinja::Parser::Parse(source, Concat(model_, ": ", kName));
      reads_clock_ |= source.find(jinja::kClock.name) != std::string::npos;
    }
    jinja::Budget budget(model_);
    SetSpecialTokens(budget, pipeline);
    for (const char* name : {"tools", "documents"})
      jinja::Set(budget, variables_, name, jinja::None());
    jinja::Set(budget, variables_, std::string(jinja::kClock.name),
               jinja::ClockAt(options.now.value_or(std::time(nullptr))));
    if (options.variables.empty()) return;
    const jinja::Value given = jinja::ParseValue(options.variables, "the template's variables");
    Require(given.dict() != nullptr, "the template's variables should be a JSON object");
    for (const auto& [name, value] : given.dict()->entries)
      jinja::Set(budget, variables_, name, value);
  }

  bool has_template() const { return !templates_.empty(); }
  bool reads_clock() const { return reads_clock_; }

  void RequireTemplate(std::string_view source) const {
    Require(has_template(), source, ": a conversation needs a chat template, and ", model_,
            " has none; take an instruction model, or give --chat-template");
  }

  static jinja::Budget BudgetFor(const Conversation& conversation) {
    return jinja::Budget(Concat(conversation.source(), ": ", kName));
  }

  // Of the first `count` messages.
  jinja::Text Render(jinja::Budget& budget, const Conversation& conversation, size_t count,
                     bool add_generation_prompt) const {
    RequireTemplate(conversation.source());
    Require(count != 0, conversation.source(), ": the conversation has no message");
    jinja::Dict variables = variables_;
    for (const auto& [name, value] : conversation.variables().entries)
      jinja::Set(budget, variables, name, value);
    const std::span<const jinja::Value> messages = conversation.messages().first(count);
    jinja::Set(budget, variables, "messages",
               jinja::MakeList(budget, {messages.begin(), messages.end()}));
    jinja::Set(budget, variables, "add_generation_prompt", add_generation_prompt);

    const bool uses_tools = !variables.Find("tools")->is_none() && templates_.contains("tool_use");
    const auto chosen = templates_.find(uses_tools ? "tool_use" : "default");
    Require(chosen != templates_.end(), model_, ": it has no default chat template");
    return jinja::Interpreter::Render(budget, chosen->second, variables);
  }

  std::string Render(const Conversation& conversation, size_t count,
                     bool add_generation_prompt) const {
    jinja::Budget budget = BudgetFor(conversation);
    return Render(budget, conversation, count, add_generation_prompt).chars;
  }

 private:
  static constexpr std::string_view kName = "the chat template";

  // Where the files name none, a tokenizer's class in transformers may. The ids tell those.
  void SetSpecialTokens(jinja::Budget& budget, const Pipeline& pipeline) {
    const auto set = [&](const std::string& role, const std::string& text) {
      if (!text.empty()) jinja::Set(budget, variables_, role, text);
    };
    if (!pipeline.opening.empty()) set("bos_token", pipeline.Bytes(pipeline.opening[0]));
    if (!pipeline.end_tokens.empty() && !pipeline.reads_bytes)
      set("eos_token", pipeline.Bytes(pipeline.end_tokens[0]));
    const TextFiles& files = *pipeline.files;
    const Json newer = files.Read(kTokenizerConfigFile), older = files.Read(kSpecialTokensFile);
    for (const Json* json : {&newer, &older}) {
      for (const auto& item : json->items()) {
        const bool names_token = item.value().is_string() || item.value().is_object();
        if (!item.key().ends_with("_token") || !names_token) continue;
        set(item.key(), SpecialTokenText({newer, model_}, {older, model_}, item.key()));
      }
    }
  }

  std::string model_;
  std::map<std::string, jinja::Block> templates_;
  jinja::Dict variables_;
  bool reads_clock_ = false;
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_CHAT_RENDERER_H_
