// What the frozen tests share. Other tests' helpers are not used, because those may change.

#ifndef CONTRAFLOW_TESTS_RELEASED_SUPPORT_H_
#define CONTRAFLOW_TESTS_RELEASED_SUPPORT_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <vector>

#include "contraflow/contraflow.h"

namespace released {

namespace cf = contraflow;
namespace fs = std::filesystem;

using Tokens = std::vector<cf::Token>;

inline const fs::path kFiles = "tests/released/files";

inline constexpr cf::Config kTiny = {.vocabulary = 11,
                                     .hidden = 8,
                                     .intermediate = 12,
                                     .layers = 2,
                                     .heads = 2,
                                     .head_size = 4,
                                     .attention_dropout = 0.1f,
                                     .initial_deviation = 0.3f};

// Leaves room for another SIMD target or another order of summing.
inline bool Close(double value, double released) {
  return std::abs(value - released) <= 2e-5 * std::max(1.0, std::abs(released));
}

// One number that depends on every element and on its place.
inline double Digest(cf::AnyConstView matrix) {
  double sum = 0;
  for (size_t i = 0; i < matrix.size(); ++i) {
    sum += matrix.Get(i / matrix.cols(), i % matrix.cols()) * std::cos(static_cast<double>(i));
  }
  return sum / std::sqrt(static_cast<double>(matrix.size()));
}

template <class Range>
auto ToVector(const Range& range) {
  return std::vector(range.begin(), range.end());
}

// 11 tokens, of which 9 count.
inline cf::Batch TwoSequences() {
  cf::Batch batch;
  batch.Add(Tokens{1, 2, 3, 4, 5, 6, 7});
  batch.Add(Tokens{10, 9, 8, 0});
  return batch;
}

inline Tokens Text() {
  Tokens tokens;
  for (cf::Token i = 0; i < 41; ++i) tokens.push_back(i * i % 11);
  return tokens;
}

class WithContext : public ::testing::Test {
 protected:
  cf::Context ctx{{.threads = 1}};
};

}  // namespace released

#endif  // CONTRAFLOW_TESTS_RELEASED_SUPPORT_H_
