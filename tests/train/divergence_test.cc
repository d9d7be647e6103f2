#include <gtest/gtest.h>

#include <cstdint>
#include <limits>

#include "tests/train/small_run.h"

namespace contraflow::train_test {
namespace {

// Every `period`-th step has a gradient that is not finite. Returns the step at which the run ends.
uint64_t EndOfRunThatFailsEvery(uint64_t period) {
  SmallRun run({.steps = 60});
  const AnyView gain = run.model.parameters().at("norm.weight").value();
  const auto prepare = [&](uint64_t step) {
    gain.Set(0, 0, step % period == 0 ? std::numeric_limits<float>::quiet_NaN() : 0);
  };
  prepare(1);
  const uint64_t end =
      run.trainer.Run([&](const StepReport& report) { prepare(report.step + 1); }).step;
  EXPECT_EQ(run.trainer.diverged(), !run.trainer.finished());
  return end;
}

TEST(DivergenceTest, ARunEndsOnceHalfOfTwentyStepsAreNotFinite) {
  EXPECT_EQ(EndOfRunThatFailsEvery(1), 10u);
  EXPECT_EQ(EndOfRunThatFailsEvery(2), 20u);
  EXPECT_EQ(EndOfRunThatFailsEvery(3), 60u);
}

}  // namespace
}  // namespace contraflow::train_test
