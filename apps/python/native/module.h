// The parts of the extension module.

#ifndef CONTRAFLOW_APPS_PYTHON_NATIVE_MODULE_H_
#define CONTRAFLOW_APPS_PYTHON_NATIVE_MODULE_H_

#include <nanobind/nanobind.h>

#include "contraflow/core/error.h"

namespace cf = contraflow;
namespace nb = nanobind;

namespace binding {

// A wrong call, where the command would exit with 2.
class UsageError : public cf::Error {
 public:
  using cf::Error::Error;
};

void AddCommands(nb::module_& module);
void AddProducts(nb::module_& module);
void AddRowOps(nb::module_& module);
void AddLosses(nb::module_& module);
void AddSequenceOps(nb::module_& module);
void AddOptimizers(nb::module_& module);

}  // namespace binding

#endif  // CONTRAFLOW_APPS_PYTHON_NATIVE_MODULE_H_
