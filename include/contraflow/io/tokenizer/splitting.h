// Splitting text into words where a pattern matches.

#ifndef CONTRAFLOW_IO_TOKENIZER_SPLITTING_H_
#define CONTRAFLOW_IO_TOKENIZER_SPLITTING_H_

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/core/error.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/tokenizer/stage.h"

namespace contraflow::detail {

// The length of the element with which an Oniguruma pattern begins. Zero if PCRE2 would read it
// otherwise, or if it looks at earlier text, which a stream no longer has.
inline size_t PortableElement(std::string_view pattern, bool in_class) {
  constexpr auto kNone = std::string_view::npos;
  if (pattern.starts_with("\\p{") || pattern.starts_with("\\P{")) return pattern.find('}') + 1;
  if (pattern[0] == '\\') {
    constexpr std::string_view kEscapes = R"(sSdDrntf !"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)";
    return pattern.size() > 1 && kEscapes.find(pattern[1]) != kNone ? 2 : 0;
  }
  if (in_class) return pattern[0] == '[' || pattern.starts_with("&&") ? 0 : 1;
  for (const std::string_view group : {"(?:", "(?i:", "(?=", "(?!", "(?>"}) {
    if (pattern.starts_with(group)) return group.size();
  }
  for (const std::string_view other : {"(?", "(*", "^", "$", "}+", "{,", "[]", "[^]"}) {
    if (pattern.starts_with(other)) return 0;
  }
  return 1;
}

// tokenizer.json's patterns are written for Oniguruma.
inline std::string TranslatePattern(std::string_view pattern, std::string_view source) {
  std::string result;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view element = pattern.substr(0, PortableElement(pattern, in_class));
    Require(!element.empty(), source, ": a pattern has unsupported syntax at ", Quoted(pattern));
    if (element == "[" || element == "]") in_class = element == "[";
    // PCRE2's own \s also takes U+180E.
    result += element == "\\s"   ? "\\p{White_Space}"
              : element == "\\S" ? "\\P{White_Space}"
                                 : element;
    pattern.remove_prefix(element.size());
  }
  return result;
}

inline std::string PatternError(int code) {
  std::array<PCRE2_UCHAR8, 256> message{};
  pcre2_get_error_message_8(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

using Pattern = std::shared_ptr<const pcre2_code_8>;

enum class Syntax : uint8_t { kLiteral, kRegex };

inline Pattern CompilePattern(std::string_view pattern, Syntax syntax, std::string_view source) {
  Require(pattern.size() <= kMaxPatternBytes, source, ": a pattern exceeds the limit of ",
          kMaxPatternBytes, " bytes");
  const bool literal = syntax == Syntax::kLiteral;
  const std::string text = literal ? std::string(pattern) : TranslatePattern(pattern, source);
  int error = 0;
  size_t offset = 0;
  const std::shared_ptr<pcre2_code_8> code(
      pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(text.data()), text.size(),
                      PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP), &error, &offset, nullptr),
      pcre2_code_free_8);
  if (!code) Fail(source, ": the pattern ", Quoted(pattern), " is invalid: ", PatternError(error));
  uint32_t matches_empty = 0;
  pcre2_pattern_info_8(code.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  Require(matches_empty == 0, source, ": the pattern ", Quoted(pattern), " matches empty text");
  pcre2_jit_compile_8(code.get(), PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
  return code;
}

class SplitStage final : public Stage {
 public:
  enum Cut : uint8_t { kBefore, kAfter, kAround, kOut };

  SplitStage(Links links, Pattern pattern, Cut cut)
      : Stage(links), pattern_(std::move(pattern)), cut_(cut) {
    Require(match_ && context_, encoding().source, ": out of memory");
  }

 private:
  struct Match {
    size_t begin;
    size_t end;  // equal to `begin` if there is no match before it and none certain from it
  };

  size_t Take(std::string_view text, bool ends_piece) override {
    // Real patterns backtrack over a long run a few times at most.
    const uint64_t steps = 1'000'000 + uint64_t{16} * text.size();
    pcre2_set_match_limit_8(context_.get(),
                            static_cast<uint32_t>(std::min<uint64_t>(steps, UINT32_MAX)));
    size_t sent = 0;
    const auto send_up_to = [&](size_t end, bool ends) {
      Send(text.substr(sent, end - sent), ends);
      sent = end;
    };
    Match match = Find(text, 0, ends_piece);
    for (; match.begin != match.end; match = Find(text, match.end, ends_piece)) {
      if (cut_ != kAfter) send_up_to(match.begin, true);
      if (cut_ == kOut) sent = match.end;
      if (cut_ != kBefore) send_up_to(match.end, true);
    }
    send_up_to(match.begin, ends_piece);
    return sent;
  }

  Match Find(std::string_view text, size_t from, bool complete) const {
    if (from == text.size()) return {from, from};
    const int result = pcre2_match_8(
        pattern_.get(), reinterpret_cast<PCRE2_SPTR8>(text.data()), text.size(), from,
        PCRE2_NO_UTF_CHECK | (complete ? 0 : PCRE2_PARTIAL_HARD), match_.get(), context_.get());
    const size_t* bounds = pcre2_get_ovector_pointer_8(match_.get());
    if (result >= 0) return {bounds[0], bounds[1]};
    if (result == PCRE2_ERROR_PARTIAL) return {bounds[0], bounds[0]};
    if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
    Fail(encoding().source, ": a pattern of tokenizer.json failed: ", PatternError(result));
  }

  Pattern pattern_;
  Cut cut_;
  std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> match_{
      pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8};
  std::unique_ptr<pcre2_match_context_8, void (*)(pcre2_match_context_8*)> context_{
      pcre2_match_context_create_8(nullptr), pcre2_match_context_free_8};
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_SPLITTING_H_
