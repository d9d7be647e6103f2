// The matrix libraries that the build has found. The benchmarks and the tests use them too.

#ifndef CONTRAFLOW_APPS_TRAINER_MATRIX_LIBRARIES_H_
#define CONTRAFLOW_APPS_TRAINER_MATRIX_LIBRARIES_H_

#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/matrix_library.h"

namespace cli {

// "own" comes first.
std::vector<std::string> MatrixLibraryNames();

contraflow::MatrixLibrary MatrixLibraryNamed(std::string_view name);

// One that gives this precision to a matrix unit of this CPU, or else our own kernels.
contraflow::MatrixLibrary UsualMatrixLibrary(contraflow::Precision precision);

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_MATRIX_LIBRARIES_H_
