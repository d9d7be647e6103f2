// Runs on two ranks of one machine. tests/core has the ways to share more cores than it may have.

#include "contraflow/train/mpi.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <cstddef>
#include <optional>

#include "tests/train/near_floats.h"
#include "tests/train/own_objectives.h"

namespace contraflow::train_test {
namespace {

// A process starts MPI only once.
class MpiTest : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { world.emplace(); }
  static void TearDownTestSuite() { world.reset(); }

  static inline std::optional<MpiCommunicator> world;
};

TEST_F(MpiTest, OwnObjectivesTrainAsInOneProcess) {
  const size_t ranks = world->ranks();
  for (const Reporting reporting : kReportings) {
    EXPECT_TRUE(NearFloats(TrainUnevenly(reporting, 1, &*world),
                           TrainUnevenly(reporting, ranks, nullptr), 1e-5));
  }
  EXPECT_TRUE(NearFloats(TrainOnPairs(1, &*world), TrainOnPairs(ranks, nullptr), 1e-5));
}

TEST_F(MpiTest, CoresAreSplitAmongTheRanksThatShareThem) {
  ASSERT_EQ(world->ranks_here(), 2u);
  // Undoes the launcher's binding.
  cpu_set_t all;
  CPU_ZERO(&all);
  for (size_t core = 0; core < CPU_SETSIZE; ++core) CPU_SET(core, &all);
  ASSERT_EQ(sched_setaffinity(0, sizeof all, &all), 0);
  const size_t whole = detail::Physical({}).Whole();
  EXPECT_EQ(MpiCommunicator(MPI_COMM_SELF).cores(), whole);
  EXPECT_EQ(MpiCommunicator().cores(), std::max<size_t>(whole / 2, 1));
}

}  // namespace
}  // namespace contraflow::train_test
