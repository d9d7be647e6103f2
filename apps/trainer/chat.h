// `contraflow chat`: a conversation on the terminal, a line for each of the user's messages.

#ifndef CONTRAFLOW_APPS_TRAINER_CHAT_H_
#define CONTRAFLOW_APPS_TRAINER_CHAT_H_

#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "outcome.h"
#include "system.h"
#include "writer.h"

namespace cli {

inline Outcome Chat(cf::Context& ctx, const Flags& flags) {
  Writer writer(flags);
  Warn(flags, writer.tokenizer.warnings());
  const cf::io::ChatTemplate chat(writer.tokenizer, flags.job.chat);
  writer.Load(ctx, flags, {.max_tokens = 1024});
  const bool typed = InputIsTyped();
  if (typed) std::puts("/clear starts a new conversation, and /exit or Ctrl-D ends it.");

  std::vector<cf::io::ChatMessage> messages = OpeningMessages(flags);
  for (std::string line;;) {
    if (typed) std::fputs("> ", stdout);
    std::fflush(stdout);
    if (!std::getline(std::cin, line)) break;
    if (line.ends_with('\r')) line.pop_back();
    if (line == "/exit") break;
    if (line == "/clear") messages = OpeningMessages(flags);
    if (line == "/clear" || line.empty()) continue;
    messages.push_back({"user", line});
    messages.push_back({"assistant", writer.Write(ctx, writer.Ask(chat, messages), true).text});
    ++writer.sampling.seed;
  }
  Json list = Json::array();
  for (const cf::io::ChatMessage& message : messages)
    list.push_back({{"role", message.role}, {"content", message.content}});
  return {{{"messages", list}}};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_CHAT_H_
