// The frequencies of rotary positions, shared by the op and by model configs.

#ifndef CONTRAFLOW_CORE_ROPE_FREQUENCIES_H_
#define CONTRAFLOW_CORE_ROPE_FREQUENCIES_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

namespace contraflow {

// How the frequencies between the slowed ones and the kept ones are blended.
enum class RopeBlend : uint8_t {
  kLlama3,  // evenly in their turns
  kYarn,    // evenly in their index, between bounds that are rounded outwards
  kYarnUnrounded,
};

struct RopeFrequencies {
  static constexpr size_t kMaxDivisors = 64;

  double base = 10000;
  // Divides every frequency (linear scaling), or the slow ones if `original_length` is set.
  double factor = 1;
  // Pairs that turn fewer than `low_turns` times in `original_length` positions are slowed by
  // `factor`, those above `high_turns` are kept, and those between are blended.
  double original_length = 0;
  double low_turns = 1;
  double high_turns = 4;
  RopeBlend blend = RopeBlend::kLlama3;
  double gain = 1;          // multiplies both elements of each pair, as YaRN and LongRoPE do
  double turned_share = 1;  // of the pairs, rounded down; the slower ones stand still
  std::array<float, kMaxDivisors> divisors = {};  // of each pair's frequency; 0: none

  bool operator==(const RopeFrequencies&) const = default;

  // Radians per position of `pair`, among `pairs`.
  double operator()(size_t pair, size_t pairs) const {
    const auto index = static_cast<double>(pair), count = static_cast<double>(pairs);
    if (index + 1 > turned_share * count) return 0;
    const double plain = std::pow(base, -index / count);
    const double blended = std::lerp(plain / factor, plain, KeptShare(index, count, plain));
    return pair < kMaxDivisors && divisors[pair] != 0 ? blended / divisors[pair] : blended;
  }

 private:
  double KeptShare(double index, double count, double plain) const {
    if (original_length == 0) return 0;
    constexpr double kTurn = 2 * std::numbers::pi;
    if (blend == RopeBlend::kLlama3) {
      const double turns = original_length * plain / kTurn;
      if (turns <= low_turns) return 0;
      return turns >= high_turns ? 1 : (turns - low_turns) / (high_turns - low_turns);
    }
    const auto index_of = [&](double turns) {
      return count * std::log(original_length / (turns * kTurn)) / std::log(base);
    };
    const bool rounds = blend == RopeBlend::kYarn;
    const double first =
        std::max(rounds ? std::floor(index_of(high_turns)) : index_of(high_turns), 0.0);
    const double last =
        std::min(rounds ? std::ceil(index_of(low_turns)) : index_of(low_turns), 2 * count - 1);
    return 1 - std::clamp((index - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
  }
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_ROPE_FREQUENCIES_H_
