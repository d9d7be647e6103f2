// Twins of MatMul and MatMulVJP in int8. They rotate and round as the kernels do, so they match
// them closely, and the exact products only to about 1%. Rounding has no slope: these take doubles.

#ifndef CONTRAFLOW_TESTING_TWINS_INT8_H_
#define CONTRAFLOW_TESTING_TWINS_INT8_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "contraflow/core/buffer.h"
#include "contraflow/testing/array.h"
#include "contraflow/testing/twins/products.h"

namespace contraflow::detail::int8_twin {

using Values = testing::Array<double>;

inline constexpr size_t kGroup = 64, kLongestBlock = 1536;

// Each group times the orthogonal Hadamard matrix, rounded to 127 steps on either side of zero, and
// rotated back. With `centred`, the mean is taken out first.
inline void RoundBlock(std::span<double> block, bool centred) {
  const auto rotate = [block] {
    const std::vector<double> before(block.begin(), block.end());
    for (size_t i = 0; i < block.size(); ++i) {
      block[i] = 0;
      for (size_t j = 0; j < kGroup; ++j) {
        const double sign = std::popcount(i % kGroup & j) % 2 == 0 ? 1 : -1;
        block[i] += sign * before[i - i % kGroup + j] / 8;
      }
    }
  };
  const double sum = std::accumulate(block.begin(), block.end(), 0.0);
  const double mean = centred ? sum / static_cast<double>(block.size()) : 0;
  for (double& value : block) value -= mean;
  rotate();
  double step = 0;
  for (const double value : block) step = std::max(step, std::abs(value) / 127);
  for (double& value : block) value = step == 0 ? 0 : step * std::nearbyint(value / step);
  rotate();
}

// a b'
inline Values Product(const Values& a, const Values& b) {
  const size_t depth = a.cols(), blocks = DivideUp(depth, kLongestBlock);
  Values product(a.rows(), b.rows());
  for (size_t block = 0; block < blocks; ++block) {
    const size_t length = RoundUp(DivideUp(depth, blocks), kGroup), first = block * length;
    const size_t used = std::min(length, depth - first);
    std::vector<double> sums[2];
    const auto rounded = [&](const Values& operand, bool right) {
      Values padded(operand.rows(), RoundUp(used, kGroup));
      for (size_t row = 0; row < operand.rows(); ++row) {
        const std::span<double> values(&padded(row, 0), padded.cols());
        std::copy_n(&operand(row, first), used, values.begin());
        sums[right].push_back(std::accumulate(values.begin(), values.end(), 0.0));
        RoundBlock(values, right);
      }
      return padded;
    };
    const Values part = testing::twin::MatMul(rounded(b, true), rounded(a, false));
    const auto padded_depth = static_cast<double>(RoundUp(used, kGroup));
    for (size_t i = 0; i < product.size(); ++i)
      product[i] += part[i] + sums[0][i / b.rows()] * sums[1][i % b.rows()] / padded_depth;
  }
  return product;
}

// The transpose of the rows that are `kept`.
inline Values AsColumns(const Values& matrix, const std::vector<size_t>& kept) {
  Values columns(matrix.cols(), kept.size());
  for (size_t i = 0; i < columns.size(); ++i)
    columns[i] = matrix(kept[i % kept.size()], i / kept.size());
  return columns;
}

inline bool HasMassiveElement(const Values& row) {
  double largest = 0, sum = 0;
  for (const double value : row) {
    largest = std::max(largest, std::abs(value));
    sum += std::abs(value);
  }
  return largest > 256 * sum / static_cast<double>(row.size()) && largest > sum / 8;
}

}  // namespace contraflow::detail::int8_twin

namespace contraflow::testing::twin {

// x w'. Up to three rows are not rounded, and neither is a row with a massive element.
inline Array<double> MatMulInInt8(const Array<double>& w, const Array<double>& x) {
  const Array<double> exact = MatMul(w, x);
  Array<double> y = detail::int8_twin::Product(x, w);
  for (size_t row = 0; row < x.rows(); ++row) {
    if (x.rows() > 3 && !detail::int8_twin::HasMassiveElement(x.Rows(row, 1))) continue;
    for (size_t col = 0; col < y.cols(); ++col) y(row, col) = exact(row, col);
  }
  return y;
}

struct MatMulGradients {
  Array<double> dw, dx;
};

// dw = dy' x over the rows of dy that are not zero, and dx = dy w.
inline MatMulGradients MatMulVJPInInt8(const Array<double>& w, const Array<double>& x,
                                       const Array<double>& dy) {
  using detail::int8_twin::AsColumns;
  detail::RequireSameShape("twin::MatMulVJPInInt8: w", w, Array<double>(dy.cols(), x.cols()));
  detail::RequireSameShape("twin::MatMulVJPInInt8: dy", dy, Array<double>(x.rows(), w.rows()));
  std::vector<size_t> outputs(w.rows()), tokens;
  std::iota(outputs.begin(), outputs.end(), size_t{0});
  for (size_t row = 0; row < dy.rows(); ++row) {
    const Array<double> gradient = dy.Rows(row, 1);
    if (std::ranges::any_of(gradient, [](double value) { return value != 0; }))
      tokens.push_back(row);
  }
  return {.dw = detail::int8_twin::Product(AsColumns(dy, tokens), AsColumns(x, tokens)),
          .dx = detail::int8_twin::Product(dy, AsColumns(w, outputs))};
}

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_INT8_H_
