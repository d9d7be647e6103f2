// Runs a list of products on the workers, as args/product_line.h deals them out.
//
//   for each task, in parallel                               Run
//     for each share of a product in it                      ProductLayout::ForShares
//       for each part of the rows whose f32 sums fit         MultiplyShare
//         for each term and block of its depth               MultiplyDepth
//           pack B [depth, columns], for the L2 cache        MultiplyStep
//           for each run of rows
//             pack A [run, depth], unless it can be read where it lies
//             for each tile's height of rows, in L1          Multiply
//               for each panel of B                          MultiplyRows
//                 for each word of the depth                 RunTile
//                   sums += A's word * B's vectors           Kernel::MulAdd
//                 out = start + scale * sums                 Kernel::StoreTile
//
// From the third line on, DotShare takes over for a product of few rows, and LibraryShare for a
// context with a matrix library.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_
#endif

#include <cstddef>
#include <span>
#include <type_traits>

#include "contraflow/simd/args/product_line.h"
#include "contraflow/simd/args/products.h"
#include "contraflow/simd/products/dots-inl.h"
#include "contraflow/simd/products/kernel_list-inl.h"
#include "contraflow/simd/products/library-inl.h"
#include "contraflow/simd/products/product_block-inl.h"
#include "contraflow/simd/products/share-inl.h"
#include "contraflow/simd/products/shared_packing-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class Rounded, class D>
ShareMethod MethodFor(D d, Context& ctx, const Product& product) {
  if (TakesLibrary(StateOf(ctx), product)) return LibraryMethod(d);
  const size_t cache_bytes = StateOf(ctx).cache_bytes;
  return ChosenKernel(ctx, product.precision).Visit([&]<class Kernel>(Kernel) HWY_ATTR {
    if (TakesDots(product)) return DotMethod<Kernel>(d, product, cache_bytes);
    return TileMethod<Kernel, std::conditional_t<std::is_void_v<Rounded>, Kernel, Rounded>>(
        d, product, cache_bytes);
  });
}

template <class Rounded, class D>
HWY_NOINLINE void RunLine(D d, Context& ctx, std::span<const Product> products) {
  ProductLine line;
  for (const Product& product : products) {
    if (product.out.wanted() && !product.out.view.empty() && product.separate_items != 0)
      line.Add(product, MethodFor<Rounded>(d, ctx, product));
  }
  line.Run(ctx);
}

// `Rounded` is the kernel for terms in int8. Callers without such terms leave it out, and so do
// not compile it. The caller's shared scratch must end in SharedPackingBytes of room.
template <class Rounded = void, class D>
void RunProducts(D d, Context& ctx, std::span<const Product> products) {
  if (SharedPackingBytes(ctx.threads()) == 0) return RunLine<Rounded>(d, ctx, products);
  SharedPacking packing(ctx, products);
  PackForAllWorkers(d, ctx, packing);
  RunLine<Rounded>(d, ctx, packing.products());
}

template <class D>
void Run(D d, Context& ctx, const ProductsArgs& args) {
  RunProducts(d, ctx, args.products);
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_PRODUCTS_INL_H_
