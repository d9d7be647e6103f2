// Lends a context's threads to work that is no kernel: zeroing, initialising and loading. A page
// lies near the core that first touches it, so one thread should not touch them all.

#ifndef CONTRAFLOW_CORE_WORKERS_H_
#define CONTRAFLOW_CORE_WORKERS_H_

#include <algorithm>
#include <cstddef>
#include <exception>
#include <mutex>

#include "contraflow/core/buffer.h"
#include "contraflow/core/context.h"

namespace contraflow::detail {

// Calls `function(task, worker)` for each task: on the calling thread if there is no context.
// Unlike Context::ParallelFor, it flushes no denormals, and throws what the first task to fail has
// thrown.
template <class Function>
void OnWorkers(Context* ctx, size_t tasks, const Function& function) {
  if (ctx == nullptr || tasks <= 1) {
    for (size_t task = 0; task < tasks; ++task) function(task, size_t{0});
    return;
  }
#if defined(__cpp_exceptions)
  std::mutex mutex;
  std::exception_ptr error;
  size_t failed = tasks;
  const auto guarded = [&](size_t task, size_t worker) {
    try {
      function(task, worker);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (task < failed) error = std::current_exception();
      failed = std::min(failed, task);
    }
  };
  StateOf(*ctx).executor->Run(tasks, TaskFunction(&guarded));
  if (error) std::rethrow_exception(error);
#else
  StateOf(*ctx).executor->Run(tasks, TaskFunction(&function));
#endif
}

inline void FillWithZeros(Context* ctx, const Buffer& buffer) {
  OnWorkers(ctx, DivideUp(buffer.size(), kHugePage), [&](size_t page, size_t /*worker*/) {
    const size_t begin = page * kHugePage;
    std::fill_n(buffer.data() + begin, std::min(kHugePage, buffer.size() - begin), std::byte{0});
  });
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_WORKERS_H_
