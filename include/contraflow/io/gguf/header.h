// Reads the header of one GGUF file. Its lists, which are most of it, are decoded only on request.

#ifndef CONTRAFLOW_IO_GGUF_HEADER_H_
#define CONTRAFLOW_IO_GGUF_HEADER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <istream>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/format.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/printable.h"

namespace contraflow::detail {

struct GgufTensor {
  std::optional<WeightType> type;  // absent if it cannot be read
  std::string type_name;
  size_t rows = 1;  // of all dimensions but the fastest
  size_t cols = 1;
  uint64_t begin = 0;  // in its file
  size_t part = 0;     // of a split model

  uint64_t bytes() const { return type ? rows * RowBytes(*type, cols) : 0; }
};

using GgufTensors = std::map<std::string, GgufTensor, std::less<>>;

// Walks through the bytes of a header. `extend(n)` makes `bytes` at least n long, or fails.
class GgufCursor {
 public:
  GgufCursor(const std::string& bytes, size_t at, const std::string& source,
             std::function<void(uint64_t)> extend = {})
      : bytes_(bytes), at_(at), source_(source), extend_(std::move(extend)) {}

  size_t at() const { return at_; }

  // Valid until the next call.
  std::string_view Take(uint64_t count) {
    if (count > bytes_.size() - at_) extend_(at_ + std::min<uint64_t>(count, UINT64_MAX / 2));
    return std::string_view(bytes_).substr(std::exchange(at_, at_ + count), count);
  }

  template <class T>
  T Number() {
    T number;
    Take(sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
    return number;
  }

  std::string_view Text() { return Take(Number<uint64_t>()); }

  // A list is passed over, and gives an empty one.
  Json Value(GgufValue type) {
    switch (type) {
      case GgufValue::kU8:
        return Number<uint8_t>();
      case GgufValue::kI8:
        return Number<int8_t>();
      case GgufValue::kU16:
        return Number<uint16_t>();
      case GgufValue::kI16:
        return Number<int16_t>();
      case GgufValue::kU32:
        return Number<uint32_t>();
      case GgufValue::kI32:
        return Number<int32_t>();
      case GgufValue::kU64:
        return Number<uint64_t>();
      case GgufValue::kI64:
        return Number<int64_t>();
      case GgufValue::kF32:
        return Number<float>();
      case GgufValue::kF64:
        return Number<double>();
      case GgufValue::kBool:
        return Number<uint8_t>() != 0;
      case GgufValue::kString:
        return Text();
      case GgufValue::kList:
        return List(/*decodes=*/false);
    }
    Fail(source_, ": the header is damaged: there is no type of value ",
         static_cast<uint32_t>(type));
  }

  Json List(bool decodes) {
    const auto type = Number<GgufValue>();
    const auto count = Number<uint64_t>();
    Require(type != GgufValue::kList, source_, ": lists within lists are not supported");
    Require(count <= kMaxTokenizerIds, source_, ": a list of ", count, " exceeds the limit of ",
            kMaxTokenizerIds);
    Json list = Json::array();
    for (uint64_t i = 0; i < count; ++i) {
      if (decodes) {
        list.push_back(Value(type));
      } else if (type == GgufValue::kString) {
        Text();
      } else {
        Value(type);
      }
    }
    return list;
  }

 private:
  const std::string& bytes_;
  size_t at_;
  const std::string& source_;
  std::function<void(uint64_t)> extend_;
};

// Every tensor of a type that can be read is checked against the size of the file.
class GgufHeader {
 public:
  GgufHeader(std::istream& stream, uint64_t file_size, std::string source)
      : source_(std::move(source)) {
    GgufCursor cursor(bytes_, 0, source_, [&](uint64_t size) { Extend(stream, file_size, size); });
    Extend(stream, file_size, std::min<uint64_t>(file_size, 32));
    CheckSignature(cursor);
    const auto tensors = cursor.Number<uint64_t>();
    const auto keys = cursor.Number<uint64_t>();
    Require(tensors <= kMaxTensors, source_, ": ", tensors, " tensors exceed the limit of ",
            kMaxTensors);
    Require(keys <= kMaxGgufKeys, source_, ": ", keys, " keys exceed the limit of ", kMaxGgufKeys);
    for (uint64_t i = 0; i < keys; ++i) ReadEntry(cursor);
    for (uint64_t i = 0; i < tensors; ++i) ReadTensor(cursor);
    PlaceTensors(RoundUp(cursor.at(), Alignment()), file_size);
  }

  const std::string& source() const { return source_; }
  const GgufTensors& tensors() const { return tensors_; }

  // Lists are empty here.
  JsonView operator[](std::string_view key) const { return JsonView(values_, source_)[key]; }

  // An object that has the list under `key`, if the header has anything there.
  Json WithList(std::string_view key) const {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return Json::object();
    if (!(*this)[key].json().is_array()) (*this)[key].Expected("a list");
    Json object;
    object[std::string(key)] = GgufCursor(bytes_, found->second.value, source_).List(true);
    return object;
  }

  // Calls `visit(key, its whole entry as it is stored)` for each key that begins with `prefix`.
  void ForEachEntry(std::string_view prefix, const auto& visit) const {
    for (const auto& [key, entry] : entries_) {
      if (key.starts_with(prefix))
        visit(key, std::string_view(bytes_).substr(entry.begin, entry.end - entry.begin));
    }
  }

 private:
  struct Entry {
    size_t begin, value, end;
  };

  void Extend(std::istream& stream, uint64_t file_size, uint64_t size) {
    Require(size <= file_size, source_, ": the file is cut off or damaged within its header");
    Require(size <= kMaxGgufHeaderBytes, source_, ": the header exceeds the limit of ",
            kMaxGgufHeaderBytes, " bytes");
    const size_t old_size = bytes_.size();
    bytes_.resize(std::min<uint64_t>({size + (size_t{1} << 18), file_size, kMaxGgufHeaderBytes}));
    stream.read(bytes_.data() + old_size, static_cast<std::streamsize>(bytes_.size() - old_size));
    bytes_.resize(old_size + static_cast<size_t>(stream.gcount()));
    Require(bytes_.size() >= size, source_, ": cannot read the file");
  }

  void CheckSignature(GgufCursor& cursor) const {
    RefuseLfsPointer(bytes_, source_);
    Require(!bytes_.empty(), source_, ": the file is empty");
    Require(bytes_.starts_with(kGgufMagic), source_, ": not a GGUF file; it begins with ",
            Quoted(bytes_.substr(0, 16)));
    cursor.Take(kGgufMagic.size());
    const auto version = cursor.Number<uint32_t>();
    Require(version == 0 || version % 0x10000 != 0, source_,
            ": the file is big-endian, which is not supported");
    Require(version == 2 || version == kGgufVersion, source_, ": version ", version,
            " of GGUF is not supported; these are: 2, 3");
  }

  void ReadEntry(GgufCursor& cursor) {
    const size_t begin = cursor.at();
    const std::string key(cursor.Text());
    const auto type = cursor.Number<GgufValue>();
    const size_t value = cursor.at();
    values_[key] = cursor.Value(type);
    if (!entries_.emplace(key, Entry{begin, value, cursor.at()}).second)
      Fail(source_, ": the key ", Quoted(key), " is there twice");
  }

  void ReadTensor(GgufCursor& cursor) {
    const std::string name(cursor.Text());
    const auto require = [&](bool condition, const auto&... cause) {
      if (!condition) Fail(source_, ": tensor ", Quoted(name), " ", cause...);
    };
    GgufTensor tensor;
    const auto rank = cursor.Number<uint32_t>();
    require(rank <= kMaxGgufRank, "exceeds the limit of ", kMaxGgufRank, " dimensions");
    for (uint32_t i = 0; i < rank; ++i) {
      const auto extent = cursor.Number<uint64_t>();
      require(extent != 0 && extent <= (uint64_t{1} << 48) / (tensor.rows * tensor.cols),
              "has an impossible shape");
      (i == 0 ? tensor.cols : tensor.rows) *= extent;
    }
    const auto id = cursor.Number<uint32_t>();
    const GgufTensorType* type = std::ranges::find(kGgufTensorTypes, id, &GgufTensorType::id);
    const bool known = type != std::end(kGgufTensorTypes);
    tensor.type_name = known ? std::string(type->name) : Concat("number ", id);
    if (known) tensor.type = type->type;
    require(!tensor.type || FitsRow(*tensor.type, tensor.cols), "has rows of ", tensor.cols,
            ", which are not whole blocks of ", tensor.type_name);
    const auto offset = cursor.Number<uint64_t>();
    require(offset % Alignment() == 0, "is not aligned");
    require(offset <= UINT64_MAX / 2, "has an impossible place");
    tensor.begin = offset;
    require(tensors_.emplace(name, tensor).second, "is there twice");
  }

  size_t Alignment() const {
    const JsonView stated = (*this)["general.alignment"];
    if (!stated.present()) return kGgufAlignment;
    return stated.InRange<size_t>(1, kMaxGgufAlignment);
  }

  // Overlaps are refused, since they would let a small file claim any amount of memory.
  void PlaceTensors(uint64_t data_start, uint64_t file_size) {
    std::multimap<uint64_t, const GgufTensors::value_type*> by_place;
    for (auto& entry : tensors_) by_place.emplace(entry.second.begin += data_start, &entry);
    uint64_t covered = 0;
    for (const auto& [begin, entry] : by_place) {
      if (begin < covered) Fail(source_, ": tensor ", Quoted(entry->first), " overlaps another");
      covered = begin + entry->second.bytes();
    }
    Require(covered <= file_size, source_, ": the file is cut off: its tensors need ", covered,
            " bytes, and it has ", file_size);
  }

  std::string source_;
  std::string bytes_;
  Json values_ = Json::object();
  std::map<std::string, Entry, std::less<>> entries_;
  GgufTensors tensors_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_HEADER_H_
