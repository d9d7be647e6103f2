// The command line as plain data, so that only flags.cc compiles the parser.

#ifndef CONTRAFLOW_APPS_TRAINER_FLAGS_H_
#define CONTRAFLOW_APPS_TRAINER_FLAGS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/core/context.h"
#include "contraflow/io/training/job_options.h"
#include "contraflow/train/timing.h"

namespace cli {

namespace cf = contraflow;

class Host;

enum class Command : uint8_t {
  kTrain,
  kEval,
  kGrad,
  kTokenize,
  kGenerate,
  kChat,
  kClassify,
  kEmbed,
  kBench,
  kReport,
  kMerge,
  kExport,
  kTargets
};

// Absent unless given, since generation_config.json may then have a say.
struct SamplingFlags {
  bool follow_file = false;
  std::optional<size_t> max_tokens;
  std::optional<float> temperature;
  std::optional<size_t> top_k;
  std::optional<float> top_p;
  std::optional<float> repetition_penalty;
  uint64_t seed = 0;
  std::vector<std::string> stops;
};

struct Flags {
  Command command = Command::kTargets;
  bool json = false;
  cf::ContextOptions context;
  std::string kernel = "auto";
  cf::io::JobOptions job;  // the other commands share train's flags where they have them

  std::optional<std::string> prompt;  // or the text to label or embed
  bool as_message = false;
  std::optional<std::string> system;
  size_t at_once = 16;  // examples, where nothing is trained
  SamplingFlags sampling;

  cf::TimingOptions timing;
  bool profile = false;
  bool decode = false;

  std::optional<cf::ElementType> merged_type;
  std::optional<cf::WeightType> exported_type;
  bool adapter_only = false;

  std::vector<std::string> warnings;  // about flags that have no effect
  Host* host = nullptr;               // set by whoever runs the command
};

// Returns an exit status if the call was wrong or asked only for help.
std::optional<int> ParseFlags(const std::vector<std::string>& words, Flags& flags);

// The same for a caller that is no terminal. A wrong call throws a std::runtime_error.
Flags ReadFlags(const std::vector<std::string>& words);

struct FlagDescription {
  std::string name;   // without its dashes
  std::string value;  // as --help shows it, such as "N" or ":{adamw,sgd}"; empty for a switch
  std::string help;
  bool repeats = false;
};

std::vector<FlagDescription> DescribeFlags(const std::string& command);

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_FLAGS_H_
