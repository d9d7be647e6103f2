// The tensors of a job, and the passes of the ops that take rows x columns.

#ifndef CONTRAFLOW_BENCH_OPERANDS_H_
#define CONTRAFLOW_BENCH_OPERANDS_H_

#include <cstddef>
#include <span>

#include "bench/job.h"
#include "contraflow/core/gradient.h"

namespace bench {

using cf::AnyView;
using cf::kSkip;
using cf::Overwrite;

inline constexpr float kSoftcap = 30;

inline std::span<float> Flat(AnyView view) { return {view.As<float>().data(), view.size()}; }

// A matrix and its gradient.
struct Pair {
  AnyView value;
  AnyView gradient;
};

inline Pair Activations(Job& job, size_t rows, size_t cols) {
  return {job.Values(rows, cols), job.Values(rows, cols)};
}
inline Pair Activations(Job& job) { return Activations(job, job.shape<2>()[0], job.shape<2>()[1]); }
inline Pair Weights(Job& job, size_t rows, size_t cols) {
  return {job.Values(rows, cols), job.Floats(rows, cols)};
}

// `forward(ctx, x, y)` and `backward(ctx, x, y, dy, dx)`.
auto Unary(const auto& forward, const auto& backward) {
  return [=](Job& job) -> Passes {
    const Pair x = Activations(job), y = Activations(job);
    return {
        [=, &job] { forward(job.ctx(), x.value, y.value); },
        [=, &job] { backward(job.ctx(), x.value, y.value, y.gradient, Overwrite(x.gradient)); }};
  };
}

// `forward(ctx, a, b, y)` and `backward(ctx, a, b, dy, da, db)`.
auto Binary(const auto& forward, const auto& backward) {
  return [=](Job& job) -> Passes {
    const Pair a = Activations(job), b = Activations(job), y = Activations(job);
    return {[=, &job] { forward(job.ctx(), a.value, b.value, y.value); },
            [=, &job] {
              backward(job.ctx(), a.value, b.value, y.gradient, Overwrite(a.gradient),
                       Overwrite(b.gradient));
            }};
  };
}

}  // namespace bench

#endif  // CONTRAFLOW_BENCH_OPERANDS_H_
