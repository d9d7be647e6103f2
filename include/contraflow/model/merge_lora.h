// Folds adapters into their base weights.

#ifndef CONTRAFLOW_MODEL_MERGE_LORA_H_
#define CONTRAFLOW_MODEL_MERGE_LORA_H_

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/tensor.h"
#include "contraflow/layers/lora.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/matmul.h"

namespace contraflow::detail {

struct AdaptedWeight {
  Parameter& weight;
  AnyConstView a;
  AnyView b;
  float scale;

  void AddAdapterTo(Context& ctx, AnyView sum) const {
    LaunchProducts(ctx, "MergeLora",
                   {Product(Accumulate(sum), false).Add(Plain(b), Plain(a), scale)});
  }

  // bf16 has the range of f32, and needs no trial.
  void RequireRoomInType(Context& ctx) const {
    if (weight.value().type() != ElementType::kF16) return;
    Matrix<float> merged(weight.rows(), weight.cols());
    Copy(ctx, weight.value(), merged);
    AddAdapterTo(ctx, merged);
    RequireInRange(weight.name(), merged, ElementType::kF16);
  }
};

inline void MergeLora(Context& ctx, Parameters& parameters, const LoraOptions& lora) {
  constexpr std::string_view kSuffix = ".lora_A.weight";
  Require(
      parameters.Find("lm_head.lora_A.weight") == nullptr ||
          parameters.Find("lm_head.weight") != nullptr,
      "MergeLora: the head's adapter cannot be merged, because its weight is also the embedding");
  std::vector<AdaptedWeight> adapted;
  for (const Parameter& a : parameters) {
    if (!a.name().ends_with(kSuffix)) continue;
    const std::string layer = a.name().substr(0, a.name().size() - kSuffix.size());
    adapted.push_back({parameters.at(layer + ".weight"), a.value(),
                       parameters.at(layer + ".lora_B.weight").value(), lora.scale()});
  }
  for (const AdaptedWeight& layer : adapted) layer.RequireRoomInType(ctx);
  for (const AdaptedWeight& layer : adapted) {
    layer.AddAdapterTo(ctx, layer.weight.value());
    std::fill_n(layer.b.data(), layer.b.bytes(), std::byte{0});
  }
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_MERGE_LORA_H_
