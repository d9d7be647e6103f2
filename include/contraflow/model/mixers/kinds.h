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

#include <variant>

#include "contraflow/core/error.h"
#include "contraflow/model/architecture.h"
#include "contraflow/model/mixers/attention.h"
#include "contraflow/model/mixers/recurrence.h"

namespace contraflow::detail {

// One `Of<Kind>`, for any kind.
template <template <class> class Of>
using ForAnyMixer = std::variant<Of<AttentionMixer>, Of<RecurrentMixer>>;

template <class Function>
constexpr auto VisitMixer(Mixer mixer, const Function& function) {
  switch (mixer) {
    case Mixer::kGlobalAttention:
      return function(AttentionMixer{.local = false});
    case Mixer::kLocalAttention:
      return function(AttentionMixer{.local = true});
    case Mixer::kRecurrent:
      return function(RecurrentMixer{});
  }
  Fail("the config names a mixer that does not exist");
}

template <class Kind>
using CacheOfMixer = typename Kind::Cache;
using MixerCache = ForAnyMixer<CacheOfMixer>;

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_MIXERS_KINDS_H_
