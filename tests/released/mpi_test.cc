// MpiCommunicator, on any number of ranks. One test, because a process starts MPI only once.

#include "contraflow/train/mpi.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <span>
#include <type_traits>

namespace released {
namespace {

namespace cf = contraflow;

static_assert(
    std::is_invocable_v<decltype(&cf::MpiCommunicator::Abort), cf::MpiCommunicator&, int>);

TEST(Mpi, Communicator) {
  cf::MpiCommunicator world;
  cf::Communicator& communicator = world;
  const size_t ranks = world.ranks();
  EXPECT_TRUE(world.rank() < ranks && world.ranks_here() == ranks);
  EXPECT_EQ(cf::MpiCommunicator(MPI_COMM_SELF).ranks(), 1U);

  double ones[] = {1};
  communicator.Sum(ones);
  EXPECT_EQ(ones[0], static_cast<double>(ranks));

  size_t first[] = {world.rank() + 7};
  world.Broadcast(std::as_writable_bytes(std::span(first)));
  EXPECT_EQ(first[0], 7U);

  const float twos[] = {2};
  float sums[] = {0};
  world.StartSum(twos, sums);
  world.Poll();
  world.FinishOldestSum();
  EXPECT_EQ(sums[0], static_cast<float>(2 * ranks));
}

}  // namespace
}  // namespace released
