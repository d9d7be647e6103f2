// The commands of apps/trainer, for contraflow/_trainer.py and contraflow/__main__.py.

#include "apps/trainer/commands.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <clocale>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include "apps/trainer/flags.h"
#include "apps/trainer/outcome.h"
#include "module.h"
#include "python_host.h"

#ifdef __APPLE__
#include <xlocale.h>
#endif

namespace binding {
namespace {

// A script may have set a locale, in which flags and metrics would have decimal commas.
struct PlainNumbers {
#ifndef _WIN32
  PlainNumbers() = default;
  PlainNumbers(const PlainNumbers&) = delete;
  ~PlainNumbers() { freelocale(uselocale(before)); }

  locale_t before = uselocale(newlocale(LC_NUMERIC_MASK, "C", duplocale(LC_GLOBAL_LOCALE)));
#endif
};

// The usual threads. Between their regions, any command can notice a Ctrl-C.
class Interruptible final : public cf::Executor {
 public:
  Interruptible(size_t threads, PythonHost& host) : owner_({.threads = threads}), host_(host) {}

  size_t workers() const override { return owner_.threads(); }

  void Run(size_t tasks, cf::TaskFunction function) override {
    if (Clock::now() >= next_look_) {
      host_.HandleSignals();
      next_look_ = Clock::now() + std::chrono::milliseconds(100);
    }
    StateOf(owner_).executor->Run(tasks, function);
  }

 private:
  using Clock = std::chrono::steady_clock;

  cf::Context owner_;
  PythonHost& host_;
  Clock::time_point next_look_;
};

// As bytes, since a path need not be UTF-8.
std::vector<std::string> WordsOf(const std::vector<nb::bytes>& given) {
  std::vector<std::string> words;
  words.reserve(given.size());
  for (const nb::bytes& word : given) words.emplace_back(word.c_str(), word.size());
  return words;
}

cli::Flags FlagsOf(const std::vector<nb::bytes>& words) {
  try {
    return cli::ReadFlags(WordsOf(words));
  } catch (const std::runtime_error& error) {
    throw UsageError(error.what());
  }
}

// Returns the figures as JSON, and what has stopped the run or None.
nb::tuple Run(const std::vector<nb::bytes>& words, nb::handle listener) {
  [[maybe_unused]] const PlainNumbers plain;
  cli::Flags flags = FlagsOf(words);
  PythonHost host(listener);
  std::string figures;
  {
    const nb::gil_scoped_release released;
    Interruptible executor(flags.context.threads, host);
    flags.context.executor = &executor;
    flags.host = &host;
    figures = cli::JsonText(cli::RunCommand(flags).figures);
  }
  try {
    if (host.deferred()) std::rethrow_exception(host.deferred());
  } catch (const nb::python_error& error) {
    return nb::make_tuple(figures, error.value());
  }
  return nb::make_tuple(figures, nb::none());
}

}  // namespace

void AddCommands(nb::module_& module) {
  module.def("run", Run);
  module.def("main", [](const std::vector<nb::bytes>& words) { return cli::Main(WordsOf(words)); });
  module.def("describe_flags", [](const std::string& command) {
    nb::list all;
    for (const auto& [name, value, help, repeats] : cli::DescribeFlags(command))
      all.append(nb::make_tuple(name, value, help, repeats));
    return all;
  });
}

}  // namespace binding
