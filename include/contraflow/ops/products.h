// How ops hand their matrix products to the kernel. Those of one call share a parallel region.

#ifndef CONTRAFLOW_OPS_PRODUCTS_H_
#define CONTRAFLOW_OPS_PRODUCTS_H_

#include <array>
#include <cstddef>
#include <initializer_list>
#include <utility>

#include "contraflow/simd/args/pointwise.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/launch.h"

namespace contraflow::detail {

void LaunchProducts(Runner auto& ctx, const char* op, std::initializer_list<Product> products) {
  Launch(ctx, op, ProductsArgs{{products.begin(), products.size()}});
}

// For products whose number is known only when running.
template <size_t kCapacity>
class ProductList {
 public:
  Product& Add(const Product& product) { return products_.at(count_++) = product; }

  // Leaves the list empty.
  void Run(Runner auto& ctx, const char* op) {
    if (count_ != 0) Launch(ctx, op, ProductsArgs{{products_.data(), std::exchange(count_, 0)}});
  }

 private:
  std::array<Product, kCapacity> products_;
  size_t count_ = 0;
};

// The type for an operand that an op prepares: what the products that take `x` may round it to.
inline ElementType PreparedType(AnyConstView x) {
  switch (PrecisionOf(x)) {
    case ProductPrecision::kF32:
      return ElementType::kF32;
    case ProductPrecision::kBF16:
      return ElementType::kBF16;
  }
  Unreachable();
}

// y = x w'
inline Product ProjectionProduct(AnyConstView x, const Weights& w, AnyView y) {
  return Product(Overwrite(y), PrecisionOf(x)).Add(Plain(x), Transposed(w));
}

// dw = dy' x
inline Product WeightGradient(AnyConstView dy, AnyConstView x, AnyGradient dw) {
  return Product(dw, PrecisionOf(x)).Add(Transposed(dy), Plain(x));
}

void LaunchBiasVJP(Runner auto& ctx, AnyConstView dy, AnyGradient dbias) {
  if (dbias.wanted()) Launch(ctx, "BiasVJP", SumRowsArgs{dy, dbias});
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_OPS_PRODUCTS_H_
