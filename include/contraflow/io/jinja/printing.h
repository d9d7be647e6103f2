// Values as text, character for character as Python's str and json.dumps write them.

#ifndef CONTRAFLOW_IO_JINJA_PRINTING_H_
#define CONTRAFLOW_IO_JINJA_PRINTING_H_

#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/jinja/strings.h"
#include "contraflow/io/jinja/value.h"

namespace contraflow::detail::jinja {

// The fewest digits that read back, with an exponent only for very large and small numbers.
inline std::string RealText(double real) {
  const bool plain = real == 0 || (std::abs(real) >= 1e-4 && std::abs(real) < 1e16);
  char digits[32];
  std::string text(digits,
                   std::to_chars(digits, digits + sizeof digits, real,
                                 plain ? std::chars_format::fixed : std::chars_format::scientific)
                       .ptr);
  return plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

// Such as \u00e9.
inline std::string EscapedCode(char letter, int digits, char32_t code) {
  char text[16];
  std::snprintf(text, sizeof text, "\\%c%0*x", letter, digits, static_cast<unsigned>(code));
  return text;
}

struct PrintStyle {
  bool json = false;
  bool ascii = false;
  bool sorts_keys = false;
  std::optional<std::string> indent = {};
  std::string comma = ", ";
  std::string colon = ": ";
};

class Printer {
 public:
  static Text Print(Budget& budget, const Value& value, PrintStyle style = {}) {
    Printer printer(budget, std::move(style));
    printer.Write(value, 0);
    return std::move(printer.out_);
  }

 private:
  Printer(Budget& budget, PrintStyle style) : budget_(budget), style_(std::move(style)) {}

  void Put(std::string_view chars) { out_.Append(budget_, chars); }
  void Put(const char* python, const char* json) { Put(style_.json ? json : python); }

  void Write(const Value& value, size_t depth) {
    if (value.is_none()) return Put("None", "null");
    if (value.boolean() != nullptr)
      return *value.boolean() ? Put("True", "true") : Put("False", "false");
    if (value.integer() != nullptr) return Put(Concat(*value.integer()));
    if (value.real() != nullptr) return Put(RealText(*value.real()));
    if (value.text() != nullptr) return WriteString(*value.text());
    if (value.dict() != nullptr) return WriteDict(*value.dict(), depth);
    if (value.list() == nullptr || value.list()->kind == ListKind::kGenerator)
      budget_.Fail(value.list() != nullptr ? "a generator" : value.kind(), " cannot be printed");
    WriteList(*value.list(), depth);
  }

  void WriteList(const List& list, size_t depth) {
    const bool tuple = list.kind == ListKind::kTuple && !style_.json;
    Put(tuple ? "(" : "[");
    for (const Value& item : list.items) {
      BeginItem(&item == list.items.data(), depth + 1);
      Write(item, depth + 1);
    }
    if (!list.items.empty()) BreakLine(depth);
    if (tuple && list.items.size() == 1) Put(",");
    Put(tuple ? ")" : "]");
  }

  void WriteDict(const Dict& dict, size_t depth) {
    Put("{");
    auto sorted = dict.places.begin();
    for (size_t i = 0; i < dict.entries.size(); ++i, ++sorted) {
      const auto& [key, value] = dict.entries[style_.sorts_keys ? sorted->second : i];
      BeginItem(i == 0, depth + 1);
      const bool needs_quotes = style_.json && key.text() == nullptr;
      Write(needs_quotes ? Print(budget_, key, {.json = true}) : key, depth + 1);
      Put(style_.colon);
      Write(value, depth + 1);
    }
    if (!dict.entries.empty()) BreakLine(depth);
    Put("}");
  }

  void BeginItem(bool first, size_t depth) {
    if (!first) Put(style_.comma);
    BreakLine(depth);
  }

  void BreakLine(size_t depth) {
    if (!style_.indent) return;
    Put("\n");
    for (size_t i = 0; i < depth; ++i) Put(*style_.indent);
  }

  void WriteString(const Text& text) {
    const auto has = [&](char c) { return text.chars.find(c) != std::string::npos; };
    const char quote = style_.json || (has('\'') && !has('"')) ? '"' : '\'';
    std::string quoted(1, quote);
    for (std::string_view rest = text.chars; !rest.empty();) {
      const Utf8Character character = FirstCharacter(rest);
      const size_t named = (style_.json ? kJsonNamed : kPythonNamed).find(rest[0]);
      if (rest[0] == quote || named != std::string_view::npos) {
        quoted += {'\\', rest[0] == quote ? quote : kNames[named]};
      } else if (style_.json) {
        AppendForJson(character.code, quoted);
      } else {
        AppendForPython(character.code, quoted);
      }
      rest.remove_prefix(character.size);
    }
    out_.Append(budget_, text.Respelled(budget_, quoted + quote));
  }

  void AppendForJson(char32_t code, std::string& text) const {
    if (code >= ' ' && (code < 0x7F || !style_.ascii)) return AppendCharacter(code, text);
    if (code > 0xFFFF) {
      text += EscapedCode('u', 4, 0xD800 + (code - 0x10000) / 0x400);
      code = 0xDC00 + code % 0x400;
    }
    text += EscapedCode('u', 4, code);
  }

  static void AppendForPython(char32_t code, std::string& text) {
    // The separators and controls are the last categories.
    const bool printable = code == ' ' || (CategoryOf(code) != UTF8PROC_CATEGORY_CN &&
                                           CategoryOf(code) < UTF8PROC_CATEGORY_ZS);
    if (printable) return AppendCharacter(code, text);
    text += code <= 0xFF     ? EscapedCode('x', 2, code)
            : code <= 0xFFFF ? EscapedCode('u', 4, code)
                             : EscapedCode('U', 8, code);
  }

  // The characters that are escaped by a name.
  static constexpr std::string_view kNames = "\\nrtbf";
  static constexpr std::string_view kPythonNamed = "\\\n\r\t";
  static constexpr std::string_view kJsonNamed = "\\\n\r\t\b\f";

  Budget& budget_;
  PrintStyle style_;
  Text out_;
};

// As {{ value }} writes it. The result is a string.
inline Value Str(Budget& budget, const Value& value) {
  if (value.text() != nullptr) return value;
  return value.is_defined() ? Printer::Print(budget, value) : Text();
}

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_PRINTING_H_
