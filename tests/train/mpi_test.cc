// Runs on two ranks of one machine. tests/core has the ways to share more cores than it may have.

#include "contraflow/train/mpi.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <cstddef>

namespace contraflow::train_test {
namespace {

TEST(MpiCores, AreSplitAmongTheRanksThatShareThem) {
  const MpiCommunicator world;
  ASSERT_EQ(world.ranks_here(), 2u);
  // Undoes the launcher's binding.
  cpu_set_t all;
  CPU_ZERO(&all);
  for (size_t core = 0; core < CPU_SETSIZE; ++core) CPU_SET(core, &all);
  ASSERT_EQ(sched_setaffinity(0, sizeof all, &all), 0);
  const size_t whole = detail::CpuAllowance().Whole();
  EXPECT_EQ(MpiCommunicator(MPI_COMM_SELF).cores(), whole);
  EXPECT_EQ(MpiCommunicator().cores(), std::max<size_t>(whole / 2, 1));
}

}  // namespace
}  // namespace contraflow::train_test
