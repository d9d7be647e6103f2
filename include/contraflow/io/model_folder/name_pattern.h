// A regular expression with which PEFT's config selects layers. It runs on std::regex, so that
// loading a model links no further library.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_NAME_PATTERN_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_NAME_PATTERN_H_

#include <cstddef>
#include <iterator>
#include <memory>
#include <optional>
#include <regex>
#include <string_view>

namespace contraflow::detail {

// A place in a name. It counts its comparisons, since std::regex has no limit on backtracking.
struct CountingPlace {
  using iterator_category = std::bidirectional_iterator_tag;
  using value_type = char;
  using difference_type = ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return *at; }
  CountingPlace& operator++() { return *this = {at + 1, steps_left}; }
  CountingPlace& operator--() { return *this = {at - 1, steps_left}; }
  CountingPlace operator++(int) { return {at++, steps_left}; }
  CountingPlace operator--(int) { return {at--, steps_left}; }
  bool operator==(const CountingPlace& other) const {
#if defined(__cpp_exceptions)
    if (steps_left != nullptr && --*steps_left < 0)
      throw std::regex_error(std::regex_constants::error_complexity);
#endif
    return at == other.at;
  }

  const char* at = nullptr;
  ptrdiff_t* steps_left = nullptr;
};

// std::regex reports a pattern that it cannot read only by throwing, so without exceptions none is
// understood.
class NamePattern {
 public:
  explicit NamePattern([[maybe_unused]] std::string_view pattern) {
#if defined(__cpp_exceptions)
    // These mean something else in Python, or could unfold into an automaton too deep to run.
    for (const char* part : {"\\A", "\\Z", "[]", "[^]", "{"}) {
      if (pattern.find(part) != std::string_view::npos) return;
    }
    try {
      if (pattern.size() <= kMostBytes) regex_.emplace(pattern.begin(), pattern.end());
    } catch (const std::regex_error&) {
      regex_.reset();
    }
#endif
  }

  // As re.fullmatch. Absent if the pattern is not understood, or has taken too long on a name.
  std::optional<bool> Matches([[maybe_unused]] std::string_view name) {
#if defined(__cpp_exceptions)
    ptrdiff_t steps_left = kMostSteps;
    const CountingPlace begin = {std::to_address(name.begin()), &steps_left};
    const CountingPlace end = {std::to_address(name.end()), &steps_left};
    try {
      if (regex_) return std::regex_match(begin, end, *regex_);
    } catch (const std::regex_error&) {
      regex_.reset();
    }
#endif
    return {};
  }

 private:
  static constexpr size_t kMostBytes = 512;
  static constexpr ptrdiff_t kMostSteps = 20'000;

  std::optional<std::regex> regex_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_NAME_PATTERN_H_
