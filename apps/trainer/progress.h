// How training is going: a bar that redraws itself on a terminal, and plain lines in a log.

#ifndef CONTRAFLOW_APPS_TRAINER_PROGRESS_H_
#define CONTRAFLOW_APPS_TRAINER_PROGRESS_H_

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "contraflow/train/trainer.h"
#include "system.h"

namespace cli {

inline std::string Duration(double seconds) {
  const auto whole = static_cast<uint64_t>(std::min(seconds + 0.5, 1e12));
  char text[48];
  if (whole < 3600) {
    std::snprintf(text, sizeof text, "%" PRIu64 "m%02" PRIu64 "s", whole / 60, whole % 60);
  } else {
    std::snprintf(text, sizeof text, "%" PRIu64 "h%02" PRIu64 "m", whole / 3600, whole / 60 % 60);
  }
  return text;
}

class Progress {
 public:
  // mpirun's terminal passes on whole lines only, so ranks may not draw.
  Progress(uint64_t steps, bool may_draw)
      : steps_(steps), terminal_(may_draw && TerminalColumns() != 0) {}
  ~Progress() { EraseBar(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void Start(uint64_t step) {
    first_step_ = step_ = step;
    started_ = shown_ = Clock::now();
  }

  // `figures` are those of its validation, as text.
  void OnStep(const contraflow::StepReport& report, const std::string& figures) {
    step_ = report.step;
    if (step_ == 0) return;  // the loss before training has its own line
    for (Stretch* stretch : {&since_line_, &since_frame_}) stretch->Add(report);
    if (report.update.outcome != contraflow::StepOutcome::kApplied) Warn(report.update.outcome);

    const bool milestone = report.validation || step_ == steps_ || step_ == first_step_ + 1;
    if (!milestone && !Due()) return;
    if (terminal_ && !milestone) {
      DrawBar(Status(since_frame_));
    } else {
      char validation[64] = "";
      if (report.validation) {
        std::snprintf(validation, sizeof validation, "  val_loss %.4f", report.validation->mean());
      }
      PrintLine(Status(since_line_) + validation + figures);
      since_line_ = {};
    }
    since_frame_ = {};
  }

  // Of work between steps, such as "validating".
  void OnBatch(const std::string& work, uint64_t done, uint64_t batches) {
    if (done == 0) shown_ = Clock::now();
    if (!Due()) return;
    const std::string status = work + " " + std::to_string(done) + "/" + std::to_string(batches);
    if (!terminal_) return PrintLine(status);
    DrawBar(status);
  }

  // Also wipes the "^C" that a terminal echoes.
  void EraseBar() const {
    if (terminal_) std::fputs("\r\033[K", stdout);
    std::fflush(stdout);
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr double kSecondsBetweenFrames = 0.25;
  static constexpr double kSecondsBetweenLines = 10;
  static constexpr size_t kMostWarnings = 10;  // later ones are only counted
  static constexpr size_t kWidestBar = 30;
  static constexpr size_t kStatusColumns = 62;

  // What several steps add up to.
  struct Stretch {
    void Add(const contraflow::StepReport& report) {
      loss += report.loss;
      tokens += static_cast<double>(report.tokens);
      seconds += report.seconds;
    }

    contraflow::Loss loss;
    double tokens = 0;
    double seconds = 0;
  };

  static double SecondsSince(Clock::time_point time) {
    return std::chrono::duration<double>(Clock::now() - time).count();
  }

  bool Due() const {
    return SecondsSince(shown_) >= (terminal_ ? kSecondsBetweenFrames : kSecondsBetweenLines);
  }

  void Warn(contraflow::StepOutcome outcome) {
    if (++warnings_ > kMostWarnings) return;
    EraseBar();
    std::fprintf(stderr, "warning: step %" PRIu64 " was not applied: %s\n", step_,
                 outcome == contraflow::StepOutcome::kNotFinite ? "its gradient is not finite"
                                                                : "it has no token to count");
  }

  std::string Status(const Stretch& stretch) const {
    const int digits = static_cast<int>(std::to_string(steps_).size());
    char text[160];
    std::snprintf(text, sizeof text, "step %*" PRIu64 "/%" PRIu64, digits, step_, steps_);
    std::string status = text;
    const double per_step = SecondsSince(started_) / static_cast<double>(step_ - first_step_);
    std::snprintf(text, sizeof text, "  loss %.4f  %.0f tokens/s  %s left", stretch.loss.mean(),
                  stretch.tokens / stretch.seconds,
                  Duration(per_step * static_cast<double>(steps_ - step_)).c_str());
    return status + text;
  }

  // A line that wrapped could not be redrawn, so it is cut to the terminal.
  void DrawBar(const std::string& status) {
    const size_t columns = std::max<size_t>(TerminalColumns(), 2) - 1;
    const size_t width = std::min(kWidestBar, columns - std::min(columns, kStatusColumns));
    std::string bar(width * step_ / std::max<uint64_t>(steps_, 1), '#');
    bar.resize(width, '-');
    const std::string line = width != 0 ? "[" + bar + "] " + status : status;
    std::printf("\r%s\033[K", line.substr(0, columns).c_str());
    std::fflush(stdout);
    shown_ = Clock::now();
  }

  void PrintLine(const std::string& line) {
    EraseBar();
    std::puts(line.c_str());
    std::fflush(stdout);
    shown_ = Clock::now();
  }

  uint64_t steps_;
  bool terminal_;
  uint64_t first_step_ = 0;
  uint64_t step_ = 0;
  size_t warnings_ = 0;
  Stretch since_line_;
  Stretch since_frame_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_PROGRESS_H_
