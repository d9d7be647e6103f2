// A layer's Forward that awaits its Backward. Each mistake refused here would otherwise give a
// wrong gradient, or leave one marked as written.

#ifndef CONTRAFLOW_LAYERS_OPEN_FORWARD_H_
#define CONTRAFLOW_LAYERS_OPEN_FORWARD_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "contraflow/layers/pass.h"
#include "contraflow/ops/check.h"

namespace contraflow::detail {

// What a pass says. Lists go by their contents, since they may be rebuilt or changed in place.
class PassDigest {
 public:
  PassDigest() = default;
  explicit PassDigest(const Pass& pass)
      : segments_(Hash<Segment>(pass.segments)),
        positions_(Hash<int32_t>(pass.positions)),
        dropout_(pass.dropout ? pass.dropout->Bits(0) : 0),
        activations_(pass.activations) {}

  // The member that differs, or null.
  const char* Difference(const PassDigest& other) const {
    if (segments_ != other.segments_) return "segments";
    if (positions_ != other.positions_) return "positions";
    if (dropout_ != other.dropout_) return "dropout";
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
};

// A Forward resets it first and sets it last, so that a refused one leaves nothing open.
class OpenForward {
 public:
  OpenForward() = default;
  OpenForward(const Pass& pass, AnyConstView x, AnyConstView y, bool needs_input)
      : workspace_(&pass.workspace),
        clears_(StateOf(pass.workspace).clears),
        pass_(pass),
        x_(x),
        y_(y),
        needs_input_(needs_input) {}

  void MoveInput(AnyConstView x) { x_ = x; }

  // `needs_input` is the layer's answer now.
  void Close(const Pass& pass, const char* op, AnyConstView dy, AnyGradient dx, bool needs_input) {
    Require(workspace_ == &pass.workspace && clears_ == StateOf(pass.workspace).clears, op,
            ": it needs a Forward of its own, and the workspace must not be cleared in between");
    if (const char* member = pass_.Difference(PassDigest(pass)))
      Fail(op, ": it needs the Pass of its Forward, but this one differs in its ", member);
    Require(needs_input_ || !needs_input, op, ": a weight was unfrozen after Forward");
    const AnyConstView x = x_, y = y_;
    CONTRAFLOW_CHECK_SHAPE(op, dy, y);
    CONTRAFLOW_CHECK_SHAPE(op, dx, x);
    CheckAliasing(pass.ctx, op, {{"dx", dx}}, {}, {{"part of dy", dy}});
    if (needs_input) CheckAliasing(pass.ctx, op, {{"x", x}}, {{"Forward's y", y}, {"dx", dx}});
    workspace_ = nullptr;
  }

 private:
  const Workspace* workspace_ = nullptr;
  size_t clears_ = 0;
  PassDigest pass_;
  AnyConstView x_, y_;
  bool needs_input_ = false;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_OPEN_FORWARD_H_
