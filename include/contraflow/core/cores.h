// How many threads a process can keep busy. The standard library counts the machine's cores, but an
// affinity mask, a control group's CPU quota and other ranks may each leave fewer.

#ifndef CONTRAFLOW_CORE_CORES_H_
#define CONTRAFLOW_CORE_CORES_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <span>
#include <string>
#include <thread>
#include <vector>

#if defined(__linux__)
#include <sched.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include "contraflow/core/cpu_quota.h"
#include "contraflow/core/error.h"

namespace contraflow::detail {

// The numbers of the cores that the calling thread may run on.
inline std::vector<uint64_t> AffinityMask() {
  std::vector<uint64_t> cores;
#if defined(CPU_ISSET)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (size_t core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &allowed)) cores.push_back(core);
    }
    return cores;
  }
#endif
  cores.resize(std::max(1u, std::thread::hardware_concurrency()));
  std::iota(cores.begin(), cores.end(), uint64_t{0});
  return cores;
}

// What one process may use.
struct CpuAllowance {
  std::vector<uint64_t> cores = AffinityMask();
  std::vector<CpuQuota> quotas = CpuQuotas();

  std::vector<uint64_t> groups() const {
    std::vector<uint64_t> ids;
    ids.reserve(quotas.size());
    for (const CpuQuota& quota : quotas) ids.push_back(quota.group);
    return ids;
  }

  // Each core and each quota is split evenly among the processes that have it. The arguments join
  // the cores and the groups of all those on this machine, this one included.
  size_t Share(std::span<const uint64_t> all_cores, std::span<const uint64_t> all_groups) const {
    const auto sharers = [](std::span<const uint64_t> all, uint64_t id) {
      return static_cast<double>(std::count(all.begin(), all.end(), id));
    };
    double share = 0;
    for (const uint64_t core : cores) share += 1 / sharers(all_cores, core);
    // Part of a core's time is of no use without a thread for it.
    for (const CpuQuota& quota : quotas)
      share = std::min(share, std::ceil(quota.cores) / sharers(all_groups, quota.group));
    constexpr double kRoundingError = 1e-9;  // six sixths make a core
    return std::max<size_t>(static_cast<size_t>(share + kRoundingError), 1);
  }

  size_t Whole() const { return Share(cores, groups()); }
};

// Counts the threads of one core once, under the number of the first. They share its vector units,
// which one thread of ours can fill. `root` holds sys/.
inline CpuAllowance Physical(CpuAllowance allowance,
                             [[maybe_unused]] const std::string& root = "") {
  std::vector<uint64_t>& cores = allowance.cores;
#if defined(__linux__)
  std::vector<uint64_t> physical;
  for (const uint64_t core : cores) {
    const std::string siblings = SystemText(
        Concat(root, "/sys/devices/system/cpu/cpu", core, "/topology/thread_siblings_list"));
    const uint64_t first = siblings.empty() ? core : std::strtoull(siblings.c_str(), nullptr, 10);
    if (std::find(physical.begin(), physical.end(), first) == physical.end())
      physical.push_back(first);
  }
  cores = physical;
#elif defined(__APPLE__)
  int count = 0;
  size_t size = sizeof count;
  if (sysctlbyname("hw.physicalcpu", &count, &size, nullptr, 0) == 0 && count > 0)
    cores.resize(std::min(cores.size(), static_cast<size_t>(count)));
#else
  static_cast<void>(cores);
#endif
  return allowance;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_CORES_H_
