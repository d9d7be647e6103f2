// A product and its VJP as a user would write them without a library.

#ifndef CONTRAFLOW_BENCH_SMALL_PLAIN_LOOPS_H_
#define CONTRAFLOW_BENCH_SMALL_PLAIN_LOOPS_H_

#include <array>
#include <cstddef>
#include <vector>

// Calls X(rows, in, out) for each shape that is timed.
#define CONTRAFLOW_BENCH_SMALL_SHAPES(X) \
  X(8, 16, 16)                           \
  X(1, 64, 64)                           \
  X(32, 32, 32)                          \
  X(4, 8, 8) X(1, 16, 4) X(16, 20, 10) X(7, 33, 50) X(32, 64, 4) X(64, 64, 64) X(16, 128, 128)

namespace bench {

struct Product {
  const float *w, *x, *dy;
  float *y, *dw, *dx;
};

using Loop = void (*)(const Product&);

// For one layout of the weights: several ways to write y, dx and dw. The fastest of each counts.
using Loops = std::array<std::vector<Loop>, 3>;

// For weights [in, out], and for [out, in].
template <size_t kRows, size_t kIn, size_t kOut>
std::array<Loops, 2> PlainLoops();

}  // namespace bench

#endif  // CONTRAFLOW_BENCH_SMALL_PLAIN_LOOPS_H_
