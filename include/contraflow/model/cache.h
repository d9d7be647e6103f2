// What decoding remembers of each sequence: keys and values, or a recurrent layer's state.

#ifndef CONTRAFLOW_MODEL_CACHE_H_
#define CONTRAFLOW_MODEL_CACHE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "contraflow/core/element.h"
#include "contraflow/layers/layer_cache.h"
#include "contraflow/model/config.h"

namespace contraflow {

namespace detail {
class Transformer;
}

struct CacheOptions {
  size_t sequences = 1;
  size_t capacity = 0;                          // tokens for each sequence; 0: max_positions
  ElementType type = ElementType::kF32;         // of keys and values
  ElementType activations = ElementType::kF32;  // between the ops of a layer
};

class Cache {
 public:
  explicit Cache(const Config& config, const CacheOptions& options = {})
      : config_(config), options_(options), lengths_(options.sequences) {
    if (options_.capacity == 0) options_.capacity = config.max_positions;
    const detail::CacheShape shape = {
        .sequences = sequences(), .capacity = capacity(), .type = options.type};
    const auto make = [&](auto kind) -> detail::MixerCache {
      return kind.MakeCache(config, shape);
    };
    for (size_t i = 0; i < std::min(config.layers, kMaxLayers); ++i)
      layers_.push_back(detail::VisitMixer(config, i, make));
    if (config.short_context != 0) histories_.resize(sequences());
  }

  size_t sequences() const { return options_.sequences; }
  size_t capacity() const { return options_.capacity; }
  size_t length(size_t sequence) const { return lengths_.at(sequence); }

  // Of the keys, values and states. A local layer holds no more than its window.
  size_t bytes() const {
    size_t sum = 0;
    for (const detail::MixerCache& layer : layers_)
      sum += std::visit([](const auto& held) { return held.bytes(); }, layer);
    return sum;
  }

  // Frees the slot for a new sequence.
  void Clear(size_t sequence) { lengths_.at(sequence) = 0; }

 private:
  friend class detail::Transformer;

  // The new tokens of all sequences, row after row.
  struct Step {
    std::vector<Token> tokens;
    std::vector<int32_t> positions;
    std::vector<Segment> queries;
  };

  Step& BeginStep(std::span<const std::span<const Token>> tokens) {
    step_.tokens.clear();
    step_.positions.clear();
    step_.queries.resize(sequences());
    for (size_t s = 0; s < sequences(); ++s) {
      const std::span<const Token> fed = histories_.empty() ? tokens[s] : WithHistory(s, tokens[s]);
      step_.queries[s] = {step_.tokens.size(), fed.size()};
      step_.tokens.insert(step_.tokens.end(), fed.begin(), fed.end());
      for (size_t i = 0; i < fed.size(); ++i)
        step_.positions.push_back(static_cast<int32_t>(lengths_[s] + i));
    }
    return step_;
  }

  // A sequence that outgrows the short context turns by other frequencies from its start, so it is
  // read again.
  std::span<const Token> WithHistory(size_t s, std::span<const Token> tokens) {
    if (lengths_[s] > config_.short_context) return tokens;
    std::vector<Token>& history = histories_[s];
    history.resize(lengths_[s]);
    history.insert(history.end(), tokens.begin(), tokens.end());
    if (history.size() <= config_.short_context) return tokens;
    lengths_[s] = 0;
    return history;
  }

  Step step_;
  Config config_;
  CacheOptions options_;
  std::vector<size_t> lengths_;
  std::vector<std::vector<Token>> histories_;  // only if the config has a short context
  std::vector<detail::MixerCache> layers_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_CACHE_H_
