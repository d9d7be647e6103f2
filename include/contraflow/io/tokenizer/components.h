// What the normalizer, pre-tokenizer, post-processor and decoder of tokenizer.json have in common.

#ifndef CONTRAFLOW_IO_TOKENIZER_COMPONENTS_H_
#define CONTRAFLOW_IO_TOKENIZER_COMPONENTS_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail {

struct Component {
  [[noreturn]] void RefuseType() const { json.Refuse("has the unsupported type ", Quoted(type)); }

  std::string type;
  JsonView json;
};

inline void CheckStepCount(size_t count, const JsonView& place) {
  if (count > kMaxTokenizerSteps)
    place.Refuse("exceeds the limit of ", kMaxTokenizerSteps, " items");
}

inline std::vector<JsonView> ShortList(const JsonView& list) {
  if (!list.json().is_array()) list.Expected("a list");
  CheckStepCount(list.json().size(), list);
  return list.Items();
}

// The steps of `json`, which is absent, one step, or a Sequence with its steps under `list_key`.
inline std::vector<Component> Components(const JsonView& json, std::string_view list_key) {
  std::vector<Component> steps;
  if (!json.present()) return steps;
  const auto type = json["type"].As<std::string>();
  if (type != "Sequence") return {{type, json}};
  for (const JsonView& item : ShortList(json[list_key])) {
    for (const Component& step : Components(item, list_key)) steps.push_back(step);
    CheckStepCount(steps.size(), json);
  }
  return steps;
}

inline std::string OneCharacter(const JsonView& json) {
  auto text = json.As<std::string>();
  if (text.empty() || FirstCharacter(text).size != text.size()) json.Expected("one character");
  return text;
}

// The character that a Replace step replaces.
inline std::string ReplacedCharacter(const JsonView& replace) {
  const JsonView regex = replace["pattern"]["Regex"];
  if (regex.present()) regex.Refuse("is not supported in Replace");
  return OneCharacter(replace["pattern"]["String"]);
}

// "always", "first" or "never": which pieces of a text get a space in front.
inline std::string ReadScheme(const JsonView& json) {
  std::string scheme = json.Or("always");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    json.Expected("always, first or never");
  }
  return scheme;
}

// Older files say it with add_prefix_space.
inline std::string PrependScheme(const JsonView& metaspace) {
  return metaspace["add_prefix_space"].Or(true) ? ReadScheme(metaspace["prepend_scheme"]) : "never";
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_COMPONENTS_H_
