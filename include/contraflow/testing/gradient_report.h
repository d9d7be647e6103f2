// What a gradient check found: for each tensor, how far off it is and where.

#ifndef CONTRAFLOW_TESTING_GRADIENT_REPORT_H_
#define CONTRAFLOW_TESTING_GRADIENT_REPORT_H_

#include <algorithm>
#include <cstddef>
#include <ostream>
#include <string>
#include <vector>

#include "contraflow/core/error.h"

namespace contraflow::testing {

struct TensorReport {
  std::string name;
  bool ok = true;
  // The largest difference over the largest numerical element; huge if either is not finite.
  double error = 0;
  // The element at fault, unless only the slope along a random direction showed the error.
  bool along_direction = false;
  size_t row = 0;
  size_t col = 0;
  double claimed = 0;
  double numerical = 0;
  // Of CheckByDifferences: the claim passed, but no slope stood out from the noise of the loss.
  bool too_small = false;

  std::string ToString() const {
    const std::string place =
        along_direction ? " along a random direction" : detail::Concat("(", row, ", ", col, ")");
    const char* passed = too_small ? "small " : "ok    ";
    return detail::Concat(ok ? passed : "WRONG ", name, place, ": claimed ", claimed,
                          ", numerical ", numerical, ", relative error ", error);
  }
};

struct [[nodiscard]] GradientReport {
  std::vector<TensorReport> tensors;

  bool ok() const {
    return std::all_of(tensors.begin(), tensors.end(), [](const auto& one) { return one.ok; });
  }

  double largest_error() const {
    double largest = 0;
    for (const TensorReport& tensor : tensors) largest = std::max(largest, tensor.error);
    return largest;
  }

  // A line for each tensor.
  std::string ToString() const {
    std::string text;
    for (const TensorReport& tensor : tensors) text += tensor.ToString() + "\n";
    return text;
  }

  friend std::ostream& operator<<(std::ostream& stream, const GradientReport& report) {
    return stream << report.ToString();
  }
};

}  // namespace contraflow::testing

#endif  // CONTRAFLOW_TESTING_GRADIENT_REPORT_H_
