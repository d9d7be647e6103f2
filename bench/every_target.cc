#include "bench/every_target.h"

#include <cstdio>
#include <string>
#include <vector>

#include "bench/job.h"

namespace bench {
namespace {

// Returns whether the job names its target.
bool PrintPass(const std::string& name) {
  Job job(name);
  const double seconds = job.MedianSeconds(0.1);
  const bool computes = job.figures()["flops"] > 0;
  std::printf("  %-10s %-24s %12.3f us %8.1f %s\n", std::string(job.ctx().target()).c_str(),
              name.substr(0, name.find('/')).c_str(), 1e6 * seconds,
              1e-9 * job.figures()[computes ? "flops" : "bytes"] / seconds,
              computes ? "GFLOP/s" : "GB/s");
  std::fflush(stdout);
  return job.common_options().find(",target=") != std::string::npos;
}

}  // namespace

void TimeOnEveryTarget(const std::string& name) {
  const std::string op_name = name.substr(0, name.find('/')), rest = name.substr(op_name.size());
  const Op& op = FindOp(op_name);
  const auto print_passes = [&](const std::string& option) {
    const bool named = PrintPass(name + option);
    if (op.has_vjp && op_name == op.name)
      PrintPass(cf::detail::Concat(op_name, "VJP", rest, option));
    return named;
  };
  std::puts(name.c_str());
  if (print_passes("")) return;
  // That was the best target, which is the first.
  const std::vector<std::string> targets = cf::Targets();
  for (size_t i = 1; i < targets.size(); ++i) print_passes(",target=" + targets[i]);
}

}  // namespace bench
