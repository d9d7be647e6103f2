// Reads the ops' options from a dict of keywords. What is absent keeps the default of its struct.

#ifndef CONTRAFLOW_APPS_PYTHON_NATIVE_OPTIONS_H_
#define CONTRAFLOW_APPS_PYTHON_NATIVE_OPTIONS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "arguments.h"
#include "contraflow/ops/ops.h"

namespace binding {

inline void Read(Reader& reader, nb::handle given, cf::Precision& value) {
  using enum cf::Precision;
  value = reader.Choose<cf::Precision>(given, {{"f32", kF32}, {"bf16", kBF16}, {"int8", kInt8}});
}

inline void Read(Reader& reader, nb::handle given, cf::Random& value) {
  value = cf::Random(reader.Cast<uint64_t>(given, "a seed from 0 on"));
}

inline void Read(Reader& reader, nb::handle given, cf::RopeBlend& value) {
  using enum cf::RopeBlend;
  value = reader.Choose<cf::RopeBlend>(
      given, {{"llama3", kLlama3}, {"yarn", kYarn}, {"yarn_unrounded", kYarnUnrounded}});
}

// One keyword, which is shown each field in turn.
class Keyword {
 public:
  Keyword(Reader& reader, std::string_view name, nb::handle value)
      : reader_(reader), name_(name), value_(value) {}

  template <class T>
  void operator()(std::string_view name, T& field) {
    if (name != name_) return;
    known_ = true;
    if (!value_.is_none()) Read(reader_, value_, field);
  }

  bool known() const { return known_; }

 private:
  Reader& reader_;
  std::string_view name_;
  nb::handle value_;
  bool known_ = false;
};

inline void Fields(Keyword& field, cf::DropoutMask& mask) {
  field("dropout", mask.rate);
  field("seed", mask.random);
}

inline void Fields(Keyword& field, cf::LowRank& adapter) {
  field("a", adapter.a);
  field("b", adapter.b);
  field("scale", adapter.scale);
  Fields(field, adapter.dropout);
}

inline void Fields(Keyword& field, cf::RMSNormOptions& options) {
  field("epsilon", options.epsilon);
  field("unit_offset", options.unit_offset);
}

inline void Fields(Keyword& field, cf::SoftmaxOptions& options) {
  field("scale", options.scale);
  field("mask", options.mask);
  field("lengths", options.lengths);
}

inline void Fields(Keyword& field, cf::RopeOptions& options) {
  field("head_size", options.head_size);
  field("rotated_size", options.rotated_size);
  field("interleaved", options.interleaved);
  field("base", options.frequencies.base);
  field("factor", options.frequencies.factor);
  field("original_length", options.frequencies.original_length);
  field("low_turns", options.frequencies.low_turns);
  field("high_turns", options.frequencies.high_turns);
  field("blend", options.frequencies.blend);
  field("gain", options.frequencies.gain);
  field("turned_share", options.frequencies.turned_share);
}

inline void Fields(Keyword& field, cf::CrossEntropyOptions& options) {
  field("weights", options.weights);
  field("soft_targets", options.soft_targets);
  field("softcap", options.softcap);
}

inline void Fields(Keyword& field, cf::AttentionOptions& options) {
  field("heads", options.heads);
  field("causal", options.causal);
  field("scale", options.scale);
  field("window", options.window);
  field("softcap", options.softcap);
  field("segments", options.segments);
  field("key_segments", options.key_segments);
  field("mask", options.mask);
  Fields(field, options.dropout);
}

inline void Fields(Keyword& field, cf::GatedDeltaOptions& options) {
  field("key_heads", options.key_heads);
  field("scale", options.scale);
  field("normalize", options.normalize);
  field("epsilon", options.epsilon);
  field("segments", options.segments);
}

inline void Fields(Keyword& field, cf::AdamWStep& step) {
  field("step", step.step);
  field("learning_rate", step.learning_rate);
  field("beta1", step.beta1);
  field("beta2", step.beta2);
  field("epsilon", step.epsilon);
  field("weight_decay", step.weight_decay);
  field("gradient_scale", step.gradient_scale);
}

inline void Fields(Keyword& field, cf::SgdStep& step) {
  field("learning_rate", step.learning_rate);
  field("momentum", step.momentum);
  field("weight_decay", step.weight_decay);
  field("gradient_scale", step.gradient_scale);
}

template <class Options>
requires requires(Keyword& field, Options& options) { Fields(field, options); }
void Read(Reader& reader, nb::handle given, Options& options) {
  for (const auto [key, value] : nb::cast<nb::dict>(given)) {
    const auto name = nb::cast<std::string>(key);
    Keyword keyword(reader, name, value);
    Fields(keyword, options);
    if (!keyword.known()) reader.Refuse("there is no option '", name, "'");
  }
}

}  // namespace binding

#endif  // CONTRAFLOW_APPS_PYTHON_NATIVE_OPTIONS_H_
