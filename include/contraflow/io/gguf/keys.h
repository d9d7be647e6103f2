// The keys of a GGUF file that begin with the name of its architecture.

#ifndef CONTRAFLOW_IO_GGUF_KEYS_H_
#define CONTRAFLOW_IO_GGUF_KEYS_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/gguf/header.h"
#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/config_settings.h"

namespace contraflow::detail {

inline constexpr const char* kGgufWindowPattern = "attention.sliding_window_pattern";
inline constexpr const char* kGgufInterval = "full_attention_interval";
inline constexpr std::string_view kGgufTokenTypes = "tokenizer.ggml.token_type_count";

class GgufKeys {
 public:
  GgufKeys(const GgufHeader& header, std::string_view architecture)
      : header_(header), architecture_(architecture) {}

  const GgufHeader& header() const { return header_; }
  const std::string& source() const { return header_.source(); }

  JsonView operator[](std::string_view key) const { return header_[Name(key)]; }

  size_t Size(std::string_view key, size_t limit = kMaxDimension) const {
    return (*this)[key].InRange<size_t>(1, limit);
  }
  size_t SizeOr(std::string_view key, size_t fallback) const {
    return (*this)[key].present() ? Size(key) : fallback;
  }

  // As its shortest decimal, which is what the converter was given.
  double PositiveOr(std::string_view key, double fallback) const {
    if (!(*this)[key].present()) return fallback;
    return ShortestDecimal(ReadPositive<float>((*this)[key])).get<double>();
  }

  // From one size for all layers, or a list of sizes or of truths.
  std::vector<size_t> ByLayer(std::string_view key, size_t layers) const {
    if (!(*this)[key].json().is_array()) return std::vector(layers, Size(key));
    const Json lists = header_.WithList(Name(key));
    std::vector<size_t> values(layers);
    for (size_t i = 0; i < layers; ++i) {
      const JsonView item = JsonView(lists, source())[Name(key)].Item(i);
      values[i] = item.json().is_boolean() ? size_t{item.As<bool>()}
                                           : item.InRange<size_t>(0, kMaxDimension);
    }
    return values;
  }

 private:
  std::string Name(std::string_view key) const { return Concat(architecture_, ".", key); }

  const GgufHeader& header_;
  std::string_view architecture_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_KEYS_H_
