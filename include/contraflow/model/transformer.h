// What stands behind every Model: it checks arguments, owns the memory, and runs the Network.

#ifndef CONTRAFLOW_MODEL_TRANSFORMER_H_
#define CONTRAFLOW_MODEL_TRANSFORMER_H_

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "contraflow/model/batch.h"
#include "contraflow/model/cache.h"
#include "contraflow/model/checks.h"
#include "contraflow/model/config.h"
#include "contraflow/model/network.h"
#include "contraflow/model/options.h"
#include "contraflow/model/rehearsal.h"
#include "contraflow/ops/head_logits.h"
#include "contraflow/ops/sequence_loss.h"
#include "contraflow/ops/token_losses.h"

namespace contraflow::detail {

// A forward pass that awaits its backward pass.
struct SavedModel {
  // After the final norm. They last until the workspace is cleared.
  MatrixView<const float> hidden() const { return hidden_states.As<float>(); }

  const Network* network = nullptr;
  WorkspaceStamp workspace = {};
  SingleUse once = {};
  Batch batch = {};
  std::optional<Random> dropout = {};
  SavedNetwork layers = SavedNetwork();
  AnyConstView hidden_states = {};
};

class Transformer {
 public:
  Transformer(const Config& config, const ModelOptions& options)
      : config_(CheckedConfig(config, options.lora)),
        options_(options),
        network_(Deferred(parameters_), config, options),
        own_{.layers = SavedNetwork(config.layers)} {
    if (options.lora.rank != 0) FreezeAllButAdapters();
    if (options.weights == InitialWeights::kDeferred) return;
    parameters_.Allocate();
    parameters_.Initialize(options.seed);
  }

  const Config& config() const { return config_; }
  const ModelOptions& options() const { return options_; }
  Parameters& parameters() { return parameters_; }
  const HeadParameters& head() const { return network_.head(); }
  const std::optional<Linear>& pooler() const { return network_.pooler(); }

  Loss Evaluate(Context& ctx, const Batch& batch, const PassOptions& options) {
    return network_.Evaluate(BeginLoss(ctx, batch, options), batch, LossOptionsOf(options),
                             own_.layers);
  }

  Loss LossAndGradient(Context& ctx, const Batch& batch, const PassOptions& options) {
    return network_.LossAndGradient(BeginLoss(ctx, batch, options), batch, LossOptionsOf(options),
                                    options.on_gradient, own_.layers);
  }

  // Fills `s`, whose memory it reuses.
  void Apply(const char* op, Context& ctx, Workspace& workspace, const Batch& batch,
             const AnyConstView* embeddings, const std::optional<Random>& dropout,
             SavedModel& s) const {
    if (embeddings != nullptr)
      CheckHiddenShape(config_, op, {"embeddings", *embeddings}, batch.size());
    CheckBatch(batch);
    s.batch = batch;
    s.dropout = dropout;
    const Pass pass = PassOver(ctx, workspace, s.batch, dropout, options_.precision);
    const AnyView hidden =
        Frame(pass, batch.size()).Keep(config_.hidden, {.type = ElementType::kF32, .dense = true});
    const size_t lowest = embeddings != nullptr ? 0 : network_.LowestTrained();
    network_.Forward(pass, s.batch.tokens(), embeddings, lowest, hidden, s.layers);
    s.hidden_states = hidden;
    s.once = SingleUse(pass);
    s.workspace = WorkspaceStamp(workspace);
    s.network = &network_;
  }

  void ApplyVJP(const char* op, Context& ctx, Workspace& workspace, const SavedModel& s,
                AnyConstView dhidden, AnyGradient dembeddings,
                const GradientListener& listener) const {
    s.workspace.Check(op, workspace);
    Require(s.network == &network_ && s.layers.blocks.size() == config_.layers, op,
            ": this pass was saved by another model, or has been moved from");
    CheckHiddenShape(config_, op, {"d_hidden", dhidden}, s.batch.size());
    CheckHiddenShape(config_, op, {"d_embeddings", dembeddings}, s.batch.size());
    Require(!dembeddings.wanted() || s.layers.lowest == 0, op,
            ": the embedding is frozen, so d_embeddings needs a Forward from embeddings");
    Require(network_.Covers(s.layers), op, ": a parameter was unfrozen after the forward pass");
    s.once.Use(op);
    network_.Backward(PassOver(ctx, workspace, s.batch, s.dropout, options_.precision),
                      s.batch.tokens(), s.layers, dhidden, dembeddings, listener);
  }

  // Apply and ApplyVJP, in the model's own workspace.
  AnyConstView Forward(Context& ctx, const Batch& batch, const AnyConstView* embeddings,
                       const PassOptions& options) {
    // There is no loss here, but options that do not fit were meant for another batch.
    CheckLossShapes("Model::Forward", LossOptionsOf(options), RowsOf(batch), config_.vocabulary);
    if (embeddings != nullptr)
      CheckHiddenShape(config_, "Model::Forward", {"embeddings", *embeddings}, batch.size());
    EndOpenPass();
    Apply("Model::Forward", ctx, workspace_, batch, embeddings, options.dropout, own_);
    listener_ = options.on_gradient;
    return own_.hidden_states;
  }

  // Forward, where no Backward follows.
  AnyConstView Infer(Context& ctx, const Batch& batch) {
    CheckBatch(batch);
    EndOpenPass();
    const Pass pass = PassOver(ctx, workspace_, batch, std::nullopt, options_.precision);
    const AnyView hidden = Frame(pass, batch.size()).KeepF32(config_.hidden);
    network_.Forward(pass, batch.tokens(), nullptr, network_.top(), hidden, own_.layers);
    return hidden;
  }

  void Backward(Context& ctx, AnyConstView dhidden, AnyGradient dembeddings) {
    Require(own_.network != nullptr,
            "Model::Backward: it needs a Forward of its own, with no other pass in between");
    ApplyVJP("Model::Backward", ctx, workspace_, own_, dhidden, dembeddings, listener_);
  }

  void Logits(Context& ctx, AnyConstView hidden, AnyView logits) const {
    CheckAllocated();
    const ProfileStage stage(ctx, "head");
    HeadLogits(ctx, head().UnroundedOperands(), hidden, logits);
  }

  HeadGradients NextHeadGradients() const {
    return head().Gradients([](Parameter* p) { return p != nullptr ? p->NextGradient() : kSkip; });
  }

  void Decode(Context& ctx, Cache& cache, std::span<const std::span<const Token>> tokens,
              AnyView logits);

  MemoryPlan PlanMemory(const Context& ctx, BatchLimits limits) {
    const StepNeeds needs = NeedsOf(ctx, limits);
    MemoryPlan plan = {.weights = WeightBytes(parameters_),
                       .activations = needs.kept + needs.passing + needs.temporaries,
                       .scratch = needs.scratch.shared + needs.scratch.per_worker * ctx.threads()};
    for (const Parameter& parameter : parameters_)
      plan.gradients += parameter.frozen() ? 0 : parameter.size() * sizeof(float);
    return plan;
  }

  void Reserve(Context& ctx, BatchLimits limits) {
    const StepNeeds needs = NeedsOf(ctx, limits);
    EndOpenPass();
    parameters_.ReserveGradients(ctx);
    StateOf(workspace_).kept.Reset(needs.kept);
    StateOf(workspace_).passing.Reset(needs.passing);
    StateOf(ctx).temporaries.Reset(needs.temporaries);
    StateOf(ctx).Reserve(needs.scratch, ctx.threads());
    own_.batch.Reserve(limits.tokens);
  }

 private:
  StepNeeds NeedsOf(const Context& ctx, BatchLimits limits) {
    own_.network = nullptr;
    return Rehearse(network_, config_, options_.precision, ctx.threads(), limits, own_.layers);
  }

  Pass BeginLoss(Context& ctx, const Batch& batch, const PassOptions& options) {
    CheckTokensAndTargets(config_, batch, options);
    CheckBatch(batch);
    EndOpenPass();
    return PassOver(ctx, workspace_, batch, options.dropout, options_.precision);
  }

  void EndOpenPass() {
    own_.network = nullptr;
    workspace_.Clear();
  }

  void CheckBatch(const Batch& batch) const {
    CheckAllocated();
    for (const Segment& segment : batch.segments()) CheckSequenceLength(config_, segment.length);
  }

  void CheckAllocated() const {
    Require(parameters_.allocated(),
            "the model's weights are deferred; call parameters().Allocate() first");
  }

  static Parameters& Deferred(Parameters& parameters) {
    parameters.DeferAllocation();
    return parameters;
  }

  void FreezeAllButAdapters() {
    std::vector<std::string> unused = options_.lora.targets;
    for (Parameter& parameter : parameters_) {
      const size_t end = parameter.name().find(".lora_");
      if (end == std::string::npos) {
        parameter.Freeze();
      } else {
        std::erase_if(unused, [&](const std::string& pattern) {
          return NameMatches(pattern, parameter.name().substr(0, end));
        });
      }
    }
    if (!unused.empty()) Fail("LoRA: no linear layer's name matches '", unused[0], "'");
  }

  Config config_;
  ModelOptions options_;
  Parameters parameters_;
  Network network_;
  // For the calls that are given no workspace.
  Workspace workspace_;
  SavedModel own_;
  GradientListener listener_;
};

inline void Transformer::Decode(Context& ctx, Cache& cache,
                                std::span<const std::span<const Token>> tokens, AnyView logits) {
  CheckAllocated();
  Require(!config_.bidirectional, "Model::Decode: an encoder cannot continue a text");
  Require(cache.config_ == config_, "Model::Decode: the cache was made for another config");
  Require(tokens.size() == cache.sequences() && logits.rows() == cache.sequences() &&
              logits.cols() == config_.vocabulary,
          "Model::Decode: the cache has ", cache.sequences(), " sequences and the vocabulary is ",
          config_.vocabulary, ", but there are ", tokens.size(), " lists of tokens and logits is [",
          logits.rows(), ", ", logits.cols(), "]");
  for (size_t s = 0; s < tokens.size(); ++s) {
    const size_t length = cache.length(s) + tokens[s].size();
    Require(length <= cache.capacity(), "Model::Decode: ", length,
            " tokens exceed the cache's capacity of ", cache.capacity());
    CheckSequenceLength(config_, length);
    CheckIndices("Model::Decode", "token", tokens[s], config_.vocabulary);
  }
  EndOpenPass();

  Cache::Step& step = cache.BeginStep(tokens);
  // Outside int8, the type of the cache's activations decides the precision.
  const bool int8 = options_.precision == Precision::kInt8;
  const Pass pass = {.ctx = ctx,
                     .workspace = workspace_,
                     .segments = step.queries,
                     .positions = step.positions,
                     .activations = cache.options_.activations,
                     .precision = int8 ? Precision::kInt8 : Precision::kF32};
  const AnyView stream =
      network_.Decode(pass, step.tokens, {.lengths = cache.lengths_}, cache.layers_);

  // Each run of neighbouring sequences that have new tokens shares one product with the head.
  const AnyView hidden = Frame(pass, tokens.size()).KeepF32(config_.hidden);
  for (size_t s = 0, first = 0; s < tokens.size(); ++s) {
    if (tokens[s].empty()) {
      first = s + 1;
      continue;
    }
    network_.norm().Apply(pass, stream.Rows(step.queries[s].end() - 1, 1), hidden.Rows(s, 1));
    cache.lengths_[s] += step.queries[s].length;
    if (s + 1 == tokens.size() || tokens[s + 1].empty())
      Logits(ctx, hidden.Rows(first, s + 1 - first), logits.Rows(first, s + 1 - first));
  }
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_TRANSFORMER_H_
