// The default executor. A region ends when its tasks are done, not when every thread has turned up,
// so sleeping or preempted threads do not hold it back and surplus threads cost little.

#ifndef CONTRAFLOW_CORE_THREAD_POOL_H_
#define CONTRAFLOW_CORE_THREAD_POOL_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

#include "contraflow/core/alarm.h"
#include "contraflow/core/buffer.h"
#include "contraflow/core/error.h"
#include "contraflow/core/executor.h"
#include "hwy/cache_control.h"

namespace contraflow::detail {

class ThreadPool final : public Executor {
 public:
  // The calling thread is worker 0.
  ThreadPool(size_t workers, size_t cores) : awake_limit_(cores) {
#if defined(__cpp_exceptions)
    try {
      Start(workers);
    } catch (const std::exception& error) {
      // Destroying a thread that still runs would end the process.
      Stop();
      Fail("Context: the system started only ", threads_.size() + 1, " of ", workers, " threads (",
           error.what(), "); use fewer, or raise the limit on memory or processes");
    }
#else
    Start(workers);
#endif
  }

  ~ThreadPool() override { Stop(); }

  size_t workers() const override { return threads_.size() + 1; }

  void Run(size_t tasks, TaskFunction function) override {
    function_ = function;
    tasks_ = tasks;
    unfinished_.store(tasks, std::memory_order_relaxed);
    unclaimed_ = static_cast<int64_t>(tasks);
    if (awake_ < std::min(workers(), awake_limit_)) Wake();
    Work(0);
    for (size_t spins = 0; unfinished_.load(std::memory_order_acquire) != 0; ++spins) Relax(spins);
  }

 private:
  // About two milliseconds: longer than the gaps within a step, so that those need no system call.
  static constexpr size_t kSpinsBeforeSleep = 1 << 16;
  static constexpr size_t kSpinsPerYield = 1 << 8;

  static void Relax(size_t spins) {
    if (spins % kSpinsPerYield == kSpinsPerYield - 1) {
      std::this_thread::yield();
    } else {
      hwy::Pause();
    }
  }

  void Start(size_t workers) {
    threads_.reserve(workers - 1);
    for (size_t worker = 1; worker < workers; ++worker) {
      threads_.emplace_back([this, worker] { Serve(worker); });
    }
  }

  void Stop() {
    stopping_ = true;
    Wake();
    for (std::thread& thread : threads_) thread.join();
  }

  void Wake() {
    ++alarm_;
    alarm_.notify_all();
  }

  // A claimed task keeps its region open, so the region's fields cannot change under the claimant.
  void Work(size_t worker) {
    for (int64_t left; (left = unclaimed_.fetch_sub(1, std::memory_order_acquire)) > 0;) {
      function_(tasks_ - static_cast<size_t>(left), worker);
      unfinished_.fetch_sub(1, std::memory_order_release);
    }
  }

  void Serve(size_t worker) {
    for (uint32_t alarm = alarm_; !stopping_; alarm = alarm_) {
      // Threads beyond the number of cores would only take time from those that hold a task.
      if (++awake_ <= awake_limit_) WorkUntilIdle(worker);
      --awake_;
      alarm_.wait(alarm);
    }
  }

  void WorkUntilIdle(size_t worker) {
    for (size_t spins = 0; spins < kSpinsBeforeSleep && !stopping_; ++spins) {
      if (unclaimed_.load(std::memory_order_relaxed) > 0) {
        Work(worker);
        spins = 0;
      }
      Relax(spins);
    }
  }

  alignas(kCacheLine) std::atomic<int64_t> unclaimed_ = 0;
  TaskFunction function_;
  size_t tasks_ = 0;
  alignas(kCacheLine) std::atomic<size_t> unfinished_ = 0;
  alignas(kCacheLine) std::atomic<size_t> awake_ = 1;
  Alarm alarm_{0};
  std::atomic<bool> stopping_ = false;
  size_t awake_limit_;
  std::vector<std::thread> threads_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_THREAD_POOL_H_
