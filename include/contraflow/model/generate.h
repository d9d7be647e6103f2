// Sampling text from a model, with a cache.

#ifndef CONTRAFLOW_MODEL_GENERATE_H_
#define CONTRAFLOW_MODEL_GENERATE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <set>
#include <span>
#include <vector>

#include "contraflow/core/random.h"
#include "contraflow/core/tensor.h"
#include "contraflow/model/cache.h"
#include "contraflow/model/model.h"
#include "contraflow/ops/softmax.h"

namespace contraflow {

struct SamplingOptions {
  size_t max_tokens = 100;
  float temperature = 1;  // 0: greedy
  size_t top_k = 0;       // 0: no limit
  float top_p = 1;        // the likeliest tokens that together reach this share, after top_k
  uint64_t seed = 0;
  std::vector<Token> end_tokens = {};
  ElementType cache_type = ElementType::kF32;
  float repetition_penalty = 1;  // above 1, tokens of the prompt and the output grow less likely
};

namespace detail {

// As in transformers: once for each token, however often it has occurred.
inline void PenalizeRepetition(View<float, kDynamic> logits, const std::set<Token>& seen,
                               float penalty) {
  for (const Token token : seen) {
    float& logit = logits[static_cast<size_t>(token)];
    logit = logit < 0 ? logit * penalty : logit / penalty;
  }
}

// `draw` is in [0, 1). Overwrites the logits.
inline Token Sample(Context& ctx, View<float, kDynamic> logits, const SamplingOptions& options,
                    double draw, std::vector<Token>& order) {
  const auto best = static_cast<Token>(
      std::max_element(logits.data(), logits.data() + logits.size()) - logits.data());
  const float scale = options.temperature < 1e-6f ? 1 : 1 / options.temperature;
  Softmax(ctx, logits, logits, {.scale = scale});
  const auto probability = [&](Token token) { return logits[static_cast<size_t>(token)]; };
  Require(IsFinite(probability(best)), "Generate: the model's logits are not finite");
  if (options.temperature < 1e-6f) return best;

  order.resize(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const size_t kept = options.top_k != 0 ? std::min(options.top_k, order.size()) : order.size();
  if (kept < order.size() || options.top_p < 1) {
    std::partial_sort(order.begin(), order.begin() + static_cast<ptrdiff_t>(kept), order.end(),
                      [&](Token a, Token b) {
                        return std::pair(probability(b), a) < std::pair(probability(a), b);
                      });
  }
  // How many tokens it takes to exceed `mass`, and their sum.
  const auto gather = [&](double mass) {
    std::pair<size_t, double> taken = {0, 0};
    do {
      taken.second += probability(order[taken.first++]);
    } while (taken.first < kept && taken.second <= mass);
    return taken;
  };
  const double nucleus = gather(options.top_p * gather(2).second).second;
  return order[gather(draw * nucleus).first - 1];
}

}  // namespace detail

// Returns the new tokens, an end token included. It stops early if `on_token` returns false, or
// where a model's learned positions end.
inline std::vector<Token> Generate(Context& ctx, AnyModel& model, std::span<const Token> prompt,
                                   const SamplingOptions& options = {},
                                   const std::function<bool(Token)>& on_token = {}) {
  const Config& config = model.config();
  detail::Require(!prompt.empty(), "Generate: the prompt has no tokens");
  detail::Require(IsFinite(options.temperature) && options.temperature >= 0 && options.top_p > 0 &&
                      options.top_p <= 1,
                  "Generate: the temperature must not be negative, and top_p must be in (0, 1]");
  detail::Require(IsFinite(options.repetition_penalty) && options.repetition_penalty > 0,
                  "Generate: the repetition penalty must be positive");
  detail::Require(options.max_tokens <= kMaxDimension, "Generate: max_tokens exceeds the limit of ",
                  kMaxDimension);
  size_t capacity = prompt.size() + options.max_tokens;
  if (config.learned_positions)
    capacity = std::max(prompt.size(), std::min(capacity, config.max_positions));
  Cache cache(config, {.capacity = capacity,
                       .type = options.cache_type,
                       .activations = detail::ActivationType(model.options().precision)});
  Tensor<float, kDynamic> logits(config.vocabulary);
  std::vector<Token> order, output;
  std::set<Token> seen;

  // A long prompt goes in pieces, which bounds the activations.
  constexpr size_t kPiece = 512;
  for (std::span<const Token> next = prompt;
       output.size() < options.max_tokens && cache.length(0) < capacity;) {
    const std::span<const Token> piece = next.first(std::min(next.size(), kPiece));
    model.Decode(ctx, cache, {&piece, 1}, logits);
    next = next.subspan(piece.size());
    if (options.repetition_penalty != 1) seen.insert(piece.begin(), piece.end());
    if (!next.empty()) continue;
    detail::PenalizeRepetition(logits.view(), seen, options.repetition_penalty);
    const Token token = output.emplace_back(detail::Sample(
        ctx, logits.view(), options, Random(options.seed).Uniform(output.size()), order));
    if ((on_token && !on_token(token)) ||
        std::count(options.end_tokens.begin(), options.end_tokens.end(), token) != 0)
      break;
    next = {&output.back(), 1};
  }
  return output;
}

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_GENERATE_H_
