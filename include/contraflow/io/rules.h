// When the reading of a file is corrected, a run that began before the correction must still get
// the tokens and the model that it had. docs/trainer.md lists how the versions differ.

#ifndef CONTRAFLOW_IO_RULES_H_
#define CONTRAFLOW_IO_RULES_H_

#include <cstdint>

namespace contraflow::io {

// RulesOf, in io/checkpoint.h, tells those of a checkpoint.
enum class Rules : uint8_t { kVersion1 = 1, kVersion2 = 2 };

inline constexpr Rules kLatestRules = Rules::kVersion2;

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_RULES_H_
