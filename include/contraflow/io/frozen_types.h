// Which parameters can be held in which type, and what that would take.

#ifndef CONTRAFLOW_IO_FROZEN_TYPES_H_
#define CONTRAFLOW_IO_FROZEN_TYPES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "contraflow/model/model.h"

namespace contraflow::detail {

inline constexpr std::string_view kEmbeddingName = "embed_tokens.weight";
inline constexpr std::string_view kHeadName = "lm_head.weight";

// Whether only products and lookups read it, so that it can be mapped or quantised.
inline bool IsMatrix(const Parameter& parameter) {
  return ParameterAccess::projects(parameter) || parameter.name() == kEmbeddingName ||
         parameter.name() == kHeadName || parameter.name() == kPerLayerTableName;
}

inline bool CanHold(const Parameter& parameter, const WeightType& type) {
  return (IsMatrix(parameter) || !InBlocks(type)) && FitsRow(type, parameter.cols());
}

// Of all weights, if the frozen matrices were in `type`; with `freezes`, if all matrices were.
inline uint64_t WeightBytesIn(const AnyModel& model, BlockType type, bool freezes) {
  uint64_t bytes = 0;
  for (const Parameter& parameter : model.parameters()) {
    if (ParameterAccess::stays_in_file(parameter)) continue;
    const bool changes = (freezes || parameter.frozen()) && CanHold(parameter, type);
    bytes += changes ? parameter.rows() * RowBytes(type, parameter.cols()) : parameter.bytes();
  }
  return bytes;
}

// A sentence if `asked` did not apply to all that a user would expect.
inline std::vector<std::string> FrozenTypeWarnings(const AnyModel& model,
                                                   const std::optional<WeightType>& asked) {
  if (!asked) return {};
  bool any_frozen = false;
  std::vector<const Parameter*> passed_over;
  for (const Parameter& parameter : model.parameters()) {
    any_frozen |= parameter.frozen();
    if (parameter.frozen() && IsMatrix(parameter) && !CanHold(parameter, *asked))
      passed_over.push_back(&parameter);
  }
  if (!any_frozen)
    return {"--frozen-type has no effect without --lora-rank, --adapter or --freeze"};
  if (passed_over.empty()) return {};
  return {Concat(passed_over.size(), " frozen matrices, such as ", passed_over[0]->name(),
                 ", stay as they are stored: ", NameOf(*asked), " needs rows of a multiple of ",
                 BlockSize(std::get<BlockType>(*asked)), " elements")};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_FROZEN_TYPES_H_
