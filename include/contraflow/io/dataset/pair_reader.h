// From a record of preference to a pair of examples, with the tokens that TRL gives them.

#ifndef CONTRAFLOW_IO_DATASET_PAIR_READER_H_
#define CONTRAFLOW_IO_DATASET_PAIR_READER_H_

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/chat/turns.h"
#include "contraflow/io/dataset/conversations.h"
#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/dataset/reading.h"
#include "contraflow/io/dataset/token_line.h"
#include "contraflow/io/jinja/operators.h"

namespace contraflow::detail {

class PairReader {
 public:
  PairReader(Reading& reading, Corpus& corpus) : reading_(reading), corpus_(corpus) {}

  void operator()(const Record& record) {
    if (!record.has("chosen") && !record.has("chosen_ids"))
      record.RefuseForm(R"("chosen" and "rejected")");
    const bool chat = record["chosen"].json().is_array() || record["prompt"].json().is_array();
    const Ids ids = record.has("chosen_ids") ? OfIds(record)
                    : chat                   ? OfConversations(record)
                                             : OfTexts(record);
    // Tokens may merge across the end of the prompt.
    const size_t first_target =
        std::min(CommonPrefix(ids.prompt, ids.chosen), CommonPrefix(ids.prompt, ids.rejected));
    corpus_.Add(ids.chosen, first_target);
    corpus_.rejected.push_back(corpus_.Store(ids.rejected, first_target));
    corpus_.forms.insert("preferences");
    const std::string_view used[] = {"prompt", "chosen", "rejected", "messages", "tools", "system"};
    reading_.WarnOfKeysBut(record, std::span(used).first(chat ? 6 : 3));
  }

 private:
  // Each answer begins with the prompt.
  struct Ids {
    std::vector<Token> prompt, chosen, rejected;
  };

  static void RequirePrompt(bool found, const Record& record) {
    Require(found, record.source(),
            R"(: there is no "prompt", and "chosen" and "rejected" do not begin alike)");
  }

  Ids OfIds(const Record& record) const {
    const auto after = [&](std::vector<Token> ids, std::string_view key) {
      if (!record.has(key)) record[key].Expected("a list");
      for (const JsonView& id : record[key].Items())
        ids.push_back(id.InRange(Token{0}, static_cast<Token>(corpus_.vocab_size - 1)));
      return ids;
    };
    const std::vector<Token> prompt = after({}, "prompt_ids");
    return {prompt, after(prompt, "chosen_ids"), after(prompt, "rejected_ids")};
  }

  Ids OfTexts(const Record& record) {
    std::string prompt = record["prompt"].Or("");
    const std::string chosen = prompt + record["chosen"].As<std::string>();
    const std::string rejected = prompt + record["rejected"].As<std::string>();
    if (!record.has("prompt")) {
      prompt = chosen.substr(0, CommonPrefix(chosen, rejected));
      prompt.resize(ValidUtf8Prefix(prompt));
      if (prompt.ends_with(' ')) prompt.pop_back();
      RequirePrompt(!prompt.empty(), record);
    }
    const auto encode = [&](const std::string& text, bool ends) {
      std::vector<Token> ids = reading_.Encode(text, record.source());
      if (ends) Reading::Extend(ids, reading_.framing().AfterCompletion(ids, record.source()));
      reading_.framing().Open(ids);
      return ids;
    };
    return {encode(prompt, false), encode(chosen, true), encode(rejected, true)};
  }

  Ids OfConversations(const Record& record) {
    // Beside whole conversations, a prompt in a string only repeats their first message.
    const bool repeats = record["prompt"].json().is_string() && record["chosen"].json().size() > 1;
    Conversation prompt = StartConversation(record);
    if (record.has("prompt") && !repeats) AddMessages(record, "prompt", "user", prompt);
    Conversation chosen = prompt, rejected = prompt;
    AddMessages(record, "chosen", "assistant", chosen);
    AddMessages(record, "rejected", "assistant", rejected);

    size_t shared = prompt.size();
    if (shared == 0) {
      jinja::Budget budget(record.source());
      while (shared + 1 < std::min(chosen.size(), rejected.size()) &&
             jinja::Equal(budget, chosen.messages()[shared], rejected.messages()[shared])) {
        ++shared;
      }
    }
    RequirePrompt(shared != 0, record);
    reading_.WarnOfMessages(record, chosen);
    reading_.WarnOfMessages(record, rejected);
    const auto encode = [&](const Conversation& chat, size_t count, bool asks) {
      return reading_.Encode(reading_.chat().Render(chat, count, asks), record.source());
    };
    return {encode(chosen, shared, true), encode(chosen, chosen.size(), false),
            encode(rejected, rejected.size(), false)};
  }

  Reading& reading_;
  Corpus& corpus_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_PAIR_READER_H_
