// A twin is an op's forward pass in plain scalar loops, in double or complex, sharing no arithmetic
// with the kernels. It takes the op's arguments without the context, and returns the output.

#ifndef CONTRAFLOW_TESTING_TWINS_H_
#define CONTRAFLOW_TESTING_TWINS_H_

#include "contraflow/testing/twins/attention.h"
#include "contraflow/testing/twins/int8.h"
#include "contraflow/testing/twins/layout.h"
#include "contraflow/testing/twins/loss.h"
#include "contraflow/testing/twins/optimizer.h"
#include "contraflow/testing/twins/pointwise.h"
#include "contraflow/testing/twins/products.h"
#include "contraflow/testing/twins/recurrence.h"
#include "contraflow/testing/twins/rows.h"

#endif  // CONTRAFLOW_TESTING_TWINS_H_
