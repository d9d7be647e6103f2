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
#include "contraflow/model/key_sharing.h"
#include "contraflow/model/norm_last_block.h"
#include "contraflow/model/options.h"
#include "contraflow/model/per_layer.h"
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
  Norm::Saved embedding_norm = {}, norm = {};
  PerLayerEmbedder::Saved per_layer = {};
  SharedKeys shared = {};
};

class Network {
 public:
  Network(Parameters& parameters, const Config& config, const ModelOptions& options)
      : parameters_(parameters),
        hidden_(config.hidden),
        recompute_(options.recompute),
        forward_(config.norms_last ? NormLastForward : BlockForward),
        backward_(config.norms_last ? NormLastBackward : BlockBackward),
        sharing_(config),
        embedder_(parameters, config),
        per_layer_(MakePerLayer(config, options.lora)),
        blocks_(MakeBlocks(config, options.lora)),
        norm_(parameters, config),
        head_(parameters, config, options, embedder_.table()) {
    if (config.pooler) {
      pooler_.emplace(parameters, "pooler",
                      LinearOptions{.in = hidden_,
                                    .out = hidden_,
                                    .bias = true,
                                    .deviation = config.initial_deviation,
                                    .lora = OnlyWhereNamed(options.lora)});
    }
    starts_.push_back(parameters.size());
  }

  // Keeps in `s` what a backward pass down to depth `lowest` needs.
  void Forward(const Pass& pass, std::span<const Token> tokens, const AnyConstView* embeddings,
               size_t lowest, AnyView hidden, SavedNetwork& s) const {
    const Frame frame(pass, tokens.size());
    s.lowest = lowest;
    s.looked_up = embeddings == nullptr;
    AnyView x = frame.KeepF32(hidden_);
    s.embedding_norm = embedder_.Apply(pass, tokens, embeddings, x);
    if (per_layer_) s.per_layer = per_layer_->Apply(pass, tokens, x);
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const bool revisited = i + 1 >= lowest;
      s.inputs[i] = x;
      if (revisited) x = frame.KeepF32(hidden_);
      const Forgetting forgetting(pass, (!revisited || recompute_) && !sharing_.Lends(i));
      s.blocks[i] = forward_(pass, blocks_[i], s.inputs[i], x, Links(i, s.shared, s.per_layer));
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
    const bool reaches_per_layer = per_layer_ && s.lowest == 0;
    const AnyView dper_layer = reaches_per_layer ? per_layer_->BorrowGradient(frame) : AnyView();
    SharedKeys shared = KeySharing::WithGradients(frame, s.shared);
    norm_.ApplyVJP(pass, s.norm, dhidden, d);
    Report(top(), listener);
    for (size_t depth = blocks_.size(); depth > 0 && depth >= s.lowest; --depth) {
      const BlockLayers& block = blocks_[depth - 1];
      BlockLinks links = Links(depth - 1, shared, s.per_layer);
      if (reaches_per_layer)
        links.dper_layer = Overwrite(per_layer_->OfLayer(dper_layer, depth - 1));
      const Forgetting forgetting(pass, recompute_);
      const SavedBlock saved =
          recompute_ ? forward_(pass, block, s.inputs[depth - 1], frame.KeepF32(hidden_), links)
                     : s.blocks[depth - 1];
      backward_(pass, block, saved, d, /*wants_dx=*/depth > s.lowest, links);
      Report(depth, listener);
    }
    if (reaches_per_layer)
      per_layer_->ApplyVJP(pass, tokens, s.per_layer, dper_layer, Accumulate(d));
    if (s.lowest == 0)
      embedder_.ApplyVJP(pass, tokens, s.looked_up, s.embedding_norm, d, dembeddings);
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
    const auto per_layer =
        per_layer_ ? per_layer_->Apply(pass, tokens, x) : PerLayerEmbedder::Saved();
    SharedKeys shared;
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const Forgetting forgetting(pass, !sharing_.Lends(i));
      const Decoding decoding = {step, caches[i]};
      BlockLinks links = Links(i, shared, per_layer);
      links.decoding = &decoding;
      forward_(pass, blocks_[i], x, x, links);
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
    return LowestTrained() >= s.lowest && (!per_layer_ || per_layer_->Covers(s.per_layer));
  }

  const FinalNorm& norm() const { return norm_; }
  const std::optional<Linear>& pooler() const { return pooler_; }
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

  BlockLinks Links(size_t layer, SharedKeys& shared,
                   const PerLayerEmbedder::Saved& per_layer) const {
    return {.shared = sharing_.Of(layer, shared),
            .per_layer = per_layer_ ? per_layer_->OfLayer(per_layer.vectors, layer) : AnyView()};
  }

  std::optional<PerLayerEmbedder> MakePerLayer(const Config& config, const LoraOptions& lora) {
    if (config.per_layer_size == 0 || config.layers == 0) return std::nullopt;
    return PerLayerEmbedder(parameters_, config, lora);
  }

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
  decltype(&BlockForward) forward_;
  decltype(&BlockBackward) backward_;
  KeySharing sharing_;
  std::vector<size_t> starts_ = {0};  // of each depth's parameters in the list
  Embedder embedder_;
  std::optional<PerLayerEmbedder> per_layer_;
  std::vector<BlockLayers> blocks_;
  FinalNorm norm_;
  HeadParameters head_;
  std::optional<Linear> pooler_;  // a classifier runs it
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_NETWORK_H_
