// The one error type, and the one place that raises it.

#ifndef CONTRAFLOW_CORE_ERROR_H_
#define CONTRAFLOW_CORE_ERROR_H_

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace contraflow {

// Bad input. Whatever throws it leaves weights and files as they were.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

template <class Part>
void AppendPart(std::string& text, const Part& part) {
  if constexpr (std::is_floating_point_v<Part>) {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%g", static_cast<double>(part));
    text += digits;
  } else if constexpr (std::is_arithmetic_v<Part>) {
    text += std::to_string(part);
  } else if constexpr (requires { part.native(); }) {
    text += part.string();
  } else {
    text += part;
  }
}

// Joins strings, numbers and paths.
template <class... Parts>
std::string Concat(const Parts&... parts) {
  std::string text;
  (AppendPart(text, parts), ...);
  return text;
}

// Adds an item to a list that commas separate.
template <class Part>
void AppendListed(std::string& list, const Part& item) {
  if (!list.empty()) list += ", ";
  AppendPart(list, item);
}

template <class... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
#if defined(__cpp_exceptions)
  throw Error(Concat(parts...));
#else
  std::fprintf(stderr, "contraflow: %s\n", Concat(parts...).c_str());
  std::abort();
#endif
}

// The message is built only on failure, so a passing check allocates nothing.
template <class... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]]
    Fail(parts...);
}

inline size_t CheckedProduct(size_t a, size_t b) {
  constexpr auto kLargest = static_cast<size_t>(std::numeric_limits<ptrdiff_t>::max());
  Require(b == 0 || a <= kLargest / b, "size overflow: ", a, " x ", b, " is too large");
  return a * b;
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_ERROR_H_
