// The parameters of a low-rank adapter beside one weight, as layers/lora.h defines it.

#ifndef CONTRAFLOW_LAYERS_ADAPTER_H_
#define CONTRAFLOW_LAYERS_ADAPTER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>

#include "contraflow/layers/dropout_site.h"
#include "contraflow/layers/lora.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/ops/low_rank.h"

namespace contraflow::detail {

// Its parameters are null, and its rank is zero, if `lora` does not target the layer.
struct Adapter {
  Adapter(Parameters& parameters, const std::string& name, const Parameter& weight,
          const LoraOptions& lora, bool targeted_by_default)
      : scale(lora.rank != 0 ? lora.scale() : 1), dropout(name + ".lora", lora.dropout) {
    const auto matches = [&](const std::string& pattern) { return NameMatches(pattern, name); };
    const bool targeted =
        lora.targets.empty() ? targeted_by_default : std::ranges::any_of(lora.targets, matches);
    if (lora.rank == 0 || !targeted) return;
    const float spread = 1 / std::sqrt(static_cast<float>(weight.cols()));
    a = &parameters.Add({name + ".lora_A.weight", lora.rank, weight.cols(), {.spread = spread}});
    b = &parameters.Add({name + ".lora_B.weight", weight.rows(), lora.rank});
  }

  size_t rank() const { return a != nullptr ? a->rows() : 0; }
  bool needs_input() const { return a != nullptr && !a->frozen(); }

  LowRank Operands(const std::optional<Random>& pass_dropout) const {
    return {
        .a = ValueOf(a), .b = ValueOf(b), .scale = scale, .dropout = dropout.mask(pass_dropout)};
  }

  Parameter *a = nullptr, *b = nullptr;
  float scale;
  DropoutSite dropout;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_ADAPTER_H_
