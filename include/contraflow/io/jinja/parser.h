// The tags of a template. Any that chat templates have no use for is refused by name.

#ifndef CONTRAFLOW_IO_JINJA_PARSER_H_
#define CONTRAFLOW_IO_JINJA_PARSER_H_

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/jinja/expression_parser.h"
#include "contraflow/io/jinja/syntax.h"
#include "contraflow/io/tokenizer/rewriting.h"

namespace contraflow::detail::jinja {

class Parser : ExpressionParser {
 public:
  // `name` begins each message.
  static Block Parse(std::string_view source, const std::string& name) {
    Require(source.size() <= kMaxTemplateBytes, name, ": the template exceeds the limit of ",
            kMaxTemplateBytes, " bytes");
    Require(ValidUtf8Prefix(source) == source.size(), name,
            ": not UTF-8 text; save the file as UTF-8");
    Budget budget(name);
    return Parser(budget, WithUnixLines(source)).ReadBlock({}, {});
  }

 private:
  using ExpressionParser::ExpressionParser;

  struct Place {
    bool at_top = true;  // outside all but `if`
    bool in_loop = false;
  };

  // Stops before the name of one of the `closing` tags, or at the end if there are none.
  Block ReadBlock(std::initializer_list<std::string_view> closing, Place place) {
    const Budget::Level level(budget_, Peek().line);
    Block block;
    while (Peek().kind != Lexeme::kEnd) {
      if (Peek().kind == Lexeme::kText) {
        block.push_back(Print(Constant(Take().text)));
      } else if (Take().text == "{{") {
        block.push_back(Print(Expressions("}}")));
        Expect("}}");
      } else if (SeesAny(closing)) {
        return block;
      } else {
        block.push_back(ReadStatement(place));
        Expect("%}");
      }
    }
    if (closing.size() != 0) Expected(Quoted(*closing.begin()));
    return block;
  }

  // The rest of a tag, and the block that it opens.
  Block ReadBody(std::initializer_list<std::string_view> closing, Place place) {
    Expect("%}");
    return ReadBlock(closing, place);
  }

  Statement Print(Expression expression) const {
    Statement print = {Statement::kPrint, budget_.line()};
    print.expressions.push_back(std::move(expression));
    return print;
  }

  Statement ReadStatement(Place place) {
    const std::string& tag = TakeName();
    if (tag == "if") return ReadIf(place);
    if (tag == "for") return ReadFor(place);
    if (tag == "set") return ReadSet();
    if (tag == "macro") return ReadMacro(place);
    if (tag == "generation")
      return WithBody({Statement::kGeneration, budget_.line()}, "endgeneration");
    if (tag.starts_with("end") || tag.starts_with("el")) budget_.Fail("unexpected ", Quoted(tag));
    if (tag != "break" && tag != "continue")
      budget_.Fail("the tag ", Quoted(tag), " is not supported");
    if (!place.in_loop) budget_.Fail(Quoted(tag), " is outside a loop");
    return {tag == "break" ? Statement::kBreak : Statement::kContinue, budget_.line()};
  }

  Statement WithBody(Statement statement, std::string_view closing) {
    statement.blocks.push_back(ReadBody({closing}, {.at_top = false}));
    Take();
    return statement;
  }

  Statement ReadIf(Place place) {
    Statement choice = {Statement::kIf, budget_.line()};
    do {
      choice.expressions.push_back(Conditional());
      choice.blocks.push_back(ReadBody({"endif", "elif", "else"}, place));
    } while (TakeIf("elif"));
    choice.blocks.push_back(TakeIf("else") ? ReadBody({"endif"}, place) : Block());
    Take();
    return choice;
  }

  std::vector<std::string> ReadTargets() {
    const bool bracketed = TakeIf("(");
    std::vector<std::string> names = {TakeName()};
    while (TakeIf(",")) names.push_back(TakeName());
    if (bracketed) Expect(")");
    return names;
  }

  Statement ReadFor(Place place) {
    Statement loop = {Statement::kFor, budget_.line(), ReadTargets()};
    Expect("in");
    loop.expressions.push_back(Or());
    if (TakeIf("if")) loop.expressions.push_back(Conditional());
    if (Sees("recursive")) budget_.Fail("a \"recursive\" loop is not supported");
    loop.blocks.push_back(ReadBody({"endfor", "else"}, {.at_top = false, .in_loop = true}));
    place.at_top = false;
    loop.blocks.push_back(TakeIf("else") ? ReadBody({"endfor"}, place) : Block());
    Take();
    return loop;
  }

  Statement ReadSet() {
    Statement set = {Statement::kSet, budget_.line(), ReadTargets()};
    if (set.targets.size() == 1 && TakeIf(".")) set.field = TakeName();
    if (!TakeIf("=")) return WithBody(std::move(set), "endset");
    set.expressions.push_back(Expressions("%}"));
    return set;
  }

  Statement ReadMacro(Place place) {
    if (!place.at_top) budget_.Fail("a \"macro\" inside a loop or another block is not supported");
    Statement macro = {Statement::kMacro, budget_.line(), {TakeName()}};
    Expect("(");
    CommaSeparated(")", [&] {
      const std::string& name = TakeName();
      macro.parameters += name + ' ';
      macro.expressions.push_back(TakeIf("=") ? Conditional() : Constant(Undefined{"argument"}));
      macro.expressions.back().label = name;
    });
    return WithBody(std::move(macro), "endmacro");
  }
};

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_PARSER_H_
