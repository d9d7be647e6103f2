// A Context that Python's threads may share, and that survives a fork.

#ifndef CONTRAFLOW_APPS_PYTHON_NATIVE_SESSION_H_
#define CONTRAFLOW_APPS_PYTHON_NATIVE_SESSION_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "contraflow/core/context.h"
#include "module.h"

#ifdef _WIN32
#include <process.h>
#else
#include <unistd.h>
#endif

namespace binding {

// Runs tasks on the threads of an OpenMP runtime that someone else has loaded. Two pools that take
// turns would each spin on the cores that the other needs.
class OpenMpExecutor final : public cf::Executor {
 public:
  // GOMP_parallel, which the runtimes of GNU, LLVM and Intel all have.
  using Parallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

  OpenMpExecutor(Parallel parallel, size_t threads) : parallel_(parallel), threads_(threads) {}

  size_t workers() const override { return threads_; }

  void Run(size_t tasks, cf::TaskFunction function) override {
    Region region = {tasks, function};
    parallel_(&Work, &region, static_cast<unsigned>(threads_), 0);
  }

 private:
  struct Region {
    size_t tasks;
    cf::TaskFunction function;
    std::atomic<size_t> next_task = 0, next_worker = 0;
  };

  static void Work(void* data) {
    Region& region = *static_cast<Region*>(data);
    const size_t worker = region.next_worker++;
    for (size_t task = region.next_task++; task < region.tasks; task = region.next_task++)
      region.function(task, worker);
  }

  Parallel parallel_;
  size_t threads_;
};

class Session {
 public:
  // `parallel` is the address of GOMP_parallel, or 0 for threads of our own.
  Session(size_t threads, std::string target, uintptr_t parallel)
      : options_{.threads = threads, .target = std::move(target)} {
    if (parallel != 0) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto function = reinterpret_cast<OpenMpExecutor::Parallel>(parallel);
      options_.executor = &openmp_.emplace(function, threads);
    }
    state_ = std::make_unique<State>(options_);
  }
  ~Session() { AbandonIfForked(); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  size_t threads() const { return state_->ctx.threads(); }
  std::string target() const { return std::string(state_->ctx.target()); }

  // Returns `work(ctx)`, which runs without the GIL.
  template <class Work>
  auto Run(const Work& work) {
    if (AbandonIfForked()) state_ = std::make_unique<State>(options_);
    State& state = *state_;
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(state.mutex);
    return work(state.ctx);
  }

 private:
  struct State {
    explicit State(const cf::ContextOptions& options) : ctx(options) {}

    cf::Context ctx;
    std::mutex mutex;
    int process = getpid();
  };

  // A child has none of the threads, so it can neither join them nor wait for their lock.
  bool AbandonIfForked() {
    if (state_ != nullptr && state_->process != getpid()) std::ignore = state_.release();
    return state_ == nullptr;
  }

  cf::ContextOptions options_;
  std::optional<OpenMpExecutor> openmp_;
  std::unique_ptr<State> state_;
};

}  // namespace binding

#endif  // CONTRAFLOW_APPS_PYTHON_NATIVE_SESSION_H_
