// What may follow `is`.

#ifndef CONTRAFLOW_IO_JINJA_TESTS_H_
#define CONTRAFLOW_IO_JINJA_TESTS_H_

#include <cstdint>
#include <string>

#include "contraflow/io/jinja/builtin.h"
#include "contraflow/io/jinja/operators.h"

namespace contraflow::detail::jinja {

inline bool IsIterable(const Value& value) {
  return !value.is_defined() || value.text() != nullptr || value.list() != nullptr ||
         value.dict() != nullptr;
}

inline Value IsSequence(const Call& c) {
  return IsIterable(c[0]) && (c[0].list() == nullptr || c[0].list()->kind != ListKind::kGenerator);
}

inline Value IsSameAs(const Call& c) {
  if (c[1].is_none()) return c[0].is_none();
  if (c[1].boolean() == nullptr) c.budget.Fail("\"sameas\" is supported for none, true and false");
  return c[0].boolean() != nullptr && *c[0].boolean() == *c[1].boolean();
}

inline bool IsMultiple(const Call& c, const Value& of) {
  return !IsTrue(Calculate(c.budget, "%", c[0], of));
}

template <char... kOperator>
Value Compares(const Call& c) {
  return Compare(c.budget, std::string{kOperator...}, c[0], c[1]);
}

inline constexpr Builtin kTests[] = {
    {"defined", "value", [](const Call& c) -> Value { return c[0].is_defined(); }},
    {"undefined", "value", [](const Call& c) -> Value { return !c[0].is_defined(); }},
    {"none", "value", [](const Call& c) -> Value { return c[0].is_none(); }},
    {"string", "value", [](const Call& c) -> Value { return c[0].text() != nullptr; }},
    {"mapping", "value", [](const Call& c) -> Value { return c[0].dict() != nullptr; }},
    {"iterable", "value", [](const Call& c) -> Value { return IsIterable(c[0]); }},
    {"sequence", "value", IsSequence},
    {"boolean", "value", [](const Call& c) -> Value { return c[0].boolean() != nullptr; }},
    {"integer", "value", [](const Call& c) -> Value { return c[0].integer() != nullptr; }},
    {"float", "value", [](const Call& c) -> Value { return c[0].real() != nullptr; }},
    {"number", "value", [](const Call& c) -> Value { return c[0].number().has_value(); }},
    {"true", "value",
     [](const Call& c) -> Value { return c[0].boolean() != nullptr && *c[0].boolean(); }},
    {"false", "value",
     [](const Call& c) -> Value { return c[0].boolean() != nullptr && !*c[0].boolean(); }},
    {"even", "value", [](const Call& c) -> Value { return IsMultiple(c, int64_t{2}); }},
    {"odd", "value", [](const Call& c) -> Value { return !IsMultiple(c, int64_t{2}); }},
    {"divisibleby", "value num", [](const Call& c) -> Value { return IsMultiple(c, c[1]); }},
    {"sameas", "value other", IsSameAs},
    {"in", "value seq", Compares<'i', 'n'>},
    {"equalto", "a b", Compares<'=', '='>},
    {"eq", "a b", Compares<'=', '='>},
    {"==", "a b", Compares<'=', '='>},
    {"ne", "a b", Compares<'!', '='>},
    {"!=", "a b", Compares<'!', '='>},
    {"lt", "a b", Compares<'<'>},
    {"le", "a b", Compares<'<', '='>},
    {"gt", "a b", Compares<'>'>},
    {"ge", "a b", Compares<'>', '='>},
};

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_TESTS_H_
