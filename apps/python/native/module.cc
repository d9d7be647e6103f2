// `contraflow._native`. Nothing in it is public: the Python files beside it give the names and
// types.

#include "module.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "contraflow/core/error.h"
#include "contraflow/io/printable.h"
#include "session.h"

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using binding::Session;
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    const auto raise = [](const char* type, const std::exception& error) {
      PyErr_SetString(nb::module_::import_("contraflow._errors").attr(type).ptr(),
                      cf::io::Printable(error.what()).c_str());
    };
    try {
      std::rethrow_exception(thrown);
    } catch (const binding::UsageError& error) {
      raise("UsageError", error);
    } catch (const cf::Error& error) {
      raise("Error", error);
    }
  });

  nb::set_leak_warnings(false);  // PyTorch keeps our ops, and so their Session, beyond the exit
  module.attr("version") = CONTRAFLOW_VERSION;
  module.def("targets", [] { return cf::Targets(); });
  nb::class_<Session>(module, "Session")
      .def(nb::init<size_t, std::string, uintptr_t>())
      .def_prop_ro("threads", &Session::threads)
      .def_prop_ro("target", &Session::target);

  binding::AddCommands(module);
  binding::AddProducts(module);
  binding::AddRowOps(module);
  binding::AddLosses(module);
  binding::AddSequenceOps(module);
  binding::AddOptimizers(module);
}
