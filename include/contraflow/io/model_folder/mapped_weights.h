// Leaves frozen matrices in their files, where they are used as stored. A model that trains in int8
// also keeps their roundings; core/kept_rounding.h says why only these.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_MAPPED_WEIGHTS_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_MAPPED_WEIGHTS_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "contraflow/core/kept_rounding.h"
#include "contraflow/io/mapped_file.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/parameter_source.h"
#include "contraflow/model/model.h"
#include "contraflow/simd/args/int8_operand.h"

namespace contraflow::detail {

// Roundings take two bytes for each weight, which would undo what blocks save.
inline bool KeepsRoundings(const AnyModel& model, const Parameter& parameter) {
  return model.options().precision == Precision::kInt8 && parameter.frozen() &&
         !parameter.quantized() && ParameterAccess::projects(parameter) &&
         !std::ranges::all_of(model.parameters(), &Parameter::frozen);
}

struct MappedParameter {
  Parameter* parameter;
  std::shared_ptr<const MappedFile> file;
};

inline void ProvideRoundings(const std::vector<MappedParameter>& all) {
  size_t y_bytes = 0, dx_bytes = 0;
  for (const MappedParameter& mapped : all) {
    y_bytes += KeptStrips(nullptr, mapped.parameter->cols(), mapped.parameter->rows()).bytes();
    dx_bytes += KeptStrips(nullptr, mapped.parameter->rows(), mapped.parameter->cols()).bytes();
  }
  Storage for_y(y_bytes), for_dx(dx_bytes);
  for (const MappedParameter& mapped : all) {
    const auto place = [&](KeptRounding& form, Storage& rest, size_t depth, size_t cols) {
      form.source = mapped.file;
      form.memory = rest.block;
      form.strips = KeptStrips(rest.data, depth, cols);
      rest.data += form.strips.bytes();
    };
    Parameter& parameter = *mapped.parameter;
    auto roundings = std::make_shared<KeptRoundings>();
    place(roundings->for_y, for_y, parameter.cols(), parameter.rows());
    place(roundings->for_dx, for_dx, parameter.rows(), parameter.cols());
    ParameterAccess::KeepRoundings(parameter, std::move(roundings));
  }
}

// Passes over what cannot be used as it lies in its file. Unless `all`, it maps only what is marked
// to stay there.
inline void MapFrozenWeights(AnyModel& model, const ParameterSources& sources, bool all) {
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> files;
  std::vector<MappedParameter> rounded;
  for (Parameter& parameter : model.parameters()) {
    const auto source = sources.find(parameter.name());
    if (source == sources.end() || !parameter.frozen() || !IsMatrix(parameter)) continue;
    if (!all && !ParameterAccess::stays_in_file(parameter)) continue;
    const std::optional<FilePlace>& place = source->second.place;
    if (!place || source->second.type != parameter.type()) continue;
    std::shared_ptr<const MappedFile>& file = files[place->path];
    if (file == nullptr) file = std::make_shared<const MappedFile>(place->path);
    const size_t alignment = parameter.quantized() ? 1 : RowBytes(parameter.type(), 1);
    if (place->begin % alignment != 0 || file->bytes().size() < place->begin + parameter.bytes())
      continue;
    ParameterAccess::BorrowMapped(parameter, file->bytes().data() + place->begin, file);
    if (KeepsRoundings(model, parameter)) rounded.push_back({&parameter, file});
  }
  ProvideRoundings(rounded);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_MAPPED_WEIGHTS_H_
