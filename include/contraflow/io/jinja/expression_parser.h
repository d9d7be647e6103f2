// Jinja's expressions, by recursive descent from the loosest binding to the tightest.

#ifndef CONTRAFLOW_IO_JINJA_EXPRESSION_PARSER_H_
#define CONTRAFLOW_IO_JINJA_EXPRESSION_PARSER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/jinja/budget.h"
#include "contraflow/io/jinja/lexer.h"
#include "contraflow/io/jinja/syntax.h"

namespace contraflow::detail::jinja {

class ExpressionParser {
 protected:
  ExpressionParser(Budget& budget, std::string_view source)
      : budget_(budget), lexemes_(Lexer::Read(budget, source)) {}

  const Lexeme& Peek(size_t ahead = 0) const {
    return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
  }

  const Lexeme& Take() {
    const Lexeme& taken = Peek();
    ++at_;
    budget_.set_line(taken.line);
    return taken;
  }

  // Of a symbol or a keyword.
  bool Sees(std::string_view text, size_t ahead = 0) const {
    const Lexeme& next = Peek(ahead);
    return (next.kind == Lexeme::kSymbol || next.kind == Lexeme::kName) && next.text == text;
  }

  bool SeesAny(std::initializer_list<std::string_view> texts) const {
    return std::ranges::any_of(texts, [&](std::string_view text) { return Sees(text); });
  }

  bool TakeIf(std::string_view text) {
    if (!Sees(text)) return false;
    Take();
    return true;
  }

  [[noreturn]] void Expected(std::string_view what) {
    const Lexeme& found = Take();
    budget_.Fail("expected ", what, ", not ",
                 found.kind == Lexeme::kEnd ? "the end of the template" : Quoted(found.text));
  }

  void Expect(std::string_view text) {
    if (!TakeIf(text)) Expected(Quoted(text));
  }

  const std::string& TakeName() {
    if (Peek().kind != Lexeme::kName) Expected("a name");
    return Take().text;
  }

  // Calls `read_item` for each, up to `closing`. A comma may follow the last.
  template <class ReadItem>
  void CommaSeparated(std::string_view closing, const ReadItem& read_item) {
    while (!TakeIf(closing)) {
      read_item();
      if (!Sees(closing)) Expect(",");
    }
  }

  Expression Constant(Value value) const {
    return {.kind = Expression::kConstant, .line = budget_.line(), .constant = std::move(value)};
  }

  // An expression, or several that commas make a tuple.
  Expression Expressions(std::string_view closing) {
    Expression first = Conditional();
    if (!Sees(",")) return first;
    Expression tuple = Node(Expression::kTuple, "", std::move(first));
    while (TakeIf(",") && !Sees(closing)) Adopt(tuple, Conditional());
    return tuple;
  }

  Expression Conditional() {
    const Budget::Level level(budget_, Peek().line);
    Expression result = Or();
    while (TakeIf("if")) {
      result = Node(Expression::kConditional, "", Or(), std::move(result));
      if (TakeIf("else")) Adopt(result, Conditional());
    }
    return result;
  }

  Expression Or() {
    Expression left = And();
    while (TakeIf("or")) left = Node(Expression::kOr, "", std::move(left), And());
    return left;
  }

  Budget& budget_;

 private:
  template <class... Operands>
  Expression Node(Expression::Kind kind, std::string name, Operands... operands) {
    Expression node = {.kind = kind, .line = budget_.line(), .name = std::move(name)};
    (Adopt(node, std::move(operands)), ...);
    return node;
  }

  // A chain such as a + b + c grows deep without any recursion here.
  void Adopt(Expression& parent, Expression operand, std::string label = "") {
    parent.depth = std::max(parent.depth, operand.depth + 1);
    if (parent.depth > kMaxTemplateDepth)
      budget_.Fail("an expression's nesting exceeds the limit of ", kMaxTemplateDepth);
    operand.label = std::move(label);
    parent.operands.push_back(std::move(operand));
  }

  Expression And() {
    Expression left = Not();
    while (TakeIf("and")) left = Node(Expression::kAnd, "", std::move(left), Not());
    return left;
  }

  Expression Not() {
    const Budget::Level level(budget_, Peek().line);
    return TakeIf("not") ? Node(Expression::kNot, "", Not()) : Comparison();
  }

  Expression Comparison() {
    const auto compares = [&] {
      return SeesAny({"==", "!=", "<", "<=", ">", ">=", "in"}) || (Sees("not") && Sees("in", 1));
    };
    Expression first = Operators(0);
    if (!compares()) return first;
    Expression chain = Node(Expression::kComparison, "", std::move(first));
    while (compares()) {
      std::string op = TakeIf("not") ? "not " : "";
      op += Take().text;
      Adopt(chain, Operators(0), op);
    }
    return chain;
  }

  // Those that bind at least as tightly as `tightness`.
  Expression Operators(size_t tightness) {
    constexpr std::pair<std::string_view, size_t> kTightness[] = {
        {"+", 0}, {"-", 0}, {"~", 1}, {"*", 2}, {"/", 2}, {"//", 2}, {"%", 2}, {"**", 3}};
    Expression left = Filtered(Signed());
    while (true) {
      const auto* op =
          std::ranges::find_if(kTightness, [&](const auto& one) { return Sees(one.first); });
      if (op == std::end(kTightness) || op->second < tightness) return left;
      Take();
      left = Node(Expression::kOperator, std::string(op->first), std::move(left),
                  Operators(op->second + 1));
    }
  }

  Expression Signed() {
    const Budget::Level level(budget_, Peek().line);
    if (!SeesAny({"-", "+"})) return Suffixed(Primary());
    const int64_t sign = Take().text == "-" ? -1 : 1;
    return Node(Expression::kOperator, "*", Constant(sign), Signed());
  }

  Expression Filtered(Expression subject) {
    while (SeesAny({"|", "is"})) {
      const bool is_test = Take().text == "is";
      const bool negated = is_test && TakeIf("not");
      subject =
          Node(is_test ? Expression::kTest : Expression::kFilter, TakeName(), std::move(subject));
      if (TakeIf("(")) {
        ReadArguments(subject);
      } else if (is_test && !SeesAny({"else", "or", "and"}) &&
                 (Peek().kind != Lexeme::kSymbol || SeesAny({"[", "{"}))) {
        Adopt(subject, Suffixed(Primary()));
      }
      if (negated) subject = Node(Expression::kNot, "", std::move(subject));
    }
    return subject;
  }

  void ReadArguments(Expression& call) {
    CommaSeparated(")", [&] {
      std::string label;
      if (TakeIf("**")) {
        label = "**";
      } else if (Sees("=", 1)) {
        label = TakeName();
        Take();
      }
      Adopt(call, Conditional(), label);
    });
  }

  Expression Suffixed(Expression subject) {
    while (SeesAny({".", "[", "("})) {
      if (TakeIf("(")) {
        subject = Node(Expression::kCall, "", std::move(subject));
        ReadArguments(subject);
      } else if (Take().text == "[") {
        subject = Bracketed(std::move(subject));
      } else if (Peek().kind == Lexeme::kNumber) {
        subject = Node(Expression::kSubscript, "item", std::move(subject), Primary());
      } else {
        subject = Node(Expression::kAttribute, TakeName(), std::move(subject));
        subject.constant = subject.name;
      }
    }
    return subject;
  }

  Expression Bracketed(Expression whole) {
    const auto bound = [&] { return SeesAny({":", "]"}) ? Constant(None()) : Conditional(); };
    Expression node = Node(Expression::kSubscript, "item", std::move(whole), bound());
    if (const Text* key = node.operands[1].constant.text(); key != nullptr && !key->chars.empty())
      node.name = Excerpt(key->chars, 80);
    if (TakeIf(":")) {
      node.kind = Expression::kSlice;
      Adopt(node, bound());
      TakeIf(":");
      Adopt(node, bound());
    }
    Expect("]");
    return node;
  }

  Expression Primary() {
    if (Peek().kind == Lexeme::kName) return Named(Take().text);
    if (Peek().kind == Lexeme::kNumber) return Number(Take().text);
    if (Peek().kind == Lexeme::kString) {
      std::string text;
      while (Peek().kind == Lexeme::kString) text += Take().text;
      return Constant(std::move(text));
    }
    if (TakeIf("(")) {
      Expression inner = Sees(")") ? Node(Expression::kTuple, "") : Expressions(")");
      Expect(")");
      return inner;
    }
    if (!SeesAny({"[", "{"})) Expected("a value");
    const bool is_dict = Take().text == "{";
    Expression literal = Node(is_dict ? Expression::kDict : Expression::kList, "");
    CommaSeparated(is_dict ? "}" : "]", [&] {
      Adopt(literal, Conditional());
      if (!is_dict) return;
      Expect(":");
      Adopt(literal, Conditional());
    });
    return literal;
  }

  Expression Named(const std::string& name) {
    if (name == "true" || name == "True") return Constant(true);
    if (name == "false" || name == "False") return Constant(false);
    if (name == "none" || name == "None") return Constant(None());
    return Node(Expression::kVariable, name);
  }

  Expression Number(const std::string& text) const {
    const bool whole = text.find_first_of(".e") == std::string::npos;
    const std::optional<double> number = ReadReal(text);
    if (!number || (whole && *number >= 0x1p53)) budget_.Fail("a number is too large");
    return Constant(whole ? Value(static_cast<int64_t>(*number)) : Value(*number));
  }

  std::vector<Lexeme> lexemes_;
  size_t at_ = 0;
};

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_EXPRESSION_PARSER_H_
