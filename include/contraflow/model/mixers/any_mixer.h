// The mixer of one block, whatever its kind, with the calls of a layer.

#ifndef CONTRAFLOW_MODEL_MIXERS_ANY_MIXER_H_
#define CONTRAFLOW_MODEL_MIXERS_ANY_MIXER_H_

#include <string>
#include <type_traits>
#include <variant>

#include "contraflow/layers/layers.h"
#include "contraflow/model/mixers/kinds.h"

namespace contraflow::detail {

// One step of decoding, with the cache of one mixer.
struct Decoding {
  DecodingStep step;
  MixerCache& cache;
};

class AnyMixer {
  template <class Kind>
  struct Held {
    using Saved = typename Kind::Layer::Saved;
    using Cache = typename Kind::Cache;
    static constexpr const char* kStage = Kind::kStage;
    static constexpr bool kHasKeys = std::is_same_v<Cache, KeyValueCache>;

    typename Kind::Layer layer;
  };
  template <class Kind>
  using SavedOf = typename Held<Kind>::Saved;

 public:
  using Saved = ForAnyMixer<SavedOf>;

  AnyMixer(Parameters& parameters, const std::string& prefix, const Config& config, size_t layer,
           const LoraOptions& lora)
      : held_(VisitMixer(config, layer, [&]<class Kind>(Kind kind) -> ForAnyMixer<Held> {
          return Held<Kind>{{parameters, prefix + Kind::kName, kind.Options(config, lora)}};
        })) {}

  const char* stage() const {
    return std::visit([]<class H>(const H& /*held*/) { return H::kStage; }, held_);
  }
  bool needs_input() const {
    return std::visit([](const auto& held) { return held.layer.needs_input(); }, held_);
  }

  // When `decoding`, it goes on from the cache, and saves nothing. Both pointers may be null.
  Saved Apply(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual,
              const Decoding* decoding, SharedKeyValues* shared) const {
    const auto apply = [&]<class H>(const H& held, auto... more) -> Saved {
      if (decoding == nullptr) return held.layer.Apply(pass, x, y, residual, more...);
      Decode(held.layer, pass, decoding->step, std::get<typename H::Cache>(decoding->cache), x, y,
             residual, more...);
      return {};
    };
    return Visit<Saved>(apply, shared);
  }

  void ApplyVJP(const Pass& pass, const Saved& saved, AnyConstView dy, AnyGradient dx,
                SharedKeyValues* shared) const {
    const auto apply = [&]<class H>(const H& held, auto... more) {
      held.layer.ApplyVJP(pass, std::get<typename H::Saved>(saved), dy, dx, more...);
    };
    Visit<void>(apply, shared);
  }

 private:
  // Only a layer that has keys is told of shared ones.
  template <class Result>
  Result Visit(const auto& function, SharedKeyValues* shared) const {
    const auto call = [&]<class H>(const H& held) -> Result {
      if constexpr (H::kHasKeys) {
        return function(held, shared);
      } else {
        return function(held);
      }
    };
    return std::visit(call, held_);
  }

  ForAnyMixer<Held> held_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_MIXERS_ANY_MIXER_H_
