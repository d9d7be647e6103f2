// Products on CBLAS, in f32. On a Mac that is Accelerate, which reaches the matrix unit of Apple's
// chips. Link contraflow::cblas, and give it to a context:
//
//   cf::Context ctx({.matrix_library = cf::Cblas()});

#ifndef CONTRAFLOW_CBLAS_H_
#define CONTRAFLOW_CBLAS_H_

#include <algorithm>
#include <climits>
#include <memory>

#ifdef __APPLE__
#ifndef ACCELERATE_NEW_LAPACK
#define ACCELERATE_NEW_LAPACK  // the older interface is deprecated
#endif
#include <Accelerate/Accelerate.h>
#else
#include <cblas.h>
#endif

#include "contraflow/core/error.h"
#include "contraflow/core/matrix_library.h"

namespace contraflow {

namespace detail {

class CblasWorker final : public GemmWorker {
 public:
  CblasWorker() {
#ifdef OPENBLAS_VERSION
    // It would otherwise start threads from each of ours. This setting is the whole process's.
    openblas_set_num_threads(1);
#endif
  }

  void Multiply(const Gemm& gemm) override {
    const AnyConstView &a = gemm.a.stored, &b = gemm.b.stored, out = gemm.out;
    if (std::max({a.stride(), b.stride(), out.stride(), out.rows()}) > INT_MAX) {
      failure = "an extent exceeds the limit of 2^31 - 1";
      return;
    }
    const auto order = [](const GemmOperand& operand) {
      return operand.transposed ? CblasTrans : CblasNoTrans;
    };
    const auto floats = [](const AnyConstView& view) {
      return reinterpret_cast<const float*>(view.data());
    };
    const auto stride = [](const AnyConstView& view) {
      return static_cast<int>(std::max(view.stride(), view.cols()));
    };
    cblas_sgemm(CblasRowMajor, order(gemm.a), order(gemm.b), static_cast<int>(out.rows()),
                static_cast<int>(out.cols()), static_cast<int>(gemm.depth()), gemm.scale, floats(a),
                stride(a), floats(b), stride(b), gemm.adds ? 1.0f : 0.0f,
                reinterpret_cast<float*>(gemm.out.data()), stride(out));
  }
};

}  // namespace detail

inline MatrixLibrary Cblas() {
#ifdef OPENBLAS_VERSION
  // A serial build may share its buffers between callers, and one for OpenMP ignores the limit.
  detail::Require(
      openblas_get_parallel() == OPENBLAS_THREAD,
      "this OpenBLAS cannot be called from several threads; link its build for pthreads");
#endif
#if defined(__APPLE__) && defined(__aarch64__)
  constexpr bool kHasUnit = true;
#else
  constexpr bool kHasUnit = false;
#endif
  return MatrixLibrary({.name = "cblas",
                        .make_worker = []() -> std::unique_ptr<detail::GemmWorker> {
                          return std::make_unique<detail::CblasWorker>();
                        },
                        .has_f32_unit = kHasUnit});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_CBLAS_H_
