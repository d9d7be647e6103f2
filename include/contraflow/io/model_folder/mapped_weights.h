// Leaves the frozen matrices of linear layers in their files, for a model that trains in int8.
// core/kept_rounding.h says why.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_MAPPED_WEIGHTS_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_MAPPED_WEIGHTS_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "contraflow/core/kept_rounding.h"
#include "contraflow/io/mapped_file.h"
#include "contraflow/io/model_folder/weight_files.h"
#include "contraflow/io/output_file.h"
#include "contraflow/model/model.h"
#include "contraflow/simd/args/int8_operand.h"

namespace contraflow::detail {

// Those whose roundings are worth keeping.
inline std::vector<Parameter*> RoundedOnce(AnyModel& model) {
  std::vector<Parameter*> chosen;
  if (model.options().precision != Precision::kInt8 ||
      std::ranges::all_of(model.parameters(), &Parameter::frozen))
    return chosen;
  for (Parameter& parameter : model.parameters()) {
    if (parameter.frozen() && !parameter.borrowed() && ParameterAccess::projects(parameter))
      chosen.push_back(&parameter);
  }
  return chosen;
}

class WeightMapper {
 public:
  // Passes over a tensor that cannot be used as it lies in its file.
  void Offer(Parameter& parameter, const TensorSource& source) {
    if (source.transposed_blocks == 0)
      Offer(parameter, source.file->path(), source.file->data_start() + source.tensor->begin);
  }

  // The same for elements of the parameter's type, from byte `begin` of a file on.
  void Offer(Parameter& parameter, const std::filesystem::path& path, size_t begin) {
    const AnyConstView value = ValueOf(&parameter);
    std::shared_ptr<MappedFile>& file = files_[path];
    if (file == nullptr) file = std::make_shared<MappedFile>(path);
    if (value.empty() || begin % SizeOf(value.type()) != 0 ||
        file->bytes().size() < begin + value.bytes())
      return;
    const AnyConstView elements(file->bytes().data() + begin, value.type(), value.rows(),
                                value.cols(), value.cols());
    taken_.push_back({&parameter, elements, file});
  }

  // Makes the parameters that were taken borrow their values.
  void Lend() const {
    size_t y_bytes = 0, dx_bytes = 0;
    for (const Taken& taken : taken_) {
      y_bytes += KeptStrips(nullptr, taken.elements.cols(), taken.elements.rows()).bytes();
      dx_bytes += KeptStrips(nullptr, taken.elements.rows(), taken.elements.cols()).bytes();
    }
    Storage for_y(y_bytes), for_dx(dx_bytes);
    for (const Taken& taken : taken_) {
      const auto place = [&](KeptRounding& form, Storage& rest, size_t depth, size_t cols) {
        form.source = taken.file;
        form.memory = rest.block;
        form.strips = KeptStrips(rest.data, depth, cols);
        rest.data += form.strips.bytes();
      };
      auto roundings = std::make_shared<KeptRoundings>();
      place(roundings->for_y, for_y, taken.elements.cols(), taken.elements.rows());
      place(roundings->for_dx, for_dx, taken.elements.rows(), taken.elements.cols());
      ParameterAccess::BorrowMapped(*taken.parameter, taken.elements, std::move(roundings));
    }
  }

 private:
  struct Taken {
    Parameter* parameter;
    AnyConstView elements;
    std::shared_ptr<const MappedFile> file;
  };

  std::map<std::filesystem::path, std::shared_ptr<MappedFile>> files_;
  std::vector<Taken> taken_;
};

// For timing a deferred model without a checkpoint: gives it random weights that are held as a
// checkpoint's would be, by way of a temporary file.
inline void MapRandomWeights(AnyModel& model) {
  const std::vector<Parameter*> chosen = RoundedOnce(model);
  if (chosen.empty()) return;
  OutputFile file(std::filesystem::temp_directory_path() /
                  Concat("contraflow-weights-", std::random_device()()));
  std::vector<size_t> begins = {0};
  for (const Parameter* parameter : chosen) {
    Parameter drawn = *parameter;
    ParameterAccess::Allocate(drawn);
    drawn.Initialize(model.options().seed);
    file.Write(drawn.value().data(), drawn.value().bytes());
    begins.push_back(begins.back() + drawn.value().bytes());
  }
  file.Commit();
  WeightMapper mapper;
  for (size_t i = 0; i < chosen.size(); ++i) mapper.Offer(*chosen[i], file.path(), begins[i]);
  std::filesystem::remove(file.path());
  mapper.Lend();
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_MAPPED_WEIGHTS_H_
