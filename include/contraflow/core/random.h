// Counter-based random numbers: a value depends on its seed and index alone, never on the order of
// drawing, so neither threads nor SIMD targets can change it.

#ifndef CONTRAFLOW_CORE_RANDOM_H_
#define CONTRAFLOW_CORE_RANDOM_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <string_view>
#include <utility>

namespace contraflow {
namespace detail {

// The constants of SplitMix64, and its finalizer.
inline constexpr uint64_t kGoldenStep = 0x9E3779B97F4A7C15;
inline constexpr uint64_t kMixMultipliers[] = {0xBF58476D1CE4E5B9, 0x94D049BB133111EB};

constexpr uint64_t Mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * kMixMultipliers[0];
  x = (x ^ (x >> 27)) * kMixMultipliers[1];
  return x ^ (x >> 31);
}

// Odd multipliers of the 32-bit hash behind dropout masks.
inline constexpr uint32_t kDropoutMultipliers[] = {0x9E3779B1, 0x7FEB352D, 0x846CA68B};

}  // namespace detail

class Random {
 public:
  constexpr explicit Random(uint64_t seed = 0) : key_(detail::Mix64(seed + detail::kGoldenStep)) {}

  // An independent generator, for a step, a layer or a parameter.
  constexpr Random Fork(uint64_t stream) const { return Random(~Bits(stream)); }
  constexpr Random Fork(std::string_view name) const {
    Random result = Fork(name.size());
    for (const char c : name) result = result.Fork(static_cast<unsigned char>(c));
    return result;
  }

  constexpr uint64_t Bits(uint64_t index) const {
    return detail::Mix64(key_ + index * detail::kGoldenStep);
  }

  // In [0, bound); the bias is below bound / 2^64.
  constexpr uint64_t Below(uint64_t index, uint64_t bound) const { return Bits(index) % bound; }

  // In [0, 1).
  constexpr double Uniform(uint64_t index) const {
    return static_cast<double>(Bits(index) >> 11) * 0x1p-53;
  }

  // Mean 0 and deviation 1, by Box and Muller's transform.
  float Normal(uint64_t index) const {
    const uint64_t bits = Bits(index);
    const float radius = static_cast<float>((bits >> 40) + 1) * 0x1p-24f;
    const float turn = static_cast<float>(bits & 0xFFFFFF) * 0x1p-24f;
    return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * turn);
  }

  // Unlike std::shuffle, the same order with every standard library.
  template <class T>
  void Shuffle(std::span<T> items) const {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[Below(i, i)]);
  }

  friend constexpr uint64_t StateOf(const Random& random) { return random.key_; }

 private:
  uint64_t key_;
};

// Which elements dropout keeps. The backward pass rebuilds the mask from the same two values.
struct DropoutMask {
  float rate = 0;  // the share dropped, in [0, 1)
  Random random = Random();

  // The definition of the mask; the kernels compute it a vector at a time.
  constexpr bool Keeps(uint64_t row, uint32_t column) const {
    const uint64_t key = random.Bits(row);
    uint32_t x = (column ^ static_cast<uint32_t>(key)) * detail::kDropoutMultipliers[0];
    x = ((x ^ (x >> 16)) + static_cast<uint32_t>(key >> 32)) * detail::kDropoutMultipliers[1];
    x = (x ^ (x >> 15)) * detail::kDropoutMultipliers[2];
    return (x >> 8) >= static_cast<uint32_t>(rate * 0x1p24f);
  }
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_RANDOM_H_
