// The layers with their widths in their types. Each is its layer, with those widths filled into its
// options, and is called on values: `y = layer(x)`.

#ifndef CONTRAFLOW_AUTODIFF_STATIC_LAYERS_H_
#define CONTRAFLOW_AUTODIFF_STATIC_LAYERS_H_

#include <cstddef>
#include <string>

#include "contraflow/autodiff/layers.h"
#include "contraflow/autodiff/products.h"
#include "contraflow/autodiff/rows.h"
#include "contraflow/layers/layers.h"

namespace contraflow {

namespace detail {

template <class Options>
Options WithWidth(Options options, size_t Options::*member, size_t width) {
  Require(options.*member == 0 || options.*member == width, "the options give a layer the width ",
          options.*member, ", but its type says ", width);
  options.*member = width;
  return options;
}

struct LinearAccess {
  static Parameter& weight(const Linear& layer) { return *layer.weight_; }
  static Parameter* bias(const Linear& layer) { return layer.bias_; }
  static bool IsMatMul(const Linear& layer) {
    return layer.adapter_.rank() == 0 && layer.dropout_.rate() == 0;
  }
};

// A tape refers to its layers, so a copy, as in `for (auto layer : layers)`, would be gone too
// soon.
struct NeverCopied {
  NeverCopied() = default;
  NeverCopied(NeverCopied&&) = default;
  NeverCopied& operator=(NeverCopied&&) = default;
};

// A layer whose result is as wide as its input.
template <class Layer, class Options, size_t kHidden>
class StaticBlock : public Layer, private NeverCopied {
 public:
  StaticBlock(Parameters& parameters, const std::string& name, const Options& options)
      : Layer(parameters, name, WithWidth(options, &Options::hidden, kHidden)) {}

  template <size_t kRows, size_t kCols>
  Value<kRows, kHidden> operator()(const Value<kRows, kCols>& x,
                                   const contraflow::Sequences& sequences = {}) const {
    static_assert(MayEqual(kCols, kHidden), "wrong shape: x is not as wide as this layer");
    return contraflow::Apply<Layer, kRows, kCols, kHidden>(*this, x, sequences);
  }
};

}  // namespace detail

template <size_t kIn, size_t kOut>
class StaticLinear : public Linear, private detail::NeverCopied {
 public:
  StaticLinear(Parameters& parameters, const std::string& name, const LinearOptions& options = {})
      : Linear(parameters, name,
               detail::WithWidth(detail::WithWidth(options, &LinearOptions::in, kIn),
                                 &LinearOptions::out, kOut)) {}

  template <size_t kRows, size_t kCols>
  Value<kRows, kOut> operator()(const Value<kRows, kCols>& input) const {
    static_assert(detail::MayEqual(kCols, kIn),
                  "wrong shape: x is not as wide as the input of this linear layer");
    using Access = detail::LinearAccess;
    const Value<kRows, kIn> x(StateOf(input));
    if (!Access::IsMatMul(*this)) return contraflow::Apply<Linear, kRows, kIn, kOut>(*this, x);
    const StaticParameter<kOut, kIn> w(Access::weight(*this));
    if (Access::bias(*this) == nullptr) return MatMul(w, x);
    return MatMul(w, StaticParameter<1, kOut>(*Access::bias(*this)), x);
  }
};

template <size_t kSize>
class StaticNorm : public Norm, private detail::NeverCopied {
 public:
  StaticNorm(Parameters& parameters, const std::string& name, const NormOptions& options = {})
      : Norm(parameters, name, kSize, options),
        options_(options),
        gain_(parameters.at(name + ".weight")),
        bias_(options.kind == NormKind::kLayer ? parameters.at(name + ".bias") : *gain_) {}

  template <size_t kRows, size_t kCols>
  Value<kRows, kSize> operator()(const Value<kRows, kCols>& input) const {
    static_assert(detail::MayEqual(kCols, kSize), "wrong shape: x is not as wide as this norm");
    const Value<kRows, kSize> x(StateOf(input));
    if (options_.kind == NormKind::kLayer) return LayerNorm(gain_, bias_, x, {options_.epsilon});
    return RMSNorm(gain_, x, {options_.epsilon, options_.kind == NormKind::kRMSUnitOffset});
  }

 private:
  NormOptions options_;
  StaticParameter<1, kSize> gain_, bias_;  // only LayerNorm has a bias
};

template <size_t kHidden>
using StaticMlp = detail::StaticBlock<Mlp, MlpOptions, kHidden>;

template <size_t kHidden>
using StaticSelfAttention = detail::StaticBlock<SelfAttention, SelfAttentionOptions, kHidden>;

template <size_t kHidden>
using StaticRecurrentBlock = detail::StaticBlock<RecurrentBlock, RecurrentBlockOptions, kHidden>;

template <size_t kHidden>
using StaticGatedDeltaNet = detail::StaticBlock<GatedDeltaNet, GatedDeltaNetOptions, kHidden>;

template <size_t kHidden>
using StaticShortConvolution =
    detail::StaticBlock<ShortConvolution, ShortConvolutionOptions, kHidden>;

template <size_t kHidden, size_t kMemory = kHidden>
class StaticCrossAttention : public CrossAttention, private detail::NeverCopied {
  using Options = CrossAttentionOptions;

 public:
  StaticCrossAttention(Parameters& parameters, const std::string& name, const Options& options = {})
      : CrossAttention(parameters, name,
                       detail::WithWidth(detail::WithWidth(options, &Options::hidden, kHidden),
                                         &Options::memory_size, kMemory)) {}

  template <size_t kRows, size_t kCols, Taped Memory>
  Value<kRows, kHidden> operator()(const Value<kRows, kCols>& x, const Memory& memory,
                                   const Sequences& sequences = {}) const {
    static_assert(detail::MayEqual(kCols, kHidden) && detail::MayEqual(Memory::kCols, kMemory),
                  "wrong shape: x or the memory is not as wide as this layer takes it");
    return contraflow::Apply(*this, Value<kRows, kHidden>(StateOf(x)), memory, sequences);
  }
};

template <size_t kInput, size_t kState>
class StaticAdditiveAttention : public AdditiveAttention, private detail::NeverCopied {
  using Options = AdditiveAttentionOptions;

 public:
  StaticAdditiveAttention(Parameters& parameters, const std::string& name, const Options& options)
      : AdditiveAttention(
            parameters, name,
            detail::WithWidth(detail::WithWidth(options, &Options::input_size, kInput),
                              &Options::state_size, kState)) {}

  template <size_t kRows, size_t kCols, Taped State>
  Value<State::kRows, kInput> operator()(const Value<kRows, kCols>& x, const State& state,
                                         const Sequences& sequences = {}) const {
    static_assert(detail::MayEqual(kCols, kInput) && detail::MayEqual(State::kCols, kState),
                  "wrong shape: x or the state is not as wide as this layer takes it");
    return contraflow::Apply(*this, Value<kRows, kInput>(StateOf(x)), state, sequences);
  }
};

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_STATIC_LAYERS_H_
