// How ops hand their matrix products to the kernel. Those of one call share a parallel region.

#ifndef CONTRAFLOW_OPS_PRODUCTS_H_
#define CONTRAFLOW_OPS_PRODUCTS_H_

#include <array>
#include <cstddef>
#include <initializer_list>
#include <utility>

#include "contraflow/core/precision.h"
#include "contraflow/simd/args/int8_products.h"
#include "contraflow/simd/args/pointwise.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/launch.h"

namespace contraflow::detail {

void LaunchProducts(Runner auto& ctx, const char* op, std::initializer_list<Product> products) {
  Launch(ctx, op, ProductsArgs{{products.begin(), products.size()}});
}

// For products whose number is known only when running. A list without room for operands in int8
// compiles no kernel for them.
template <size_t kCapacity, size_t kInt8Operands = 0>
class ProductList {
 public:
  Product& Add(const Product& product) { return products_.at(count_++) = product; }

  // Activations as the products of `precision` take them. In int8 they are rounded once for each
  // call of this, so products should share its result.
  Operand Activations(Precision precision, const Int8Operand& activations) {
    if constexpr (kInt8Operands != 0) {
      if (precision == Precision::kInt8) return InInt8(operands_.at(rounded_++) = activations);
    }
    return Unrounded(activations);
  }

  // Leaves the list empty.
  void Run(Runner auto& ctx, const char* op) {
    const ProductsArgs args = {{products_.data(), std::exchange(count_, 0)}};
    if constexpr (kInt8Operands != 0) {
      if (rounded_ != 0)
        return Launch(ctx, op,
                      Int8ProductsArgs{{operands_.data(), std::exchange(rounded_, 0)}, args});
    }
    if (!args.products.empty()) Launch(ctx, op, args);
  }

 private:
  std::array<Product, kCapacity> products_;
  std::array<Int8Operand, kInt8Operands> operands_;
  size_t count_ = 0, rounded_ = 0;
};

// What the products that take `x` may round to, outside int8, where the caller asks for `asked`.
inline ProductPrecision PrecisionOf(AnyConstView x, Precision asked) {
  return ActivationType(asked) == ElementType::kF32 ? PrecisionOf(x) : ProductPrecision::kBF16;
}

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
