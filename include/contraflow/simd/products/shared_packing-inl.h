// With many workers, each share of a product is small, and many of them would pack the same block.
// So the workers first pack such operands once, together, and the tiles then read that one copy.
// Its words are those that a share would have packed, so no bit changes.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_SHARED_PACKING_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_SHARED_PACKING_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_SHARED_PACKING_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_SHARED_PACKING_INL_H_
#endif

#include <cstddef>

#include "contraflow/simd/args/shared_packing.h"
#include "contraflow/simd/products/kernel_list-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class Kernel, class D>
void PackPiece(const Operand& right, const SharedPanels& to, Range depth, Range cols,
               ScratchCursor scratch) {
  Kernel::PackInto(D(), Stored(right, 0, depth, cols), right.transposed,
                   PanelsAt(to, depth.begin, cols.begin), PackingScratch(scratch, Kernel::kBlocks));
}

template <class D>
HWY_NOINLINE void PackForAllWorkers(D d, Context& ctx, SharedPacking& packing) {
  for (Product& product : packing.products()) {
    if (TakesLibrary(StateOf(ctx), product) || !packing.Pays(product)) continue;
    ChosenKernel(ctx, product.precision).Visit([&]<class Kernel>(Kernel) HWY_ATTR {
      const SharedPacking::Method method = {.width = PanelWidth<Kernel>(d),
                                            .per_word = kPerWord<Kernel>,
                                            .pack = &PackPiece<Kernel, D>};
      for (size_t i = 0; i < product.term_count; ++i) {
        Term& term = product.terms[i];
        if (term.a.int8 != nullptr) break;  // the terms that follow may ride in its tile
        packing.AddRight(term.b, method);
        if (term.a.transposed && Kernel::RepacksA(term)) packing.AddLeft(term.a, method);
      }
    });
  }
  packing.Run();
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_SHARED_PACKING_INL_H_
