// The trainer's own part of a step allocates nothing, with any objective and among ranks.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/train/trainer.h"
#include "tests/support/counted_new.h"
#include "tests/train/own_objectives.h"

namespace contraflow::train_test {
namespace {

class LoneRank final : public Communicator {
 public:
  size_t rank() const override { return 0; }
  size_t ranks() const override { return 1; }
  void Sum(std::span<double> /*values*/) override {}
  void Broadcast(std::span<std::byte> /*bytes*/) override {}
  void FinishOldestSum() override {}
  void StartSum(std::span<const float> values, std::span<float> sums) override {
    std::ranges::copy(values, sums.begin());
  }
};

size_t AllocationsOfARun(Trainer& trainer) {
  const size_t before = test::allocations;
  trainer.Run();
  return test::allocations - before;
}

TEST(TrainerMemory, StepsExchangesAndValidationsAllocateNothing) {
  LoneRank rank;
  TokenBatches longer(Cycle(90), 3, 20);
  SmallRun run({.steps = 3, .validation = &longer, .validate_every = 1, .communicator = &rank});
  EXPECT_EQ(AllocationsOfARun(run.trainer), 0U);
  for (const Reporting reporting : kReportings) {
    UnevenObjective objective(reporting);
    Trainer trainer(run.ctx, objective.parameters, objective, {.steps = 12, .communicator = &rank});
    EXPECT_EQ(AllocationsOfARun(trainer), 0U);
  }
}

}  // namespace
}  // namespace contraflow::train_test
