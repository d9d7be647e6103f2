// What the readers of data files share: a tokenizer and a template that are loaded when the first
// text needs them, so that ids need neither, and the warnings.

#ifndef CONTRAFLOW_IO_DATASET_READING_H_
#define CONTRAFLOW_IO_DATASET_READING_H_

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/chat/renderer.h"
#include "contraflow/io/dataset/data_options.h"
#include "contraflow/io/dataset/record.h"
#include "contraflow/io/dataset/unused_keys.h"
#include "contraflow/io/tokenizer.h"
#include "contraflow/io/tokenizer/framing.h"

namespace contraflow::detail {

class Reading {
 public:
  Reading(const io::DataOptions& options, std::function<io::Tokenizer()> get_tokenizer,
          std::vector<std::string>& warnings)
      : options_(options), get_tokenizer_(std::move(get_tokenizer)), warnings_(warnings) {}

  const io::DataOptions& options() const { return options_; }
  io::Rules rules() const { return options_.tokenizer.rules; }
  const Pipeline& pipeline() { return TokenizerAccess::PipelineOf(tokenizer()); }
  Framing framing() { return Framing(pipeline(), rules()); }

  const io::Tokenizer& tokenizer() {
    if (tokenizer_) return *tokenizer_;
    for (const std::string& warning : tokenizer_.emplace(get_tokenizer_()).warnings())
      warnings_.push_back(warning);
    return *tokenizer_;
  }

  // What a cut text must still end in. There is nothing if only ids have been read.
  std::vector<Token> KeptClosing() {
    return options_.keeps_closing && tokenizer_ ? pipeline().closing : std::vector<Token>();
  }

  const ChatRenderer& chat() { return chat_ ? *chat_ : chat_.emplace(pipeline(), options_.chat); }
  bool has_read_clock() const { return chat_ && chat_->reads_clock(); }

  // With no token around it. If it `continues` another text, it does not begin a word.
  std::vector<Token> Encode(std::string_view text, std::string_view source,
                            bool continues = false) {
    if (!encoder_) encoder_.emplace(pipeline(), "the data");
    if (continues) encoder_->Continue();
    encoder_->Finish(text);
    for (const Token id : encoder_->ids()) {
      if (static_cast<size_t>(id) >= pipeline().vocab_size)
        Fail(source, ": ", OutsideVocabulary(pipeline(), id));
    }
    return std::exchange(encoder_->ids(), {});
  }

  // With the tokens that the tokenizer puts around a text.
  std::vector<Token> EncodeWhole(std::string_view text, std::string_view source, bool append_end) {
    std::vector<Token> ids = Encode(text, source);
    Extend(ids, framing().AfterText(ids, append_end, source));
    framing().Open(ids);
    return ids;
  }

  static void Extend(std::vector<Token>& ids, const std::vector<Token>& more) {
    ids.insert(ids.end(), more.begin(), more.end());
  }

  // Once for each `kind`.
  void Warn(std::string_view kind, const Record& record, std::string_view what) {
    if (warned_of_.emplace(kind).second)
      warnings_.push_back(Concat(record.source(), ": ", what, ", here and in later lines like it"));
  }

  void WarnOfKey(const Record& record, const std::string& key) {
    Warn(Lowercase(key), record, Concat("the key ", Quoted(key), " is ignored"));
  }

  void WarnOfMessages(const Record& record, const Conversation& chat) {
    constexpr std::string_view kKnown[] = {"system", "user",      "assistant",
                                           "tool",   "developer", "ipython"};
    for (size_t i = 0; i < chat.size(); ++i) {
      if (chat.Field(i, "weight") != nullptr) WarnOfKey(record, "weight");
      if (std::ranges::count(kKnown, chat.role(i)) != 0) continue;
      Warn("role", record,
           Concat("the unknown role ", Quoted(chat.role(i)), " goes to the template as it is"));
    }
  }

  void WarnOfKeysBut(const Record& record, std::span<const std::string_view> used) {
    const bool text_matters = !record.has("input_ids") && !record.has("chosen_ids");
    for (const std::string& key : UnusedKeys(record.view().json(), used, text_matters))
      WarnOfKey(record, key);
  }

 private:
  const io::DataOptions& options_;
  std::function<io::Tokenizer()> get_tokenizer_;
  std::vector<std::string>& warnings_;
  std::optional<io::Tokenizer> tokenizer_;
  std::optional<ChatRenderer> chat_;
  std::optional<Encoder> encoder_;
  NameSet warned_of_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_READING_H_
