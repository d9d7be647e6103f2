// Builds the header of a GGUF file.

#ifndef CONTRAFLOW_IO_GGUF_HEADER_WRITER_H_
#define CONTRAFLOW_IO_GGUF_HEADER_WRITER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/header.h"

namespace contraflow::detail {

class GgufHeaderWriter {
 public:
  // llama.cpp insists on each key's type, so `value` must have exactly that.
  template <class T>
  void Set(std::string_view key, const T& value) {
    Append(key, entries_);
    Append(TypeOf(value), entries_);
    Append(value, entries_);
    ++keys_;
  }

  // As GgufHeader::ForEachEntry gives it.
  void CopyEntry(std::string_view entry) {
    entries_ += entry;
    ++keys_;
  }

  // The tensors' bytes follow the header in this order, each padded to kGgufAlignment.
  void AddTensor(std::string_view name, const WeightType& type, size_t rows, size_t cols,
                 bool is_vector) {
    Append(name, tensor_list_);
    Append(uint32_t{is_vector ? 1U : 2U}, tensor_list_);
    Append(uint64_t{cols}, tensor_list_);
    if (!is_vector) Append(uint64_t{rows}, tensor_list_);
    const auto is_type = [&](const GgufTensorType& known) { return known.type == type; };
    Append(std::ranges::find_if(kGgufTensorTypes, is_type)->id, tensor_list_);
    Append(data_bytes_, tensor_list_);
    data_bytes_ += RoundUp(rows * RowBytes(type, cols), kGgufAlignment);
    ++tensors_;
  }

  std::string Bytes() const {
    std::string bytes(kGgufMagic);
    Append(kGgufVersion, bytes);
    Append(tensors_, bytes);
    Append(keys_, bytes);
    bytes += entries_ + tensor_list_;
    bytes.resize(RoundUp(bytes.size(), kGgufAlignment));
    return bytes;
  }

  // As a reader will find it.
  GgufHeader Parsed(std::string source) const {
    const std::string bytes = Bytes();
    std::istringstream stream(bytes);
    return {stream, bytes.size() + data_bytes_, std::move(source)};
  }

 private:
  static GgufValue TypeOf(const uint32_t& /*value*/) { return GgufValue::kU32; }
  static GgufValue TypeOf(const int32_t& /*value*/) { return GgufValue::kI32; }
  static GgufValue TypeOf(const GgufToken& /*value*/) { return GgufValue::kI32; }
  static GgufValue TypeOf(const float& /*value*/) { return GgufValue::kF32; }
  static GgufValue TypeOf(const bool& /*value*/) { return GgufValue::kBool; }
  static GgufValue TypeOf(const char* /*value*/) { return GgufValue::kString; }
  static GgufValue TypeOf(std::string_view /*value*/) { return GgufValue::kString; }
  template <class T>
  static GgufValue TypeOf(const std::vector<T>& /*values*/) {
    return GgufValue::kList;
  }

  template <class T>
  static void Append(const T& value, std::string& to) {
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      const std::string_view text = value;
      Append(uint64_t{text.size()}, to);
      to += text;
    } else if constexpr (std::is_class_v<T>) {
      Append(TypeOf(typename T::value_type()), to);
      Append(uint64_t{value.size()}, to);
      for (const typename T::value_type& item : value) Append(item, to);
    } else {
      to.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
  }

  std::string entries_;
  std::string tensor_list_;
  uint64_t keys_ = 0;
  uint64_t tensors_ = 0;
  uint64_t data_bytes_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_HEADER_WRITER_H_
