// GGUF holds most scalings of RoPE as a divisor for each frequency, and not as its settings.

#ifndef CONTRAFLOW_IO_GGUF_ROPE_FACTORS_H_
#define CONTRAFLOW_IO_GGUF_ROPE_FACTORS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "contraflow/core/element.h"
#include "contraflow/core/rope_frequencies.h"

namespace contraflow::detail {

inline constexpr std::string_view kGgufRopeFactors = "rope_freqs.weight";
inline constexpr std::string_view kGgufShortFactors = "rope_factors_short.weight";
inline constexpr std::string_view kGgufLongFactors = "rope_factors_long.weight";

// The divisor of a pair that stands still.
inline constexpr float kStillFactor = 1e30f;

inline std::vector<float> RopeFactors(const RopeFrequencies& rope, size_t pairs) {
  const RopeFrequencies plain = {.base = rope.base};
  std::vector<float> factors(pairs);
  for (size_t i = 0; i < factors.size(); ++i)
    factors[i] =
        rope(i, pairs) == 0 ? kStillFactor : static_cast<float>(plain(i, pairs) / rope(i, pairs));
  return factors;
}

// Settings that give `factors`, if there are any. The share of a frequency that stays unscaled is
// linear in its turns, and is clipped to [0, 1]. Clipping only flattens it, so the steepest pair of
// neighbours lies on that line.
inline std::optional<RopeFrequencies> RopeOfFactors(double base, std::span<const float> factors) {
  const auto is_usable = [](float factor) { return IsFinite(factor) && factor >= 1; };
  if (factors.empty() || !std::ranges::all_of(factors, is_usable)) return std::nullopt;
  const auto turned = std::ranges::count(factors, 1.0f),
             still = std::ranges::count(factors, kStillFactor);
  if (still != 0) {
    if (turned == 0 || turned + still != std::ssize(factors) || !std::ranges::is_sorted(factors))
      return std::nullopt;
    const auto count = static_cast<double>(factors.size());
    const double share = static_cast<double>(turned) / count;
    const bool is_exact = share * count == static_cast<double>(turned);
    return RopeFrequencies{.base = base, .turned_share = is_exact ? share : share + 0.5 / count};
  }
  // Only the ratios of the turns to this length matter. It is that of the published models.
  constexpr double kLength = 8192;
  const size_t pairs = factors.size();
  const RopeFrequencies plain = {.base = base};
  RopeFrequencies rope = {.base = base, .factor = factors.back()};
  const auto turns = [&](size_t i) { return kLength * plain(i, pairs) / (2 * std::numbers::pi); };
  const auto share = [&](size_t i) {
    return (rope.factor / double{factors[i]} - 1) / (rope.factor - 1);
  };
  const auto tidy = [](double x) {
    return std::abs(x - std::round(x)) < 1e-5 * x ? std::round(x) : x;
  };
  double steepest = 0;
  for (size_t i = 1; rope.factor > 1 && i < factors.size(); ++i) {
    const double slope = (share(i - 1) - share(i)) / (turns(i - 1) - turns(i));
    if (!(slope > 1.001 * steepest)) continue;
    steepest = slope;
    rope.original_length = kLength;
    rope.low_turns = tidy(turns(i) - share(i) / slope);
    rope.high_turns = tidy(turns(i) + (1 - share(i)) / slope);
  }
  const auto agree = [](float a, float b) { return std::abs(a - b) <= 1e-4f * b; };
  if (!std::ranges::equal(RopeFactors(rope, pairs), factors, agree)) return std::nullopt;
  return rope;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_ROPE_FACTORS_H_
