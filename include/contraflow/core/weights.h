// The matrix that a product or a lookup reads its weights from. It owns nothing, so it may lie in
// a mapped file or in another library's memory, in the type and layout that it has there.

#ifndef CONTRAFLOW_CORE_WEIGHTS_H_
#define CONTRAFLOW_CORE_WEIGHTS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "contraflow/core/any_view.h"
#include "contraflow/core/error.h"
#include "contraflow/core/keeping_span.h"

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

  // The shape that ops see, whatever the layout.
  size_t rows() const { return transposed() ? stored_.cols() : stored_.rows(); }
  size_t cols() const { return transposed() ? stored_.rows() : stored_.cols(); }
  bool empty() const { return stored_.empty(); }

  // The elements as they lie in memory, without their scales.
  AnyConstView stored() const { return stored_; }
  WeightsLayout layout() const { return options_.layout; }
  std::span<const float> row_scales() const { return options_.row_scales; }

 private:
  friend detail::WeightsAccess;

  bool transposed() const { return layout() == WeightsLayout::kTransposed; }

  AnyConstView stored_;
  WeightsOptions options_;
  detail::KeptRoundings* roundings_ = nullptr;
};

struct detail::WeightsAccess {
  // Null unless their int8 forms are kept.
  static KeptRoundings* roundings(const Weights& weights) { return weights.roundings_; }
  static void Keep(Weights& weights, KeptRoundings& roundings) { weights.roundings_ = &roundings; }
};

// What ops take as weights: Weights, or any Input.
template <class T>
concept WeightInput = std::is_convertible_v<const T&, Weights>;

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_WEIGHTS_H_
