// The limits that Linux's control groups, and so containers, put on a process's CPU time.

#ifndef CONTRAFLOW_CORE_CPU_QUOTA_H_
#define CONTRAFLOW_CORE_CPU_QUOTA_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#if defined(__linux__)
#include <sys/stat.h>
#endif

#include "contraflow/core/error.h"

namespace contraflow::detail {

struct CpuQuota {
  uint64_t group = 0;  // the same for all processes that draw on this quota
  double cores = 0;
};

#if defined(__linux__)

// Empty if it cannot be read. <fstream> would add to the compile time of every op.
inline std::string SystemText(const std::string& path) {
  std::string text;
  if (std::FILE* file = std::fopen(path.c_str(), "re")) {
    for (int c; (c = std::fgetc(file)) != EOF;) text += static_cast<char>(c);
    std::fclose(file);
  }
  return text;
}

// Version 2 has both numbers in one file, and "max" for no limit. Version 1 has -1 for that.
inline void AddQuotaOf(const std::string& folder, std::vector<CpuQuota>& quotas) {
  const std::string text =
      Concat(SystemText(folder + "/cpu.max"), " ", SystemText(folder + "/cpu.cfs_quota_us"), " ",
             SystemText(folder + "/cpu.cfs_period_us"));
  char* rest = nullptr;
  const auto time = static_cast<double>(std::strtoll(text.c_str(), &rest, 10));
  const auto period = static_cast<double>(std::strtoll(rest, nullptr, 10));
  // Each container has its own name for a group, but the inode is the same.
  struct stat status = {};
  if (time > 0 && period > 0 && stat(folder.c_str(), &status) == 0)
    quotas.push_back({status.st_ino, time / period});
}

// A container may see its own group at `mount` itself, so folders on the way may be missing.
inline void AddQuotasAbove(const std::string& mount, std::string group,
                           std::vector<CpuQuota>& quotas) {
  for (; group.starts_with('/') && group != "/"; group.resize(group.rfind('/')))
    AddQuotaOf(mount + group, quotas);
  AddQuotaOf(mount, quotas);
}

// Of this process's group and its ancestors. `root` holds proc/ and sys/.
inline std::vector<CpuQuota> CpuQuotas(const std::string& root = "") {
  std::vector<CpuQuota> quotas;
  const std::string lines = SystemText(root + "/proc/self/cgroup");
  const std::string mounts = root + "/sys/fs/cgroup/";
  // A line is "number:controllers:group", with no controllers in version 2.
  for (size_t begin = 0, end = 0; begin < lines.size(); begin = end + 1) {
    end = std::min(lines.find('\n', begin), lines.size());
    const size_t first = lines.find(':', begin), second = lines.find(':', first + 1);
    if (first >= end || second >= end) continue;
    const std::string controllers = lines.substr(first + 1, second - first - 1);
    const std::string group = lines.substr(second + 1, end - second - 1);
    if (controllers.empty()) {
      AddQuotasAbove(mounts, group, quotas);
    } else if (Concat(",", controllers, ",").find(",cpu,") != std::string::npos) {
      // Where the controller shares a mount, "cpu" is a link to that.
      AddQuotasAbove(mounts + "cpu", group, quotas);
    }
  }
  return quotas;
}

#else

inline std::vector<CpuQuota> CpuQuotas() { return {}; }

#endif

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_CPU_QUOTA_H_
