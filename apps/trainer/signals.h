// Turns the signals that ask a program to end into a request that a job stop and save.

#ifndef CONTRAFLOW_APPS_TRAINER_SIGNALS_H_
#define CONTRAFLOW_APPS_TRAINER_SIGNALS_H_

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <string_view>

#include "contraflow/io/training_job.h"

namespace cli {

class StopOnSignal {
 public:
  explicit StopOnSignal(contraflow::io::TrainingJob& job) {
    job_ = &job;
    struct sigaction action = {};
    action.sa_handler = Handle;
    action.sa_flags = SA_RESTART | SA_NODEFER;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    struct sigaction before = {};
    sigaction(SIGHUP, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // unless under nohup
    std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `| tee`, which must not cost the save
  }
  ~StopOnSignal() { job_ = nullptr; }
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;

  // As a shell reports a process that the signal ended. It may have reached another rank.
  static int ExitStatus() { return 128 + (first_signal_ != 0 ? first_signal_.load() : SIGTERM); }

 private:
  static void Say(std::string_view text) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), text.size());
  }

  static void Handle(int number) {
    if (number == SIGINT && announced_) {
      Say("\ncontraflow: ended without saving\n");
      _exit(128 + SIGINT);
    }
    int none = 0;
    if (!first_signal_.compare_exchange_strong(none, number)) return;
    const int error = errno;
    if (contraflow::io::TrainingJob* job = job_) job->RequestStop();
    // `timeout` and other wrappers send one signal twice, which is no second Ctrl-C.
    for (timespec pause = {0, 20'000'000}; nanosleep(&pause, &pause) != 0;) {
    }
    announced_ = true;
    Say("\ncontraflow: finishing this step, then saving; Ctrl-C again ends at once\n");
    errno = error;
  }

  static inline std::atomic<contraflow::io::TrainingJob*> job_ = nullptr;
  static inline std::atomic<int> first_signal_ = 0;
  static inline std::atomic<bool> announced_ = false;
};

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_SIGNALS_H_
