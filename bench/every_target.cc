#include "bench/every_target.h"

#include <cstdio>
#include <string>
#include <vector>

#include "bench/job.h"

namespace bench {
namespace {

void PrintPass(const std::string& name) {
  Job job(name);
  const double seconds = job.MedianSeconds(0.1);
  const bool computes = job.figures()["flops"] > 0;
  std::printf("  %-10s %-24s %12.3f us %8.1f %s\n", std::string(job.ctx().target()).c_str(),
              name.substr(0, name.find('/')).c_str(), 1e6 * seconds,
              1e-9 * job.figures()[computes ? "flops" : "bytes"] / seconds,
              computes ? "GFLOP/s" : "GB/s");
  std::fflush(stdout);
}

}  // namespace

void TimeOnEveryTarget(const std::string& name) {
  std::vector<std::string> targets = {""};
  if (Job(name).common_options().find(",target=") == std::string::npos) {
    targets.clear();
    for (const std::string& target : cf::Targets()) targets.push_back(",target=" + target);
  }
  const std::string op_name = name.substr(0, name.find('/')), rest = name.substr(op_name.size());
  const Op& op = FindOp(op_name);
  std::puts(name.c_str());
  for (const std::string& target : targets) {
    PrintPass(name + target);
    if (op.has_vjp && op_name == op.name)
      PrintPass(cf::detail::Concat(op_name, "VJP", rest, target));
  }
}

}  // namespace bench
