#include "contraflow/core/keeping_span.h"

#include <gtest/gtest.h>

#include <span>
#include <vector>

#include "contraflow/ops/ops.h"

namespace contraflow::test {
namespace {

TEST(KeepingSpan, BorrowsAListThatHasAName) {
  std::vector<int> list = {1, 2, 3};
  EXPECT_EQ(detail::KeepingSpan<int>(list).data(), list.data());
  EXPECT_EQ(detail::KeepingSpan<int>(std::span(list).last(1)).data(), &list[2]);
  EXPECT_EQ(detail::KeepingSpan<int>(list.data(), 2).size(), 2u);
}

TEST(KeepingSpan, KeepsATemporaryUntilItsLastCopyIsGone) {
  detail::KeepingSpan<int> last = std::vector{7};
  {
    const detail::KeepingSpan<int> first = std::vector{1, 2, 3};
    last = first;
    EXPECT_EQ(last.data(), first.data());
  }
  last = last.subspan(1);
  // It would take the place of a vector that had been freed.
  const std::vector<int> other(3, -1);
  EXPECT_EQ(std::vector(last.begin(), last.end()), (std::vector{2, 3}));
}

// Whether `member` outlives the temporary vector that it is given.
template <class Options, class T>
bool KeepsItsList(detail::KeepingSpan<T> Options::*member) {
  Options options;
  options.*member = std::vector<T>(3);
  const std::vector<T> other(3);
  return (options.*member).size() == 3 && (options.*member).data() != other.data();
}

TEST(KeepingSpan, HoldsEveryListInTheOptionsOfOps) {
  EXPECT_TRUE(KeepsItsList(&AttentionOptions::segments));
  EXPECT_TRUE(KeepsItsList(&AttentionOptions::key_segments));
  EXPECT_TRUE(KeepsItsList(&SequenceOptions::segments));
  EXPECT_TRUE(KeepsItsList(&RgLruOptions::segments));
  EXPECT_TRUE(KeepsItsList(&GatedDeltaOptions::segments));
  EXPECT_TRUE(KeepsItsList(&CarriedState::lengths));
  EXPECT_TRUE(KeepsItsList(&SoftmaxOptions::lengths));
  EXPECT_TRUE(KeepsItsList(&CrossEntropyOptions::weights));
}

constexpr Segment kTwoSequences[] = {{0, 2}, {2, 3}};
constexpr AttentionOptions kConstantOptions = {.heads = 2, .segments = kTwoSequences};
static_assert(AttentionOptions(kConstantOptions).segments.size() == 2);

}  // namespace
}  // namespace contraflow::test
