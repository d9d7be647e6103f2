// What stands behind every Model: it checks arguments, owns the memory, and runs the Network.

#ifndef CONTRAFLOW_MODEL_TRANSFORMER_H_
#define CONTRAFLOW_MODEL_TRANSFORMER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "contraflow/model/batch.h"
#include "contraflow/model/cache.h"
#include "contraflow/model/config.h"
#include "contraflow/model/network.h"
#include "contraflow/model/options.h"

namespace contraflow::detail {

class Transformer {
 public:
  Transformer(const Config& config, const ModelOptions& options)
      : config_(Checked(config, options.lora)),
        options_(options),
        network_(Deferred(parameters_), config, options) {
    if (options.lora.rank != 0) FreezeAllButAdapters();
    if (options.weights == InitialWeights::kDeferred) return;
    parameters_.Allocate();
    parameters_.Initialize(options.seed);
  }

  const Config& config() const { return config_; }
  const ModelOptions& options() const { return options_; }
  Parameters& parameters() { return parameters_; }

  Loss Evaluate(Context& ctx, const Batch& batch, const PassOptions& options) {
    const LossTargets targets = CheckedTargets(batch, options);
    const Pass pass = Begin(ctx, batch, options);
    const AnyView hidden = Frame(pass, batch.size()).Keep(config_.hidden);
    network_.Forward(pass, batch.tokens(), nullptr, network_.top(), hidden);
    return network_.head().Score(pass, hidden, targets, false, kSkip);
  }

  Loss LossAndGradient(Context& ctx, const Batch& batch, const PassOptions& options) {
    const LossTargets targets = CheckedTargets(batch, options);
    const Pass pass = Begin(ctx, batch, options);
    const Frame frame(pass, batch.size());
    const AnyView hidden = frame.Keep(config_.hidden), dhidden = frame.KeepF32(config_.hidden);
    const size_t lowest = network_.LowestTrained();
    network_.Forward(pass, batch.tokens(), nullptr, lowest, hidden);
    const Loss loss = network_.head().Score(pass, hidden, targets, true, Overwrite(dhidden));
    network_.Backward(pass, dhidden, lowest, kSkip, options.on_gradient);
    return loss;
  }

  AnyConstView Forward(Context& ctx, const Batch& batch, const AnyConstView* embeddings,
                       const PassOptions& options) {
    if (embeddings != nullptr)
      CheckHiddenShape("Model::Forward", {"embeddings", *embeddings}, batch.size());
    CheckLossOptions(batch, options);
    // The pass that awaits its Backward reads the batch that is replaced here.
    open_.reset();
    open_batch_ = batch;
    const Pass pass = Begin(ctx, open_batch_, options);
    const AnyView hidden = Frame(pass, batch.size()).KeepF32(config_.hidden, RowLayout::kDense);
    const size_t lowest = embeddings != nullptr ? 0 : network_.LowestTrained();
    network_.Forward(pass, open_batch_.tokens(), embeddings, lowest, hidden);
    open_ = OpenPass{options, lowest, HashOfFrozen()};
    return hidden;
  }

  void Backward(Context& ctx, AnyConstView dhidden, AnyGradient dembeddings) {
    if (!open_)
      Fail("Model::Backward: it needs a Forward of its own, with no other pass in between");
    CheckHiddenShape("Model::Backward", {"d_hidden", dhidden}, open_batch_.size());
    CheckHiddenShape("Model::Backward", {"d_embeddings", dembeddings}, open_batch_.size());
    Require(!dembeddings.wanted() || open_->lowest == 0,
            "Model::Backward: the embedding is frozen, so d_embeddings needs a Forward from "
            "embeddings");
    Require(HashOfFrozen() == open_->frozen,
            "Model::Backward: a parameter was frozen or unfrozen after Forward");
    const OpenPass open = std::move(*open_);
    open_.reset();
    network_.Backward(MakePass(ctx, open_batch_, open.options), dhidden, open.lowest, dembeddings,
                      open.options.on_gradient);
  }

  void Logits(Context& ctx, AnyConstView hidden, AnyView logits) {
    CheckAllocated(ctx);
    network_.head().Logits({ctx, workspace_}, hidden, logits);
  }

  void Decode(Context& ctx, Cache& cache, std::span<const std::span<const Token>> tokens,
              AnyView logits);

  MemoryPlan PlanMemory(const Context& ctx, BatchLimits limits) {
    const Needs needs = Rehearse(ctx.threads(), limits);
    MemoryPlan plan = {0, 0, needs.kept + needs.passing,
                       needs.scratch.shared + needs.scratch.per_worker * ctx.threads()};
    for (const Parameter& parameter : parameters_) {
      plan.weights += parameter.value().bytes();
      plan.gradients += parameter.frozen() ? 0 : parameter.size() * sizeof(float);
    }
    return plan;
  }

  void Reserve(Context& ctx, BatchLimits limits) {
    const Needs needs = Rehearse(ctx.threads(), limits);
    parameters_.ReserveGradients();
    StateOf(workspace_).kept.Reset(needs.kept);
    StateOf(workspace_).passing.Reset(needs.passing);
    StateOf(ctx).Reserve(needs.scratch, ctx.threads());
    open_batch_.Reserve(limits.tokens);
  }

 private:
  // A Forward that awaits its Backward.
  struct OpenPass {
    PassOptions options;
    size_t lowest;
    uint64_t frozen;
  };

  // What Forward saves depends on which parameters are frozen.
  uint64_t HashOfFrozen() const {
    uint64_t hash = 0;
    for (size_t i = 0; i < parameters_.size(); ++i)
      hash += parameters_[i].frozen() ? Random().Bits(i) : 0;
    return hash;
  }

  struct Needs {
    size_t kept, passing;
    ScratchSize scratch;
  };

  // Walks through the largest step with a context and a workspace that only count.
  Needs Rehearse(size_t threads, BatchLimits limits) {
    struct Idle final : Executor {
      size_t workers() const override { return count; }
      void Run(size_t /*tasks*/, TaskFunction /*function*/) override {}
      size_t count = 1;
    } idle;
    idle.count = threads;
    Context ctx({.executor = &idle});
    StateOf(ctx).planning = true;

    Require(limits.tokens < kMaxBatchTokens, "a batch of ", limits.tokens,
            " tokens exceeds the limit of ", kMaxBatchTokens - 1);
    size_t length = std::min(limits.tokens,
                             limits.sequence_length != 0 ? limits.sequence_length : limits.tokens);
    if (config_.learned_positions) length = std::min(length, config_.max_positions);
    const std::vector<Token> sequence(length);
    Batch batch;
    while (batch.size() < limits.tokens)
      batch.Add(std::span(sequence).first(std::min(length, limits.tokens - batch.size())));

    struct Counting {
      explicit Counting(Arenas& arenas) : used(arenas), real(std::exchange(arenas, Arenas(true))) {}
      ~Counting() { used = std::move(real); }
      Arenas& used;
      Arenas real;
    } const counting(StateOf(workspace_));
    LossAndGradient(ctx, batch, {.dropout = Random()});
    return {counting.used.kept.peak(), counting.used.passing.peak(), StateOf(ctx).scratch};
  }

  Pass MakePass(Context& ctx, const Batch& batch, const PassOptions& options) {
    return {ctx,
            workspace_,
            batch.segments(),
            batch.positions(),
            options.dropout,
            options_.precision == Precision::kBF16 ? ElementType::kBF16 : ElementType::kF32};
  }

  Pass Begin(Context& ctx, const Batch& batch, const PassOptions& options) {
    CheckAllocated(ctx);
    for (const Segment& segment : batch.segments()) CheckLength(segment.length);
    open_.reset();
    workspace_.Clear();
    return MakePass(ctx, batch, options);
  }

  // The head checks these too, but only after gradients have been claimed.
  LossTargets CheckedTargets(const Batch& batch, const PassOptions& options) const {
    const LossTargets targets = {batch.targets(), {options.token_weights, options.soft_targets}};
    CheckIndices("Model", "token", batch.tokens(), config_.vocabulary);
    CheckTargets("Model", targets, RowsOf(batch), config_.vocabulary);
    return targets;
  }

  // Forward computes no loss, but options that do not fit were meant for another batch.
  void CheckLossOptions(const Batch& batch, const PassOptions& options) const {
    CheckLossShapes("Model::Forward", {options.token_weights, options.soft_targets}, RowsOf(batch),
                    config_.vocabulary);
  }

  static Argument RowsOf(const Batch& batch) {
    return {"the batch", AnyConstView(nullptr, ElementType::kF32, batch.size(), 1, 1)};
  }

  void CheckHiddenShape(const char* op, const Argument& matrix, size_t rows) const {
    if (matrix.absent || (matrix.view.rows() == rows && matrix.view.cols() == config_.hidden))
      return;
    Fail(op, ": ", matrix.Describe(), " but must be [", rows, ", ", config_.hidden, "]");
  }

  void CheckLength(size_t length) const {
    Require(!config_.learned_positions || length <= config_.max_positions, "a sequence of ", length,
            " tokens exceeds the model's ", config_.max_positions, " learned positions");
  }

  void CheckAllocated(Context& ctx) const {
    Require(parameters_.allocated() || StateOf(ctx).planning,
            "the model's weights are deferred; call parameters().Allocate() first");
  }

  static Config Checked(const Config& config, const LoraOptions& lora) {
    if (const char* fault = ConfigFault(config)) Fail("the model's config is not valid: ", fault);
    Require(lora.rank <= kMaxDimension && IsFinite(lora.alpha),
            "LoRA: the rank or alpha is out of range");
    CheckDropout("LoRA", {lora.dropout});
    return config;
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

  static constexpr size_t kMaxBatchTokens = size_t{1} << 24;

  Config config_;
  ModelOptions options_;
  Parameters parameters_;
  Network network_;
  Workspace workspace_;
  Batch open_batch_;
  std::optional<OpenPass> open_;
};

inline void Transformer::Decode(Context& ctx, Cache& cache,
                                std::span<const std::span<const Token>> tokens, AnyView logits) {
  CheckAllocated(ctx);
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
    CheckLength(length);
    CheckIndices("Model::Decode", "token", tokens[s], config_.vocabulary);
  }
  open_.reset();
  workspace_.Clear();

  Cache::Step& step = cache.BeginStep(tokens);
  const Pass pass = {ctx, workspace_, step.queries, step.positions, {}, cache.options_.activations};
  const AnyView stream =
      network_.Decode(pass, step.tokens, {nullptr, cache.lengths_, step.keys}, cache.layers_);

  // Each run of neighbouring sequences that have new tokens shares one product with the head.
  const AnyView hidden = Frame(pass, tokens.size()).KeepF32(config_.hidden);
  for (size_t s = 0, first = 0; s < tokens.size(); ++s) {
    if (tokens[s].empty()) {
      first = s + 1;
      continue;
    }
    network_.norm().Forward(pass, stream.Rows(step.queries[s].end() - 1, 1), hidden.Rows(s, 1));
    cache.lengths_[s] += tokens[s].size();
    if (s + 1 == tokens.size() || tokens[s + 1].empty())
      network_.head().Logits(pass, hidden.Rows(first, s + 1 - first),
                             logits.Rows(first, s + 1 - first));
  }
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_TRANSFORMER_H_
