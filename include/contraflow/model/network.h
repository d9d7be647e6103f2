// The whole model as a list of calls, forward and backward. It trusts its arguments, and holds
// nothing of a pass.

#ifndef CONTRAFLOW_MODEL_NETWORK_H_
#define CONTRAFLOW_MODEL_NETWORK_H_

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "contraflow/layers/norm.h"
#include "contraflow/model/batch.h"
#include "contraflow/model/block.h"
#include "contraflow/model/config.h"
#include "contraflow/model/ends.h"
#include "contraflow/model/options.h"
#include "contraflow/ops/head_loss.h"

namespace contraflow::detail {

using GradientListener = std::function<void(Parameter&)>;

inline Pass PassOver(Context& ctx, Workspace& workspace, const Batch& batch,
                     const std::optional<Random>& dropout, Precision precision) {
  return {.ctx = ctx,
          .workspace = workspace,
          .segments = batch.segments(),
          .positions = batch.positions(),
          .dropout = dropout,
          .activations = ActivationType(precision),
          .precision = precision};
}

struct SavedNetwork {
  explicit SavedNetwork(size_t layers = 0) : inputs(layers), blocks(layers) {}

  size_t lowest = 0;  // the depth that the backward pass goes down to
  bool looked_up = true;
  std::vector<AnyView> inputs;  // of each block
  std::vector<SavedBlock> blocks;
  Norm::Saved norm = {};
};

class Network {
 public:
  Network(Parameters& parameters, const Config& config, const ModelOptions& options)
      : parameters_(parameters),
        hidden_(config.hidden),
        recompute_(options.recompute),
        embedder_(parameters, config),
        blocks_(MakeBlocks(config, options.lora)),
        norm_(StreamNorm(parameters, config, "norm")),
        head_(parameters, config, options, embedder_.table()) {
    starts_.push_back(parameters.size());
  }

  // Keeps in `s` what a backward pass down to depth `lowest` needs.
  void Forward(const Pass& pass, std::span<const Token> tokens, const AnyConstView* embeddings,
               size_t lowest, AnyView hidden, SavedNetwork& s) const {
    const Frame frame(pass, tokens.size());
    s.lowest = lowest;
    s.looked_up = embeddings == nullptr;
    AnyView x = frame.KeepF32(hidden_);
    embedder_.Apply(pass, tokens, embeddings, x);
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const bool revisited = i + 1 >= lowest;
      s.inputs[i] = x;
      if (revisited) x = frame.KeepF32(hidden_);
      const Forgetting forgetting(pass, !revisited || recompute_);
      s.blocks[i] = BlockForward(pass, blocks_[i], s.inputs[i], x);
    }
    const ProfileStage stage(pass.ctx, "head");
    s.norm = norm_.Apply(pass, x, hidden);
  }

  void Backward(const Pass& pass, std::span<const Token> tokens, const SavedNetwork& s,
                AnyConstView dhidden, AnyGradient dembeddings,
                const GradientListener& listener) const {
    const ProfileStage stage(pass.ctx, "head");
    const Frame frame(pass, dhidden.rows());
    const AnyView d = frame.BorrowF32(hidden_);
    norm_.ApplyVJP(pass, s.norm, dhidden, Overwrite(d));
    Report(top(), listener);
    for (size_t depth = blocks_.size(); depth > 0 && depth >= s.lowest; --depth) {
      const BlockLayers& block = blocks_[depth - 1];
      const Forgetting forgetting(pass, recompute_);
      const SavedBlock saved =
          recompute_ ? BlockForward(pass, block, s.inputs[depth - 1], frame.KeepF32(hidden_))
                     : s.blocks[depth - 1];
      BlockBackward(pass, block, saved, d, /*wants_dx=*/depth > s.lowest);
      Report(depth, listener);
    }
    if (s.lowest == 0) embedder_.ApplyVJP(pass, tokens, s.looked_up, d, dembeddings);
    Report(0, listener);
  }

  Loss Evaluate(const Pass& pass, const Batch& batch, const CrossEntropyOptions& options,
                SavedNetwork& s) const {
    const AnyView hidden = Frame(pass, batch.size()).Keep(hidden_);
    Forward(pass, batch.tokens(), nullptr, top(), hidden, s);
    const ProfileStage stage(pass.ctx, "head");
    return HeadLoss(pass.ctx, head_.Operands(pass.dropout), hidden, batch.targets(), options);
  }

  Loss LossAndGradient(const Pass& pass, const Batch& batch, const CrossEntropyOptions& options,
                       const GradientListener& listener, SavedNetwork& s) const {
    const Frame frame(pass, batch.size());
    const AnyView hidden = frame.Keep(hidden_), dhidden = frame.KeepF32(hidden_);
    Forward(pass, batch.tokens(), nullptr, LowestTrained(), hidden, s);
    const ProfileStage stage(pass.ctx, "head");
    const HeadGradients dhead = head_.Gradients([&](Parameter* p) { return GradientOf(pass, p); });
    const Loss loss = HeadLossVJP(pass.ctx, head_.Operands(pass.dropout), hidden, batch.targets(),
                                  dhead, Overwrite(dhidden), options);
    Backward(pass, batch.tokens(), s, dhidden, kSkip, listener);
    return loss;
  }

  // Returns the residual stream, before the final norm.
  AnyView Decode(const Pass& pass, std::span<const Token> tokens, const DecodingStep& step,
                 std::span<MixerCache> caches) const {
    const AnyView x = Frame(pass, tokens.size()).KeepF32(hidden_);
    embedder_.Apply(pass, tokens, nullptr, x);
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const Forgetting forgetting(pass, true);
      const Decoding decoding = {step, caches[i]};
      BlockForward(pass, blocks_[i], x, x, &decoding);
    }
    return x;
  }

  // Depth 0 is the embedding and depth i + 1 is block i; then come the final norm and the head.
  size_t top() const { return blocks_.size() + 1; }

  // The lowest depth with a trained parameter, or the top.
  size_t LowestTrained() const {
    size_t depth = 0;
    while (depth < top() && FrozenAt(depth)) ++depth;
    return depth;
  }

  // Whether `s` holds all that the parameters which are trained now need.
  bool Covers(const SavedNetwork& s) const {
    for (size_t depth = std::max<size_t>(s.lowest, 1); depth < top() && !recompute_; ++depth) {
      if (!KeptEnough(blocks_[depth - 1], s.blocks[depth - 1])) return false;
    }
    return LowestTrained() >= s.lowest;
  }

  const Norm& norm() const { return norm_; }
  const HeadParameters& head() const { return head_; }

 private:
  // If asked, frees what is kept during its life.
  class Forgetting {
   public:
    Forgetting(const Pass& pass, bool forgets) {
      if (forgets) scope_.emplace(StateOf(pass.workspace).kept);
    }

   private:
    std::optional<ArenaScope> scope_;
  };

  std::vector<BlockLayers> MakeBlocks(const Config& config, const LoraOptions& lora) {
    std::vector<BlockLayers> blocks;
    for (size_t i = 0; i < config.layers; ++i) {
      starts_.push_back(parameters_.size());
      blocks.push_back(MakeBlock(parameters_, config, i, lora));
    }
    starts_.push_back(parameters_.size());
    return blocks;
  }

  bool FrozenAt(size_t depth) const {
    for (size_t i = starts_[depth]; i < starts_[depth + 1]; ++i) {
      if (!parameters_[i].frozen()) return false;
    }
    return true;
  }

  void Report(size_t depth, const GradientListener& listener) const {
    if (!listener) return;
    for (size_t i = starts_[depth + 1]; i-- > starts_[depth];) {
      if (parameters_[i].has_gradient()) listener(parameters_[i]);
    }
  }

  Parameters& parameters_;
  size_t hidden_;
  bool recompute_;
  std::vector<size_t> starts_ = {0};  // of each depth's parameters in the list
  Embedder embedder_;
  std::vector<BlockLayers> blocks_;
  Norm norm_;
  HeadParameters head_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_NETWORK_H_
