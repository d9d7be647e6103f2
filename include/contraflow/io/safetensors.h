// The safetensors format: an 8-byte length, a JSON header, then every tensor's bytes without gaps.
// Tensors stream between the file and the caller's matrices, converted and transposed through a
// small buffer, so no second copy of one exists.

#ifndef CONTRAFLOW_IO_SAFETENSORS_H_
#define CONTRAFLOW_IO_SAFETENSORS_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <ios>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "contraflow/core/any_view.h"
#include "contraflow/core/buffer.h"
#include "contraflow/core/element.h"
#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/output_file.h"
#include "contraflow/io/printable.h"

namespace contraflow::detail {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using TensorShape = std::vector<size_t>;
using TensorMetadata = std::map<std::string, std::string, std::less<>>;

inline std::string ShapeText(const TensorShape& shape) {
  std::string text;
  for (const size_t extent : shape) AppendListed(text, extent);
  return "[" + text + "]";
}

constexpr const char* SafetensorsTypeName(ElementType type) {
  switch (type) {
    case ElementType::kF32:
      return "F32";
    case ElementType::kBF16:
      return "BF16";
    case ElementType::kF16:
      return "F16";
  }
  Unreachable();
}

// Calls `function(part, stored)` in the order of the file, with a part of `matrix` and a small
// buffer for its stored form. The file holds the transpose of each of `transposed_blocks` equal
// bands of rows in turn or, if that is 0, the matrix itself.
template <class View, class Function>
void ForEachStoredPiece(View matrix, size_t transposed_blocks, ElementType type,
                        const Function& function) {
  constexpr size_t kPiece = size_t{1} << 16;
  if (matrix.empty()) return;
  const bool transposed = transposed_blocks != 0;
  const size_t block_rows = matrix.rows() / std::max<size_t>(transposed_blocks, 1);
  const size_t rows = transposed ? matrix.cols() : block_rows;
  const size_t cols = transposed ? block_rows : matrix.cols();
  const size_t band = std::max<size_t>(kPiece / cols, 1);
  const Buffer buffer(std::min(kPiece, matrix.size()) * SizeOf(type));
  for (size_t first = 0; first < matrix.rows(); first += block_rows) {
    for (size_t row = 0; row < rows; row += band) {
      for (size_t col = 0; col < cols; col += kPiece) {
        const size_t height = std::min(band, rows - row);
        const size_t width = std::min(kPiece, cols - col);
        function(transposed ? matrix.Rows(first + col, width).Columns(row, height)
                            : matrix.Rows(row, height).Columns(col, width),
                 AnyView(buffer.data(), type, height, width, width));
      }
    }
  }
}

// Calls `function(first row, f32 buffer for some rows)` until it has covered `rows`. Each band but
// the last has a multiple of `unit` rows.
template <class Function>
void ForEachBand(size_t rows, size_t cols, size_t unit, const Function& function) {
  constexpr size_t kBandElements = size_t{1} << 18;
  const size_t step = std::min(rows, RoundUp(DivideUp(kBandElements, cols + 1), unit));
  const Buffer buffer(step * cols * sizeof(float));
  for (size_t first = 0; first < rows; first += step)
    function(first,
             AnyView(buffer.data(), ElementType::kF32, std::min(step, rows - first), cols, cols));
}

// Between equal types it keeps every bit.
inline void ConvertElements(AnyConstView from, AnyView to, bool transpose) {
  VisitElements(from.type(), from.data(), [&]<class From>(const From* /*first*/) {
    VisitElements(to.type(), to.data(), [&]<class To>(To* /*first*/) {
      const size_t step = transpose ? from.stride() : 1;
      for (size_t row = 0; row < to.rows(); ++row) {
        const auto* source =
            reinterpret_cast<const From*>(transpose ? from.address(0, row) : from.address(row));
        auto* target = reinterpret_cast<To*>(to.address(row));
        for (size_t col = 0; col < to.cols(); ++col) {
          if constexpr (std::is_same_v<From, To>) {
            target[col] = source[col * step];
          } else {
            target[col] = static_cast<float>(source[col * step]);
          }
        }
      }
    });
  });
}

struct StoredTensor {
  std::string name;
  std::string type_name;
  std::optional<ElementType> type;  // absent for the types that cannot be read
  TensorShape shape;
  uint64_t begin = 0;  // from the end of the header
  uint64_t end = 0;
};

// Opening checks the whole header against the file's size, so each tensor's bytes are there.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(std::filesystem::path path) : path_(std::move(path)) {
    const uint64_t size = RegularFileSize(path_);
    stream_.open(path_, std::ios::binary);
    Require(stream_.is_open(), path_, ": cannot open the file for reading");
    const Json json = ParseJson(ReadHeader(size), path_.string());
    const JsonView header(json, path_.string());
    if (!json.is_object()) header.Expected("an object");
    for (const auto& item : json.items()) {
      if (item.key() == "__metadata__") {
        ParseMetadata(header[item.key()]);
      } else {
        tensors_[item.key()] = ParseTensor(item.key(), header[item.key()]);
      }
    }
    CheckCoverage(size - data_start_);
  }

  const std::filesystem::path& path() const { return path_; }
  uint64_t data_start() const { return data_start_; }
  const TensorMetadata& metadata() const { return metadata_; }
  const std::map<std::string, StoredTensor, std::less<>>& tensors() const { return tensors_; }

  // Refuses a tensor that is missing, of another shape, or of a type that cannot be read.
  const StoredTensor& Expect(std::string_view name, const TensorShape& shape) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) Fail(path_, ": tensor ", Quoted(name), " is missing");
    const StoredTensor& tensor = found->second;
    if (!tensor.type) {
      Fail(path_, ": tensor ", Quoted(name), " has the type ", Quoted(tensor.type_name),
           "; only F32, BF16 and F16 are supported");
    }
    if (tensor.shape != shape) {
      Fail(path_, ": tensor ", Quoted(name), " has the shape ", ShapeText(tensor.shape), ", where ",
           ShapeText(shape), " is expected");
    }
    return tensor;
  }

  // `tensor` comes from Expect. For `transposed_blocks`, see ForEachStoredPiece. Several threads
  // may call it.
  void Read(const StoredTensor& tensor, AnyView to, size_t transposed_blocks = 0) {
    const bool transposed = transposed_blocks != 0;
    Require(tensor.type && tensor.end - tensor.begin == to.size() * SizeOf(*tensor.type), path_,
            ": tensor ", Quoted(tensor.name), " does not fit [", to.rows(), ", ", to.cols(), "]");
    uint64_t at = data_start_ + tensor.begin;
    const ElementType type = tensor.type.value_or(to.type());
    if (type == to.type() && !transposed && to.dense()) return ReadBytes(at, to.data(), to.bytes());
    ForEachStoredPiece(to, transposed_blocks, type, [&](AnyView part, AnyView stored) {
      ReadBytes(std::exchange(at, at + stored.bytes()), stored.data(), stored.bytes());
      ConvertElements(stored, part, transposed);
    });
  }

 private:
  void ReadBytes(uint64_t at, void* data, size_t bytes) {
    const std::scoped_lock lock(*reading_);
    stream_.seekg(static_cast<std::streamoff>(at));
    stream_.read(static_cast<char*>(data), static_cast<std::streamsize>(bytes));
    Require(stream_.good(), path_, ": cannot read the file");
  }

  std::string ReadHeader(uint64_t size) {
    std::string start(std::min<uint64_t>(size, 32), ' ');
    ReadBytes(0, start.data(), start.size());
    RefuseLfsPointer(start, path_.string());
    Require(size >= 10, path_, ": the file is cut off: it has only ", size, " bytes");
    if (start[8] != '{') {
      Require(!start.starts_with("PK\x03\x04") && !start.starts_with("\x80\x02"), path_,
              ": this is a pickle checkpoint, which is never read; convert it to safetensors");
      Fail(path_, ": not a safetensors file");
    }
    uint64_t length = 0;
    std::memcpy(&length, start.data(), sizeof length);
    Require(length <= kMaxSafetensorsHeaderBytes, path_, ": a header of ", length,
            " bytes exceeds the limit of ", kMaxSafetensorsHeaderBytes);
    data_start_ = sizeof length + length;
    Require(data_start_ <= size, path_, ": the file is cut off within its header");
    std::string header(length, ' ');
    ReadBytes(sizeof length, header.data(), header.size());
    return header;
  }

  void ParseMetadata(const JsonView& metadata) {
    if (metadata.present() && !metadata.json().is_object()) metadata.Expected("an object");
    for (const auto& item : metadata.json().items()) {
      metadata_[item.key()] = metadata[item.key()].As<std::string>();
    }
  }

  static StoredTensor ParseTensor(const std::string& name, const JsonView& entry) {
    StoredTensor tensor;
    tensor.name = name;
    tensor.type_name = entry["dtype"].As<std::string>();
    if (entry["shape"].json().size() > kMaxTensorRank) {
      entry["shape"].Refuse("exceeds the limit of ", kMaxTensorRank, " dimensions");
    }
    tensor.shape = entry["shape"].As<TensorShape>();
    const JsonView offsets = entry["data_offsets"];
    if (offsets.json().size() != 2) offsets.Expected("a list of 2");
    tensor.begin = offsets.Item(0).As<uint64_t>();
    tensor.end = offsets.Item(1).As<uint64_t>();
    if (tensor.end < tensor.begin) offsets.Refuse("ends before it begins");
    for (const ElementType type : {ElementType::kF32, ElementType::kBF16, ElementType::kF16}) {
      if (tensor.type_name != SafetensorsTypeName(type)) continue;
      tensor.type = type;
      if (!Fills(tensor.shape, SizeOf(type), tensor.end - tensor.begin)) {
        entry.Refuse("has ", tensor.end - tensor.begin, " bytes, which does not fit its shape ",
                     ShapeText(tensor.shape));
      }
    }
    return tensor;
  }

  // Divides, since a product of extents could overflow.
  static bool Fills(const TensorShape& shape, size_t element_bytes, uint64_t bytes) {
    if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return bytes == 0;
    for (const size_t extent : shape) {
      if (bytes % extent != 0) return false;
      bytes /= extent;
    }
    return bytes == element_bytes;
  }

  // Overlaps are refused, since they would let a small file claim any amount of memory.
  void CheckCoverage(uint64_t data_bytes) const {
    std::vector<const StoredTensor*> sorted;
    sorted.reserve(tensors_.size());
    for (const auto& entry : tensors_) sorted.push_back(&entry.second);
    std::sort(sorted.begin(), sorted.end(), [](const StoredTensor* a, const StoredTensor* b) {
      return std::pair(a->begin, a->end) < std::pair(b->begin, b->end);
    });
    uint64_t covered = 0;
    for (const StoredTensor* tensor : sorted) {
      if (tensor->begin != covered) {
        Fail(path_, ": tensor ", Quoted(tensor->name),
             tensor->begin < covered ? " overlaps another" : " follows a gap");
      }
      covered = tensor->end;
    }
    Require(covered <= data_bytes, path_, ": the file is cut off: its tensors need ", covered,
            " bytes, and it has ", data_bytes);
    Require(covered == data_bytes, path_, ": ", data_bytes - covered,
            " bytes follow the last tensor");
  }

  std::filesystem::path path_;
  std::ifstream stream_;
  std::unique_ptr<std::mutex> reading_ = std::make_unique<std::mutex>();
  uint64_t data_start_ = 0;
  TensorMetadata metadata_;
  std::map<std::string, StoredTensor, std::less<>> tensors_;
};

struct TensorToWrite {
  std::string name;
  TensorShape shape;  // as stored
  AnyConstView values;
  ElementType type = ElementType::kF32;  // as stored
  size_t transposed_blocks = 0;          // see ForEachStoredPiece
  // If set, it is given an f32 copy of `values` to change, and that is written.
  std::function<void(MatrixView<float>)> change = {};
  // If set, it gives the values from a row on, and `values` has only their shape.
  std::function<void(size_t first_row, AnyView rows)> expand = {};
};

// The matrix as it is.
inline TensorToWrite WholeTensor(std::string name, AnyConstView values) {
  return {std::move(name), {values.rows(), values.cols()}, values, values.type()};
}

inline size_t CountNotFinite(AnyConstView values) {
  size_t count = 0;
  for (size_t row = 0; row < values.rows(); ++row) {
    for (size_t col = 0; col < values.cols(); ++col)
      count += IsFinite(values.Get(row, col)) ? 0U : 1U;
  }
  return count;
}

// The exponent's bits in a type of 16 bits; none for f32, which holds every value.
constexpr std::optional<uint16_t> NarrowInfinity(ElementType type) {
  switch (type) {
    case ElementType::kF32:
      return std::nullopt;
    case ElementType::kBF16:
      return 0x7F80;
    case ElementType::kF16:
      return 0x7C00;
  }
  Unreachable();
}

// Whether rounding `values` to the dense `stored` has made a number infinite.
inline bool Overflowed(AnyConstView values, AnyConstView stored) {
  const std::optional<uint16_t> narrow = NarrowInfinity(stored.type());
  if (!narrow) return false;
  const uint16_t infinity = *narrow;
  size_t count = 0;
  for (size_t i = 0; i < stored.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, stored.data() + i * sizeof bits, sizeof bits);
    count += (bits & infinity) == infinity ? 1U : 0U;
  }
  return count != 0 && count > CountNotFinite(values);
}

inline void WriteValues(OutputFile& file, const TensorToWrite& tensor, AnyConstView values) {
  const bool transposed = tensor.transposed_blocks != 0;
  if (tensor.type == values.type() && !transposed && values.dense()) {
    return file.Write(values.data(), values.bytes());
  }
  ForEachStoredPiece(values, tensor.transposed_blocks, tensor.type,
                     [&](AnyConstView part, AnyView stored) {
                       ConvertElements(part, stored, transposed);
                       if (Overflowed(part, stored)) {
                         Fail(file.path(), ": tensor ", Quoted(tensor.name),
                              " has a value too large for ", NameOf(tensor.type), "; save it as ",
                              tensor.type == ElementType::kF16 ? "bf16 or f32" : "f32");
                       }
                       file.Write(stored.data(), stored.bytes());
                     });
}

inline void WriteTensorData(OutputFile& file, const TensorToWrite& tensor) {
  if (!tensor.change && !tensor.expand) return WriteValues(file, tensor, tensor.values);
  const size_t rows = tensor.values.rows();
  const bool needs_whole = tensor.change || tensor.transposed_blocks != 0;
  ForEachBand(rows, tensor.values.cols(), needs_whole ? std::max<size_t>(rows, 1) : 1,
              [&](size_t first_row, AnyView band) {
                if (tensor.expand) {
                  tensor.expand(first_row, band);
                } else {
                  ConvertElements(tensor.values, band, false);
                }
                if (tensor.change) tensor.change(band.As<float>());
                WriteValues(file, tensor, band);
              });
}

// The caller commits `file`.
inline void WriteSafetensors(OutputFile& file, std::vector<TensorToWrite> tensors,
                             const TensorMetadata& metadata = {}) {
  // Wider types first, so that each tensor is aligned for readers that map the file.
  std::sort(tensors.begin(), tensors.end(), [](const TensorToWrite& a, const TensorToWrite& b) {
    return SizeOf(a.type) != SizeOf(b.type) ? SizeOf(a.type) > SizeOf(b.type) : a.name < b.name;
  });
  Json header = {{"__metadata__", metadata}};
  uint64_t offset = 0;
  for (const TensorToWrite& tensor : tensors) {
    Require(!header.contains(tensor.name), "two tensors are named ", Quoted(tensor.name));
    const uint64_t begin =
        std::exchange(offset, offset + tensor.values.size() * SizeOf(tensor.type));
    header[tensor.name] = {{"dtype", SafetensorsTypeName(tensor.type)},
                           {"shape", tensor.shape},
                           {"data_offsets", {begin, offset}}};
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize(RoundUp(text.size(), sizeof(uint64_t)), ' ');
  const uint64_t length = text.size();
  Require(length <= kMaxSafetensorsHeaderBytes, "a safetensors header of ", length,
          " bytes exceeds the limit of ", kMaxSafetensorsHeaderBytes);
  file.Write(&length, sizeof length);
  file.Write(text);
  for (const TensorToWrite& tensor : tensors) WriteTensorData(file, tensor);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_SAFETENSORS_H_
