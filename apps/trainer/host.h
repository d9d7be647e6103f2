// Whoever has called a command, and gets what it has to say: the terminal, or Python.

#ifndef CONTRAFLOW_APPS_TRAINER_HOST_H_
#define CONTRAFLOW_APPS_TRAINER_HOST_H_

#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "contraflow/train/trainer_options.h"

namespace cli {

class Host {
 public:
  virtual ~Host() = default;

  virtual void Print(const std::string& line) = 0;
  virtual void Warn(const std::string& warning) = 0;
  // The result for one example, where there is no file for it.
  virtual void Show(const nlohmann::json& result, const std::string& text) = 0;

  // Until EndRun, `request_stop` makes the training run finish its step and save. A signal handler
  // may call it.
  virtual void BeginRun(uint64_t steps, const std::function<void()>& request_stop) = 0;
  virtual void EndRun() noexcept = 0;

  virtual void OnStart(uint64_t step) = 0;
  // `figures` are those of its validation.
  virtual void OnStep(const contraflow::StepReport& report,
                      const std::map<std::string, double>& figures) = 0;
  // Of work between steps, such as "validating".
  virtual void OnBatch(const std::string& work, uint64_t done, uint64_t batches) = 0;
};

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_HOST_H_
