// Twins of the ops that move elements, or pool the rows of sequences.

#ifndef CONTRAFLOW_TESTING_TWINS_LAYOUT_H_
#define CONTRAFLOW_TESTING_TWINS_LAYOUT_H_

#include <complex>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "contraflow/testing/array.h"
#include "contraflow/testing/twins/rows.h"
#include "contraflow/testing/twins/scalar.h"

namespace contraflow::testing::twin {

template <class T>
Array<T> Transpose(const Array<T>& x) {
  Array<T> y(x.cols(), x.rows());
  for (size_t i = 0; i < x.size(); ++i) y(i % x.cols(), i / x.cols()) = x[i];
  return y;
}

template <class T>
Array<T> ConcatenateRows(const Array<T>& a, const Array<T>& b) {
  detail::Require(a.cols() == b.cols(), "twin::Concatenate: ", a.cols(), " and ", b.cols(),
                  " differ");
  std::vector<T> both(a.begin(), a.end());
  both.insert(both.end(), b.begin(), b.end());
  return {a.rows() + b.rows(), a.cols(), both};
}

template <class T>
Array<T> ConcatenateColumns(const Array<T>& a, const Array<T>& b) {
  return Transpose(ConcatenateRows(Transpose(a), Transpose(b)));
}

template <class T>
Array<T> GatherRows(std::span<const int32_t> rows, const Array<T>& x) {
  return Embedding(x, rows);
}

template <class T>
Array<T> SegmentSum(std::span<const Segment> segments, const Array<T>& x) {
  const std::vector<Segment> all = detail::scalar::SegmentsOrAll(segments, x.rows());
  Array<T> y(all.size(), x.cols());
  for (size_t i = 0; i < y.size(); ++i) {
    const Segment rows = all[i / x.cols()];
    for (size_t row = rows.begin; row < rows.end(); ++row) y[i] += x(row, i % x.cols());
  }
  return y;
}

template <class T>
Array<T> SegmentMean(std::span<const Segment> segments, const Array<T>& x) {
  Array<T> y = SegmentSum(segments, x);
  for (size_t i = 0; i < y.size(); ++i) {
    const size_t length = segments.empty() ? x.rows() : segments[i / x.cols()].length;
    if (length != 0) y[i] /= static_cast<double>(length);
  }
  return y;
}

template <class T>
Array<T> SegmentMax(std::span<const Segment> segments, const Array<T>& x) {
  const std::vector<Segment> all = detail::scalar::SegmentsOrAll(segments, x.rows());
  Array<T> y(all.size(), x.cols());
  for (size_t i = 0; i < y.size(); ++i) {
    const Segment rows = all[i / x.cols()];
    for (size_t row = rows.begin; row < rows.end(); ++row) {
      const T value = x(row, i % x.cols());
      if (row == rows.begin || std::real(value) > std::real(y[i])) y[i] = value;
    }
  }
  return y;
}

// The result has `rows` rows.
template <class T>
Array<T> BroadcastRows(std::span<const Segment> segments, const Array<T>& x, size_t rows) {
  const std::vector<Segment> all = detail::scalar::SegmentsOrAll(segments, rows);
  detail::Require(x.rows() == all.size(), "twin::BroadcastRows: ", x.rows(), " rows for ",
                  all.size(), " sequences");
  Array<T> y(rows, x.cols());
  for (size_t i = 0; i < x.size(); ++i) {
    const Segment steps = all[i / x.cols()];
    for (size_t row = steps.begin; row < steps.end(); ++row) y(row, i % x.cols()) = x[i];
  }
  return y;
}

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_LAYOUT_H_
