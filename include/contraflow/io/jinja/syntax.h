// A parsed template.

#ifndef CONTRAFLOW_IO_JINJA_SYNTAX_H_
#define CONTRAFLOW_IO_JINJA_SYNTAX_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "contraflow/io/jinja/value.h"

namespace contraflow::detail::jinja {

struct Expression {
  enum Kind : uint8_t {
    kConstant,
    kVariable,
    kList,
    kTuple,
    kDict,       // keys and values by turns
    kAttribute,  // operand.constant
    kSubscript,  // whole, key
    kSlice,      // whole, start, stop, step
    kCall,       // the function, and then its arguments
    kFilter,     // the subject, and then the arguments
    kTest,       // the same
    kNot,
    kAnd,
    kOr,
    kConditional,  // condition, result, and perhaps the other result
    kOperator,
    kComparison,  // a < b <= c, with the operator as the label of each later operand
  };

  Kind kind;
  size_t line;
  std::string name = {};  // of a variable, filter, test or operator
  Value constant = {};
  std::vector<Expression> operands = {};
  std::string label = {};  // as an argument: its name, "**" to spread a dict, or empty
  size_t depth = 1;
};

using Block = std::vector<Statement>;

struct Statement {
  enum Kind : uint8_t {
    kPrint,
    kIf,   // a block for each condition, and one more for `else`
    kFor,  // the items and perhaps a condition; the body, and the block of `else`
    kSet,  // an expression, or else a block
    kMacro,
    kGeneration,
    kBreak,
    kContinue,
  };

  Kind kind;
  size_t line;
  std::vector<std::string> targets = {};  // what is assigned; a macro's name
  std::string field = {};                 // in `set target.field`
  std::string parameters = {};            // of a macro, for Bind; `expressions` has their defaults
  std::vector<Expression> expressions = {};
  std::vector<Block> blocks = {};
};

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_SYNTAX_H_
