// A program of its own, because it replaces operator new.

#include <gtest/gtest.h>
#ifdef __linux__
#include <sys/resource.h>
#endif

#include <cstddef>

#include "tests/support/contexts.h"
#include "tests/support/counted_new.h"
#include "tests/support/every_op.h"
#include "tests/support/expect.h"

namespace contraflow::test {
namespace {

TEST(Allocation, OpsAllocateOnlyTheScratchThatWasPlanned) {
  const auto check = [](Context& ctx) {
    EveryOp ops;
    detail::ContextState& state = StateOf(ctx);
    const size_t at_start = allocations;
    state.planning = true;
    ops.Run(ctx);
    state.planning = false;
    EXPECT_EQ(allocations, at_start);
    state.Reserve({}, ctx.threads());
    EXPECT_EQ(allocations, at_start + 2) << "one block is shared, and one is the workers'";
    ops.Run(ctx);
    EXPECT_EQ(allocations, at_start + 2);
  };
  for (const size_t threads : {1u, 3u}) ForEachTarget(check, {.threads = threads});
}

#ifdef __linux__
// It is in this program because sanitizers do not run under such a limit.
TEST(Allocation, ThreadsThatTheSystemRefusesAreAnError) {
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_AS, &usual), 0);
  const rlimit tight = {rlim_t{2} << 30, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &tight), 0);
  EXPECT_TRUE(Refuses([] { Context({.threads = 4096}); }, "of 4096 threads"));
  EXPECT_EQ(Context({.threads = 2}).threads(), 2u);
  EXPECT_EQ(setrlimit(RLIMIT_AS, &usual), 0);
}
#endif

TEST(Allocation, ScratchThatWasRefusedIsNotAskedForAgain) {
  Context ctx({.threads = 2});
  EXPECT_TRUE(Refuses([&] { StateOf(ctx).Reserve({size_t{1} << 60, 0}, 2); }, "out of memory"));
  EXPECT_NO_THROW(EveryOp().Run(ctx));
}

}  // namespace
}  // namespace contraflow::test
