// Tells whether some memory still holds what was put there. An address and a count could not,
// because a new owner at the same address would count from zero again.

#ifndef CONTRAFLOW_CORE_EPOCH_H_
#define CONTRAFLOW_CORE_EPOCH_H_

#include <cstdint>
#include <memory>

namespace contraflow::detail {

// Only ever moved, together with the memory that it speaks for.
class Epoch {
 public:
  // It keeps the counter alive, so that no other takes its address.
  struct Mark {
    std::shared_ptr<const uint64_t> counter = nullptr;
    uint64_t count = 0;
  };

  // Call this whenever the contents are lost.
  void Advance() { ++*Counter(); }

  Mark Now() { return {Counter(), *Counter()}; }
  bool IsAt(const Mark& mark) const {
    return counter_ != nullptr && mark.counter == counter_ && mark.count == *counter_;
  }

 private:
  const std::shared_ptr<uint64_t>& Counter() {
    if (counter_ == nullptr) counter_ = std::make_shared<uint64_t>();  // after a move
    return counter_;
  }

  std::shared_ptr<uint64_t> counter_ = std::make_shared<uint64_t>();
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_EPOCH_H_
