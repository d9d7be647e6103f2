// The kinds of normalisation, and their options. A config needs these without the layer.

#ifndef CONTRAFLOW_LAYERS_NORM_KIND_H_
#define CONTRAFLOW_LAYERS_NORM_KIND_H_

#include <cstdint>

namespace contraflow {

enum class NormKind : uint8_t {
  kRMS,            // gain w
  kRMSUnitOffset,  // gain 1 + w
  kLayer,          // subtracts the mean, and has a bias
};

struct NormOptions {
  NormKind kind = NormKind::kRMS;
  float epsilon = 1e-6f;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_NORM_KIND_H_
