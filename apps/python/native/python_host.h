// Passes what a command says on to a Python object, and Python's exceptions back to the command.
// All of it is called without the GIL, on the thread that called the command.

#ifndef CONTRAFLOW_APPS_PYTHON_NATIVE_PYTHON_HOST_H_
#define CONTRAFLOW_APPS_PYTHON_NATIVE_PYTHON_HOST_H_

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "apps/trainer/host.h"
#include "apps/trainer/outcome.h"
#include "contraflow/io/printable.h"
#include "module.h"

namespace binding {

class PythonHost final : public cli::Host {
 public:
  explicit PythonHost(nb::handle listener) : listener_(listener) {}

  void Print(const std::string& line) override { Call("print", cf::io::Printable(line)); }
  void Warn(const std::string& warning) override { Call("warn", cf::io::Printable(warning)); }
  void Show(const nlohmann::json& result, const std::string& /*text*/) override {
    Call("show", cli::JsonText(result));
  }

  void BeginRun(uint64_t steps, const std::function<void()>& request_stop) override {
    request_stop_ = &request_stop;
    Call("begin", steps);
  }
  void EndRun() noexcept override { request_stop_ = nullptr; }

  void OnStart(uint64_t step) override { Call("start", step); }

  void OnStep(const cf::StepReport& report, const std::map<std::string, double>& figures) override {
    std::map<std::string, double> validation = figures;
    if (report.validation) validation["loss"] = report.validation->mean();
    Call("step", report.step, report.loss.mean(), report.learning_rate, report.update.gradient_norm,
         report.tokens, report.seconds, validation);
  }

  void OnBatch(const std::string& work, uint64_t done, uint64_t batches) override {
    Call("batch", work, done, batches);
  }

  // Python's signal handlers run only while Python does.
  void HandleSignals() {
    WithPython([] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
  }

  // What has stopped the run, or null.
  const std::exception_ptr& deferred() const { return deferred_; }

 private:
  template <class... Arguments>
  void Call(const char* method, const Arguments&... arguments) {
    WithPython([&] { listener_.attr(method)(arguments...); });
  }

  // An exception ends a command at once, but a training run first saves. Only a second Ctrl-C
  // prevents that.
  void WithPython(const std::function<void()>& call) {
    const nb::gil_scoped_acquire acquired;
    try {
      call();
    } catch (const nb::python_error& error) {
      if (deferred_ ? error.matches(PyExc_KeyboardInterrupt) : request_stop_ == nullptr) throw;
      if (deferred_) return;
      deferred_ = std::current_exception();
      (*request_stop_)();
      Call("stopping");
    }
  }

  nb::handle listener_;
  const std::function<void()>* request_stop_ = nullptr;
  std::exception_ptr deferred_;
};

}  // namespace binding

#endif  // CONTRAFLOW_APPS_PYTHON_NATIVE_PYTHON_HOST_H_
