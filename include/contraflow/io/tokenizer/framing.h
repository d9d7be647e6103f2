// The one place that decides which special tokens go around an example or a prompt. Text that a
// chat template has written holds some of them already, and gets none twice.

#ifndef CONTRAFLOW_IO_TOKENIZER_FRAMING_H_
#define CONTRAFLOW_IO_TOKENIZER_FRAMING_H_

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/core/tokens.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/tokenizer/pipeline.h"

namespace contraflow::detail {

class Framing {
 public:
  using Ids = std::span<const Token>;

  explicit Framing(const Pipeline& pipeline, io::Rules rules = io::kLatestRules)
      : pipeline_(pipeline), looks_first_(rules != io::Rules::kVersion1) {}

  // Puts the tokenizer's opening, such as <bos>, before `ids`. Returns how many tokens that adds.
  size_t Open(std::vector<Token>& ids) const {
    const std::vector<Token>& opening = pipeline_.opening;
    if (opening.empty() || (looks_first_ && !ids.empty() && ids[0] == opening[0])) return 0;
    ids.insert(ids.begin(), opening.begin(), opening.end());
    return opening.size();
  }

  // What follows a whole text that ends in `ids`. `source` begins a message.
  std::vector<Token> AfterText(Ids ids, bool append_end, std::string_view source) const {
    std::vector<Token> after = pipeline_.closing;
    if (!after.empty() && looks_first_ && EndsWith(ids, {&after.back(), 1})) after.clear();
    if (append_end && !Ended(after.empty() ? ids : after)) after.push_back(EndToken(source));
    return after;
  }

  std::vector<Token> AfterCompletion(Ids ids, std::string_view source) const {
    if (Ended(ids)) return {};
    return {EndToken(source)};
  }

  // Whether generation would stop where `ids` end.
  bool Ended(Ids ids) const { return EndsWith(ids, pipeline_.end_tokens); }

 private:
  Token EndToken(std::string_view source) const {
    Require(!pipeline_.end_tokens.empty(), source,
            R"(: this needs an end token; set "eos_token_id" in the model's config.json)");
    return pipeline_.end_tokens[0];
  }

  // A template puts a line break after the token that ends a turn.
  bool EndsWith(Ids ids, Ids any_of) const {
    for (size_t i = ids.size(); i-- > 0;) {
      if (std::ranges::count(any_of, ids[i]) != 0) return true;
      if (!looks_first_ || !IsBlank(ids[i])) break;
    }
    return false;
  }

  bool IsBlank(Token id) const {
    if (static_cast<size_t>(id) >= pipeline_.entries.size()) return false;
    return pipeline_.Bytes(id).find_first_not_of(" \t\r\n") == std::string::npos;
  }

  const Pipeline& pipeline_;
  bool looks_first_;  // at what the text already holds
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_FRAMING_H_
