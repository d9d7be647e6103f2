// Attention from the rows of x to those of a memory, such as an encoder's result. Each sequence of
// x sees all of its own sequence of the memory. Padding in either is never read.

#ifndef CONTRAFLOW_LAYERS_CROSS_ATTENTION_H_
#define CONTRAFLOW_LAYERS_CROSS_ATTENTION_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "contraflow/core/keeping_span.h"
#include "contraflow/layers/linear.h"
#include "contraflow/ops/attention.h"

namespace contraflow {

struct CrossAttentionOptions {
  size_t hidden = 0;       // the width of x and of the result
  size_t memory_size = 0;  // 0: hidden
  size_t heads = 1;
  size_t kv_heads = 0;    // 0: heads
  size_t head_size = 0;   // of queries and keys; 0: hidden / heads
  size_t value_size = 0;  // 0: head_size
  float scale = 0;        // 0: 1 / sqrt(head_size)
  bool qkv_bias = false;
  bool output_bias = false;
  float attention_dropout = 0;
  float output_dropout = 0;
  float deviation = 0.02f;
  float output_deviation = 0.02f;
  LoraOptions lora = {};  // unlike in a Model, the base weights are trained until frozen
};

// What a CrossAttention looks at.
struct AttendedMemory {
  AnyConstView rows = {};
  // One for each sequence of the pass. Empty: all rows are one sequence, and so are those of x.
  detail::KeepingSpan<Segment> segments = {};
};

namespace detail {

struct SavedCrossAttention {
  SavedCall call;
  AnyConstView x;
  AttendedMemory memory = {};
  Projection q_proj = {}, k_proj = {}, v_proj = {}, o_proj = {};
  AnyView mixed = {}, log_sum_exp = {};
};

}  // namespace detail

class CrossAttention {
 public:
  using Saved = detail::SavedCrossAttention;

  // Adds the linear layers `name`.q_proj, .k_proj, .v_proj and .o_proj.
  CrossAttention(Parameters& parameters, const std::string& name,
                 const CrossAttentionOptions& options)
      : options_(Completed(options)),
        q_(parameters, name + ".q_proj",
           InputOptions(options_.hidden, options_.heads * options_.head_size)),
        k_(parameters, name + ".k_proj",
           InputOptions(options_.memory_size, options_.kv_heads * options_.head_size)),
        v_(parameters, name + ".v_proj",
           InputOptions(options_.memory_size, options_.kv_heads * options_.value_size)),
        output_(parameters, name + ".o_proj",
                {.in = options_.heads * options_.value_size,
                 .out = options.hidden,
                 .bias = options.output_bias,
                 .deviation = options.output_deviation,
                 .dropout = options.output_dropout,
                 .lora = options.lora}),
        dropout_(name, options.attention_dropout) {}

  void VisitParameters(const auto& visit) const {
    for (const Linear* linear : {&q_, &k_, &v_, &output_}) linear->VisitParameters(visit);
  }

  // Adds `residual` to the result, if it is given. The memory's rows must stay as they are until
  // the VJP.
  Saved Apply(const Pass& pass, AnyConstView x, const AttendedMemory& memory, AnyView y,
              AnyConstView residual = {}) const {
    detail::Require(
        std::max<size_t>(memory.segments.size(), 1) == std::max<size_t>(pass.segments.size(), 1),
        "CrossAttention: the pass has ", pass.segments.size(), " segments, but the memory has ",
        memory.segments.size());
    detail::CheckAliasing(pass.ctx, "CrossAttention", {{"y", y}}, {{"the memory", memory.rows}});
    const Pass over_memory = {pass.ctx, pass.workspace, memory.segments, {}, {}, pass.activations};
    const Frame queries(pass, x.rows()), keys(over_memory, memory.rows.rows());
    Saved s = {{identity(), pass, x, y}, queries.WithoutPadding(x)};
    s.memory = {keys.WithoutPadding(memory.rows), KeptSegments(pass, memory)};
    s.q_proj = q_.Into(pass, queries.Keep(q_.out()));
    s.k_proj = k_.Into(pass, keys.Keep(k_.out()));
    s.v_proj = v_.Into(pass, keys.Keep(v_.out()));
    s.mixed = queries.Keep(output_.in());
    s.log_sum_exp = queries.KeepF32(options_.heads);
    s.o_proj = output_.Into(pass, y, residual);
    Projections(pass.ctx, s.x, {s.q_proj});
    Projections(pass.ctx, s.memory.rows, {s.k_proj, s.v_proj});
    Attention(pass.ctx, s.q_proj.y, s.k_proj.y, s.v_proj.y, s.mixed, s.log_sum_exp, Heads(pass, s));
    Projections(pass.ctx, s.mixed, {s.o_proj});
    return s;
  }

  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx,
                AnyGradient dmemory) const {
    s.call.Check(identity(), pass, dy, dx);
    const AnyConstView memory = s.memory.rows;
    CONTRAFLOW_CHECK_SHAPE("CrossAttention", dmemory, memory);
    detail::CheckAliasing(pass.ctx, "CrossAttention", {{"dx", dx}, {"dmemory", dmemory}},
                          {{"x", s.x}, {"the memory", memory}});
    const Frame queries(pass, s.x.rows()), keys(pass, memory.rows());
    const AnyView dmixed = queries.Borrow(output_.in()), dq = queries.Borrow(q_.out());
    const AnyView dk = keys.Borrow(k_.out()), dv = keys.Borrow(v_.out());
    ProjectionsVJP(pass.ctx, s.mixed, {output_.From(pass, s.o_proj, queries.WithoutPadding(dy))},
                   Overwrite(dmixed));
    AttentionVJP(pass.ctx, s.q_proj.y, s.k_proj.y, s.v_proj.y, s.mixed, s.log_sum_exp, dmixed,
                 Overwrite(dq), Overwrite(dk), Overwrite(dv), Heads(pass, s));
    ProjectionsVJP(pass.ctx, memory, {k_.From(pass, s.k_proj, dk), v_.From(pass, s.v_proj, dv)},
                   dmemory);
    ProjectionsVJP(pass.ctx, s.x, {q_.From(pass, s.q_proj, dq)}, dx);
  }

 private:
  LayerIdentity identity() const {
    return {
        .name = "CrossAttention", .key = output_.identity().key, .needs_input = q_.needs_input()};
  }

  // A copy in the workspace, so that the VJP cannot be given others.
  static std::span<const Segment> KeptSegments(const Pass& pass, const AttendedMemory& memory) {
    const Segment whole = {0, memory.rows.rows()};
    std::span<const Segment> given = memory.segments;
    if (given.empty()) given = {&whole, 1};
    auto* kept = reinterpret_cast<Segment*>(StateOf(pass.workspace).kept.Push(given.size_bytes()));
    std::uninitialized_copy(given.begin(), given.end(), kept);
    return {kept, given.size()};
  }

  AttentionOptions Heads(const Pass& pass, const Saved& s) const {
    return {.heads = options_.heads,
            .causal = false,
            .scale = options_.scale,
            .dropout = dropout_.mask(pass.dropout),
            .segments = pass.segments,
            .key_segments = s.memory.segments};
  }

  LinearOptions InputOptions(size_t in, size_t out) const {
    return {.in = in,
            .out = out,
            .bias = options_.qkv_bias,
            .deviation = options_.deviation,
            .lora = options_.lora};
  }

  static CrossAttentionOptions Completed(CrossAttentionOptions options) {
    detail::Require(options.heads > 0, "CrossAttention: heads must be positive");
    if (options.memory_size == 0) options.memory_size = options.hidden;
    if (options.kv_heads == 0) options.kv_heads = options.heads;
    if (options.head_size == 0 && options.hidden % options.heads == 0)
      options.head_size = options.hidden / options.heads;
    if (options.value_size == 0) options.value_size = options.head_size;
    detail::Require(options.head_size > 0 && options.heads % options.kv_heads == 0,
                    "CrossAttention: heads must be a multiple of kv_heads, and divide hidden "
                    "unless head_size is set");
    return options;
  }

  CrossAttentionOptions options_;
  Linear q_, k_, v_, output_;
  DropoutSite dropout_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_CROSS_ATTENTION_H_
