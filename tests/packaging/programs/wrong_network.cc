// Compiles as it is. With MISMATCH=1, each network has one wrong shape somewhere inside it, and
// must give just the error above that line.

#include <cstddef>
#include <span>

#include "contraflow/tape.h"

#ifndef MISMATCH
#define MISMATCH 0
#endif

namespace cf = contraflow;

constexpr size_t k8 = 8 + MISMATCH;

template <size_t kCols>
using Rows = cf::Value<cf::kDynamic, kCols>;

struct Deep {
  cf::StaticLinear<4, k8> widen;
  cf::StaticLinear<8, 8> mix;
  cf::StaticNorm<8> norm;
  cf::StaticMlp<8> mlp;

  auto Block(const auto& x) const {
    // error: wrong shape: x is not as wide as the input of this linear layer
    const auto mixed = mix(cf::Relu(x));
    return mixed + mlp(norm(mixed));
  }

  cf::TapeLoss operator()(const Rows<4>& x, std::span<const cf::Token> labels) const {
    return cf::CrossEntropy(Block(Block(cf::Gelu(widen(x)))), labels);
  }
};

Rows<8> Layers(const Deep& deep, const cf::StaticCrossAttention<8>& cross, Rows<8> x,
               const Rows<k8>& wide) {
  // error: wrong shape: x is not as wide as this norm
  x = x + deep.norm(wide);
  // error: wrong shape: x is not as wide as this layer
  x = x + deep.mlp(wide);
  // error: wrong shape: x or the memory is not as wide as this layer takes it
  return cf::Tanh(cross(x, wide));
}

cf::TapeLoss Ops(cf::StaticParameter<3, 8> w, cf::StaticParameter<1, 8> gain, Rows<8> x,
                 const Rows<k8>& wide) {
  // error: wrong shape: the operands of this op must have the same extents
  x = cf::Silu(x + wide);
  // error: wrong shape: MatMul needs as many columns in x as in w
  const Rows<3> small = cf::Softmax(cf::MatMul(w, wide));
  // error: wrong shape: RMSNorm needs one gain for each column of x
  cf::RMSNorm(gain, wide);
  // error: wrong shape: Attention needs the columns of q to be a multiple of those of k
  cf::Attention(x, wide, x, {});
  // error: wrong shape: this value has other extents than the type that it is converted to
  const Rows<11> joined = cf::ConcatenateColumns(wide, small);
  // error: wrong shape: a loss needs a target with the extents of its input
  return cf::SquaredError(cf::SliceColumns<8>(joined, 0), wide);
}

#if MISMATCH
cf::TapeLoss Misuse(cf::StaticParameter<3, 8> w, const cf::TapeLoss& loss) {
  // error: an op on a tape needs a Value among its operands
  cf::Transpose(w);
  // error: a loss needs the count that its mean is taken over
  return loss + loss;
}
#endif
