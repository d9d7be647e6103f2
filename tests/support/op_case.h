// One use of an op as data: its tensors, its two calls and its twin. From this alone, ExpectCorrect
// checks the values and gradients, and ExpectPromises what every op promises beyond them.

#ifndef CONTRAFLOW_TESTS_SUPPORT_OP_CASE_H_
#define CONTRAFLOW_TESTS_SUPPORT_OP_CASE_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/core/context.h"
#include "contraflow/core/gradient.h"
#include "contraflow/core/segments.h"
#include "contraflow/testing.h"
#include "tests/support/expect.h"

namespace contraflow::test {

namespace twin = testing::twin;
using detail::Concat;

using ElementTest = std::function<bool(size_t row, size_t col)>;

enum class Kind : uint8_t {
  kAnyType,
  kF32,
  kSaved,  // an f32 output that only the VJP reads; these come last
  kLoss,   // the op's return value, as an f32 [1, 1] whose gradient is 1
};

struct Operand {
  std::string name;
  size_t rows = 0;
  size_t cols = 0;
  float deviation = 1;
  float mean = 0;
  Kind kind = Kind::kAnyType;
  // The elements of an input, or of an output's gradient, that must not matter. They hold NaN.
  ElementTest hidden = {};
};

// A call's tensors by name: "x" is an input or output, "dy" the gradient of output y, and d("x")
// says where the gradient of input x goes.
class Arguments {
 public:
  virtual ~Arguments() = default;
  virtual AnyView operator[](std::string_view name) = 0;
  virtual AnyGradient d(std::string_view input) = 0;
};

// From a generic function of the list of inputs to an array, a list of arrays or a loss.
class Twin {
 public:
  template <class T>
  using List = std::vector<testing::Array<T>>;

  template <class Function>
  Twin(const Function& function)  // NOLINT(google-explicit-constructor)
      : real_([=](const List<double>& in) { return ToList(function(in)); }),
        complex_([=](const List<testing::Complex>& in) { return ToList(function(in)); }) {}

  List<double> operator()(const List<double>& in) const { return real_(in); }
  List<testing::Complex> operator()(const List<testing::Complex>& in) const { return complex_(in); }

 private:
  template <class T>
  static List<T> ToList(List<T> outputs) {
    return outputs;
  }
  template <class T>
  static List<T> ToList(testing::Array<T> output) {
    return {std::move(output)};
  }
  template <class T>
  static List<T> ToList(T loss) {
    return {testing::Array<T>(1, 1, {loss})};
  }

  std::function<List<double>(const List<double>&)> real_;
  std::function<List<testing::Complex>(const List<testing::Complex>&)> complex_;
};

struct OpCase {
  using Call = std::function<void(Context&, Arguments&)>;

  std::string name;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  Twin twin;
  Call forward;
  Call backward;
  // Pairs of an output and what it may lie exactly on. All other sharing must be refused.
  std::vector<std::pair<std::string, std::string>> may_alias = {};
  // The twin's multiply-adds, if far more than its elements: sets how many slopes are measured.
  size_t cost = 0;
  // Errors are relative to at least this, in shapes so small that a result may cancel to nothing.
  double floor = 0;
  // With bf16 inputs, the op may round what it computes on the way to bf16.
  bool rounds_to_bf16 = false;
  // The op may store a result and go on from it, which rounds a narrow one more than once.
  bool stores_in_steps = false;
  // Tensors that other tensors do not fix the number of rows of.
  std::vector<std::string> any_rows = {};
  // Gradients that must be f32.
  std::vector<std::string> f32_gradients = {};
};

// A stack [items, rows, cols] of any element type, so that one case serves them all.
struct AnyStack : AnyView {
  static constexpr size_t kRank = 3;
  static constexpr std::array<size_t, 3> kStaticExtents = {kDynamic, kDynamic, kDynamic};

  AnyStack(AnyView all, size_t count) : AnyView(all), items(count) {
    detail::Require(rows() % items == 0, "AnyStack: the rows are not whole items");
  }
  size_t extent(size_t i) const { return i == 0 ? items : i == 1 ? rows() / items : cols(); }

  size_t items;
};

// The rows that lie in none of `segments`; with no segments, none.
inline ElementTest Padding(const std::vector<Segment>& segments) {
  return [segments](size_t row, size_t /*col*/) {
    return !segments.empty() && std::none_of(segments.begin(), segments.end(), [row](Segment s) {
      return row >= s.begin && row < s.end();
    });
  };
}

// Seeded choices for property tests.
class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  size_t Between(size_t low, size_t high) { return low + random_.Below(next_++, high - low + 1); }
  bool OneIn(size_t times) { return Between(1, times) == 1; }

  template <class T>
  T Among(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, choices.size() - 1)];
  }

  // Ascending, with gaps of up to `gap` rows, and now and then empty.
  std::vector<Segment> Segments(size_t count, size_t longest, size_t gap) {
    std::vector<Segment> segments;
    for (size_t i = 0, row = 0; i < count; ++i, row = segments.back().end()) {
      segments.push_back({row + Between(0, gap), OneIn(8) ? 0 : Between(1, longest)});
    }
    return segments;
  }

 private:
  Random random_;
  uint64_t next_ = 0;
};

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_SUPPORT_OP_CASE_H_
