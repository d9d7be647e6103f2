// The kinds of layer that mix tokens. This is the only place that lists them. Each kind brings:
//
//   Layer, Options      the layer, and its options for a config
//   kName, kStage       the name of its parameters, and of its lines in a profile
//   Fault               what is wrong with a config for it, or null
//   Cache, MakeCache    what decoding remembers
//   kProductWeights     patterns for the weights that count as work, for each token
//   MixingFlops         the other work of a training step on one sequence
//
// A kind only declares its layer, so a config can be checked without compiling any kernel.

#ifndef CONTRAFLOW_MODEL_MIXERS_KINDS_H_
#define CONTRAFLOW_MODEL_MIXERS_KINDS_H_

#include <cstddef>
#include <variant>

#include "contraflow/core/error.h"
#include "contraflow/model/architecture.h"
#include "contraflow/model/mixers/attention.h"
#include "contraflow/model/mixers/gated_delta.h"
#include "contraflow/model/mixers/recurrence.h"
#include "contraflow/model/mixers/short_convolution.h"

namespace contraflow::detail {

// One `Of<Kind>`, for any kind.
template <template <class> class Of>
using ForAnyMixer = std::variant<Of<AttentionMixer>, Of<RecurrentMixer>, Of<GatedDeltaMixer>,
                                 Of<ShortConvolutionMixer>>;

template <class Function>
constexpr auto VisitMixer(const Config& config, size_t layer, const Function& function) {
  switch (config.mixers[layer]) {
    case Mixer::kGlobalAttention:
    case Mixer::kLocalAttention:
      return function(AttentionMixer(config, layer));
    case Mixer::kRecurrent:
      return function(RecurrentMixer{});
    case Mixer::kGatedDelta:
      return function(GatedDeltaMixer{});
    case Mixer::kShortConvolution:
      return function(ShortConvolutionMixer{});
  }
  Fail("the config names a mixer that does not exist");
}

using MixerCache = std::variant<KeyValueCache, RecurrentCache>;

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_MIXERS_KINDS_H_
