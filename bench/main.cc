// contraflow_bench times ops and whole steps. PrintHelp says how.

#include <benchmark/benchmark.h>

#include <cstdio>
#include <exception>
#include <iostream>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bench/every_target.h"
#include "bench/job.h"

namespace bench {
namespace {

void PrintHelp() {
  std::puts(R"(contraflow_bench JOB...        times each job on every SIMD target, forward and VJP
contraflow_bench time JOB...   times each on one target, by turns with the peak
contraflow_bench [FLAGS]       runs every op at its usual shapes, with Google Benchmark's flags
contraflow_bench serve         answers the driver in bench/peers

A job is OP/SHAPE[,OPTION...], as in:

  contraflow_bench MatMul/512x576x1536,bf16 Softmax/128x1000,threads=1

OP may end in VJP for the VJP alone, or in Both for the two passes together. Every job takes the
options threads=N, target=NAME, kernel=onednn or cblas, one of f32, bf16 and int8, and widen or dot
for the bf16 method.
Shapes are given at run time, so the kernels for small static ones are not used.

The ops are listed with the meaning of their extents, and then their own options:
)");
  for (const Op& op : AllOps()) std::printf("  %-20s %s\n", op.name.c_str(), op.usage.c_str());
  std::printf("\nThe targets of this build and CPU are:");
  for (const std::string& target : cf::Targets()) std::printf(" %s", target.c_str());
  std::puts("\n\nGoogle Benchmark's flags are:");
  benchmark::PrintDefaultHelp();
}

void Measure(benchmark::State& state, const std::string& name) {
  Job job(name);
  while (state.KeepRunning()) job.Run();
  const bool computes = job.figures()["flops"] > 0;
  state.counters[computes ? "GFLOP" : "GB"] =
      benchmark::Counter(1e-9 * job.figures()[computes ? "flops" : "bytes"],
                         benchmark::Counter::kIsIterationInvariantRate);
}

void Register(const std::string& op, const std::string& shape) {
  for (const std::string& target : cf::Targets()) {
    const std::string name = cf::detail::Concat(op, "/", target, "/", shape);
    benchmark::RegisterBenchmark(name.c_str(), Measure, name)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
}

int RunGoogleBenchmark(int argc, char** argv) {
  for (const Op& op : AllOps()) {
    for (const std::string& shape : op.shapes) {
      Register(op.name, shape);
      if (op.has_vjp) Register(op.name + "VJP", shape);
    }
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}

// The peak takes the job's options, so it has the same threads, target and precision.
void TimeBesidePeak(const std::string& name) {
  constexpr int kRounds = 5;
  Job job(name);
  Job peak("Peak/64" + job.common_options());
  std::vector<double> job_times, peak_times;
  for (int round = 0; round < kRounds; ++round) {
    job_times.push_back(job.MedianSeconds(0.03));
    peak_times.push_back(peak.MedianSeconds(0.01));
  }
  const double seconds = Median(job_times);
  const double flops = job.figures()["flops"] / seconds;
  const std::string target(job.ctx().target());
  std::printf("%-48s on %-10s %10.4f ms ", name.c_str(), target.c_str(), 1e3 * seconds);
  if (flops > 0) {
    std::printf("%7.1f GFLOP/s %5.1f%% of peak\n", 1e-9 * flops,
                100 * flops * Median(peak_times) / peak.figures()["flops"]);
  } else {
    std::printf("%7.1f GB/s\n", 1e-9 * job.figures()["bytes"] / seconds);
  }
}

// The protocol is described in peers/serving.py.
void Serve() {
  std::map<std::string, std::unique_ptr<Job>> jobs;
  for (std::string line; std::getline(std::cin, line);) {
    std::map<std::string, double> figures;
    if (line == "forget") {
      jobs.clear();
    } else {
      const size_t space = line.rfind(' ');
      std::unique_ptr<Job>& job = jobs[line.substr(0, space)];
      if (!job) job = std::make_unique<Job>(line.substr(0, space));
      const double seconds = std::stod(line.substr(space + 1));
      if (seconds > 0) figures["seconds"] = job->MedianSeconds(seconds);
      figures.insert(job->figures().begin(), job->figures().end());
    }
    std::cout << R"({"description": "Contraflow ()" << cf::Targets()[0] << ")\"";
    for (const auto& [key, value] : figures) std::cout << ", \"" << key << "\": " << value;
    std::cout << "}\n" << std::flush;
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string mode = words.empty() ? "" : words[0];
  if (mode == "--help" || mode == "-h" || mode == "help") {
    bench::PrintHelp();
  } else if (mode == "serve") {
    bench::Serve();
  } else if (mode == "time") {
    contraflow::detail::Require(words.size() > 1, "time needs a job, such as MatMul/512x576x1536");
    for (const std::string& name : std::span(words).subspan(1)) bench::TimeBesidePeak(name);
  } else if (!mode.empty() && mode[0] != '-') {
    for (const std::string& name : words) bench::TimeOnEveryTarget(name);
  } else {
    return bench::RunGoogleBenchmark(argc, argv);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "contraflow_bench: %s\n", error.what());
  return 1;
}
