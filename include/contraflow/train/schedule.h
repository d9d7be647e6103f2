// The learning rate over a run: a linear warm-up, then half a cosine.

#ifndef CONTRAFLOW_TRAIN_SCHEDULE_H_
#define CONTRAFLOW_TRAIN_SCHEDULE_H_

#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>

namespace contraflow {

struct Schedule {
  float peak = 1e-3f;
  std::optional<uint64_t> warmup = {};      // steps to the peak; absent: a twentieth of the run
  float final_share = 0.1f;                 // of the peak, at the last step; 1: no decay
  std::optional<double> warmup_share = {};  // of the run, rounded up, where `warmup` is absent

  // The rate for `step` of `steps`, counting from 1.
  float Rate(uint64_t step, uint64_t steps) const {
    const double of_run = std::ceil(warmup_share.value_or(0) * static_cast<double>(steps));
    const uint64_t rise =
        warmup.value_or(warmup_share ? static_cast<uint64_t>(of_run) : steps / 20);
    const auto share = [](uint64_t part, uint64_t whole) {
      return part >= whole ? 1 : static_cast<double>(part) / static_cast<double>(whole);
    };
    if (step <= rise) return static_cast<float>(peak * share(step, rise));
    // The decay starts from the peak, also where no warm-up has reached it.
    const uint64_t top = rise == 0 ? 1 : rise;
    if (step == top || steps <= top) return peak;
    const double height = (1 + std::cos(std::numbers::pi * share(step - top, steps - top))) / 2;
    return static_cast<float>(peak * (final_share + (1 - final_share) * height));
  }
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_SCHEDULE_H_
