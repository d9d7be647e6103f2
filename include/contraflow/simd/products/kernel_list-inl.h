// The product kernels, and a context's choice among them. A kernel is a struct that describes one
// number format, and neither the scheduler nor attention knows anything else about it:
//
//   Packed, Sum              the types that the operands are packed to and summed in
//   kRounding                the precision that a product must allow
//   kTileRows, kTileVectors  the shape of the tile of sums
//   kBlocks                  its row of the table of block sizes
//   kBuilt, Suits            whether this target has it, and whether a context should take it
//   Cut, Words, PanelWords   how a depth falls into blocks, and what a block takes when packed
//   PackA, PackB, RunRows    the packing of a block for a product, or by PackInto for all workers
//   MostColumns, RepacksA    the width of such a block, and whether a narrow one costs more
//   PackLeft, PackRight      and their transposed forms, for attention. ElementwisePacking makes
//                            these four lines from LoadWords, which packs the next of `rows` rows
//                            that lie `stride` apart
//   MulAdd, kInstruction     adds the products of two vectors of words to a vector of sums
//   Stores, StoreTile        the epilogue, such as FloatEpilogue
//
// Int8Kernel is such a struct too, but is not chosen here: it takes the terms that an op has asked
// to be rounded, on every target.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_KERNEL_LIST_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_KERNEL_LIST_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_KERNEL_LIST_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_KERNEL_LIST_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <iterator>

#include "contraflow/core/context.h"
#include "contraflow/core/product_precision.h"
#include "contraflow/simd/products/bf16_kernel-inl.h"
#include "contraflow/simd/products/f32_kernel-inl.h"
#include "contraflow/simd/products/library-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// The first of `Kernels` that fits a context and a precision. The last must fit all.
template <class... Kernels>
class FirstThatFits {
 public:
  // This keeps the choice in the context, so a task must not call it.
  FirstThatFits(Context& ctx, ProductPrecision precision) {
    ProductKernelChoice& choice = StateOf(ctx).product_kernels[static_cast<size_t>(precision)];
    // A bound context may run on another target than its own.
    if (choice.target != HWY_TARGET) choice = Choose(StateOf(ctx), precision);
    index_ = choice.index;
  }

  // Returns `function(Kernel())`.
  template <class Function>
  HWY_INLINE auto Visit(const Function& function) const {
    return VisitAmong<Kernels...>(index_, function);
  }

 private:
  static ProductKernelChoice Choose(const ContextState& state, ProductPrecision precision) {
    const bool fits[] = {
        (Kernels::kBuilt && Allows(precision, Kernels::kRounding) && Kernels::Suits(state))...};
    return {.target = HWY_TARGET,
            .index = static_cast<size_t>(std::find(fits, std::end(fits), true) - fits)};
  }

  template <class First, class... Rest, class Function>
  static HWY_INLINE auto VisitAmong(size_t index, const Function& function) {
    if constexpr (sizeof...(Rest) == 0) {
      return function(First());
    } else {
      if constexpr (First::kBuilt) {
        if (index == 0) return function(First());
      }
      return VisitAmong<Rest...>(index - 1, function);
    }
  }

  size_t index_;
};

// The fastest comes first.
using ChosenKernel = FirstThatFits<Bf16Kernel, F32Kernel>;

// The type to which products of this precision round their operands as they pack them.
inline ElementType PackedType(Context& ctx, ProductPrecision precision) {
  if (!StateOf(ctx).gemm_workers.empty()) return LibraryType(StateOf(ctx), precision);
  return ChosenKernel(ctx, precision).Visit([](auto kernel) HWY_ATTR {
    return kElementType<typename decltype(kernel)::Packed>;
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_KERNEL_LIST_INL_H_
