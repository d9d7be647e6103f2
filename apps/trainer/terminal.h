// The program's host: the standard streams, and the signals that stop a run.

#ifndef CONTRAFLOW_APPS_TRAINER_TERMINAL_H_
#define CONTRAFLOW_APPS_TRAINER_TERMINAL_H_

#include <cstdint>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>

#include "contraflow/io/printable.h"
#include "host.h"
#include "outcome.h"
#include "progress.h"
#include "signals.h"

namespace cli {

class Terminal final : public Host {
 public:
  explicit Terminal(bool may_draw) : may_draw_(may_draw) {}

  void Print(const std::string& line) override {
    if (progress_) progress_->EraseBar();
    std::puts(cf::io::Printable(line).c_str());
    if (progress_) std::fflush(stdout);
  }

  void Warn(const std::string& warning) override {
    std::fflush(stdout);
    std::fprintf(stderr, "warning: %s\n", cf::io::Printable(warning).c_str());
  }

  void Show(const Json& /*result*/, const std::string& text) override { Print(text); }

  void BeginRun(uint64_t steps, const std::function<void()>& request_stop) override {
    stop_.emplace(request_stop);
    progress_.emplace(steps, may_draw_);
  }

  void EndRun() noexcept override {
    progress_.reset();
    stop_.reset();
  }

  void OnStart(uint64_t step) override { progress_->Start(step); }

  void OnStep(const cf::StepReport& report, const cf::io::Figures& figures) override {
    progress_->OnStep(report, Listed(figures, "  val_"));
  }

  void OnBatch(const std::string& work, uint64_t done, uint64_t batches) override {
    progress_->OnBatch(work, done, batches);
  }

 private:
  bool may_draw_;
  std::optional<StopOnSignal> stop_;
  std::optional<Progress> progress_;
};

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_TERMINAL_H_
