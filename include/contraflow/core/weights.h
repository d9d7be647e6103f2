// The matrix that a product or a lookup reads its weights from. It owns nothing, so it may lie in
// a mapped file or in another library's memory, in the type and layout that it has there.

#ifndef CONTRAFLOW_CORE_WEIGHTS_H_
#define CONTRAFLOW_CORE_WEIGHTS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "contraflow/core/any_view.h"
#include "contraflow/core/error.h"
#include "contraflow/core/keeping_span.h"
#include "contraflow/core/quantized.h"

namespace contraflow {
namespace detail {
struct KeptRoundings;
struct WeightsAccess;
}  // namespace detail

// How weights [rows, cols] lie in memory. Those of a product are [out, in].
enum class WeightsLayout : uint8_t {
  kPlain,       // stored as [rows, cols]
  kTransposed,  // stored as [cols, rows]
};

struct WeightsOptions {
  WeightsLayout layout = WeightsLayout::kPlain;
  // Row i of the weights is row_scales[i] times what is stored for it; empty: no scales.
  detail::KeepingSpan<float> row_scales = {};
};

class Weights {
 public:
  static constexpr size_t kRows = kDynamic;
  static constexpr size_t kCols = kDynamic;

  // Empty; for an optional argument, absent.
  Weights() = default;
  template <Input T>
  Weights(const T& elements) : stored_(elements) {}  // NOLINT(google-explicit-constructor)

  Weights(AnyConstView stored, WeightsOptions options)
      : stored_(stored), options_(std::move(options)) {
    detail::Require(row_scales().empty() || row_scales().size() == rows(), "Weights: there are ",
                    row_scales().size(), " scales for ", rows(), " rows");
  }

  // Products expand them a few rows at a time, or multiply by the blocks as they are.
  Weights(const QuantizedView& blocks)  // NOLINT(google-explicit-constructor)
      : stored_(blocks.data(), ElementType::kF16, blocks.rows(), blocks.cols(),
                blocks.row_bytes() / sizeof(f16)),
        block_type_(blocks.type()) {}
  Weights(const QuantizedMatrix& blocks)  // NOLINT(google-explicit-constructor)
      : Weights(blocks.view()) {}

  // The shape that ops see, whatever the layout.
  size_t rows() const { return transposed() ? stored_.cols() : stored_.rows(); }
  size_t cols() const { return transposed() ? stored_.rows() : stored_.cols(); }
  bool empty() const { return stored_.empty(); }

  // Absent unless they are quantised.
  std::optional<QuantizedView> blocks() const {
    if (!block_type_) return std::nullopt;
    return QuantizedView(stored_.data(), *block_type_, rows(), cols());
  }

  // The elements as they lie in memory, without their scales. Empty if they are quantised.
  AnyConstView stored() const { return block_type_ ? AnyConstView() : stored_; }

  // One value, unchecked.
  float Get(size_t row, size_t col) const {
    if (block_type_) return blocks()->Get(row, col);
    const float element = transposed() ? stored_.Get(col, row) : stored_.Get(row, col);
    return row_scales().empty() ? element : row_scales()[row] * element;
  }

  WeightsLayout layout() const { return options_.layout; }
  std::span<const float> row_scales() const { return options_.row_scales; }

 private:
  friend detail::WeightsAccess;

  bool transposed() const { return layout() == WeightsLayout::kTransposed; }

  AnyConstView stored_;  // of blocks: their shape, and where each row begins
  std::optional<BlockType> block_type_;
  WeightsOptions options_;
  detail::KeptRoundings* roundings_ = nullptr;
};

struct detail::WeightsAccess {
  static AnyConstView rows(const Weights& weights) { return weights.stored_; }
  static std::optional<BlockType> block_type(const Weights& weights) { return weights.block_type_; }

  // What they occupy. Blocks count as so many f16.
  static AnyConstView memory(const Weights& weights) {
    const AnyConstView& stored = weights.stored_;
    if (!weights.block_type_) return stored;
    return {stored.data(), stored.type(), stored.rows(), stored.stride(), stored.stride()};
  }

  // Null unless their int8 forms are kept.
  static KeptRoundings* roundings(const Weights& weights) { return weights.roundings_; }
  static void Keep(Weights& weights, KeptRoundings& roundings) { weights.roundings_ = &roundings; }
};

// What ops take as weights: Weights, a quantised matrix, or any Input.
template <class T>
concept WeightInput = std::is_convertible_v<const T&, Weights>;

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_WEIGHTS_H_
