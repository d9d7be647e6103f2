// Turns the signals that ask a program to end into a request that a job stop and save.

#ifndef CONTRAFLOW_APPS_TRAINER_SIGNALS_H_
#define CONTRAFLOW_APPS_TRAINER_SIGNALS_H_

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <string_view>
#include <thread>

#include "system.h"

namespace cli {

class StopOnSignal {
 public:
  explicit StopOnSignal(const std::function<void()>& request_stop) {
    request_stop_ = &request_stop;
#ifdef _WIN32
    std::signal(SIGINT, Handle);
    std::signal(SIGBREAK, Handle);
#else
    struct sigaction action = {};
    action.sa_handler = Handle;
    action.sa_flags = SA_RESTART | SA_NODEFER;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    struct sigaction before = {};
    sigaction(SIGHUP, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // unless under nohup
    std::signal(SIGPIPE, SIG_IGN);                                          // Ctrl-C also ends a `| tee`, which must not cost the save
#endif
  }
  ~StopOnSignal() { request_stop_ = nullptr; }
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;

  // As a shell reports a process that the signal ended. It may have reached another rank.
  static int ExitStatus() { return 128 + (first_signal_ != 0 ? first_signal_.load() : SIGTERM); }

 private:
  static void Handle(int number) {
#ifdef _WIN32
    std::signal(number, Handle);  // it was reset for this call
#endif
    if (number == SIGINT && announced_) {
      Say("\ncontraflow: ended without saving\n");
      std::_Exit(128 + SIGINT);
    }
    int none = 0;
    if (!first_signal_.compare_exchange_strong(none, number)) return;
    const int error = errno;
    if (const std::function<void()>* request_stop = request_stop_) (*request_stop)();
    // `timeout` and other wrappers send one signal twice, which is no second Ctrl-C.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    announced_ = true;
    Say("\ncontraflow: finishing this step, then saving; Ctrl-C again ends at once\n");
    errno = error;
  }

  static inline std::atomic<const std::function<void()>*> request_stop_ = nullptr;
  static inline std::atomic<int> first_signal_ = 0;
  static inline std::atomic<bool> announced_ = false;
};

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_SIGNALS_H_
