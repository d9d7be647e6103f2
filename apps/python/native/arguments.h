// Reads an op's arguments from Python. Arrays are borrowed, and refused where that would take a
// copy. Lists, such as tokens and segments, are copied.

#ifndef CONTRAFLOW_APPS_PYTHON_NATIVE_ARGUMENTS_H_
#define CONTRAFLOW_APPS_PYTHON_NATIVE_ARGUMENTS_H_

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "contraflow/core/gradient.h"
#include "contraflow/core/keeping_span.h"
#include "contraflow/core/segments.h"
#include "contraflow/core/weights.h"
#include "module.h"

namespace binding {

// Lives as long as the call, and keeps its arrays alive.
class Reader {
 public:
  using Array = nb::ndarray<nb::ro, nb::device::cpu>;

  explicit Reader(const char* op) : op_(op) {}

  template <class... Parts>
  [[noreturn]] void Refuse(const Parts&... parts) const {
    throw UsageError(cf::detail::Concat(op_, ": ", parts...));
  }

  template <class T>
  T Cast(nb::handle given, const char* expected) const {
    T value = {};
    if (!nb::try_cast(given, value))
      Refuse("expected ", expected, ", not ", std::string(nb::repr(given).c_str()).substr(0, 80));
    return value;
  }

  template <class T>
  T Choose(nb::handle given, std::initializer_list<std::pair<std::string_view, T>> choices) const {
    const auto name = Cast<std::string>(given, "a name");
    std::string names;
    for (const auto& [known, value] : choices) {
      if (known == name) return value;
      cf::detail::AppendListed(names, known);
    }
    Refuse("'", name, "' is none of ", names);
  }

  const Array& Borrow(nb::handle given, bool writes) {
    nb::ndarray<nb::device::cpu> writable;
    Array& array = borrowed_.emplace_back();
    if (!(writes ? nb::try_cast(given, writable, false) : nb::try_cast(given, array, false))) {
      Refuse("expected a ", writes ? "writable " : "",
             "NumPy or DLPack array on the CPU, not this ", nb::inst_name(given).c_str());
    }
    if (writes) array = Array(writable);
    return array;
  }

  cf::ElementType TypeOf(const Array& array) const {
    const auto is = [&](nb::dlpack::dtype_code code, uint8_t bits) {
      return array.dtype() == nb::dlpack::dtype{static_cast<uint8_t>(code), bits, 1};
    };
    if (is(nb::dlpack::dtype_code::Float, 32)) return cf::ElementType::kF32;
    if (is(nb::dlpack::dtype_code::Bfloat, 16)) return cf::ElementType::kBF16;
    if (is(nb::dlpack::dtype_code::Float, 16)) return cf::ElementType::kF16;
    Refuse(Describe(array), " must be float32, bfloat16 or float16");
  }

  struct Rows {
    size_t count = 1, length = 1, stride = 0;
  };

  // The last axis counts columns, and all others count rows.
  Rows RowsOf(const Array& array) const {
    if (array.ndim() == 0) Refuse("an array needs at least one axis");
    const size_t last = array.ndim() - 1;
    Rows rows = {.length = array.shape(last), .stride = array.shape(last)};
    bool even = rows.length <= 1 || array.stride(last) == 1;
    for (size_t axis = last; axis-- > 0; rows.count *= array.shape(axis)) {
      if (array.shape(axis) == 1) continue;
      const auto stride = static_cast<size_t>(array.stride(axis));
      if (rows.count == 1) rows.stride = stride;
      even = even && std::cmp_greater_equal(array.stride(axis), rows.length) &&
             stride == rows.count * rows.stride;
    }
    if (array.size() == 0) return {rows.count, rows.length, rows.length};
    if (!even)
      Refuse(Describe(array), " has no evenly spaced, contiguous rows; pass a contiguous copy");
    return rows;
  }

  const void* AlignedData(const Array& array) const {
    if (reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() != 0)
      Refuse(Describe(array), " is not aligned for its type; pass a copy");
    return array.data();
  }

  cf::AnyView ViewOf(const Array& array) const {
    const cf::ElementType type = TypeOf(array);
    const Rows rows = RowsOf(array);
    return {const_cast<void*>(AlignedData(array)), type, rows.count, rows.length, rows.stride};
  }

 private:
  static std::string Describe(const Array& array) {
    std::string shape;
    for (size_t axis = 0; axis < array.ndim(); ++axis)
      cf::detail::AppendListed(shape, array.shape(axis));
    return "the array [" + shape + "]";
  }

  const char* op_;
  std::vector<Array> borrowed_;
};

// Each Read sets `value` from `given`, which is not None.

template <class Number>
requires std::is_arithmetic_v<Number>
void Read(Reader& reader, nb::handle given, Number& value) {
  value = reader.Cast<Number>(given, std::is_same_v<Number, bool> ? "True or False"
                                     : std::is_unsigned_v<Number> ? "a whole number from 0 on"
                                                                  : "a number");
}

inline void Read(Reader& reader, nb::handle given, cf::AnyConstView& value) {
  value = reader.ViewOf(reader.Borrow(given, /*writes=*/false));
}

inline void Read(Reader& reader, nb::handle given, cf::AnyView& value) {
  value = reader.ViewOf(reader.Borrow(given, /*writes=*/true));
}

// `Accumulate` is a tuple of one array.
inline void Read(Reader& reader, nb::handle given, cf::AnyGradient& value) {
  const bool accumulates = nb::isinstance<nb::tuple>(given);
  Read(reader, accumulates ? nb::object(given[0]) : nb::borrow(given), value.view);
  value.mode = accumulates ? cf::GradientMode::kAccumulate : cf::GradientMode::kOverwrite;
}

// Weights may also be the transpose of a matrix.
inline void Read(Reader& reader, nb::handle given, cf::Weights& value) {
  const Reader::Array& array = reader.Borrow(given, /*writes=*/false);
  if (array.ndim() != 2) reader.Refuse("weights need two axes, not ", array.ndim());
  if (array.shape(1) <= 1 || array.stride(1) == 1 || array.stride(0) != 1 ||
      std::cmp_less(array.stride(1), array.shape(0))) {
    value = reader.ViewOf(array);
    return;
  }
  const cf::AnyConstView stored(reader.AlignedData(array), reader.TypeOf(array), array.shape(1),
                                array.shape(0), static_cast<size_t>(array.stride(1)));
  value = cf::Weights(stored, {.layout = cf::WeightsLayout::kTransposed});
}

inline void Read(Reader& reader, nb::handle given, cf::MatrixView<const uint8_t>& mask) {
  const Reader::Array& array = reader.Borrow(given, /*writes=*/false);
  if (array.itemsize() != 1) reader.Refuse("a mask must be bool or uint8");
  const Reader::Rows rows = reader.RowsOf(array);
  mask = {static_cast<const uint8_t*>(array.data()), {rows.count, rows.length}, rows.stride};
}

// A tensor of an optimizer.
template <class Float>
void Read(Reader& reader, nb::handle given, std::span<Float>& value) {
  const cf::AnyView view = reader.ViewOf(reader.Borrow(given, /*writes=*/!std::is_const_v<Float>));
  if (!view.dense()) reader.Refuse("its arrays must be contiguous");
  value = {view.As<float>().data(), view.size()};
}

template <class T>
std::vector<T> ListOf(Reader& reader, nb::handle given) {
  const nb::object flat = nb::module_::import_("numpy").attr("asarray")(given).attr("ravel")();
  return reader.Cast<std::vector<T>>(flat.attr("tolist")(),
                                     std::is_integral_v<T> ? "whole numbers in range" : "numbers");
}

template <class T>
using List = cf::detail::KeepingSpan<T>;

template <class T>
void Read(Reader& reader, nb::handle given, List<T>& value) {
  value = ListOf<T>(reader, given);
}

inline void Read(Reader& reader, nb::handle given, List<cf::Segment>& value) {
  const std::vector<size_t> numbers = ListOf<size_t>(reader, given);
  if (numbers.size() != 2 * nb::len(given))
    reader.Refuse("segments are pairs of a first row and a length");
  std::vector<cf::Segment> segments;
  for (size_t i = 0; i < numbers.size(); i += 2) segments.push_back({numbers[i], numbers[i + 1]});
  value = std::move(segments);
}

}  // namespace binding

#endif  // CONTRAFLOW_APPS_PYTHON_NATIVE_ARGUMENTS_H_
