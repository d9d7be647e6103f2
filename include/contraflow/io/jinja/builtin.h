// How filters, tests, methods and functions are declared and called.

#ifndef CONTRAFLOW_IO_JINJA_BUILTIN_H_
#define CONTRAFLOW_IO_JINJA_BUILTIN_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "contraflow/io/jinja/value.h"
#include "contraflow/io/printable.h"

namespace contraflow::detail::jinja {

struct Arguments {
  Values positional = {};
  Dict named = {};
};

// The arguments of a call, matched with the parameters.
struct Call {
  // One that was left out is not is_given().
  const Value& operator[](size_t parameter) const { return values[parameter]; }
  const Text& text(size_t parameter) const { return RequireText(budget, values[parameter]); }
  int64_t IntegerOr(size_t parameter, int64_t otherwise) const {
    return values[parameter].is_given() ? RequireInteger(budget, values[parameter]) : otherwise;
  }

  Budget& budget;
  Values values = {};
  Arguments rest = {};
};

// `parameters` are names between spaces. A "*" among them takes whatever is left over,
// and those after it can be given only by name.
inline Call Bind(Budget& budget, std::string_view function, std::string_view parameters,
                 const Arguments& arguments) {
  budget.SpendOnBytes(parameters.size());
  Call call = {budget};
  bool takes_rest = false;
  size_t placed = 0, named = 0;
  while (!parameters.empty()) {
    const std::string_view name = parameters.substr(0, parameters.find(' '));
    parameters.remove_prefix(std::min(name.size() + 1, parameters.size()));
    if (name == "*") {
      takes_rest = true;
    } else if (!takes_rest && placed < arguments.positional.size()) {
      call.values.push_back(arguments.positional[placed++]);
    } else {
      const Value* value = arguments.named.Find(name);
      call.values.push_back(value != nullptr ? *value : Value());
      named += value != nullptr ? 1 : 0;
    }
  }
  if (takes_rest) {
    call.rest = {
        {arguments.positional.begin() + static_cast<ptrdiff_t>(placed), arguments.positional.end()},
        arguments.named};
  } else if (placed < arguments.positional.size() || named < arguments.named.entries.size()) {
    budget.Fail("these arguments of \"", function, "\" are not supported");
  }
  return call;
}

struct Builtin {
  Value operator()(Budget& budget, const Arguments& arguments) const {
    return run(Bind(budget, name, parameters, arguments));
  }

  std::string_view name;
  std::string_view parameters;
  Value (*run)(const Call& call);
};

// Null if there is none.
inline const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found != table.end() ? &*found : nullptr;
}

inline const Builtin& RequireBuiltin(const Budget& budget, std::span<const Builtin> table,
                                     const char* kind, std::string_view name) {
  const Builtin* builtin = FindBuiltin(table, name);
  if (builtin == nullptr) budget.Fail("the ", kind, " ", Quoted(name), " is not supported");
  return *builtin;
}

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_BUILTIN_H_
