// The mixer of one block, whatever its kind, with the calls of a layer.

#ifndef CONTRAFLOW_MODEL_MIXERS_ANY_MIXER_H_
#define CONTRAFLOW_MODEL_MIXERS_ANY_MIXER_H_

#include <string>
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

    typename Kind::Layer layer;
  };
  template <class Kind>
  using SavedOf = typename Held<Kind>::Saved;

 public:
  using Saved = ForAnyMixer<SavedOf>;

  AnyMixer(Parameters& parameters, const std::string& prefix, const Config& config, Mixer mixer,
           const LoraOptions& lora)
      : held_(VisitMixer(mixer, [&]<class Kind>(Kind kind) -> ForAnyMixer<Held> {
          return Held<Kind>{{parameters, prefix + Kind::kName, kind.Options(config, lora)}};
        })) {}

  const char* stage() const {
    return std::visit([]<class H>(const H& /*held*/) { return H::kStage; }, held_);
  }
  bool needs_input() const {
    return std::visit([](const auto& held) { return held.layer.needs_input(); }, held_);
  }

  // When `decoding`, it goes on from the cache, and saves nothing.
  Saved Apply(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual,
              const Decoding* decoding) const {
    const auto apply = [&]<class H>(const H& held) -> Saved {
      if (decoding == nullptr) return held.layer.Apply(pass, x, y, residual);
      Decode(held.layer, pass, decoding->step, std::get<typename H::Cache>(decoding->cache), x, y,
             residual);
      return {};
    };
    return std::visit(apply, held_);
  }

  void ApplyVJP(const Pass& pass, const Saved& saved, AnyConstView dy, AnyGradient dx) const {
    const auto apply = [&]<class H>(const H& held) {
      held.layer.ApplyVJP(pass, std::get<typename H::Saved>(saved), dy, dx);
    };
    std::visit(apply, held_);
  }

 private:
  ForAnyMixer<Held> held_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_MIXERS_ANY_MIXER_H_
