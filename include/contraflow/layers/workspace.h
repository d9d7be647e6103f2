// Memory for activations: two stacks, one for what the backward pass needs and one for what a layer
// uses in passing. Once they have grown to a pass's size, later passes allocate nothing.

#ifndef CONTRAFLOW_LAYERS_WORKSPACE_H_
#define CONTRAFLOW_LAYERS_WORKSPACE_H_

#include <cstddef>

#include "contraflow/core/arena.h"
#include "contraflow/core/epoch.h"

namespace contraflow {
namespace detail {

struct Arenas {
  explicit Arenas(bool planning = false) : kept(planning), passing(planning) {}

  Arena kept, passing;
  Epoch contents;
};

}  // namespace detail

class Workspace {
 public:
  // Forgets what forward passes have saved. Call it between steps.
  void Clear() {
    arenas_.kept.Reset();
    arenas_.passing.Reset();
    arenas_.contents.Advance();
  }

  friend detail::Arenas& StateOf(Workspace& workspace) { return workspace.arenas_; }

 private:
  detail::Arenas arenas_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_WORKSPACE_H_
