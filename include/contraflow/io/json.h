// Bounded reading of JSON, and typed access to it. Every failure is a contraflow::Error that names
// the source and the position or key; nlohmann's own exceptions are never provoked.
//
//   const Json json = ReadJson(folder / "config.json");
//   const JsonView config(json, (folder / "config.json").string());
//   const auto width = config["hidden_size"].As<size_t>();
//   const auto theta = config["rope_parameters"]["rope_theta"].Or(10000.0);
//   for (const JsonView& type : config["layer_types"].Items()) ...

#ifndef CONTRAFLOW_IO_JSON_H_
#define CONTRAFLOW_IO_JSON_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/printable.h"

namespace contraflow::detail {

using Json = nlohmann::json;

// Without exceptions, nlohmann tells the cause of a failure only to a SAX handler.
struct JsonDiagnosis final : Json::json_sax_t {
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(size_t) override { return true; }
  bool key(string_t&) override { return true; }
  bool end_object() override { return true; }
  bool start_array(size_t) override { return true; }
  bool end_array() override { return true; }
  bool parse_error(size_t byte, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();
    const size_t dash = message.find(" - ");
    bytes_read = byte;
    cause = Excerpt(message.substr(dash != message.npos ? dash + 3 : message.find("] ") + 2), 160);
    return false;
  }

  size_t bytes_read = 0;
  std::string cause;
};

[[noreturn]] inline void FailToParseJson(std::string_view text, std::string_view source) {
  JsonDiagnosis diagnosis;
  Json::sax_parse(text, &diagnosis);
  const std::string_view before = text.substr(0, std::max<size_t>(diagnosis.bytes_read, 1) - 1);
  const std::string line = text.find('\n') == text.npos
                               ? ""
                               : Concat("line ", 1 + std::ranges::count(before, '\n'), ", ");
  Fail(source, ": invalid JSON at ", line, "column ", before.size() - before.rfind('\n'), ": ",
       diagnosis.cause);
}

// Refuses deep, crowded and truncated text before any memory is spent on it. Once parsed, a value
// of two bytes takes dozens, so the size of the text is no bound.
inline void CheckJsonOutline(std::string_view text, std::string_view source) {
  size_t depth = 0;
  size_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      Require(++depth <= kMaxJsonDepth, source, ": JSON nesting exceeds the limit of ",
              kMaxJsonDepth);
      ++values;
    } else if (c == ',') {
      ++values;
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
    if (values > kMaxJsonValues) {
      Fail(source, ": the number of JSON values exceeds the limit of ", kMaxJsonValues);
    }
  }
  if (depth > 0) FailToParseJson(text, source);
}

// `source` begins each message. A byte order mark is skipped.
inline Json ParseJson(std::string_view text, std::string_view source) {
  RefuseLfsPointer(text, source);
  Require(!text.empty(), source, ": empty, where JSON was expected");
  // nlohmann would take a zero byte for the end of the text.
  Require(text.find('\0') == text.npos, source,
          ": invalid JSON: it holds zero bytes, so it is damaged or not saved as UTF-8");
  CheckJsonOutline(text, source);
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) FailToParseJson(text, source);
  return json;
}

inline Json ReadJson(const std::filesystem::path& path, size_t max_bytes = kMaxJsonBytes) {
  return ParseJson(ReadFile(path, max_bytes), path.string());
}

// Null if there is no such file.
inline Json ReadOptionalJson(const std::filesystem::path& path, size_t max_bytes = kMaxJsonBytes) {
  return FileExists(path) ? ReadJson(path, max_bytes) : Json();
}

// As it is written to a file.
inline std::string JsonText(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

// A value that knows where it stands. A missing key and a null both give an absent value.
class JsonView {
 public:
  JsonView(const Json& json, std::string source) : JsonView(&json, std::move(source), "") {}
  JsonView(Json&&, std::string) = delete;

  bool present() const { return !json_->is_null(); }
  const Json& json() const { return *json_; }
  const std::string& source() const { return source_; }

  JsonView operator[](std::string_view key) const {
    static const Json absent;
    if (present() && !json_->is_object()) Expected("an object");
    const auto found = json_->find(key);
    return {found == json_->end() ? &absent : &*found, source_,
            Concat(path_, path_.empty() ? "" : ".", key)};
  }

  // The elements of a list; none if it is absent.
  std::vector<JsonView> Items() const {
    if (present() && !json_->is_array()) Expected("a list");
    std::vector<JsonView> items;
    items.reserve(json_->size());
    for (size_t i = 0; i < json_->size(); ++i) items.push_back(Item(i));
    return items;
  }

  JsonView Item(size_t index) const {
    if (!json_->is_array() || index >= json_->size()) {
      Expected(Concat("a list of at least ", index + 1));
    }
    return {&(*json_)[index], source_, Concat(path_, "[", index, "]")};
  }

  // T is bool, std::string, an integer or floating-point type, or a std::vector of one of them.
  template <class T>
  T As() const {
    if constexpr (std::is_same_v<T, bool>) {
      if (!json_->is_boolean()) Expected("true or false");
      return json_->get<bool>();
    } else if constexpr (std::is_same_v<T, std::string>) {
      if (!json_->is_string()) Expected("a string");
      return json_->get<std::string>();
    } else if constexpr (std::is_integral_v<T>) {
      return InRange(std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
    } else if constexpr (std::is_floating_point_v<T>) {
      if (!json_->is_number()) Expected("a number");
      const double value = json_->get<double>();
      constexpr auto kLargest = std::bit_cast<uint64_t>(double{std::numeric_limits<T>::max()});
      if (std::bit_cast<uint64_t>(value) << 1 > kLargest << 1) Expected("a finite number");
      return static_cast<T>(value);
    } else {
      if (!json_->is_array()) Expected("a list");
      T values;
      values.reserve(json_->size());
      for (size_t i = 0; i < json_->size(); ++i) {
        values.push_back(Item(i).template As<typename T::value_type>());
      }
      return values;
    }
  }

  template <class T>
  T Or(const T& fallback) const {
    return present() ? As<T>() : fallback;
  }
  std::string Or(const char* fallback) const { return Or(std::string(fallback)); }

  // An integer in [low, high].
  template <class T>
  T InRange(T low, T high) const {
    const auto fits = [&](auto n) {
      return std::cmp_less_equal(low, n) && std::cmp_less_equal(n, high);
    };
    if (json_->is_number_unsigned() ? !fits(json_->get<uint64_t>())
                                    : !json_->is_number_integer() || !fits(json_->get<int64_t>())) {
      Expected(Concat("an integer from ", low, " to ", high));
    }
    return json_->get<T>();
  }

  // Fails with `source: "key" parts...`.
  template <class... Parts>
  [[noreturn]] void Refuse(const Parts&... parts) const {
    Fail(source_, ": ", path_.empty() ? "the JSON value" : Quoted(path_), " ", parts...);
  }

  [[noreturn]] void Expected(std::string_view what) const {
    if (!present() && !path_.empty()) Refuse("is missing; it should be ", what);
    Refuse("should be ", what, ", not ",
           json_->is_object()   ? "an object"
           : json_->is_array()  ? "a list"
           : json_->is_string() ? Quoted(json_->get_ref<const std::string&>())
                                : json_->dump());
  }

 private:
  JsonView(const Json* json, std::string source, std::string path)
      : json_(json), source_(std::move(source)), path_(std::move(path)) {}

  const Json* json_;
  std::string source_;
  std::string path_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_JSON_H_
