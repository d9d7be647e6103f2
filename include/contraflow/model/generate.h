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

inline void CheckSampling(const SamplingOptions& options) {
  Require(IsFinite(options.temperature) && options.temperature >= 0 && options.top_p > 0 &&
              options.top_p <= 1,
          "Generate: the temperature must not be negative, and top_p must be in (0, 1]");
  Require(IsFinite(options.repetition_penalty) && options.repetition_penalty > 0,
          "Generate: the repetition penalty must be positive");
  Require(options.max_tokens <= kMaxDimension, "Generate: max_tokens exceeds the limit of ",
          kMaxDimension);
}

// What one sequence of the cache is working on.
struct Continuation {
  size_t prompt = 0;
  std::span<const Token> unread = {};  // empty once it has ended
  std::set<Token> seen = {};
};

}  // namespace detail

// Returns the new tokens of each prompt, an end token included. It continues `at_once` of them
// together, and starts the next as soon as one ends. Prompt i is sampled with the seed + i. One
// stops early if `on_token` returns false, or where a model's learned positions end.
inline std::vector<std::vector<Token>> GenerateEach(
    Context& ctx, AnyModel& model, std::span<const std::span<const Token>> prompts,
    const SamplingOptions& options = {}, size_t at_once = 8,
    const std::function<bool(size_t prompt, Token)>& on_token = {}) {
  const Config& config = model.config();
  detail::CheckSampling(options);
  detail::Require(at_once > 0, "Generate: at_once must be positive");
  size_t longest = 0;
  for (const std::span<const Token> prompt : prompts) {
    detail::Require(!prompt.empty(), "Generate: the prompt has no tokens");
    detail::CheckSequenceLength(config, prompt.size());
    longest = std::max(longest, prompt.size());
  }
  std::vector<std::vector<Token>> outputs(prompts.size());
  if (prompts.empty() || options.max_tokens == 0) return outputs;

  std::vector<detail::Continuation> slots(std::min(at_once, prompts.size()));
  Cache cache(config,
              {.sequences = slots.size(),
               .capacity = std::min(longest + options.max_tokens, detail::LongestSequence(config)),
               .type = options.cache_type,
               .activations = detail::ActivationType(model.options().precision)});
  Matrix<float> logits(slots.size(), config.vocabulary);
  std::vector<std::span<const Token>> pieces(slots.size());
  std::vector<Token> order;
  const auto sample = [&](size_t s) {
    detail::Continuation& slot = slots[s];
    std::vector<Token>& output = outputs[slot.prompt];
    const View<float, kDynamic> row(&logits(s, 0), config.vocabulary);
    detail::PenalizeRepetition(row, slot.seen, options.repetition_penalty);
    const double draw = Random(options.seed + slot.prompt).Uniform(output.size());
    const Token token = output.emplace_back(detail::Sample(ctx, row, options, draw, order));
    const bool goes_on = (!on_token || on_token(slot.prompt, token)) &&
                         std::ranges::count(options.end_tokens, token) == 0 &&
                         output.size() < options.max_tokens && cache.length(s) < cache.capacity();
    if (goes_on) slot.unread = {&output.back(), 1};
  };

  // Long prompts go in pieces, which bounds the activations.
  const size_t piece_size = std::max<size_t>(512 / slots.size(), 64);
  for (size_t started = 0;;) {
    for (size_t s = 0; s < slots.size(); ++s) {
      if (slots[s].unread.empty() && started < prompts.size()) {
        slots[s] = {started, prompts[started]};
        cache.Clear(s);
        ++started;
      }
      pieces[s] = slots[s].unread.first(std::min(slots[s].unread.size(), piece_size));
      slots[s].unread = slots[s].unread.subspan(pieces[s].size());
      if (options.repetition_penalty != 1) slots[s].seen.insert(pieces[s].begin(), pieces[s].end());
    }
    if (std::ranges::all_of(pieces, [](auto piece) { return piece.empty(); })) return outputs;
    model.Decode(ctx, cache, pieces, logits);
    for (size_t s = 0; s < slots.size(); ++s) {
      if (!pieces[s].empty() && slots[s].unread.empty()) sample(s);
    }
  }
}

// The same for one prompt.
inline std::vector<Token> Generate(Context& ctx, AnyModel& model, std::span<const Token> prompt,
                                   const SamplingOptions& options = {},
                                   const std::function<bool(Token)>& on_token = {}) {
  return GenerateEach(ctx, model, {&prompt, 1}, options, 1, [&](size_t /*prompt*/, Token token) {
    return !on_token || on_token(token);
  })[0];
}

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_GENERATE_H_
