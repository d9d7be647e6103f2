// The one list that initialising, saving, loading, freezing, optimising and all-reducing all walk.
// Layers add their parameters to it, and so may users.

#ifndef CONTRAFLOW_LAYERS_PARAMETERS_H_
#define CONTRAFLOW_LAYERS_PARAMETERS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "contraflow/core/context.h"
#include "contraflow/core/workers.h"
#include "contraflow/layers/parameter.h"

namespace contraflow {

// Whether `pattern` equals a run of whole dot-separated parts of `name`; `*` stands for any text.
// "layers.1", "mlp", "*_proj.bias" and "layers.*.up_proj" all match "layers.1.mlp.up_proj.bias".
inline bool NameMatches(std::string_view pattern, std::string_view name) {
  // ends[i]: the pattern so far can end just before name[i].
  std::vector<unsigned char> ends(name.size() + 1);
  for (size_t i = 0; i < name.size(); ++i) ends[i] = i == 0 || name[i - 1] == '.';
  for (const char c : pattern) {
    if (c == '*') {
      std::fill(std::find(ends.begin(), ends.end(), 1), ends.end(), 1);
      continue;
    }
    for (size_t i = name.size(); i > 0; --i) ends[i] = ends[i - 1] && name[i - 1] == c;
    ends[0] = 0;
  }
  for (size_t i = 1; i <= name.size(); ++i) {
    if (ends[i] && (i == name.size() || name[i] == '.')) return true;
  }
  return false;
}

class Parameters {
 public:
  Parameters() = default;
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  // The value starts at zero, until it is initialised or loaded. The reference stays valid.
  Parameter& Add(ParameterSpec spec) {
    if (Parameter* existing = Find(spec.name)) return Reattached(*existing, spec);
    detail::CheckedProduct(detail::CheckedProduct(spec.rows, spec.cols), sizeof(float));
    Parameter& added = list_.emplace_back(std::move(spec));
    by_name_[added.name()] = &added;
    if (!deferred_) Allocate();
    return added;
  }

  // Lets a new layer take over parameters that were loaded. The next Add of each name that
  // NameMatches `pattern` returns the parameter that is there, with its value and multipliers:
  //   Linear head(model.parameters().Reattach("head"), "head", options);
  Parameters& Reattach(std::string_view pattern) {
    ForEachMatch(pattern, [](Parameter& parameter) { parameter.reattachable_ = true; });
    return *this;
  }

  size_t size() const { return list_.size(); }
  auto begin() { return list_.begin(); }
  auto end() { return list_.end(); }
  auto begin() const { return list_.begin(); }
  auto end() const { return list_.end(); }
  Parameter& operator[](size_t index) { return list_[index]; }
  const Parameter& operator[](size_t index) const { return list_[index]; }

  // Null if there is none.
  Parameter* Find(std::string_view name) { return Lookup(name); }
  const Parameter* Find(std::string_view name) const { return Lookup(name); }

  Parameter& at(std::string_view name) { return Get(name); }
  const Parameter& at(std::string_view name) const { return Get(name); }

  void Initialize(uint64_t seed) {
    for (Parameter& parameter : list_) parameter.Initialize(seed);
  }
  // The forms with a context give the same values, and do the work on its threads.
  void Initialize(Context& ctx, uint64_t seed) {
    for (Parameter& parameter : list_) parameter.Initialize(ctx, seed);
  }

  // Both go by NameMatches, and refuse a pattern that matches nothing.
  void Freeze(std::string_view pattern) {
    ForEachMatch(pattern, [](Parameter& parameter) { parameter.Freeze(); });
  }
  void Unfreeze(std::string_view pattern) {
    ForEachMatch(pattern, [](Parameter& parameter) { parameter.Unfreeze(); });
  }

  void ClearGradients() {
    for (Parameter& parameter : list_) parameter.ClearGradient();
  }

  // Until Allocate, parameters have names, shapes and types but no memory. That lets a loader
  // choose what is frozen and in which type, and lets a run be sized, before anything large exists.
  void DeferAllocation() { deferred_ = true; }
  bool allocated() const { return !deferred_; }

  void Allocate() { AllocateOn(nullptr); }
  void Allocate(Context& ctx) { AllocateOn(&ctx); }

  // Otherwise each gradient is allocated when it is first written.
  void ReserveGradients() { ReserveGradientsOn(nullptr); }
  void ReserveGradients(Context& ctx) { ReserveGradientsOn(&ctx); }

 private:
  void AllocateOn(Context* ctx) {
    const detail::Buffer* fresh = Provide(ctx, &Parameter::value_, [](const Parameter& parameter) {
      return parameter.borrowed() ? 0 : parameter.bytes();
    });
    for (Parameter& parameter : list_) {
      const bool is_fresh = fresh != nullptr && parameter.value_.block.get() == fresh;
      if (is_fresh && !parameter.starts_at_zero() && !parameter.quantized())
        detail::MarkValueUnwritten(parameter.value());
    }
    deferred_ = false;
  }

  void ReserveGradientsOn(Context* ctx) {
    Provide(ctx, &Parameter::gradient_, [](const Parameter& parameter) {
      return parameter.frozen() ? 0 : parameter.size() * sizeof(float);
    });
  }

  static Parameter& Reattached(Parameter& existing, const ParameterSpec& spec) {
    detail::Require(existing.reattachable_, "there is already a parameter named ", spec.name,
                    "; to use one that was loaded, call Parameters::Reattach first");
    detail::Require(existing.rows() == spec.rows && existing.cols() == spec.cols,
                    "cannot reattach ", spec.name, ": it is [", existing.rows(), ", ",
                    existing.cols(), "], not [", spec.rows, ", ", spec.cols, "]");
    // Files do not hold it.
    existing.spec_.initializer = spec.initializer;
    existing.reattachable_ = false;
    return existing;
  }

  Parameter* Lookup(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  Parameter& Get(std::string_view name) const {
    Parameter* parameter = Lookup(name);
    if (parameter == nullptr) detail::Fail("there is no parameter named ", name);
    return *parameter;
  }

  template <class Function>
  void ForEachMatch(std::string_view pattern, const Function& function) {
    bool found = false;
    for (Parameter& parameter : list_) {
      if (!NameMatches(pattern, parameter.name())) continue;
      function(parameter);
      found = true;
    }
    detail::Require(found, "no parameter's name matches '", pattern, "'");
  }

  // Gives one zeroed block to all parameters that lack this storage and need some. Returns that
  // block, or null if none does.
  template <class Bytes>
  const detail::Buffer* Provide(Context* ctx, detail::Storage Parameter::*storage,
                                const Bytes& bytes) {
    const auto missing = [&](const Parameter& parameter) {
      return (parameter.*storage).block ? 0 : detail::RoundUp(bytes(parameter), detail::kCacheLine);
    };
    size_t total = 0;
    for (const Parameter& parameter : list_) total += missing(parameter);
    if (total == 0) return nullptr;
    const auto block = std::make_shared<detail::Buffer>(total);
    detail::FillWithZeros(ctx, *block);
    size_t offset = 0;
    for (Parameter& parameter : list_) {
      const size_t share = missing(parameter);
      if (share != 0) parameter.*storage = detail::Storage(block, offset);
      offset += share;
    }
    return block.get();
  }

  std::deque<Parameter> list_;
  std::unordered_map<std::string_view, Parameter*> by_name_;
  bool deferred_ = false;
};

namespace detail {

inline size_t WeightBytes(const Parameters& parameters) {
  size_t bytes = 0;
  for (const Parameter& parameter : parameters)
    bytes += ParameterAccess::stays_in_file(parameter) ? 0 : parameter.bytes();
  return bytes;
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_PARAMETERS_H_
