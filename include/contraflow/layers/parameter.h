// One named, trainable matrix: its value, its gradient and how an optimizer should treat it.

#ifndef CONTRAFLOW_LAYERS_PARAMETER_H_
#define CONTRAFLOW_LAYERS_PARAMETER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include "contraflow/core/any_view.h"
#include "contraflow/core/buffer.h"
#include "contraflow/core/context.h"
#include "contraflow/core/gradient.h"
#include "contraflow/core/kept_rounding.h"
#include "contraflow/core/mapped_source.h"
#include "contraflow/core/quantized.h"
#include "contraflow/core/random.h"
#include "contraflow/core/unreachable.h"
#include "contraflow/core/weights.h"
#include "contraflow/core/workers.h"
#include "contraflow/layers/unwritten.h"

namespace contraflow {

// Starting values: `mean + deviation * normal + spread * uniform(-1, 1)`.
struct Initializer {
  float mean = 0;
  float deviation = 0;
  float spread = 0;
};

struct ParameterSpec {
  std::string name;
  size_t rows = 1;  // 1 for a gain or a bias
  size_t cols = 0;
  Initializer initializer = {};
  float learning_rate_multiplier = 1;
  float decay_multiplier = 1;
};

namespace detail {

struct ParameterAccess;

// A piece of a block that it may share with others; large blocks get huge pages.
struct Storage {
  Storage() = default;
  Storage(std::shared_ptr<Buffer> whole, size_t offset)
      : block(std::move(whole)), data(block->data() + offset) {}
  explicit Storage(size_t bytes) : Storage(std::make_shared<Buffer>(bytes), 0) {}

  std::shared_ptr<Buffer> block;
  std::byte* data = nullptr;
};

// Half a step beyond the largest finite number of `type`; none for f32, which holds every value.
constexpr std::optional<float> OverflowLimit(ElementType type) {
  switch (type) {
    case ElementType::kF32:
      return std::nullopt;
    case ElementType::kBF16:
      return 0x1.ffp127f;
    case ElementType::kF16:
      return 65520.0f;
  }
  Unreachable();
}

// Refuses finite values that `type` would round to infinity.
inline void RequireInRange(const std::string& name, const Weights& values, ElementType type) {
  const std::optional<float> limit = OverflowLimit(type);
  for (size_t row = 0; limit && row < values.rows(); ++row) {
    for (size_t col = 0; col < values.cols(); ++col) {
      const float value = values.Get(row, col);
      Require(std::abs(value) < *limit || !IsFinite(value), "parameter ", name,
              " cannot be stored in ", NameOf(type), ": the value ", value, " is too large");
    }
  }
}

}  // namespace detail

class Parameter {
 public:
  // Use Parameters::Add.
  explicit Parameter(ParameterSpec spec) : spec_(std::move(spec)) {}

  const std::string& name() const { return spec_.name; }
  size_t rows() const { return spec_.rows; }
  size_t cols() const { return spec_.cols; }
  size_t size() const { return spec_.rows * spec_.cols; }

  float learning_rate_multiplier() const { return spec_.learning_rate_multiplier; }
  float decay_multiplier() const { return spec_.decay_multiplier; }
  void set_learning_rate_multiplier(float value) { spec_.learning_rate_multiplier = value; }
  void set_decay_multiplier(float value) { spec_.decay_multiplier = value; }

  // How the value is held: always in f32 unless frozen.
  WeightType type() const { return type_; }
  bool quantized() const { return detail::InBlocks(type_); }
  size_t bytes() const { return rows() * detail::RowBytes(type_, cols()); }

  // Dense. A view that can write must not point at borrowed memory, so the first form copies that;
  // to read without a copy, use the second form or weights(). Both refuse a quantised value.
  AnyView value() {
    const ElementType type = element_type();
    if (borrowed()) CopyBorrowed();
    return {value_.data, type, rows(), cols(), cols()};
  }
  AnyConstView value() const { return {data(), element_type(), rows(), cols(), cols()}; }

  // The value as products and lookups read it. This never copies.
  Weights weights() const {
    if (quantized()) return QuantizedView(data(), std::get<BlockType>(type_), rows(), cols());
    Weights weights = value();
    if (borrowed() && roundings_ != nullptr) detail::WeightsAccess::Keep(weights, *roundings_);
    return weights;
  }

  // Freezes the parameter, and makes `elements` its value without copying them. They must be dense
  // and have its shape. They are only ever read: whatever changes the value takes a copy first.
  // `owner` keeps them alive, and may be null if they outlive the parameter.
  void Borrow(AnyConstView elements, std::shared_ptr<const void> owner) {
    RequireBorrowable(elements.data(), elements.rows(), elements.cols());
    RequireOfLoan(elements.empty() || elements.dense(), "there are gaps between their rows");
    RequireOfLoan(reinterpret_cast<uintptr_t>(elements.data()) % SizeOf(elements.type()) == 0,
                  "they are not aligned for ", NameOf(elements.type()));
    TakeLoan(elements.data(), elements.type(), std::move(owner));
  }
  void Borrow(const QuantizedView& blocks, std::shared_ptr<const void> owner) {
    RequireBorrowable(blocks.data(), blocks.rows(), blocks.cols());
    TakeLoan(blocks.data(), blocks.type(), std::move(owner));
  }
  bool borrowed() const { return borrowed_ != nullptr; }

  // Depends on the seed and the name alone.
  void Initialize(uint64_t seed) { InitializeOn(nullptr, seed); }
  void Initialize(Context& ctx, uint64_t seed) { InitializeOn(&ctx, seed); }

  // A frozen parameter has no gradient, and may be stored in a narrower type. A value that is too
  // large for that type is refused. A quantised one is expanded, as it is by Unfreeze.
  bool frozen() const { return frozen_; }
  void Freeze() {
    frozen_ = true;
    has_gradient_ = false;
    gradient_ = {};
  }
  void Freeze(ElementType type) {
    Convert(type);
    Freeze();
  }
  // Makes `blocks` the value: parameter.Freeze(Quantize(ctx, parameter.weights(), type)).
  void Freeze(QuantizedMatrix blocks) {
    const auto owner = std::make_shared<const QuantizedMatrix>(std::move(blocks));
    Borrow(owner->view(), owner);
  }
  void Unfreeze() {
    Convert(ElementType::kF32);
    if (borrowed()) CopyBorrowed();
    ReturnBorrowed();
    frozen_ = false;
  }

  // Whether a backward pass has reached this parameter since its gradient was last cleared.
  bool has_gradient() const { return has_gradient_; }

  // Of the summed loss, row after row; empty unless has_gradient().
  std::span<float> gradient() { return WrittenGradient(); }
  std::span<const float> gradient() const { return WrittenGradient(); }

  // What to hand to the next VJP: Overwrite the first time after clearing, then Accumulate, and
  // kSkip if frozen. If nothing writes it, as when that VJP is refused, it counts as zero.
  AnyGradient NextGradient() {
    if (frozen_) return kSkip;
    if (!gradient_.block) gradient_ = detail::Storage(size() * sizeof(float));
    if (std::exchange(has_gradient_, true)) {
      detail::ZeroGradientIfUnwritten(gradient_view());
      return Accumulate(gradient_view());
    }
    detail::MarkGradientUnwritten(gradient_view());
    return Overwrite(gradient_view());
  }

  // Touches no memory.
  void ClearGradient() { has_gradient_ = false; }

 private:
  friend class Parameters;
  friend detail::ParameterAccess;

  const std::byte* data() const {
    if (borrowed() && file_ != nullptr) file_->RequireUnchanged();
    return borrowed() ? borrowed_ : value_.data;
  }

  ElementType element_type() const {
    detail::Require(!quantized(), "parameter ", name(), " is held in ", NameOf(type_),
                    " blocks; weights() reads them, and Freeze(ElementType::kF32) expands them");
    return std::get<ElementType>(type_);
  }

  void InitializeOn(Context* ctx, uint64_t seed) {
    detail::Require(allocated(), "parameter ", name(), " is not allocated yet");
    const AnyView all = value();
    const size_t band = detail::DivideUp(size_t{1} << 15, cols() + 1);
    detail::OnWorkers(ctx, detail::DivideUp(rows(), band), [&](size_t task, size_t /*worker*/) {
      Draw(seed, task * band, all.Rows(task * band, std::min(band, rows() - task * band)));
    });
  }

  // The starting values of dense rows, from `first_row` on.
  void Draw(uint64_t seed, size_t first_row, AnyView to) const {
    const Random random = Random(seed).Fork(name());
    const Initializer& start = spec_.initializer;
    for (size_t i = 0; i < to.size(); ++i) {
      const size_t index = first_row * cols() + i;
      float x = start.mean;
      if (start.deviation != 0) x += start.deviation * random.Normal(index);
      if (start.spread != 0)
        x += start.spread * static_cast<float>(2 * random.Uniform(size() + index) - 1);
      to.Set(0, i, x);
    }
  }

  bool allocated() const { return value_.block != nullptr || borrowed() || size() == 0; }

  bool starts_at_zero() const {
    const Initializer& start = spec_.initializer;
    return start.mean == 0 && start.deviation == 0 && start.spread == 0;
  }

  AnyView gradient_view() const {
    return {gradient_.data, ElementType::kF32, rows(), cols(), cols()};
  }

  std::span<float> WrittenGradient() const {
    if (has_gradient_) detail::ZeroGradientIfUnwritten(gradient_view());
    return {reinterpret_cast<float*>(gradient_.data), has_gradient_ ? size() : 0};
  }

  void RequireOfLoan(bool condition, const auto&... cause) const {
    detail::Require(condition, "parameter ", name(), " cannot borrow these elements: ", cause...);
  }

  void RequireBorrowable(const std::byte* first, size_t their_rows, size_t their_cols) const {
    RequireOfLoan(their_rows == rows() && their_cols == cols(), "they are [", their_rows, ", ",
                  their_cols, "], not [", rows(), ", ", cols(), "]");
    if (size() == 0) return;
    RequireOfLoan(first != nullptr, "they have no memory");
    const std::less<> before;
    RequireOfLoan(
        !value_.block || before(first, value_.data) || !before(first, value_.data + bytes()),
        "they are its own");
  }

  void TakeLoan(const std::byte* first, WeightType type, std::shared_ptr<const void> owner) {
    ReturnBorrowed();
    ++updates_;
    value_ = {};
    type_ = type;
    borrowed_ = size() == 0 ? nullptr : first;
    lender_ = std::move(owner);
    Freeze();
  }

  // The lender stays, so that a mere call of value() leaves earlier views valid.
  void CopyBorrowed() {
    const AnyConstView elements = std::as_const(*this).value();
    value_ = detail::Storage(elements.bytes());
    std::copy_n(std::exchange(borrowed_, nullptr), elements.bytes(), value_.data);
  }

  void ReturnBorrowed() {
    borrowed_ = nullptr;
    lender_ = nullptr;
    file_ = nullptr;
    roundings_ = nullptr;
  }

  void Convert(ElementType type) {
    if (allocated() && WeightType(type) != type_) {
      detail::Storage converted(size() * SizeOf(type));
      const Weights from = weights();
      const AnyView to(converted.data, type, rows(), cols(), cols());
      detail::RequireInRange(name(), from, type);
      for (size_t row = 0; row < rows(); ++row) {
        for (size_t col = 0; col < cols(); ++col) to.Set(row, col, from.Get(row, col));
      }
      value_ = std::move(converted);
      ++updates_;
      ReturnBorrowed();
    }
    type_ = type;
  }

  ParameterSpec spec_;
  WeightType type_ = ElementType::kF32;
  bool frozen_ = false;
  bool has_gradient_ = false;
  bool reattachable_ = false;
  bool projects_ = false;
  bool stays_in_file_ = false;
  uint64_t updates_ = 0;
  detail::Storage value_;  // empty while the value is borrowed
  const std::byte* borrowed_ = nullptr;
  std::shared_ptr<const void> lender_;
  std::shared_ptr<const detail::MappedSource> file_;  // the lender, if it is a mapped file
  std::shared_ptr<detail::KeptRoundings> roundings_;  // only of a value in such a file
  detail::Storage gradient_;
};

// For the loader, which decides how frozen weights are held, and for the tape.
struct detail::ParameterAccess {
  // Whether it is the matrix of a linear layer, which only products read.
  static bool projects(const Parameter& parameter) { return parameter.projects_; }
  static void MarkProjecting(Parameter& parameter) { parameter.projects_ = true; }

  // Whether it is a mapped table of which so little is read that it takes no room to speak of.
  static bool stays_in_file(const Parameter& parameter) {
    return parameter.stays_in_file_ && parameter.frozen() && parameter.value_.block == nullptr;
  }
  static void MarkStayingInFile(Parameter& parameter, bool stays) {
    parameter.stays_in_file_ = stays;
  }

  // Lets the system take back the pages of some rows, if it stays in its file.
  static void Evict(const Parameter& parameter, size_t first_row, size_t rows) {
    if (!stays_in_file(parameter) || parameter.file_ == nullptr) return;
    const size_t halves = RowBytes(parameter.type(), parameter.cols()) / sizeof(f16);
    const AnyConstView all(parameter.borrowed_, ElementType::kF16, parameter.rows(), halves,
                           halves);
    parameter.file_->Evict(all.Rows(first_row, rows));
  }

  // By an optimizer, a change of type or Borrow. A tape must notice one between its two passes.
  static uint64_t updates(const Parameter& parameter) { return parameter.updates_; }
  static void CountUpdate(Parameter& parameter) { ++parameter.updates_; }

  static void BorrowMapped(Parameter& parameter, const std::byte* first,
                           std::shared_ptr<const MappedSource> file) {
    parameter.TakeLoan(first, parameter.type_, nullptr);
    parameter.file_ = std::move(file);
  }
  static void KeepRoundings(Parameter& parameter, std::shared_ptr<KeptRoundings> roundings) {
    parameter.roundings_ = std::move(roundings);
  }

  // Freezes it and drops its value, which is about to be read in `type`.
  static void Reformat(Parameter& parameter, WeightType type) {
    const bool allocated = parameter.allocated();
    parameter.type_ = type;
    parameter.borrowed_ = nullptr;
    parameter.value_ = {};
    ++parameter.updates_;
    parameter.Freeze();
    if (!allocated) return;
    Allocate(parameter);
    std::ranges::fill(own_bytes(parameter), std::byte{0});
  }

  static void Allocate(Parameter& parameter) { parameter.value_ = Storage(parameter.bytes()); }
  static std::span<std::byte> own_bytes(Parameter& parameter) {
    return {parameter.value_.data, parameter.bytes()};
  }
  static std::span<const std::byte> bytes(const Parameter& parameter) {
    return {parameter.data(), parameter.bytes()};
  }

  static void Draw(const Parameter& parameter, uint64_t seed, size_t first_row, AnyView rows) {
    parameter.Draw(seed, first_row, rows);
  }
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_PARAMETER_H_
