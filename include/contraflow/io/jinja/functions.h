// The functions that transformers gives to every template.

#ifndef CONTRAFLOW_IO_JINJA_FUNCTIONS_H_
#define CONTRAFLOW_IO_JINJA_FUNCTIONS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/jinja/builtin.h"
#include "contraflow/io/jinja/operators.h"
#include "contraflow/io/printable.h"

namespace contraflow::detail::jinja {

inline Dict DictOfArguments(const Call& c) {
  Dict dict;
  for (const Value& given : c.rest.positional) {
    for (const auto& [key, value] : RequireDict(c.budget, given).entries)
      Set(c.budget, dict, key, value);
  }
  for (const auto& [key, value] : c.rest.named.entries) Set(c.budget, dict, key, value);
  return dict;
}

inline Value RangeFunction(const Call& c) {
  const auto small = [&](size_t i, int64_t otherwise) {
    const int64_t number = c.IntegerOr(i, otherwise);
    if (number < INT32_MIN || number > INT32_MAX) c.budget.Fail("a number is too large");
    return number;
  };
  const int64_t first = c[1].is_given() ? small(0, 0) : 0;
  const int64_t end = small(c[1].is_given() ? 1 : 0, 0), step = small(2, 1);
  if (step == 0) c.budget.Fail("the step of a range is zero");
  c.budget.Spend(2 * static_cast<uint64_t>(std::max<int64_t>((end - first) / step, 0)));
  Values numbers;
  for (int64_t i = first; step < 0 ? i > end : i < end; i += step) numbers.emplace_back(i);
  return MakeList(c.budget, std::move(numbers));
}

inline Value RaiseFunction(const Call& c) {
  c.budget.Fail("the template refuses this conversation: ",
                Excerpt(Str(c.budget, c[0]).text()->chars, 300));
}

inline constexpr Builtin kFunctions[] = {
    {"dict", "*", [](const Call& c) { return MakeDict(DictOfArguments(c)); }},
    {"namespace", "*",
     [](const Call& c) -> Value {
       return std::make_shared<Namespace>(Namespace{DictOfArguments(c)});
     }},
    {"raise_exception", "message", RaiseFunction},
    {"range", "start stop step", RangeFunction},
};

inline Value FormatTime(const Call& c) {
  const auto moment = static_cast<std::time_t>(*c[0].integer());
  std::tm local = {};
#if defined(_WIN32)
  localtime_s(&local, &moment);
#else
  localtime_r(&moment, &local);
#endif
  c.budget.Spend(100 + c.text(1).chars.size());
  char buffer[256];
  const std::string_view text(
      buffer, std::strftime(buffer, sizeof buffer, c.text(1).chars.c_str(), &local));
  return std::string(text.substr(0, ValidUtf8Prefix(text)));
}

inline constexpr Builtin kClock = {"strftime_now", "moment format", FormatTime};

// strftime_now, for which it is always `now`.
inline Value ClockAt(std::time_t now) {
  return std::make_shared<const Callable>(
      Callable{.builtin = &kClock, .subject = static_cast<int64_t>(now)});
}

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_FUNCTIONS_H_
