// Folds adapters into their base weights.

#ifndef CONTRAFLOW_MODEL_MERGE_LORA_H_
#define CONTRAFLOW_MODEL_MERGE_LORA_H_

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/core/tensor.h"
#include "contraflow/core/unreachable.h"
#include "contraflow/layers/lora.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/matmul.h"

namespace contraflow::detail {

// Whether a sum that is finite in f32 may well overflow `type`.
constexpr bool HasNarrowRange(ElementType type) {
  switch (type) {
    case ElementType::kF32:
    case ElementType::kBF16:
      return false;
    case ElementType::kF16:
      return true;
  }
  Unreachable();
}

// sum += scale b a
inline void AddAdapter(Context& ctx, const Weights& b, const Weights& a, float scale, AnyView sum) {
  Product product(Accumulate(sum), ProductPrecision::kF32);
  LaunchProducts(ctx, "MergeLora", {product.Add(Plain(b), Plain(a), scale)});
}

struct AdaptedWeight {
  Parameter& weight;
  const Parameter& a;
  Parameter& b;
  float scale;

  void AddAdapterTo(Context& ctx, AnyView sum) const {
    AddAdapter(ctx, b.weights(), a.weights(), scale, sum);
  }

  void RequireRoomInType(Context& ctx) const {
    const AnyConstView base = std::as_const(weight).value();
    if (!HasNarrowRange(base.type())) return;
    Matrix<float> merged(weight.rows(), weight.cols());
    Copy(ctx, base, merged);
    AddAdapterTo(ctx, merged);
    RequireInRange(weight.name(), merged, base.type());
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
    adapted.push_back({.weight = parameters.at(layer + ".weight"),
                       .a = a,
                       .b = parameters.at(layer + ".lora_B.weight"),
                       .scale = lora.scale()});
  }
  for (const AdaptedWeight& layer : adapted) layer.RequireRoomInType(ctx);
  // Borrowed values are copied here, so that running out of memory leaves nothing half merged.
  std::vector<std::pair<AnyView, AnyView>> written;
  written.reserve(adapted.size());
  for (const AdaptedWeight& layer : adapted)
    written.emplace_back(layer.weight.value(), layer.b.value());
  for (size_t i = 0; i < adapted.size(); ++i) {
    const auto& [weight, b] = written[i];
    adapted[i].AddAdapterTo(ctx, weight);
    std::fill_n(b.data(), b.bytes(), std::byte{0});
  }
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_MERGE_LORA_H_
