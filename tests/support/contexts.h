// Contexts for each SIMD target, and an executor that makes the worst of a host's freedom.

#ifndef CONTRAFLOW_TESTS_SUPPORT_CONTEXTS_H_
#define CONTRAFLOW_TESTS_SUPPORT_CONTEXTS_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "contraflow/core/context.h"
#include "contraflow/core/random.h"
#include "tests/support/tested_library.h"

namespace contraflow::test {

// Runs tasks one at a time, in a random order and on random workers. Real threads on a few cores
// seldom stray that far from the order of one thread.
class ShufflingExecutor final : public Executor {
 public:
  explicit ShufflingExecutor(size_t workers) : workers_(workers) {}

  size_t workers() const override { return workers_; }

  void Run(size_t tasks, TaskFunction function) override {
    const Random random(regions_++);
    std::vector<size_t> order(tasks);
    std::iota(order.begin(), order.end(), size_t{0});
    random.Shuffle(std::span(order));
    for (const size_t task : order) function(task, random.Below(tasks + task, workers_));
  }

  size_t regions() const { return regions_; }

 private:
  size_t workers_;
  size_t regions_ = 0;
};

// A matrix library multiplies alike on all of them, so it gets only the best.
inline std::vector<std::string> TestedTargets() {
  return TestsALibrary() ? std::vector{Targets()[0]} : Targets();
}

// Calls `check` with a context for each target. Failures name the target.
inline void ForEachTarget(const std::function<void(Context&)>& check,
                          ContextOptions options = {.threads = 1}) {
  for (const std::string& target : TestedTargets()) {
    SCOPED_TRACE("on " + target);
    options.target = target;
    options.matrix_library = TestedLibrary();
    Context ctx(options);
    check(ctx);
  }
}

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_SUPPORT_CONTEXTS_H_
