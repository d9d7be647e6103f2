#include "contraflow/train/gradient_exchange.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <numeric>
#include <span>
#include <string>

#include "tests/train/thread_ranks.h"

namespace contraflow::train_test {
namespace {

// One rank's side of an exchange of 500 floats. Element i of each gradient is i plus the rank.
struct ExchangingRank {
  ExchangingRank(ThreadRank& own_rank, size_t bucket)
      : rank(own_rank), exchange(own_rank, Listed(parameters), bucket) {}

  static Parameters& Listed(Parameters& list) {
    for (const size_t size : {0U, 292U, 1U, 200U, 4U, 0U, 3U})
      list.Add({.name = std::to_string(list.size()), .cols = size});
    return list;
  }

  // Reports the parameters before `reported`.
  void Backward(size_t reported = 7) {
    exchange.Begin();
    parameters.ClearGradients();
    for (size_t i = parameters.size(); i-- > 0;) {
      detail::GiveZeroGradient(parameters[i]);
      const std::span<float> gradient = parameters[i].gradient();
      std::iota(gradient.begin(), gradient.end(), static_cast<float>(rank.rank()));
      if (i < reported) exchange.ReportFinal(parameters[i]);
    }
  }

  void ExpectSums() {
    EXPECT_TRUE(exchange.Finish());
    EXPECT_EQ(rank.under_way(), 0U);
    for (const Parameter& parameter : parameters) {
      ASSERT_EQ(parameter.gradient().size(), parameter.size());
      for (size_t i = 0; i < parameter.size(); ++i)
        EXPECT_EQ(parameter.gradient()[i], static_cast<float>(2 * i + 1));
    }
  }

  ThreadRank& rank;
  Parameters parameters;
  detail::GradientExchange exchange;
};

TEST(GradientExchangeTest, GradientsOfAnySizePassThroughTheBuckets) {
  for (const size_t bucket : {1U, 7U, 1000U}) {
    OnRanks(2, [&](ThreadRank& rank) {
      ExchangingRank own(rank, bucket);
      for (int step = 0; step < 2; ++step) {
        own.Backward();
        EXPECT_GT(rank.under_way(), 1U);
        own.ExpectSums();
      }
    });
  }
}

TEST(GradientExchangeTest, AParameterThatIsNeverReportedHoldsUpTheOthersOnlyOnce) {
  OnRanks(2, [&](ThreadRank& rank) {
    ExchangingRank own(rank, 7);
    for (const size_t under_way : {0U, 8U, 8U}) {
      own.Backward(/*reported=*/6);
      EXPECT_EQ(rank.under_way(), under_way);
      own.ExpectSums();
    }
  });
}

// The sums of parameter 6 are back by then, and the end of parameter 1 is still on its way.
TEST(GradientExchangeTest, AChangeOnOneRankAfterAReportFailsTheExchangeOnAll) {
  for (const size_t changed : {6U, 1U}) {
    OnRanks(2, [&](ThreadRank& rank) {
      ExchangingRank own(rank, 7);
      own.Backward();
      if (rank.rank() == 1) own.parameters[changed].gradient().back() += 1;
      EXPECT_FALSE(own.exchange.Finish());
      own.Backward();
      EXPECT_GT(rank.under_way(), 1U);
      own.ExpectSums();
    });
  }
}

// The sum that comes back replaces the change, so the end of the exchange could not see it.
TEST(GradientExchangeTest, AChangeIsNoticedBeforeTheSumHidesIt) {
  OnRanks(2, [&](ThreadRank& rank) {
    ExchangingRank own(rank, 7);
    own.Backward(/*reported=*/0);
    for (const size_t i : {6U, 4U}) own.exchange.ReportFinal(own.parameters[i]);
    own.parameters[6].gradient()[0] += 1;
    own.exchange.ReportFinal(own.parameters[3]);
    EXPECT_FALSE(own.exchange.Finish());
  });
}

TEST(GradientExchangeTest, AStepThatWasAbandonedLeavesNothingBehind) {
  OnRanks(2, [&](ThreadRank& rank) {
    ExchangingRank own(rank, 7);
    own.Backward();
    own.Backward();
    own.ExpectSums();
  });
}

}  // namespace
}  // namespace contraflow::train_test
