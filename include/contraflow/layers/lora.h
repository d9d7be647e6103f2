// Low-rank adaptation: y = x W' + alpha / rank * dropout(x) A' B'. A Model freezes W; a layer on
// its own does not.

#ifndef CONTRAFLOW_LAYERS_LORA_H_
#define CONTRAFLOW_LAYERS_LORA_H_

#include <cstddef>
#include <string>
#include <vector>

namespace contraflow {

struct LoraOptions {
  size_t rank = 0;  // 0: none
  float alpha = 0;  // 0: equal to the rank
  float dropout = 0;
  // Patterns (NameMatches) for the linear layers to adapt. Empty: every attention and MLP
  // projection.
  std::vector<std::string> targets = {};

  float scale() const { return alpha == 0 ? 1 : alpha / static_cast<float>(rank); }
};

namespace detail {

// For linear layers that are not among the default targets.
inline LoraOptions OnlyWhereNamed(const LoraOptions& lora) {
  return lora.targets.empty() ? LoraOptions() : lora;
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_LORA_H_
