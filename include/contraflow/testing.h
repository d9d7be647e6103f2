// For tests, ours and users': scalar twins of the ops, and a gradient checker. Needs no test
// framework.

#ifndef CONTRAFLOW_TESTING_H_
#define CONTRAFLOW_TESTING_H_

#include "contraflow/testing/array.h"
#include "contraflow/testing/check_by_differences.h"
#include "contraflow/testing/check_gradients.h"
#include "contraflow/testing/check_parameters.h"
#include "contraflow/testing/twins.h"

#endif  // CONTRAFLOW_TESTING_H_
