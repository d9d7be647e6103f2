// How well would a step keep many cores busy? The library cuts its work for that many workers, the
// tasks run and are timed on the cores that we have, and their times are then dealt out as a thread
// pool would deal them. Memory bandwidth and the cost of waking workers are left out.

#ifndef CONTRAFLOW_BENCH_MAKESPAN_H_
#define CONTRAFLOW_BENCH_MAKESPAN_H_

#include <algorithm>
#include <cstddef>
#include <ctime>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/context.h"

namespace bench {

// In seconds.
struct Makespan {
  double work = 0;     // on one worker
  double elapsed = 0;  // on all of them
  double serial = 0;   // between the parallel regions
  std::map<std::string, double> idle_by_stage;
};

class RecordingExecutor final : public contraflow::Executor {
 public:
  RecordingExecutor(contraflow::Context& real, size_t workers)
      : real_(real), workers_(workers), ctx_({.executor = this}) {
    contraflow::detail::Require(real.threads() <= workers, "simulate at least as many workers as ",
                                "there are threads");
  }

  // Runs on this executor.
  contraflow::Context& ctx() { return ctx_; }

  size_t workers() const override { return workers_; }

  void Run(size_t tasks, contraflow::TaskFunction function) override {
    if (!recording_) return real_.ParallelFor(tasks, function);
    Region& region = NextRegion(tasks);
    real_.ParallelFor(tasks, [&](size_t task, size_t worker) {
      const double start = Now();
      function(task, worker);
      KeepLeast(region.tasks[task], start);
    });
    serial_start_ = Now();
  }

  // Each repeat must make the same regions. A task keeps its least time, because one interruption
  // would otherwise hold up all the simulated workers.
  template <class Step>
  void Record(const Step& step) {
    recording_ = true;
    next_ = 0;
    serial_start_ = Now();
    step();
    NextRegion(0);
  }

  Makespan Simulate() const {
    Makespan result;
    for (const Region& region : regions_) {
      std::vector<double> busy(workers_);
      for (const double task : region.tasks) *std::min_element(busy.begin(), busy.end()) += task;
      const double work = region.serial_before + std::accumulate(busy.begin(), busy.end(), 0.0);
      const double elapsed = region.serial_before + *std::max_element(busy.begin(), busy.end());
      result.work += work;
      result.elapsed += elapsed;
      result.serial += region.serial_before;
      result.idle_by_stage[std::string(region.stage)] +=
          elapsed - work / static_cast<double>(workers_);
    }
    return result;
  }

 private:
  static constexpr double kNever = 1e9;

  struct Region {
    std::string_view stage;
    double serial_before = kNever;
    std::vector<double> tasks;
  };

  // The thread's own time, which stands still while it is preempted.
  static double Now() {
    timespec time = {};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  }

  static void KeepLeast(double& seconds, double start) {
    seconds = std::min(seconds, Now() - start);
  }

  Region& NextRegion(size_t tasks) {
    double serial = kNever;
    KeepLeast(serial, serial_start_);
    if (next_ == regions_.size()) {
      regions_.push_back({StateOf(ctx_).stage, serial, std::vector(tasks, kNever)});
    }
    Region& region = regions_[next_++];
    contraflow::detail::Require(region.tasks.size() == tasks, "the recorded steps differ");
    region.serial_before = std::min(region.serial_before, serial);
    return region;
  }

  contraflow::Context& real_;
  size_t workers_;
  contraflow::Context ctx_;
  std::vector<Region> regions_;
  bool recording_ = false;  // not while the step is set up
  size_t next_ = 0;
  double serial_start_ = 0;
};

}  // namespace bench

#endif  // CONTRAFLOW_BENCH_MAKESPAN_H_
