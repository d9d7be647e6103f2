// The settings of tokenizer_config.json by which some release of transformers gives other ids than
// tokenizer.json does. Releases disagree on them, so tokenizer.json decides and the user is told.

#ifndef CONTRAFLOW_IO_TOKENIZER_UNAPPLIED_SETTINGS_H_
#define CONTRAFLOW_IO_TOKENIZER_UNAPPLIED_SETTINGS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "contraflow/core/error.h"
#include "contraflow/io/json.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/tokenizer/pipeline.h"

namespace contraflow::detail {

// Where a tokenizer puts a space that the text does not have.
enum class SpacePrefix : uint8_t { kNowhere, kAtStart, kAfterAddedTokensToo };

inline void WarnOfUnappliedSettings(const JsonView& config, SpacePrefix prefix,
                                    Pipeline& pipeline) {
  const auto warn = [&](std::string_view key, std::string_view instead) {
    pipeline.warnings.push_back(
        Concat(config.source(), ": ", Quoted(key), " is not applied; ", instead));
  };
  const auto compare = [&](std::string_view key, bool actual, std::string_view what) {
    const Json& wanted = config[key].json();
    if (!wanted.is_boolean() || wanted == actual) return;
    warn(key, Concat("tokenizer.json decides, and it puts ", actual ? "a " : "no ", what));
  };
  compare("add_bos_token", !pipeline.opening.empty(), "token before a text");
  compare("add_eos_token", !pipeline.closing.empty(), "token after a text");
  compare("add_prefix_space", prefix != SpacePrefix::kNowhere, "space before a text");
  if (prefix != SpacePrefix::kNowhere) {
    compare("legacy", prefix == SpacePrefix::kAfterAddedTokensToo, "space after an added token");
  }
  if (config["split_special_tokens"].json() == true) {
    warn("split_special_tokens", "a special token in the text becomes one id");
  }
  if (const JsonView lower = config["do_lower_case"];
      lower.present() && lower.json() != pipeline.recipe.lowercases)
    warn("do_lower_case", "text is encoded as tokenizer.json says");
  for (const char* key : {"from_slow", "fix_mistral_regex", "fast_tokenizer_files", "auto_map"}) {
    const Json& value = config[key].json();
    const bool only_other_classes = value.is_object() && !value.contains("AutoTokenizer");
    if (value.empty() || value == false || only_other_classes) continue;
    warn(key, "text is encoded as tokenizer.json says");
  }
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_UNAPPLIED_SETTINGS_H_
