// The kinds of flag, each with the check of its value.

#ifndef CONTRAFLOW_APPS_TRAINER_FLAG_TYPES_H_
#define CONTRAFLOW_APPS_TRAINER_FLAG_TYPES_H_

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <system_error>
#include <type_traits>
#include <vector>

#include "system.h"

namespace cli {

// For a flag whose 0 would be taken for its absence, or be refused later.
inline constexpr double kLeastPositive = 1e-9;

inline bool Parse(const std::string& text, uint64_t& value) {
  const char* end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(text.data(), end, value);
  return read.ec == std::errc() && read.ptr == end;
}

// libc++ has no from_chars for floating point before version 20. The command never sets a locale.
inline bool Parse(const std::string& text, double& value) {
  char* end = nullptr;
  value = std::strtod(text.c_str(), &end);
  return !text.empty() && *end == '\0';
}

// CLI11's own Range lets NaN pass, and reads -1 as a huge count and 010 as eight.
template <class Number>
CLI::Validator Within(Number low, Number high) {
  const auto check = [=](std::string& text) -> std::string {
    Number value = 0;
    if (!Parse(text, value) || !(value >= low && value <= high)) {
      return (std::is_integral_v<Number> ? "needs a whole number from " : "needs a number from ") +
             CLI::detail::to_string(low) + " to " + CLI::detail::to_string(high) + ", not " + text;
    }
    if constexpr (std::is_integral_v<Number>) text = std::to_string(value);
    return "";
  };
  return {check, ""};
}

template <class Value>
CLI::Option* AddCount(CLI::App& app, const char* name, Value& value, const char* help,
                      uint64_t low = 0, uint64_t high = 1'000'000'000) {
  return app.add_option(name, value, help)->transform(Within(low, high))->type_name("N");
}

template <class Value>
CLI::Option* AddNumber(CLI::App& app, const char* name, Value& value, const char* help,
                       double high = 1e9, double low = 0) {
  return app.add_option(name, value, help)->transform(Within(low, high))->type_name("X");
}

template <class Value, class Choice>
void AddChoice(CLI::App& app, const char* name, Value& value, const char* help,
               const std::map<std::string, Choice>& choices) {
  const auto set = [&value, choices](const std::string& text) { value = choices.at(text); };
  app.add_option_function<std::string>(name, set, help)
      ->transform(CLI::IsMember(choices, CLI::ignore_case))
      ->type_name("");
}

inline std::string Named(const std::string& path) { return path.empty() ? "is empty" : ""; }

inline CLI::Option* AddPath(CLI::App& app, const char* name, std::filesystem::path& path,
                            const char* kind, const char* help) {
  const auto set = [&path](const std::string& text) { path = PathOf(text); };
  return app.add_option_function<std::string>(name, set, help)->check(Named)->type_name(kind);
}

// The flag may be given several times, with one file each time.
inline CLI::Option* AddFiles(CLI::App& app, const char* name, std::filesystem::path& first,
                             std::vector<std::filesystem::path>& more, const char* help) {
  const auto set = [&first, &more](const std::vector<std::string>& files) {
    first = PathOf(files[0]);
    more.clear();
    for (size_t i = 1; i < files.size(); ++i) more.push_back(PathOf(files[i]));
  };
  return app.add_option_function<std::vector<std::string>>(name, set, help)
      ->check(Named)
      ->take_all()
      ->type_name("FILE");
}

// Names between commas. The flag may be repeated.
inline CLI::Option* AddNames(CLI::App& app, const char* name, std::vector<std::string>& names,
                             const char* help) {
  return app.add_option(name, names, help)->delimiter(',')->take_all()->type_name("NAMES");
}

// For a repeated flag that takes any text. CLI11 would otherwise read "[PAD]" as a list of "PAD".
inline void KeepBrackets(CLI::Option* option) { option->allow_extra_args(false); }

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_FLAG_TYPES_H_
