// Another library's matrix product, which a context may use in place of its own kernel. That is how
// matrix units are reached. contraflow/onednn.h and contraflow/cblas.h make these.

#ifndef CONTRAFLOW_CORE_MATRIX_LIBRARY_H_
#define CONTRAFLOW_CORE_MATRIX_LIBRARY_H_

#include <cstddef>
#include <memory>
#include <string_view>

#include "contraflow/core/any_view.h"
#include "contraflow/core/precision.h"

namespace contraflow {

namespace detail {

struct GemmOperand {
  AnyConstView stored;
  bool transposed = false;
};

// out = scale a b, or out += scale a b. Both operands are f32 or both are bf16, and out is f32.
struct Gemm {
  size_t depth() const { return a.transposed ? a.stored.rows() : a.stored.cols(); }

  GemmOperand a, b;
  AnyView out;
  float scale = 1;
  bool adds = false;
};

// Each worker has one, which computes on that worker's thread alone.
class GemmWorker {
 public:
  virtual ~GemmWorker() = default;

  // Must not throw. It sets `failure` instead, and the op reports that.
  virtual void Multiply(const Gemm& gemm) = 0;

  const char* failure = nullptr;
};

struct LibraryFacts {
  std::string_view name = "own";
  std::unique_ptr<GemmWorker> (*make_worker)() = nullptr;
  bool takes_bf16 = false;
  bool has_f32_unit = false, has_bf16_unit = false;
  // Thinner products, such as an adapter's, do not repay a call.
  size_t least_extent = 24;
};

}  // namespace detail

// The default stands for Contraflow's own kernels.
class MatrixLibrary {
 public:
  MatrixLibrary() = default;
  explicit MatrixLibrary(const detail::LibraryFacts& facts) : facts_(facts) {}

  // "own", "onednn" or "cblas".
  std::string_view name() const { return facts_.name; }

  // Whether, on this CPU, it gives the products of that precision to a matrix unit.
  bool has_matrix_unit(Precision precision) const {
    switch (precision) {
      case Precision::kF32:
        return facts_.has_f32_unit;
      case Precision::kBF16:
        return facts_.has_f32_unit || facts_.has_bf16_unit;
      case Precision::kInt8:
        break;
    }
    return false;
  }

  friend const detail::LibraryFacts& StateOf(const MatrixLibrary& library) {
    return library.facts_;
  }

 private:
  detail::LibraryFacts facts_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_MATRIX_LIBRARY_H_
