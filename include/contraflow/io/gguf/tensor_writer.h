// The tensors of a GGUF file. Each streams from its source, a band of rows at a time, so a model of
// any size is written in a few megabytes.

#ifndef CONTRAFLOW_IO_GGUF_TENSOR_WRITER_H_
#define CONTRAFLOW_IO_GGUF_TENSOR_WRITER_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/core/tensor.h"
#include "contraflow/io/gguf/architectures.h"
#include "contraflow/io/gguf/format.h"
#include "contraflow/io/gguf/tensor_form.h"
#include "contraflow/io/output_file.h"
#include "contraflow/io/parameter_source.h"
#include "contraflow/model/merge_lora.h"

namespace contraflow::detail {

struct AdapterSources {
  ParameterSource a, b;
  size_t rank;
  float scale;
};

struct GgufTensorToWrite {
  GgufForm form;
  WeightType type;
  size_t rows, cols;
  bool is_vector = false;
  ParameterSource source;
  std::optional<AdapterSources> adapter = {};  // to merge in
  float factor = 1;                            // of the converter's values
};

// From our order and our values to the converter's. `from` begins with a run of the form's rows.
inline void ToGgufForm(const GgufForm& form, float factor, AnyConstView from, AnyView to) {
  for (size_t row = 0; row < from.rows(); ++row) {
    const size_t stored_row = form.rows.Stored(row);
    if (form.keeps_rows() && factor == 1) {
      ConvertElements(from.Rows(row, 1), to.Rows(stored_row, 1), false);
      continue;
    }
    for (size_t col = 0; col < from.cols(); ++col) {
      const size_t at = form.cols.Stored(col);
      to.Set(0, form.transposed ? at * from.rows() + row : stored_row * from.cols() + at,
             form.ToStored(from.Get(row, col)) * factor);
    }
  }
}

inline void WriteGgufTensor(Context& ctx, const GgufTensorToWrite& tensor, OutputFile& file) {
  const size_t rows = tensor.rows, cols = tensor.cols;
  const std::optional<AdapterSources>& adapter = tensor.adapter;
  const size_t rank = adapter ? adapter->rank : 0;
  Matrix<float> a(rank, cols), b(rows, rank);
  if (adapter) {
    ReadValues(ctx, adapter->a, 0, a);
    ReadValues(ctx, adapter->b, 0, b);
  }
  Buffer reordered, stored;
  const size_t unit =
      tensor.form.transposed || tensor.form.rows.first != 0 ? rows : tensor.form.rows.run();
  ForEachBand(rows, cols, unit, [&](size_t first_row, AnyView band) {
    ReadValues(ctx, tensor.source, first_row, band);
    if (adapter)
      AddAdapter(ctx, AnyConstView(b).Rows(first_row, band.rows()), a, adapter->scale, band);
    reordered.Reserve(band.bytes());
    const AnyView values(reordered.data(), ElementType::kF32, band.rows(), cols, cols);
    ToGgufForm(tensor.form, tensor.factor, band, values);

    const size_t bytes = band.rows() * RowBytes(tensor.type, cols);
    stored.Reserve(bytes);
    if (!StoreValues(ctx, values, tensor.type, stored.data()))
      Fail(file.path(), ": tensor ", Quoted(tensor.form.name), " ", WhyNotStored(tensor.type));
    file.Write(stored.data(), bytes);
  });
  const size_t bytes = rows * RowBytes(tensor.type, cols);
  file.Write(std::string(RoundUp(bytes, kGgufAlignment) - bytes, '\0'));
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_TENSOR_WRITER_H_
