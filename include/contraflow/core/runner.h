// What an op runs on: a Context, or one bound to a target by simd/kernels-inl.h.

#ifndef CONTRAFLOW_CORE_RUNNER_H_
#define CONTRAFLOW_CORE_RUNNER_H_

#include <type_traits>

#include "contraflow/core/context.h"

namespace contraflow {

template <class T>
concept Runner = std::is_convertible_v<T&, Context&>;

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_RUNNER_H_
