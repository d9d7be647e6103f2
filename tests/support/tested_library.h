// The matrix library of this program's contexts. See use_matrix_library.cc.

#ifndef CONTRAFLOW_TESTS_SUPPORT_TESTED_LIBRARY_H_
#define CONTRAFLOW_TESTS_SUPPORT_TESTED_LIBRARY_H_

#include "contraflow/core/matrix_library.h"

namespace contraflow::test {

inline MatrixLibrary& TestedLibrary() {
  static MatrixLibrary library;
  return library;
}

inline bool TestsALibrary() { return TestedLibrary().name() != "own"; }

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_SUPPORT_TESTED_LIBRARY_H_
