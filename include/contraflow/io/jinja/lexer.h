// Cuts a template into literal text and the tokens of its tags. As in transformers, a block or a
// comment takes the indentation before it and the line break after it.

#ifndef CONTRAFLOW_IO_JINJA_LEXER_H_
#define CONTRAFLOW_IO_JINJA_LEXER_H_

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/jinja/budget.h"
#include "contraflow/io/jinja/strings.h"
#include "contraflow/io/printable.h"

namespace contraflow::detail::jinja {

struct Lexeme {
  enum Kind : uint8_t { kText, kName, kNumber, kString, kSymbol, kEnd };

  Kind kind;
  std::string text;  // a string's is its value; "{{", "}}", "{%" and "%}" are symbols
  size_t line;
};

class Lexer {
 public:
  // `source` has LF for each line ending.
  static std::vector<Lexeme> Read(Budget& budget, std::string_view source) {
    if (source.ends_with('\n')) source.remove_suffix(1);
    Lexer lexer(budget, source);
    while (lexer.ReadTextAndTag()) {
    }
    lexer.Add(Lexeme::kEnd, "");
    return std::move(lexer.lexemes_);
  }

 private:
  static constexpr size_t kNowhere = std::string_view::npos;

  Lexer(Budget& budget, std::string_view source) : budget_(budget), source_(source) {}

  std::string_view rest() const { return source_.substr(at_); }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest().substr(0, size);
    at_ += taken.size();
    budget_.set_line(budget_.line() + static_cast<size_t>(std::ranges::count(taken, '\n')));
    return taken;
  }

  bool TakeIf(std::string_view start) {
    return rest().starts_with(start) && !Take(start.size()).empty();
  }

  void SkipSpace() { Take(rest().size() - Stripped(rest(), Side::kLeft).size()); }

  void Add(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), budget_.line()});
  }

  size_t NextTag() const {
    size_t brace = rest().find('{');
    while (brace != kNowhere && rest().substr(brace + 1, 1).find_first_of("{%#") != 0)
      brace = rest().find('{', brace + 1);
    return brace;
  }

  // False at the end.
  bool ReadTextAndTag() {
    const bool begins_line = at_ == 0 || source_[at_ - 1] == '\n';
    std::string_view text = Take(NextTag());
    const std::string_view opening = Take(2);
    if (TakeIf("-")) {
      text = Stripped(text, Side::kRight);
    } else if (!TakeIf("+") && !opening.empty() && opening != "{{") {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || begins_line) && Stripped(text.substr(last_line)).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) Add(Lexeme::kText, text);
    if (opening == "{#") {
      SkipComment();
    } else if (!opening.empty()) {
      ReadTag(opening, opening == "{{" ? "}}" : "%}");
    }
    return !opening.empty();
  }

  void SkipComment() {
    const size_t end = rest().find("#}");
    if (end == kNowhere) budget_.Fail("a comment is never closed");
    Take(std::max<size_t>(end, 1) - 1);
    while (!TakeClosing("#}")) Take(1);
  }

  bool TakeClosing(const std::string& closing) {
    if (TakeIf("-" + closing)) {
      SkipSpace();
      return true;
    }
    if (closing != "}}" && TakeIf("+" + closing)) return true;
    if (!TakeIf(closing)) return false;
    if (closing != "}}") TakeIf("\n");
    return true;
  }

  void ReadTag(std::string_view opening, const std::string& closing) {
    Add(Lexeme::kSymbol, opening);
    // The braces of a dict may look like the end of the tag.
    int open_braces = 0;
    for (SkipSpace(); open_braces > 0 || !TakeClosing(closing); SkipSpace()) {
      if (rest().empty()) budget_.Fail("a tag is never closed");
      open_braces += (rest()[0] == '{' ? 1 : 0) - (rest()[0] == '}' ? 1 : 0);
      ReadLexeme();
    }
    Add(Lexeme::kSymbol, closing);
  }

  void ReadLexeme() {
    constexpr std::string_view kOfNames =
        "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const char first = rest()[0];
    if (first == '"' || first == '\'') return ReadString();
    if (first >= '0' && first <= '9') return ReadNumber();
    if (const size_t size = rest().find_first_not_of(kOfNames); size != 0)
      return Add(Lexeme::kName, Take(size));
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (TakeIf(symbol)) return Add(Lexeme::kSymbol, symbol);
    }
    if (std::string_view("+-*/%~<>=.,:|()[]{}").find(first) == kNowhere)
      budget_.Fail("unexpected ", Quoted(rest().substr(0, FirstCharacter(rest()).size)));
    Add(Lexeme::kSymbol, Take(1));
  }

  void ReadNumber() {
    const auto digits_end = [&](size_t from) {
      return std::min(rest().find_first_not_of("0123456789", from), rest().size());
    };
    size_t size = digits_end(0);
    // In a.0.1, both are indices.
    const bool may_be_real = source_[at_ - 1] != '.';
    for (const std::string_view sign : {".", "e", "e-", "e+"}) {
      const size_t digits = size + sign.size();
      if (may_be_real && rest().substr(size).starts_with(sign) && digits_end(digits) > digits)
        size = digits_end(digits);
    }
    Add(Lexeme::kNumber, Take(size));
  }

  void ReadString() {
    const std::string_view quote = Take(1);
    std::string value;
    while (!TakeIf(quote)) {
      if (rest().empty()) budget_.Fail("a string is never closed");
      if (TakeIf("\\")) {
        ReadEscape(value);
      } else {
        value += Take(1);
      }
    }
    Add(Lexeme::kString, value);
  }

  void ReadEscape(std::string& value) {
    constexpr std::string_view kNames = "\\'\"abfnrtv", kNamed = "\\'\"\a\b\f\n\r\t\v";
    if (rest().empty() || TakeIf("\n")) return;
    if (const size_t name = kNames.find(rest()[0]); name != kNowhere) {
      Take(1);
      value += kNamed[name];
    } else if (const size_t width = std::string_view("xuU").find(rest()[0]); width != kNowhere) {
      Take(1);
      AppendCode(Take(size_t{2} << width), 16, value);
    } else if (const size_t size = rest().substr(0, 3).find_first_not_of("01234567"); size != 0) {
      AppendCode(Take(std::min<size_t>(size, 3)), 8, value);
    } else {
      value += '\\';
    }
  }

  void AppendCode(std::string_view digits, int base, std::string& value) const {
    uint32_t code = 0;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(std::to_address(digits.begin()), end, code, base).ptr != end ||
        code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      budget_.Fail("the escape with the digits ", Quoted(digits), " is no character");
    }
    AppendCharacter(code, value);
  }

  Budget& budget_;
  std::string_view source_;
  size_t at_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_LEXER_H_
