// The settings of a config.json as one family sees them: with its defaults, in its spelling.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_SETTINGS_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_SETTINGS_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/family.h"

namespace contraflow::detail {

inline constexpr size_t kMaxLength = std::numeric_limits<int32_t>::max();  // of a context or window

// Python's truth: anything but null, false, zero and empty.
inline bool IsSet(const Json& json) {
  if (json.is_string()) return !json.get_ref<const std::string&>().empty();
  return !(json.empty() || json == false || json == 0);
}

template <class Number>
Number ReadPositive(const JsonView& view) {
  const auto value = view.As<Number>();
  if (!(value > 0)) view.Expected("a positive number");
  return value;
}

inline float ReadRate(const JsonView& view) {
  const float rate = view.Or(0.0f);
  if (!(rate >= 0 && rate < 1)) view.Expected("at least 0 and less than 1");
  return rate;
}

// One family's view of a config.json.
class Settings {
 public:
  Settings(const Family& family, const Json& json, std::string source)
      : defaults_(ParseJson(family.defaults, family.model_type)),
        merged_(defaults_),
        source_(std::move(source)) {
    merged_.update(json);
  }

  // The family's spelling of a common key; empty if it has no such setting.
  std::string_view Key(std::string_view common) const {
    if (defaults_.contains(common)) return common;
    for (const Spelling& spelling : kSpellings) {
      if (spelling.common != common || !defaults_.contains(spelling.own)) continue;
      return spelling.common_overrides && merged_.contains(common) ? common : spelling.own;
    }
    return {};
  }

  bool Has(std::string_view common) const { return !Key(common).empty(); }

  // The value or the family's default. Absent if it is null or the family has no such setting.
  JsonView operator[](std::string_view common) const {
    return Has(common) ? Any(Key(common)) : JsonView(nothing_, source_)[common];
  }

  // Whether or not the family lists the key.
  JsonView Any(std::string_view key) const { return JsonView(merged_, source_)[key]; }

  // Whether the file has the key, be it as null.
  bool States(std::string_view key) const { return merged_.contains(key); }
  JsonView Default(std::string_view key) const { return JsonView(defaults_, source_)[key]; }

  size_t Size(std::string_view key, size_t limit = kMaxDimension) const {
    return (*this)[key].InRange<size_t>(1, limit);
  }
  size_t SizeOr(std::string_view key, size_t fallback, size_t limit = kMaxDimension) const {
    return (*this)[key].present() ? Size(key, limit) : fallback;
  }
  float PositiveOr(std::string_view key, float fallback) const {
    return (*this)[key].present() ? ReadPositive<float>((*this)[key]) : fallback;
  }

 private:
  Json defaults_;
  Json merged_;
  Json nothing_;
  std::string source_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_SETTINGS_H_
