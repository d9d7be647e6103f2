// Any list of parameters as one safetensors file, with a matrix under the name of each.

#ifndef CONTRAFLOW_IO_PARAMETER_FILE_H_
#define CONTRAFLOW_IO_PARAMETER_FILE_H_

#include <cstddef>
#include <filesystem>
#include <utility>
#include <vector>

#include "contraflow/core/any_view.h"
#include "contraflow/core/error.h"
#include "contraflow/io/output/contents.h"
#include "contraflow/io/output/destination.h"
#include "contraflow/io/output_file.h"
#include "contraflow/io/parameter_source.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/safetensors.h"
#include "contraflow/io/utf8.h"
#include "contraflow/layers/parameters.h"

namespace contraflow {
namespace detail {

// Other programs store a bias or a gain as a vector.
inline const StoredTensor& ExpectParameter(const SafetensorsReader& reader,
                                           const Parameter& parameter) {
  const auto found = reader.tensors().find(parameter.name());
  if (found != reader.tensors().end() && found->second.shape.size() == 1 && parameter.rows() == 1)
    return reader.Expect(parameter.name(), {parameter.cols()});
  return reader.Expect(parameter.name(), {parameter.rows(), parameter.cols()});
}

// Refuses stored values that the parameter's type would round to infinity.
inline void RequireStoredInRange(SafetensorsReader& reader, const Parameter& parameter) {
  const StoredTensor& tensor = ExpectParameter(reader, parameter);
  const ElementType type = parameter.value().type();
  if (type == ElementType::kF32 || tensor.type == type) return;
  std::vector<float> values(parameter.size());
  const AnyView row(values.data(), ElementType::kF32, 1, values.size(), values.size());
  reader.Read(tensor, row);
  RequireInRange(Concat(parameter.name(), " of ", reader.path()), row, type);
}

}  // namespace detail

namespace io {

struct ParameterFileOptions {
  // Whether any file may be replaced, or only an earlier one of parameters.
  bool overwrite = false;
};

// Writes every parameter, frozen or not, in the type that it has, or in f32 if it is quantised. The
// file is replaced at once, or stays as it was.
inline void SaveParameters(const Parameters& parameters, const std::filesystem::path& file,
                           const ParameterFileOptions& options = {}) {
  detail::Require(parameters.allocated(), "SaveParameters: the weights are not allocated");
  detail::Destination{.path = file, .overwrite = options.overwrite}.CheckForParameters();
  std::vector<detail::TensorToWrite> tensors;
  tensors.reserve(parameters.size());
  for (const Parameter& parameter : parameters) {
    detail::Require(detail::ValidUtf8Prefix(parameter.name()) == parameter.name().size(),
                    "SaveParameters: the name ", detail::Quoted(parameter.name()), " is not UTF-8");
    tensors.push_back(detail::WholeParameter(parameter.name(), parameter));
  }
  detail::OutputFile out(file);
  detail::WriteSafetensors(
      out, std::move(tensors),
      {{"format", "pt"}, {detail::kParametersMark.key, detail::kParametersMark.value}});
  out.Commit();
}

// Fills every parameter, and allocates deferred ones. Each keeps its type, its multipliers and
// whether it is frozen. A file with other names or shapes is refused before any value changes, and
// so is a quantised parameter.
inline void LoadParameters(Parameters& parameters, const std::filesystem::path& file) {
  detail::SafetensorsReader reader(file);
  for (const Parameter& parameter : parameters) detail::RequireStoredInRange(reader, parameter);
  for (const auto& tensor : reader.tensors()) {
    detail::Require(parameters.Find(tensor.first) != nullptr, file, ": tensor ",
                    detail::Quoted(tensor.first), " is not a parameter of this network");
  }
  parameters.Allocate();
  for (Parameter& parameter : parameters)
    reader.Read(detail::ExpectParameter(reader, parameter), parameter.value());
}

}  // namespace io
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_PARAMETER_FILE_H_
