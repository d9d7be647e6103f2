// Which layers lend their keys and values, and which borrow them.

#ifndef CONTRAFLOW_MODEL_KEY_SHARING_H_
#define CONTRAFLOW_MODEL_KEY_SHARING_H_

#include <array>
#include <cstddef>
#include <vector>

#include "contraflow/layers/self_attention.h"
#include "contraflow/model/architecture.h"

namespace contraflow::detail {

// For global and for local attention.
using SharedKeys = std::array<SharedKeyValues, 2>;

class KeySharing {
 public:
  explicit KeySharing(const Config& c) : roles_(c.layers) {
    for (size_t i = c.layers - c.shared_kv_layers; i < c.layers; ++i) {
      const size_t slot = c.mixers[i] == Mixer::kLocalAttention ? 1 : 0;
      roles_[i] = {.takes_part = true, .slot = slot};
      roles_[LenderOfKeys(c, c.mixers[i])] = {.takes_part = true, .lends = true, .slot = slot};
    }
  }

  // Then what the layer has saved must last until the pass ends.
  bool Lends(size_t layer) const { return roles_[layer].lends; }

  // Null if the layer neither lends nor borrows.
  SharedKeyValues* Of(size_t layer, SharedKeys& all) const {
    return roles_[layer].takes_part ? &all[roles_[layer].slot] : nullptr;
  }

  static SharedKeys WithGradients(const Frame& frame, SharedKeys all) {
    for (SharedKeyValues& shared : all) {
      shared.dk = Overwrite(frame.BorrowF32(shared.k.cols()));
      shared.dv = Overwrite(frame.BorrowF32(shared.v.cols()));
    }
    return all;
  }

 private:
  struct Role {
    bool takes_part = false, lends = false;
    size_t slot = 0;
  };

  std::vector<Role> roles_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_KEY_SHARING_H_
