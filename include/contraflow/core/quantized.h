// Matrices in blocks: a view of any memory, and one that owns its own. Ops take both as Weights.

#ifndef CONTRAFLOW_CORE_QUANTIZED_H_
#define CONTRAFLOW_CORE_QUANTIZED_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "contraflow/core/block_type.h"
#include "contraflow/core/buffer.h"
#include "contraflow/core/element.h"
#include "contraflow/core/error.h"
#include "contraflow/core/view.h"

namespace contraflow {

// How frozen weights may be held.
using WeightType = std::variant<ElementType, BlockType>;

inline const char* NameOf(const WeightType& type) {
  if (const auto* blocks = std::get_if<BlockType>(&type)) return NameOf(*blocks);
  return NameOf(*std::get_if<ElementType>(&type));
}

namespace detail {

inline bool InBlocks(const WeightType& type) { return std::holds_alternative<BlockType>(type); }

// Whether a row of `cols` elements is a whole number of the type's blocks, if it has any.
inline bool FitsRow(const WeightType& type, size_t cols) {
  return !InBlocks(type) || cols % BlockSize(std::get<BlockType>(type)) == 0;
}

inline size_t RowBytes(const WeightType& type, size_t cols) {
  if (const auto* blocks = std::get_if<BlockType>(&type))
    return cols / BlockSize(*blocks) * BlockBytes(*blocks);
  return cols * SizeOf(*std::get_if<ElementType>(&type));
}

}  // namespace detail

// The rows follow each other without gaps, as in a GGUF file. They need no alignment.
class QuantizedView {
 public:
  static constexpr size_t kRows = kDynamic;
  static constexpr size_t kCols = kDynamic;

  QuantizedView(const void* data, BlockType type, size_t rows, size_t cols)
      : data_(static_cast<const std::byte*>(data)), rows_(rows), cols_(cols), type_(type) {
    detail::Require(detail::FitsRow(type, cols), "rows of ", cols, " elements cannot be held in ",
                    NameOf(type), ", whose blocks have ", BlockSize(type));
  }

  const std::byte* data() const { return data_; }
  BlockType type() const { return type_; }
  size_t rows() const { return rows_; }
  size_t cols() const { return cols_; }
  size_t row_bytes() const { return detail::RowBytes(type_, cols_); }
  size_t bytes() const { return rows_ * row_bytes(); }

  QuantizedView Rows(size_t begin, size_t count) const {
    detail::Require(begin <= rows_ && count <= rows_ - begin, "View: ", count, " rows from ", begin,
                    " do not fit in ", rows_);
    return {data_ + begin * row_bytes(), type_, count, cols_};
  }

  // One element, unchecked. For whole matrices, Dequantize is much faster.
  float Get(size_t row, size_t col) const {
    const detail::BlockFormat format = detail::FormatOf(type_);
    const auto* block = reinterpret_cast<const uint8_t*>(data_) + row * row_bytes() +
                        col / format.size * format.bytes;
    const size_t i = col % format.size;
    const auto bits_in = [&](const detail::BitPlane& plane) {
      return plane.bits == 0 ? 0 : block[plane.byte(i)] >> plane.shift(i) & plane.mask();
    };
    int level = bits_in(format.low) | bits_in(format.high) << format.low.bits;
    if (format.low.bits == 8) level = (level ^ 128) - 128;

    const detail::Factors factors = FactorsOf(format, block, i / format.group);
    const uint8_t* halves = block + format.scale_byte;
    const float scale = detail::HalfAt(halves) * static_cast<float>(factors.of_scale);
    const float value = scale * static_cast<float>(level - format.zero);
    if (!format.has_offset) return value;
    const float offset = detail::HalfAt(halves + 2) * static_cast<float>(factors.of_offset);
    return format.factors == detail::GroupFactors::kSixBits ? value - offset : value + offset;
  }

 private:
  const std::byte* data_;
  size_t rows_;
  size_t cols_;
  BlockType type_;
};

// What Quantize returns. It can be moved but not copied.
class QuantizedMatrix {
 public:
  static constexpr size_t kRows = kDynamic;
  static constexpr size_t kCols = kDynamic;

  // Its bytes are not initialised.
  QuantizedMatrix(BlockType type, size_t rows, size_t cols)
      : shape_(nullptr, type, rows, cols),
        memory_(detail::CheckedProduct(rows, shape_.row_bytes())) {}

  QuantizedView view() const { return {memory_.data(), shape_.type(), rows(), cols()}; }
  std::span<std::byte> bytes() { return {memory_.data(), memory_.size()}; }
  // None once it has been moved from.
  size_t rows() const { return memory_.size() == shape_.bytes() ? shape_.rows() : 0; }
  size_t cols() const { return shape_.cols(); }

 private:
  QuantizedView shape_;
  detail::Buffer memory_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_QUANTIZED_H_
