#include "contraflow/core/cores.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "contraflow/core/context.h"

namespace contraflow::test {
namespace {

using detail::CpuAllowance;
using Shares = std::vector<size_t>;

std::vector<uint64_t> CoreRange(uint64_t first, size_t count) {
  std::vector<uint64_t> cores(count);
  std::iota(cores.begin(), cores.end(), first);
  return cores;
}

Shares SharesOf(const std::vector<CpuAllowance>& ranks) {
  std::vector<uint64_t> cores, groups;
  for (const CpuAllowance& rank : ranks) {
    cores.insert(cores.end(), rank.cores.begin(), rank.cores.end());
    for (const uint64_t group : rank.groups()) groups.push_back(group);
  }
  Shares shares;
  shares.reserve(ranks.size());
  for (const CpuAllowance& rank : ranks) shares.push_back(rank.Share(cores, groups));
  return shares;
}

CpuAllowance BoundTo(uint64_t first, size_t count) { return {CoreRange(first, count), {}}; }

TEST(Cores, RanksThatAreBoundKeepTheirOwn) {
  EXPECT_EQ(SharesOf({BoundTo(0, 8), BoundTo(8, 8), BoundTo(16, 3)}), (Shares{8, 8, 3}));
}

TEST(Cores, RanksSplitOnlyThoseThatTheyShare) {
  EXPECT_EQ(SharesOf({BoundTo(0, 8), BoundTo(0, 8), BoundTo(8, 8)}), (Shares{4, 4, 8}));
  EXPECT_EQ(SharesOf({BoundTo(0, 8), BoundTo(4, 6)}), (Shares{6, 4}));
  EXPECT_EQ(SharesOf(std::vector(6, BoundTo(0, 12))), Shares(6, 2));
  EXPECT_EQ(SharesOf(std::vector(3, BoundTo(0, 2))), Shares(3, 1));
}

#ifdef __linux__

// A machine of 64 cores whose /proc and /sys are ordinary files.
class CpuQuotaTest : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << '\n';
  }

  void LimitV2(const std::string& group, const std::string& limit) const {
    Write("sys/fs/cgroup/" + group + "/cpu.max", limit);
  }

  void LimitV1(const std::string& group, const std::string& time) const {
    Write("sys/fs/cgroup/cpu/" + group + "/cpu.cfs_quota_us", time);
    Write("sys/fs/cgroup/cpu/" + group + "/cpu.cfs_period_us", "50000");
  }

  std::string root() const { return root_.string(); }
  CpuAllowance In(const std::string& groups) const {
    Write("proc/self/cgroup", groups);
    return {CoreRange(0, 64), detail::CpuQuotas(root_.string())};
  }

 private:
  std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / detail::Concat("quota-", std::random_device()());
};

TEST_F(CpuQuotaTest, Version2TakesTheLeastOfAGroupAndItsAncestors) {
  LimitV2("job/task", "max 100000");
  LimitV2("other", "100000 100000");
  EXPECT_EQ(In("0::/job/task").Whole(), 64u);
  LimitV2("job/task", "800000 100000");
  EXPECT_EQ(In("0::/job/task").Whole(), 8u);
  LimitV2("job", "250000 100000");
  EXPECT_EQ(In("0::/job/task").Whole(), 3u);
  LimitV2(".", "100000 100000");
  EXPECT_EQ(In("0::/job/task").Whole(), 1u);
  EXPECT_EQ(In("0::/").Whole(), 1u);
}

TEST_F(CpuQuotaTest, Version1FollowsTheCpuControllerAlone) {
  const std::string groups = "5:cpuset:/other\n4:cpu,cpuacct:/job/task\n3:cpuacct:/other\n0::/";
  LimitV1("job/task", "-1");
  LimitV1("other", "50000");
  EXPECT_EQ(In(groups).Whole(), 64u);
  LimitV1("job", "200000");
  EXPECT_EQ(In(groups).Whole(), 4u);
  LimitV1("job/task", "5000");
  EXPECT_EQ(In(groups).Whole(), 1u);
}

TEST_F(CpuQuotaTest, AContainerMayHaveItsGroupAtTheMount) {
  LimitV1(".", "100000");
  EXPECT_EQ(In("1:cpu:/docker/0123abcd").Whole(), 2u);
}

TEST_F(CpuQuotaTest, NeverRaisesTheCountAndIgnoresWhatItCannotRead) {
  for (const char* limit : {"9900000 100000", "", "100000", "100000 0", "many"}) {
    LimitV2("job", limit);
    EXPECT_EQ(In("0::/job").Whole(), 64u) << limit;
  }
  LimitV2("job", "100000 100000");
  for (const char* groups : {"", "0:", "job", "0::job"}) EXPECT_EQ(In(groups).Whole(), 64u);
}

TEST_F(CpuQuotaTest, RanksSplitOnlyTheQuotasThatTheyShare) {
  LimitV2("job/a", "600000 100000");
  LimitV2("job/b", "600000 100000");
  EXPECT_EQ(SharesOf({In("0::/job/a"), In("0::/job/a"), In("0::/job/b")}), (Shares{3, 3, 6}));
  LimitV2("job", "1200000 100000");
  EXPECT_EQ(SharesOf({In("0::/job/a"), In("0::/job/a"), In("0::/job/b")}), (Shares{3, 3, 4}));
}

TEST_F(CpuQuotaTest, TheThreadsOfOneCoreCountOnce) {
  // Two cores of two threads, numbered in both usual ways, and one core of one thread.
  const char* siblings[] = {"0-1", "0-1", "2,4", "3", "2,4"};
  for (size_t i = 0; i < 5; ++i)
    Write(detail::Concat("sys/devices/system/cpu/cpu", i, "/topology/thread_siblings_list"),
          siblings[i]);
  const auto physical = [&](uint64_t first, size_t count) {
    return detail::Physical(BoundTo(first, count), root());
  };
  EXPECT_EQ(physical(0, 5).Whole(), 3u);
  EXPECT_EQ(physical(0, 2).Whole(), 1u);
  EXPECT_EQ(physical(1, 2).Whole(), 2u);
  EXPECT_EQ(physical(4, 3).Whole(), 3u) << "cores without a topology count as they are";
  EXPECT_EQ(SharesOf({physical(0, 5), physical(0, 2)}), (Shares{2, 1}));
}

TEST(Cores, AContextTakesAllThatAreAllowedUnlessTold) {
  EXPECT_EQ(Context().threads(), detail::Physical({}).Whole());
  cpu_set_t all, one;
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  CPU_ZERO(&one);
  CPU_SET(detail::AffinityMask().back(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(Context().threads(), 1u);
  EXPECT_EQ(Context({.threads = 3}).threads(), 3u);
  EXPECT_EQ(sched_setaffinity(0, sizeof all, &all), 0);
}

#endif  // __linux__

}  // namespace
}  // namespace contraflow::test
