// A matrix on a tape. Its type carries the extents that are static, so the compiler checks a whole
// network. It is a handle: copies name the same matrix, until the tape is cleared.

#ifndef CONTRAFLOW_AUTODIFF_VALUE_H_
#define CONTRAFLOW_AUTODIFF_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "contraflow/autodiff/recording.h"
#include "contraflow/core/loss.h"
#include "contraflow/core/view.h"

namespace contraflow {

class Tape;

namespace detail {

// It outlives its tape, so that a value can tell that the tape is gone.
struct TapeLife {
  Tape* tape = nullptr;
  uint64_t step = 0;
};

class ValueHandle {
 public:
  ValueHandle() = default;
  ValueHandle(std::shared_ptr<const TapeLife> life, Slot& slot)
      : life_(std::move(life)), step_(life_->step), slot_(&slot) {}

  bool empty() const { return life_ == nullptr; }

  Tape& tape() const {
    Require(!empty(), "Tape: this value is empty; no op has made it");
    Require(life_->tape != nullptr, "Tape: this value belongs to a tape that no longer exists");
    Require(life_->step == step_,
            "Tape: this value is from an earlier step; the tape has been cleared since");
    return *life_->tape;
  }

  Slot& slot() const {
    tape();
    return *slot_;
  }

 private:
  std::shared_ptr<const TapeLife> life_;
  uint64_t step_ = 0;
  Slot* slot_ = nullptr;
};

inline void RequireExtents(const char* what, AnyConstView matrix, size_t rows, size_t cols) {
  Require(MayEqual(rows, matrix.rows()), what, " has ", matrix.rows(), " rows, but its type says ",
          rows);
  Require(MayEqual(cols, matrix.cols()), what, " has ", matrix.cols(),
          " columns, but its type says ", cols);
}

// Of two extents that must be equal, the one that is static, if any.
constexpr size_t Known(size_t a, size_t b) { return a != kDynamic ? a : b; }

}  // namespace detail

template <size_t kStaticRows = kDynamic, size_t kStaticCols = kDynamic>
class Value {
 public:
  static constexpr size_t kRows = kStaticRows;
  static constexpr size_t kCols = kStaticCols;

  // Empty, until another is assigned to it.
  Value() = default;

  // Ops and the tape call this.
  explicit Value(detail::ValueHandle handle) : handle_(std::move(handle)) {
    detail::RequireExtents("Tape: a value", handle_.slot().value, kRows, kCols);
  }

  // Changes which extents are static.
  template <size_t kOtherRows, size_t kOtherCols>
  Value(const Value<kOtherRows, kOtherCols>& other)  // NOLINT(google-explicit-constructor)
      : Value(StateOf(other)) {
    static_assert(
        detail::MayEqual(kRows, kOtherRows) && detail::MayEqual(kCols, kOtherCols),
        "wrong shape: this value has other extents than the type that it is converted to");
  }

  Tape& tape() const { return handle_.tape(); }
  size_t rows() const { return view().rows(); }
  size_t cols() const { return view().cols(); }

  // Dense. Only a frozen parameter may have another type than f32.
  AnyConstView view() const { return handle_.slot().value; }
  float operator()(size_t row, size_t col) const {
    return view().Rows(row, 1).Columns(col, 1).Get(0, 0);
  }

  // Whether it depends on a trained parameter or on a Tape::Variable.
  bool needs_gradient() const { return handle_.slot().wanted; }

  // The handle then names the sum. Its copies still name what it was.
  Value& operator+=(const auto& term) { return *this = *this + term; }

  friend const detail::ValueHandle& StateOf(const Value& value) { return value.handle_; }

 private:
  detail::ValueHandle handle_;
};

// A summed loss, with the count that its mean is taken over.
class TapeLoss : public Value<1, 1> {
 public:
  // For a loss that you have put together, as in TapeLoss(a + 0.1f * b, a.loss().tokens).
  TapeLoss(const Value<1, 1>& sum, size_t count) : TapeLoss(sum, {sum(0, 0), count}) {}
  // `loss` holds the same sum in double.
  TapeLoss(const Value<1, 1>& sum, Loss loss) : Value(sum), loss_(loss) {}

  template <size_t kOtherRows, size_t kOtherCols>
  TapeLoss(const Value<kOtherRows, kOtherCols>& /*sum*/) {  // NOLINT(google-explicit-constructor)
    static_assert(std::is_void_v<Value<kOtherRows, kOtherCols>>,
                  "a loss needs the count that its mean is taken over: write TapeLoss(sum, count), "
                  "or Sum(x)");
  }

  // Empty, until something is added to it.
  TapeLoss() = default;

  // Pools two losses, as those of the steps of a sequence: both their sums and their counts add up.
  // A template, because the sum of two values is declared later.
  template <class Self = TapeLoss>
  TapeLoss& operator+=(const std::type_identity_t<Self>& other) {
    if (StateOf(*this).empty()) return *this = other;
    return *this = TapeLoss(*this + other, Loss(loss_) += other.loss_);
  }

  Loss loss() const { return loss_; }

 private:
  Loss loss_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_VALUE_H_
