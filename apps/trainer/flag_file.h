// Flags from a file, as lines of `name = value` in TOML.

#ifndef CONTRAFLOW_APPS_TRAINER_FLAG_FILE_H_
#define CONTRAFLOW_APPS_TRAINER_FLAG_FILE_H_

#include <CLI/CLI.hpp>
#include <algorithm>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/dataset/text_blocks.h"
#include "system.h"

namespace cli {

inline constexpr std::string_view kFileFlag = "--config";

// The arguments after the program's name, with the flags of any file that they name. Those of the
// command line win, also for a flag that may be repeated.
inline std::vector<std::string> WithFlagsOfFile(std::vector<std::string> arguments) {
  const auto find = [&](std::string_view flag) {
    return std::ranges::find_if(arguments, [&](std::string_view argument) {
      return argument.substr(0, argument.find('=')) == flag;
    });
  };
  const auto named = find(kFileFlag);
  if (named == arguments.end() || (*named == kFileFlag && named + 1 == arguments.end()))
    return arguments;
  const std::string path = *named == kFileFlag ? named[1] : named->substr(kFileFlag.size() + 1);
  contraflow::detail::TextBlocks blocks(PathOf(path));
  std::stringstream text{std::string(blocks.Next())};
  contraflow::detail::Require(blocks.Next().empty(), path,
                              ": this is too large for a file of flags");

  std::vector<std::string> more;
  for (const CLI::ConfigItem& item : CLI::ConfigTOML().from_config(text)) {
    const bool for_other_command = !item.parents.empty() && item.parents[0] != arguments[0];
    // CLI11 marks the ends of a section with those two.
    if (for_other_command || item.name == "++" || item.name == "--") continue;
    std::string flag = "--" + contraflow::detail::Lowercase(item.name);
    std::ranges::replace(flag, '_', '-');
    if (find(flag) != arguments.end()) continue;
    for (const std::string& value : item.inputs)
      more.push_back(contraflow::detail::Concat(flag, "=", value));
  }
  arguments.insert(arguments.end(), more.begin(), more.end());
  return arguments;
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_FLAG_FILE_H_
