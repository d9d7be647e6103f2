// What a tape has recorded in one step: a slot for each value, and a list of VJPs that are run in
// reverse.

#ifndef CONTRAFLOW_AUTODIFF_RECORDING_H_
#define CONTRAFLOW_AUTODIFF_RECORDING_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "contraflow/autodiff/tape_memory.h"
#include "contraflow/core/gradient.h"
#include "contraflow/layers/parameters.h"

namespace contraflow::detail {

struct Slot {
  AnyConstView value;
  Parameter* parameter = nullptr;  // if it is one; that then holds the gradient
  bool wanted = false;             // whether anything trained lies behind it
  bool variable = false;           // whether the user may ask for its gradient
  bool written = false;            // whether `gradient` holds anything
  AnyView gradient = {};
};

class Recording {
 public:
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { Clear(); }

  TapeMemory& memory() { return memory_; }

  Slot& AddSlot(const Slot& slot) { return *new (memory_.Take(sizeof(Slot))) Slot(slot); }

  // `vjp()` is called if `result` gets a gradient.
  template <class Function>
  void AddVJP(Slot& result, Function vjp) {
    static_assert(alignof(Function) <= kCacheLine);
    Entry& entry = entries_.emplace_back(Entry{.result = &result});
    entry.function = new (memory_.Take(sizeof(Function))) Function(std::move(vjp));
    entry.run = [](void* function) { (*static_cast<Function*>(function))(); };
    entry.destroy = [](void* function) { static_cast<Function*>(function)->~Function(); };
  }

  // Returns whether it is trained. That decides what is recorded, and so must not change.
  bool Watch(const Parameter& parameter) {
    watches_.push_back({&parameter, parameter.frozen(), ParameterAccess::updates(parameter)});
    return !parameter.frozen();
  }

  void RequireSameParameters() const {
    for (const auto& [parameter, frozen, updates] : watches_) {
      Require(parameter->frozen() == frozen, "Tape::Backward: ", parameter->name(),
              " was frozen or unfrozen after the forward pass");
      Require(ParameterAccess::updates(*parameter) == updates,
              "Tape::Backward: an optimizer, another type or Borrow has changed ",
              parameter->name(), " since the forward pass");
    }
  }

  // Null if this step has used no trained parameter but those of `list`.
  const Parameter* FindTrainedOutside(const Parameters& list) const {
    for (const Watched& used : watches_) {
      if (!used.frozen && list.Find(used.parameter->name()) != used.parameter)
        return used.parameter;
    }
    return nullptr;
  }

  // Where the next share of a slot's gradient goes.
  AnyGradient NextGradient(Slot& slot) {
    if (!slot.wanted) return kSkip;
    if (slot.parameter != nullptr) return slot.parameter->NextGradient();
    if (slot.written) return Accumulate(slot.gradient);
    slot.gradient = memory_.TakeMatrix(slot.value.rows(), slot.value.cols());
    slot.written = true;
    return Overwrite(slot.gradient);
  }

  void RunInReverse() {
    for (size_t i = entries_.size(); i-- > 0;) {
      const Entry& entry = entries_[i];
      if (!entry.result->written) continue;
      entry.run(entry.function);
      memory_.GiveBack(entry.result->gradient);
    }
  }

  // The next of some objects that keep their own memory from step to step.
  template <class T>
  T& NextLasting() {
    static constexpr char kType = 0;
    if (used_ == lasting_.size()) lasting_.emplace_back();
    Lasting& next = lasting_[used_++];
    if (next.type != &kType) next = {std::make_shared<T>(), &kType};
    return *static_cast<T*>(next.object.get());
  }

  void Clear() {
    for (const Entry& entry : entries_) {
      if (entry.destroy != nullptr) entry.destroy(entry.function);
    }
    entries_.clear();
    watches_.clear();
    used_ = 0;
    memory_.Clear();
  }

 private:
  struct Entry {
    Slot* result;
    void* function = nullptr;
    void (*run)(void*) = nullptr;
    void (*destroy)(void*) = nullptr;
  };
  struct Watched {
    const Parameter* parameter;
    bool frozen;
    uint64_t updates;
  };
  struct Lasting {
    std::shared_ptr<void> object;
    const char* type = nullptr;
  };

  TapeMemory memory_;
  std::vector<Entry> entries_;
  std::vector<Watched> watches_;
  std::vector<Lasting> lasting_;
  size_t used_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_AUTODIFF_RECORDING_H_
