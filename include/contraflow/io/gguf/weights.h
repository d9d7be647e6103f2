// Pairs the parameters of a model with the tensors of a GGUF file, and undoes what the converter
// did to them.

#ifndef CONTRAFLOW_IO_GGUF_WEIGHTS_H_
#define CONTRAFLOW_IO_GGUF_WEIGHTS_H_

#include <cstddef>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "contraflow/io/gguf/config_reader.h"
#include "contraflow/io/gguf/file.h"
#include "contraflow/io/parameter_source.h"

namespace contraflow::detail {

// A checked tensor, read in our order of rows.
struct GgufSource {
  void ReadBytes(size_t first_row, std::span<std::byte> to) const {
    const size_t row_bytes = RowBytes(*tensor->type, tensor->cols);
    if (form.interleaved == 0) return file->Read(*tensor, first_row * row_bytes, to);
    for (size_t row = 0; row < to.size() / row_bytes; ++row) {
      file->Read(*tensor, form.StoredRow(first_row + row) * row_bytes,
                 to.subspan(row * row_bytes, row_bytes));
    }
  }

  void ReadElements(size_t first_row, AnyView to) const {
    const auto type = std::get<ElementType>(*tensor->type);
    if (to.type() == type) return ReadBytes(first_row, {to.data(), to.bytes()});
    ForEachBand(to.rows(), to.cols(), 1, [&](size_t row, AnyView buffer) {
      const AnyView stored(buffer.data(), type, buffer.rows(), to.cols(), to.cols());
      ReadBytes(first_row + row, {stored.data(), stored.bytes()});
      ConvertElements(stored, to.Rows(row, stored.rows()), false);
    });
  }

  // A gain or a bias, in whatever type.
  void ReadVector(AnyView to) const {
    std::vector<std::byte> bytes(tensor->bytes());
    file->Read(*tensor, 0, bytes);
    const size_t size = tensor->cols;
    const Weights stored = std::visit(
        [&]<class Type>(Type type) -> Weights {
          if constexpr (std::is_same_v<Type, BlockType>) {
            return QuantizedView(bytes.data(), type, 1, size);
          } else {
            return AnyConstView(bytes.data(), type, 1, size, size);
          }
        },
        *tensor->type);
    for (size_t i = 0; i < size; ++i) to.Set(0, i, stored.Get(0, form.StoredRow(i)) - form.shift);
  }

  GgufFile* file;
  const GgufTensor* tensor;
  GgufForm form;
};

inline bool IsVector(const Parameter& parameter) {
  return parameter.rows() == 1 && !IsMatrix(parameter);
}

inline ParameterSource SourceInGguf(GgufFile& file, const GgufForm& form,
                                    const Parameter& parameter) {
  const GgufTensor& tensor = file.Expect(form.name, parameter.rows(), parameter.cols());
  const GgufSource stored = {&file, &tensor, form};
  if (IsVector(parameter)) {
    return {.type = ElementType::kF32,
            .read_elements = [stored](size_t /*first_row*/, AnyView to) { stored.ReadVector(to); }};
  }
  ParameterSource source = {
      .type = *tensor.type,
      .read_elements = [stored](size_t row, AnyView to) { stored.ReadElements(row, to); },
      .read_blocks = [stored](size_t row, std::span<std::byte> to) { stored.ReadBytes(row, to); }};
  if (form.interleaved == 0) source.place = {file.path(tensor.part), tensor.begin};
  return source;
}

inline ParameterSources PairWithGguf(GgufFile& file, const Config& config,
                                     std::span<const Parameter* const> parameters) {
  const GgufArchitecture& architecture = ArchitectureOf(file.header());
  ParameterSources sources;
  NameSet used;
  if (architecture.has_rope_factors) used.emplace(kGgufRopeFactors);
  for (const Parameter* parameter : parameters) {
    const GgufForm form(architecture, config, parameter->name());
    sources[parameter->name()] = SourceInGguf(file, form, *parameter);
    used.insert(form.name);
  }
  for (const auto& [name, tensor] : file.tensors()) {
    if (used.contains(name)) continue;
    Fail(file.path(tensor.part), ": tensor ", Quoted(name), " has no place in a ",
         architecture.name, " model with these settings");
  }
  return sources;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_WEIGHTS_H_
