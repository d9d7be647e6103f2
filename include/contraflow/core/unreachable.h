// Ends a function whose switch returns in every case. Such a switch has no default, so that the
// compiler reports an enumerator that it lacks.

#ifndef CONTRAFLOW_CORE_UNREACHABLE_H_
#define CONTRAFLOW_CORE_UNREACHABLE_H_

namespace contraflow::detail {

[[noreturn]] inline void Unreachable() {
#if defined(_MSC_VER) && !defined(__clang__)
  __assume(false);
#else
  __builtin_unreachable();
#endif
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_UNREACHABLE_H_
