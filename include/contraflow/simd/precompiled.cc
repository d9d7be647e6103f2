// The kernels, compiled once for a program of many files: contraflow::precompiled.

#include "contraflow/simd/build_kernels.h"
#include "contraflow/simd/dispatch.h"

namespace contraflow::detail {

int64_t BuiltTargets() { return CONTRAFLOW_DETAIL_BUILT_TARGETS; }

template <class Args>
void Dispatch(Context& ctx, const Args& args) {
  HWY_STATIC_DISPATCH(table)::Dispatch(ctx, args);
}

template void Dispatch(Context&, const ActivationArgs&);
template void Dispatch(Context&, const AdamWArgs&);
template void Dispatch(Context&, const AdditiveAttentionArgs&);
template void Dispatch(Context&, const AdditiveAttentionVJPArgs&);
template void Dispatch(Context&, const ArithmeticArgs&);
template void Dispatch(Context&, const AttentionArgs&);
template void Dispatch(Context&, const AttentionVJPArgs&);
template void Dispatch(Context&, const ConvolutionArgs&);
template void Dispatch(Context&, const ConvolutionVJPArgs&);
template void Dispatch(Context&, const CrossEntropyArgs&);
template void Dispatch(Context&, const DequantizeArgs&);
template void Dispatch(Context&, const DropoutArgs&);
template void Dispatch(Context&, const ElementaryArgs&);
template void Dispatch(Context&, const EmbeddingArgs&);
template void Dispatch(Context&, const EmbeddingVJPArgs&);
template void Dispatch(Context&, const GatedDeltaArgs&);
template void Dispatch(Context&, const GatedDeltaVJPArgs&);
template void Dispatch(Context&, const HeadLogitsVJPArgs&);
template void Dispatch(Context&, const HeadLossArgs&);
template void Dispatch(Context&, const InstructionArgs&);
template void Dispatch(Context&, const Int8ProductsArgs&);
template void Dispatch(Context&, const NormArgs&);
template void Dispatch(Context&, const NormVJPArgs&);
template void Dispatch(Context&, const PairLossArgs&);
template void Dispatch(Context&, const PeakArgs&);
template void Dispatch(Context&, const PoolArgs&);
template void Dispatch(Context&, const ProductsArgs&);
template void Dispatch(Context&, const QuantizeArgs&);
template void Dispatch(Context&, const RgLruArgs&);
template void Dispatch(Context&, const RgLruVJPArgs&);
template void Dispatch(Context&, const RopeArgs&);
template void Dispatch(Context&, const RoundWeightsArgs&);
template void Dispatch(Context&, const RowMapArgs&);
template void Dispatch(Context&, const SgdArgs&);
template void Dispatch(Context&, const ShortRows<CrossEntropyArgs>&);
template void Dispatch(Context&, const ShortRows<NormArgs>&);
template void Dispatch(Context&, const ShortRows<NormVJPArgs>&);
template void Dispatch(Context&, const ShortRows<RowMapArgs>&);
template void Dispatch(Context&, const ShortRows<SoftmaxArgs>&);
template void Dispatch(Context&, const ShortRows<SoftmaxVJPArgs>&);
template void Dispatch(Context&, const SmallMatMulArgs&);
template void Dispatch(Context&, const SmallMatMulVJPArgs&);
template void Dispatch(Context&, const SoftmaxArgs&);
template void Dispatch(Context&, const SoftmaxVJPArgs&);
template void Dispatch(Context&, const SpreadArgs&);
template void Dispatch(Context&, const SquaredNormArgs&);
template void Dispatch(Context&, const SumRowsArgs&);
template void Dispatch(Context&, const TransposeArgs&);

}  // namespace contraflow::detail
