// Python's string operations, on UTF-8.

#ifndef CONTRAFLOW_IO_JINJA_STRINGS_H_
#define CONTRAFLOW_IO_JINJA_STRINGS_H_

#include <utf8proc.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include "contraflow/io/jinja/value.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail::jinja {

inline utf8proc_category_t CategoryOf(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code));
}

inline bool IsSpace(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 ||
         (CategoryOf(code) >= UTF8PROC_CATEGORY_ZS && CategoryOf(code) <= UTF8PROC_CATEGORY_ZP);
}

inline int64_t CountCharacters(std::string_view text) {
  return static_cast<int64_t>(text.size()) - std::ranges::count_if(text, IsContinuationByte);
}

// In bytes. `index` may be the number of characters.
inline size_t OffsetOfCharacter(std::string_view text, int64_t index) {
  size_t offset = 0;
  for (; index > 0; --index) offset += FirstCharacter(text.substr(offset)).size;
  return offset;
}

// libc++ has no from_chars for floating point before version 20.
inline std::optional<double> ReadReal(std::string_view text) {
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  double number = 0;
  if (!(stream >> number) || !stream.eof()) return {};
  return number;
}

enum class Side : uint8_t { kLeft, kRight, kBoth };

// Without `characters`, it strips white space.
inline std::string_view Stripped(std::string_view text, Side side = Side::kBoth,
                                 std::optional<std::string_view> characters = {}) {
  const auto goes = [&](std::string_view rest) {
    const Utf8Character first = FirstCharacter(rest);
    if (!characters) return IsSpace(first.code);
    return characters->find(rest.substr(0, first.size)) != std::string_view::npos;
  };
  while (side != Side::kRight && !text.empty() && goes(text))
    text.remove_prefix(FirstCharacter(text).size);
  while (side != Side::kLeft && !text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && IsContinuationByte(text[last])) --last;
    if (!goes(text.substr(last))) break;
    text = text.substr(0, last);
  }
  return text;
}

inline Text Strip(Budget& budget, const Text& text, Side side, const Value& characters) {
  std::optional<std::string_view> set;
  if (characters.is_given() && !characters.is_none()) set = RequireText(budget, characters).chars;
  budget.SpendOnSearch(text.chars, set.value_or(""));
  const std::string_view kept = Stripped(text.chars, side, set);
  const auto begin = static_cast<size_t>(kept.data() - text.chars.data());
  return text.Part(budget, begin, begin + kept.size());
}

inline Values Characters(Budget& budget, const Text& text) {
  Values characters;
  for (size_t at = 0, size = 0; at < text.chars.size(); at += size) {
    size = FirstCharacter(std::string_view(text.chars).substr(at)).size;
    characters.emplace_back(text.Part(budget, at, at + size));
  }
  return characters;
}

// A negative `most_cuts` is no limit.
inline Values Split(Budget& budget, const Text& text, std::string_view separator,
                    int64_t most_cuts = -1) {
  if (separator.empty()) budget.Fail("the separator is empty");
  budget.SpendOnSearch(text.chars, separator);
  Values parts;
  size_t begin = 0;
  for (size_t end = text.chars.find(separator); end != std::string::npos && most_cuts != 0;
       end = text.chars.find(separator, begin)) {
    parts.emplace_back(text.Part(budget, begin, end));
    begin = end + separator.size();
    most_cuts -= most_cuts > 0 ? 1 : 0;
  }
  parts.emplace_back(text.Part(budget, begin, text.chars.size()));
  return parts;
}

inline Values SplitAtSpaces(Budget& budget, const Text& text, int64_t most_cuts) {
  budget.SpendOnBytes(text.chars.size());
  Values words;
  for (std::string_view rest = Stripped(text.chars, Side::kLeft); !rest.empty();) {
    size_t size = std::cmp_equal(words.size(), most_cuts) ? rest.size() : 0;
    while (size < rest.size() && !IsSpace(FirstCharacter(rest.substr(size)).code))
      size += FirstCharacter(rest.substr(size)).size;
    const size_t begin = text.chars.size() - rest.size();
    words.emplace_back(text.Part(budget, begin, begin + size));
    rest = Stripped(rest.substr(size), Side::kLeft);
  }
  return words;
}

inline Text Join(Budget& budget, const Values& parts, const Text& separator) {
  Text joined;
  for (const Value& part : parts) {
    if (&part != parts.data()) joined.Append(budget, separator);
    joined.Append(budget, RequireText(budget, part));
  }
  return joined;
}

enum class LetterCase : uint8_t { kLower, kUpper, kCapitalized, kTitle };

inline Text Recased(Budget& budget, const Text& text, LetterCase wanted) {
  std::string result;
  bool after_letter = false;
  for (std::string_view rest = text.chars; !rest.empty();) {
    const Utf8Character character = FirstCharacter(rest);
    rest.remove_prefix(character.size);
    const bool upper = wanted == LetterCase::kUpper ||
                       (wanted == LetterCase::kCapitalized && result.empty()) ||
                       (wanted == LetterCase::kTitle && !after_letter);
    const auto code = static_cast<int32_t>(character.code);
    after_letter = utf8proc_toupper(code) != utf8proc_tolower(code);
    AppendCharacter(static_cast<char32_t>(upper ? utf8proc_toupper(code) : utf8proc_tolower(code)),
                    result);
  }
  return text.Respelled(budget, result);
}

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_STRINGS_H_
