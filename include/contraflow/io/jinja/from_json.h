// JSON as a template's values. Json itself sorts the keys of an object, and a template would then
// write a tool's description in another order than transformers does.

#ifndef CONTRAFLOW_IO_JINJA_FROM_JSON_H_
#define CONTRAFLOW_IO_JINJA_FROM_JSON_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/jinja/value.h"
#include "contraflow/io/json.h"

namespace contraflow::detail::jinja {

class ValueBuilder final : public Json::json_sax_t {
 public:
  // `text` has passed ParseJson.
  static Value Build(Budget& budget, std::string_view text) {
    ValueBuilder builder(budget);
    Json::sax_parse(text, &builder);
    return builder.open_[0].at(0);
  }

  bool null() override { return Add(None()); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(number_integer_t value) override { return Add(int64_t{value}); }
  bool number_unsigned(number_unsigned_t value) override {
    if (value > INT64_MAX) return Add(static_cast<double>(value));
    return Add(static_cast<int64_t>(value));
  }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return Add(value); }
  bool string(string_t& value) override { return Add(std::move(value)); }
  bool key(string_t& value) override { return string(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool parse_error(size_t, const std::string&, const Json::exception&) override { return false; }

  bool start_object(size_t size) override { return start_array(size); }
  bool start_array(size_t /*size*/) override {
    open_.emplace_back();
    return true;
  }
  bool end_array() override { return Add(MakeList(budget_, Close())); }
  bool end_object() override {
    const Values parts = Close();
    Dict dict;
    for (size_t i = 0; i < parts.size(); i += 2) Set(budget_, dict, parts[i], parts[i + 1]);
    return Add(MakeDict(std::move(dict)));
  }

 private:
  explicit ValueBuilder(Budget& budget) : budget_(budget), open_(1) {}

  bool Add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  Values Close() {
    Values items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  Budget& budget_;
  std::vector<Values> open_;
};

// `source` begins each message.
inline Value ParseValue(std::string_view text, const std::string& source) {
  ParseJson(text, source);
  Budget budget(source);
  return ValueBuilder::Build(budget, text);
}

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_FROM_JSON_H_
