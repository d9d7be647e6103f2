// An embedding or a head for another number of tokens than it was stored with.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_RESIZING_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_RESIZING_H_

#include <algorithm>
#include <cstddef>
#include <vector>

#include "contraflow/io/parameter_source.h"

namespace contraflow::detail {

// A new token starts as the mean of the old ones, so the model's logits for those stay as they
// were, and it is never likelier than all of them.
inline ParameterSource WithMoreRows(const ParameterSource& stored, size_t stored_rows) {
  const auto read = [stored, stored_rows](size_t first_row, AnyView to) {
    Context ctx({.threads = 1});
    const size_t old = std::min(to.rows(), stored_rows - std::min(first_row, stored_rows));
    if (old != 0) ReadValues(ctx, stored, first_row, to.Rows(0, old));
    if (old == to.rows()) return;
    std::vector<double> sums(to.cols());
    ForEachBand(stored_rows, to.cols(), 1, [&](size_t first, AnyView band) {
      ReadValues(ctx, stored, first, band);
      for (size_t row = 0; row < band.rows(); ++row) {
        for (size_t col = 0; col < band.cols(); ++col) sums[col] += band.As<float>()(row, col);
      }
    });
    for (size_t row = old; row < to.rows(); ++row) {
      for (size_t col = 0; col < to.cols(); ++col)
        to.Set(row, col, static_cast<float>(sums[col] / static_cast<double>(stored_rows)));
    }
  };
  return {.type = ElementType::kF32, .read_elements = read};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_RESIZING_H_
