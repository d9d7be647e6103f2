// Runs a parsed template.

#ifndef CONTRAFLOW_IO_JINJA_INTERPRETER_H_
#define CONTRAFLOW_IO_JINJA_INTERPRETER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/jinja/filters.h"
#include "contraflow/io/jinja/functions.h"
#include "contraflow/io/jinja/members.h"
#include "contraflow/io/jinja/syntax.h"
#include "contraflow/io/jinja/tests.h"

namespace contraflow::detail::jinja {

class Interpreter {
 public:
  static Text Render(Budget& budget, const Block& program, const Dict& variables) {
    Interpreter interpreter(budget, variables);
    Text out;
    interpreter.Run(program, interpreter.top_, out);
    return out;
  }

 private:
  // The variables that one pass of a loop, or one call of a macro, has set.
  struct Scope {
    const Scope* outer = nullptr;
    std::map<std::string_view, Value> variables = {};
  };

  enum class Flow : uint8_t { kOn, kBreak, kContinue };

  Interpreter(Budget& budget, const Dict& variables) : budget_(budget), given_(variables) {}

  Flow Run(const Block& block, Scope& scope, Text& out) {
    for (const Statement& statement : block) {
      if (const Flow flow = Run(statement, scope, out); flow != Flow::kOn) return flow;
    }
    return Flow::kOn;
  }

  Flow Run(const Statement& s, Scope& scope, Text& out) {
    const Budget::Level level(budget_, s.line);
    switch (s.kind) {
      case Statement::kPrint:
        out.Append(budget_, *Str(budget_, Evaluate(s.expressions[0], scope)).text());
        break;
      case Statement::kIf: {
        size_t branch = 0;
        while (branch < s.expressions.size() && !IsTrue(Evaluate(s.expressions[branch], scope)))
          ++branch;
        return Run(s.blocks[branch], scope, out);
      }
      case Statement::kFor:
        return RunLoop(s, scope, out);
      case Statement::kSet:
        Assign(s, s.blocks.empty() ? Evaluate(s.expressions[0], scope) : Capture(s, {&scope}),
               scope);
        break;
      case Statement::kMacro:
        Assign(s, std::make_shared<const Callable>(Callable{.macro = &s}), scope);
        break;
      case Statement::kGeneration: {
        Text generated = Capture(s, {&scope});
        generated.marks.push_back({0, generated.chars.size(), kGenerated});
        out.Append(budget_, generated);
        break;
      }
      case Statement::kBreak:
        return Flow::kBreak;
      case Statement::kContinue:
        return Flow::kContinue;
    }
    return Flow::kOn;
  }

  Text Capture(const Statement& s, Scope scope) {
    Text out;
    Run(s.blocks[0], scope, out);
    return out;
  }

  Flow RunLoop(const Statement& s, Scope& scope, Text& out) {
    Values items = ItemsOf(budget_, Evaluate(s.expressions[0], scope));
    std::erase_if(items, [&](const Value& item) {
      if (s.expressions.size() == 1) return false;
      Scope trial = {&scope};
      Assign(s, item, trial);
      return !IsTrue(Evaluate(s.expressions[1], trial));
    });
    if (items.empty()) {
      Scope inner = {&scope};
      return Run(s.blocks[1], inner, out);
    }
    const Value list = MakeList(budget_, items);
    for (size_t i = 0; i < items.size(); ++i) {
      budget_.Spend(4);
      Scope pass = {&scope, {{"loop", std::make_shared<const Loop>(Loop{list, i})}}};
      Assign(s, items[i], pass);
      if (Run(s.blocks[0], pass, out) == Flow::kBreak) break;
    }
    return Flow::kOn;
  }

  void Assign(const Statement& s, Value value, Scope& scope) {
    if (!s.field.empty()) {
      const Value target = Lookup(s.targets[0], scope);
      if (target.space() == nullptr) budget_.Fail("cannot assign to a field of ", target.kind());
      return Set(budget_, target.space()->fields, s.field, std::move(value));
    }
    const Values items = s.targets.size() == 1 ? Values{value} : ItemsOf(budget_, value);
    if (items.size() != s.targets.size())
      budget_.Fail("cannot assign ", items.size(), " values to ", s.targets.size(), " names");
    for (size_t i = 0; i < items.size(); ++i) {
      budget_.SpendOnBytes(s.targets[i].size());
      scope.variables[s.targets[i]] = items[i];
    }
  }

  Value Lookup(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      budget_.SpendOnBytes(name.size());
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    if (const Value* given = given_.Find(name)) return *given;
    if (const Builtin* function = FindBuiltin(kFunctions, name))
      return std::make_shared<const Callable>(Callable{.builtin = function});
    return Undefined{name};
  }

  Value Evaluate(const Expression& e, const Scope& scope) {
    const Budget::Level level(budget_, e.line);
    const auto operand = [&](size_t i) { return Evaluate(e.operands[i], scope); };
    switch (e.kind) {
      case Expression::kConstant:
        return e.constant;
      case Expression::kVariable:
        return Lookup(e.name, scope);
      case Expression::kAttribute:
        return Attribute(budget_, operand(0), e.constant);
      case Expression::kNot:
        return !IsTrue(operand(0));
      case Expression::kAnd:
      case Expression::kOr: {
        const Value first = operand(0);
        return IsTrue(first) == (e.kind == Expression::kOr) ? first : operand(1);
      }
      case Expression::kConditional:
        if (IsTrue(operand(0))) return operand(1);
        return e.operands.size() > 2 ? operand(2) : Undefined{"else"};
      case Expression::kComparison:
        return AllHold(e, scope);
      default:
        return Apply(e, ArgumentsOf(e, scope));
    }
  }

  bool AllHold(const Expression& chain, const Scope& scope) {
    Value left = Evaluate(chain.operands[0], scope);
    for (const Expression& operand : std::span(chain.operands).subspan(1)) {
      Value right = Evaluate(operand, scope);
      if (!Compare(budget_, operand.label, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Arguments ArgumentsOf(const Expression& e, const Scope& scope) {
    Arguments arguments;
    arguments.positional.reserve(e.operands.size());
    for (const Expression& operand : e.operands) {
      Value value = Evaluate(operand, scope);
      if (operand.label.empty()) {
        arguments.positional.push_back(std::move(value));
      } else if (operand.label == "**") {
        for (const auto& [name, each] : RequireDict(budget_, value).entries)
          Set(budget_, arguments.named, name, each);
      } else {
        Set(budget_, arguments.named, operand.label, std::move(value));
      }
    }
    budget_.set_line(e.line);
    return arguments;
  }

  // The kinds of expression that need all of their operands.
  Value Apply(const Expression& e, Arguments arguments) {
    Values& values = arguments.positional;
    switch (e.kind) {
      case Expression::kList:
        return MakeList(budget_, std::move(values));
      case Expression::kTuple:
        return MakeList(budget_, std::move(values), ListKind::kTuple);
      case Expression::kDict: {
        Dict dict;
        for (size_t i = 0; i < values.size(); i += 2) Set(budget_, dict, values[i], values[i + 1]);
        return MakeDict(std::move(dict));
      }
      case Expression::kSubscript:
        return Subscript(budget_, values[0], values[1], e.name);
      case Expression::kSlice:
        return Slice(budget_, values[0], values[1], values[2], values[3]);
      case Expression::kOperator:
        return Calculate(budget_, e.name, values[0], values[1]);
      case Expression::kFilter:
        return RequireFilter(budget_, e.name)(budget_, arguments);
      case Expression::kTest:
        return RequireBuiltin(budget_, kTests, "test", e.name)(budget_, arguments);
      default:
        return CallFirst(e.operands[0].name, std::move(arguments));
    }
  }

  // The first argument is the function.
  Value CallFirst(const std::string& name, Arguments arguments) {
    const Value function = arguments.positional[0];
    const Callable* callable = function.callable();
    if (callable == nullptr)
      budget_.Fail("the function or method ", Quoted(name), " is not supported");
    if (callable->subject.is_given()) {
      arguments.positional[0] = callable->subject;
    } else {
      arguments.positional.erase(arguments.positional.begin());
    }
    if (callable->builtin != nullptr) return (*callable->builtin)(budget_, arguments);

    const Statement& macro = *callable->macro;
    const Call call = Bind(budget_, name, macro.parameters, arguments);
    Scope scope = {&top_};
    for (size_t i = 0; i < call.values.size(); ++i) {
      const Expression& otherwise = macro.expressions[i];
      scope.variables[otherwise.label] = call[i].is_given() ? call[i] : Evaluate(otherwise, scope);
    }
    return Capture(macro, std::move(scope));
  }

  Budget& budget_;
  const Dict& given_;
  Scope top_;
};

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_INTERPRETER_H_
