// The layers that an adapter_config.json has PEFT adapt. PEFT drops the tensors of any other layer
// in silence.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_PEFT_SELECTION_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_PEFT_SELECTION_H_

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/name_pattern.h"

namespace contraflow::detail {

// Whether one of `endings` is the name, or its last parts.
inline bool EndsWithOneOf(const NameSet& endings, std::string_view name) {
  while (!endings.contains(name) && name.find('.') != std::string_view::npos) {
    name.remove_prefix(name.find('.') + 1);
  }
  return endings.contains(name);
}

// Empty unless `json` is a list.
inline NameSet ListedNames(const JsonView& json) {
  if (!json.present() || json.json().is_string()) return {};
  const auto list = json.As<std::vector<std::string>>();
  return {list.begin(), list.end()};
}

class PeftSelection {
 public:
  explicit PeftSelection(const JsonView& config)
      : targets_(ListedNames(config["target_modules"])),
        excluded_(ListedNames(config["exclude_modules"])) {
    const JsonView targets = config["target_modules"];
    if (!targets.present()) {
      targets_ = {"q_proj", "v_proj", "c_attn"};  // the defaults of all our families together
    } else if (MeansAllLinear(targets.json())) {
      target_pattern_.emplace("(?!lm_head).*");
    } else if (targets.json().is_string()) {
      target_pattern_.emplace(targets.As<std::string>());
    }
    if (const JsonView excluded = config["exclude_modules"]; excluded.json().is_string()) {
      excluded_pattern_.emplace(excluded.As<std::string>());
    }
    for (const JsonView& index : OneOrList(config["layers_to_transform"])) {
      indices_.push_back(index.As<int64_t>());
    }
    if (config["layers_pattern"].json() == Json("")) return;
    std::string alternatives;
    for (const JsonView& stack : OneOrList(config["layers_pattern"])) {
      alternatives += Concat(alternatives.empty() ? "" : "|", R"((?:^|.*\.))",
                             stack.As<std::string>(), R"(\.\d+\..*)");
    }
    if (!alternatives.empty()) stack_pattern_.emplace(alternatives);
  }

  // The setting that leaves out a linear layer, named as in the checkpoint; empty if none does. A
  // pattern that is not understood leaves out nothing.
  std::string_view SettingAgainst(std::string_view layer) {
    if (EndsWithOneOf(excluded_, layer) ||
        (excluded_pattern_ && excluded_pattern_->Matches(layer).value_or(false))) {
      return "exclude_modules";
    }
    if (target_pattern_ ? !target_pattern_->Matches(layer).value_or(true)
                        : !EndsWithOneOf(targets_, layer)) {
      return "target_modules";
    }
    if (indices_.empty() || IsListedInFull(layer)) return "";
    if (!HasListedIndex(layer)) return "layers_to_transform";
    return stack_pattern_ && !stack_pattern_->Matches(layer).value_or(true) ? "layers_pattern" : "";
  }

 private:
  static bool MeansAllLinear(const Json& targets) {
    const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
    return targets.is_string() && std::ranges::equal(targets.get_ref<const std::string&>(),
                                                     std::string_view("all-linear"), {}, lower);
  }

  static std::vector<JsonView> OneOrList(const JsonView& json) {
    return json.present() && !json.json().is_array() ? std::vector{json} : json.Items();
  }

  // A whole name wins over layers_to_transform, but PEFT first cuts a long list down to endings.
  bool IsListedInFull(std::string_view layer) const {
    constexpr size_t kLongList = 20;
    return targets_.contains(layer) && (targets_.size() < kLongList || layer == "lm_head");
  }

  bool HasListedIndex(std::string_view layer) const {
    const size_t digits = layer.find_first_of("0123456789");
    if (digits == std::string_view::npos) return false;
    int64_t index = 0;
    std::from_chars(layer.data() + digits, layer.data() + layer.size(), index);
    return std::ranges::find(indices_, index) != indices_.end();
  }

  NameSet targets_;
  NameSet excluded_;
  std::vector<int64_t> indices_;
  std::optional<NamePattern> target_pattern_;
  std::optional<NamePattern> excluded_pattern_;
  std::optional<NamePattern> stack_pattern_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_PEFT_SELECTION_H_
