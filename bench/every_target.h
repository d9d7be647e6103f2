// Times one job on every SIMD target, forward and VJP.

#ifndef CONTRAFLOW_BENCH_EVERY_TARGET_H_
#define CONTRAFLOW_BENCH_EVERY_TARGET_H_

#include <string>

namespace bench {

// Prints a table. A job that names a target or a pass gets only that.
void TimeOnEveryTarget(const std::string& name);

}  // namespace bench

#endif  // CONTRAFLOW_BENCH_EVERY_TARGET_H_
