// contraflow.h and the tape, for networks of which you write only the forward pass.

#ifndef CONTRAFLOW_TAPE_H_
#define CONTRAFLOW_TAPE_H_

#include "contraflow/autodiff/arithmetic.h"
#include "contraflow/autodiff/layers.h"
#include "contraflow/autodiff/layout.h"
#include "contraflow/autodiff/losses.h"
#include "contraflow/autodiff/pointwise.h"
#include "contraflow/autodiff/products.h"
#include "contraflow/autodiff/rows.h"
#include "contraflow/autodiff/sequences.h"
#include "contraflow/autodiff/static_layers.h"
#include "contraflow/autodiff/tape.h"
#include "contraflow/model/on_tape.h"
#include "contraflow/train/tape_objective.h"

#endif  // CONTRAFLOW_TAPE_H_

// Outside the guard, as a part of that header is.
#include "contraflow/contraflow.h"
