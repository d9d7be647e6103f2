// A counter on which idle threads sleep until it changes.

#ifndef CONTRAFLOW_CORE_ALARM_H_
#define CONTRAFLOW_CORE_ALARM_H_

#include <atomic>
#include <cstdint>

#if defined(__GLIBCXX__) && !defined(__linux__)

#include <condition_variable>
#include <mutex>

namespace contraflow::detail {

// Without a futex, libstdc++'s atomic wait can miss a notification and sleep for ever.
class Alarm {
 public:
  explicit Alarm(uint32_t count) : count_(count) {}

  operator uint32_t() const { return count_; }

  void operator++() {
    const std::lock_guard lock(mutex_);
    ++count_;
  }

  void notify_all() { changed_.notify_all(); }

  void wait(uint32_t old) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return count_ != old; });
  }

 private:
  std::atomic<uint32_t> count_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace contraflow::detail

#else

namespace contraflow::detail {

// With no lock, the threads wake together and not one after another.
using Alarm = std::atomic<uint32_t>;

}  // namespace contraflow::detail

#endif

#endif  // CONTRAFLOW_CORE_ALARM_H_
