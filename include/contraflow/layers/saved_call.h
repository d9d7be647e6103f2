// What a layer's Apply notes about its call, so that its VJP can refuse the mistakes that would
// give a wrong gradient, or leave one marked as written.

#ifndef CONTRAFLOW_LAYERS_SAVED_CALL_H_
#define CONTRAFLOW_LAYERS_SAVED_CALL_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "contraflow/layers/pass.h"
#include "contraflow/ops/check.h"

namespace contraflow {
namespace detail {

// What a pass says. Lists go by their contents, since they may be rebuilt or changed in place.
class PassDigest {
 public:
  PassDigest() = default;
  explicit PassDigest(const Pass& pass)
      : segments_(Hash<Segment>(pass.segments)),
        positions_(Hash<int32_t>(pass.positions)),
        dropout_(pass.dropout ? pass.dropout->Bits(0) : 0),
        activations_(pass.activations),
        precision_(pass.precision) {}

  // The member that differs, or null.
  const char* Difference(const PassDigest& other) const {
    if (segments_ != other.segments_) return "segments";
    if (positions_ != other.positions_) return "positions";
    if (dropout_ != other.dropout_) return "dropout";
    if (precision_ != other.precision_) return "precision";
    return activations_ != other.activations_ ? "activations" : nullptr;
  }

 private:
  template <class T>
  static size_t Hash(std::span<const T> list) {
    if (list.empty()) return 0;
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(list.data()), list.size_bytes()});
  }

  size_t segments_ = 0, positions_ = 0;
  uint64_t dropout_ = 0;
  ElementType activations_ = ElementType::kF32;
  Precision precision_ = Precision::kF32;
};

// A mark in the workspace, for a backward pass that overwrites what was saved. Copies share it.
class SingleUse {
 public:
  SingleUse() = default;
  explicit SingleUse(const Pass& pass) {
    std::byte* mark = StateOf(pass.workspace).kept.Push(1);
    if (StateOf(pass.ctx).planning) return;
    mark_ = mark;
    *mark_ = kUnused;
  }

  // Only while the workspace holds the mark.
  void Use(const char* op) const {
    Require(mark_ == nullptr || std::exchange(*mark_, kUsed) == kUnused, op,
            ": the backward pass needs an Apply or a Forward of its own, but an earlier one has "
            "used this one up");
  }

 private:
  static constexpr std::byte kUnused{0}, kUsed{1};

  std::byte* mark_ = nullptr;
};

// Whether a workspace still holds what was saved in it.
class WorkspaceStamp {
 public:
  WorkspaceStamp() = default;
  explicit WorkspaceStamp(Workspace& workspace) : mark_(StateOf(workspace).contents.Now()) {}

  void Check(const char* op, Workspace& workspace) const {
    Require(StateOf(workspace).contents.IsAt(mark_), op,
            ": the backward pass needs an Apply or a Forward of its own in the same workspace, "
            "which must not be cleared in between");
  }

 private:
  Epoch::Mark mark_;
};

}  // namespace detail

// A layer, as it describes itself in both directions.
struct LayerIdentity {
  const char* name = "";      // for messages
  const void* key = nullptr;  // tells it from other layers, as one of its parameters does
  bool needs_input = true;    // whether its VJP, with what is frozen now, reads x
};

class SavedCall {
 public:
  // One that every check refuses.
  SavedCall() = default;
  SavedCall(const LayerIdentity& layer, const Pass& pass, AnyConstView x, AnyConstView y)
      : layer_(layer), workspace_(pass.workspace), pass_(pass), x_(x), y_(y) {}

  // False if a weight was unfrozen since, and needs an input that was not kept.
  bool Covers(const LayerIdentity& layer) const { return layer_.needs_input || !layer.needs_input; }

  // A VJP calls this before it takes any gradient. dx may lie exactly on dy.
  void Check(const LayerIdentity& layer, const Pass& pass, AnyConstView dy, AnyGradient dx) const {
    const char* op = layer.name;
    workspace_.Check(op, pass.workspace);
    detail::Require(layer.key == layer_.key, op, ": these activations were saved by another layer");
    if (const char* member = pass_.Difference(detail::PassDigest(pass)))
      detail::Fail(op,
                   ": the backward pass needs the Pass of the forward pass, but this one "
                   "differs in its ",
                   member);
    detail::Require(Covers(layer), op, ": a weight was unfrozen after the forward pass");
    const AnyConstView x = x_, y = y_;
    CONTRAFLOW_CHECK_SHAPE(op, dy, y);
    CONTRAFLOW_CHECK_SHAPE(op, dx, x);
    detail::CheckAliasing(pass.ctx, op, {{"dx", dx}}, {}, {{"part of dy", dy}});
    if (layer.needs_input) detail::CheckAliasing(pass.ctx, op, {{"x", x}}, {{"y", y}, {"dx", dx}});
  }

 private:
  LayerIdentity layer_;
  detail::WorkspaceStamp workspace_;
  detail::PassDigest pass_;
  AnyConstView x_, y_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_SAVED_CALL_H_
