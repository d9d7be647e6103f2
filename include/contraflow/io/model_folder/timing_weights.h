// Random frozen matrices for timing a deferred model that has no checkpoint. The model borrows
// them, so loading leaves them alone.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_TIMING_WEIGHTS_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_TIMING_WEIGHTS_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "contraflow/io/memory.h"
#include "contraflow/io/model_folder/mapped_weights.h"
#include "contraflow/io/output_file.h"

namespace contraflow::detail {

// Billions of normal numbers would take minutes, so each row is a random stretch of a few.
inline ParameterSource RepeatedRandomValues(const Parameter& parameter,
                                            std::span<const float> pool) {
  const Random random = Random().Fork(parameter.name());
  return {.type = ElementType::kF32, .read_elements = [=](size_t first_row, AnyView to) {
            for (size_t row = 0; row < to.rows(); ++row) {
              const float* from = &pool[random.Below(first_row + row, pool.size() - to.cols())];
              ConvertElements({from, ElementType::kF32, 1, to.cols(), to.cols()}, to.Rows(row, 1),
                              false);
            }
          }};
}

// Those whose roundings are kept must lie in a file, so they pass through a temporary one.
inline void LendRandomWeights(AnyModel& model) {
  size_t widest = 0;
  for (const Parameter& parameter : model.parameters()) widest = std::max(widest, parameter.cols());
  std::vector<float> pool((size_t{1} << 20) + widest);
  for (size_t i = 0; i < pool.size(); ++i)
    pool[i] = model.config().initial_deviation * Random().Normal(i);

  Context ctx({.threads = 1});
  std::optional<OutputFile> file;
  ParameterSources in_file;
  uint64_t file_size = 0;
  for (Parameter& parameter : model.parameters()) {
    if (!parameter.frozen() || !IsMatrix(parameter)) continue;
    const auto drawn = std::make_shared<Parameter>(parameter);
    ParameterAccess::Allocate(*drawn);
    ReadParameter(ctx, RepeatedRandomValues(parameter, pool), *drawn);
    if (parameter.quantized()) {
      parameter.Borrow(*drawn->weights().blocks(), drawn);
    } else if (!KeepsRoundings(model, parameter)) {
      parameter.Borrow(drawn->value(), drawn);
    } else {
      if (!file) {
        file.emplace(std::filesystem::temp_directory_path() /
                     Concat("contraflow-weights-", std::random_device()()));
      }
      file->Write(drawn->value().data(), drawn->bytes());
      in_file[parameter.name()] = {parameter.type(), FilePlace{file->path(), file_size}};
      file_size += drawn->bytes();
    }
  }
  if (!file) return;
  ReturnFreedMemory();  // or what passed through would count as the run's
  file->Commit();
  MapFrozenWeights(model, in_file, /*all=*/true);
  std::filesystem::remove(file->path());
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_TIMING_WEIGHTS_H_
