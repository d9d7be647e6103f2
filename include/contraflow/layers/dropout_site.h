// One place where dropout happens. Its name gives it a mask of its own in each pass.

#ifndef CONTRAFLOW_LAYERS_DROPOUT_SITE_H_
#define CONTRAFLOW_LAYERS_DROPOUT_SITE_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "contraflow/core/random.h"

namespace contraflow {

class DropoutSite {
 public:
  DropoutSite(std::string_view name, float rate)
      : stream_(Random().Fork(name).Bits(0)), rate_(rate) {}

  float rate() const { return rate_; }

  // From a pass's `dropout`. Without one, the mask's rate is zero.
  DropoutMask mask(const std::optional<Random>& dropout) const {
    if (!dropout || rate_ == 0) return {};
    return {.rate = rate_, .random = dropout->Fork(stream_)};
  }

 private:
  uint64_t stream_;
  float rate_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_DROPOUT_SITE_H_
