// What the kernels that treat each element alone are given.

#ifndef CONTRAFLOW_SIMD_ARGS_POINTWISE_H_
#define CONTRAFLOW_SIMD_ARGS_POINTWISE_H_

#include <cstddef>
#include <cstdint>

#include "contraflow/core/activation.h"
#include "contraflow/core/random.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

// Long rows are cut into pieces, so that widened copies stay in the first-level cache.
inline constexpr size_t kPointwisePiece = 1024;

// Up to three inputs and two outputs of one shape.
struct PointwiseArgs {
  AnyConstView in[3];
  AnyGradient out[2];

  struct Worker {
    explicit Worker(ScratchCursor& cursor) {
      for (float*& piece : in) piece = cursor.Take(kPointwisePiece);
      for (float*& piece : out) piece = cursor.Take(kPointwisePiece);
    }
    float *in[3], *out[2];
  };

  bool dense() const {
    return in[0].dense() && in[1].dense() && in[2].dense() && out[0].view.dense() &&
           out[1].view.dense();
  }

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>()}; }
  Work work() const { return Traffic({in[0], in[1], in[2], out[0].view, out[1].view}); }
};

enum class Arithmetic : uint8_t {
  kCopy,         // a
  kScale,        // factor a
  kAdd,          // a + b
  kAddVJP,       // dy to both
  kMultiply,     // a b
  kMultiplyVJP,  // from a, b and dy
};

struct ArithmeticArgs : PointwiseArgs {
  Arithmetic operation;
  float factor = 1;
};

// With f(x) = outer * activation(inner * x):
enum class ActivationPass : uint8_t {
  kPlain,     // f(x)
  kPlainVJP,  // from x and dy
  kGated,     // f(a) b
  kGatedVJP,  // from a, b and dy
};

struct ActivationArgs : PointwiseArgs {
  Activation activation;
  ActivationPass pass;
  float cap = 1;  // for kTanh: cap * tanh(x / cap)
};

// For a function that has only a value and a slope.
struct SlopeArgs : PointwiseArgs {
  bool backward;  // from x and dy
};

enum class Elementary : uint8_t { kExp, kLog, kSqrt, kReciprocal, kLogSigmoid };

struct ElementaryArgs : SlopeArgs {
  Elementary function;
};

struct DropoutArgs : PointwiseArgs {
  DropoutMask mask;
};

// out = the sum of the rows of x
struct SumRowsArgs {
  AnyConstView x;
  AnyGradient out;

  struct Worker {
    explicit Worker(ScratchCursor& cursor) : sums(cursor.Take(kColumnBlock)) {}
    float* sums;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>()}; }
  Work work() const { return Traffic({x}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_POINTWISE_H_
