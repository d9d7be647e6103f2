// What LoadModel and LoadWeights are given.

#ifndef CONTRAFLOW_IO_LOAD_OPTIONS_H_
#define CONTRAFLOW_IO_LOAD_OPTIONS_H_

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/core/quantized.h"
#include "contraflow/io/rules.h"
#include "contraflow/model/options.h"

namespace contraflow::io {

// How a model's frozen weights are held.
struct FrozenWeights {
  // Absent: as they are stored. kQ8_0 and kQ4_0 apply to the matrices of linear layers, the
  // embedding and the head, where their rows are whole blocks.
  std::optional<WeightType> type = {};
  // Whether matrices that are used as stored stay in their file, which then must not be written to.
  // Absent: they do in a GGUF file and in int8. Other programs may count on having a copy.
  std::optional<bool> mapped = {};
};

struct LoadOptions {
  // LoRA's targets may use our names or the checkpoint's, or be "all-linear". With
  // InitialWeights::kDeferred, LoadModel checks the files and allocates nothing: size the run, then
  // call LoadWeights.
  ModelOptions model = {};
  // Patterns (NameMatches) of our names or the checkpoint's. What is frozen stays in its stored
  // type, so {"*"} suits a model that is only evaluated.
  std::vector<std::string> freeze = {};
  // A PEFT adapter folder, which then sets `model.lora`.
  std::filesystem::path adapter = {};
  // Whether a folder without weights gives random ones (from `model.seed`) instead of an error.
  bool allow_random_weights = false;
  Rules rules = kLatestRules;
  FrozenWeights frozen = {};

  // The rows of the embedding and the head; 0: as stored. New ones start as the mean of the others.
  size_t vocabulary = 0;
  // Patterns of modules that are trained whole beside LoRA, and saved with the adapter as PEFT's
  // `modules_to_save`. A head that is tied to the embedding stays tied.
  std::vector<std::string> modules_to_save = {};
  // If present, the model is a classifier: it has ClassHead, and no head for tokens. An empty list
  // takes the stored classes. A stored classifier is refused without it.
  std::optional<std::vector<std::string>> classes = {};
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_LOAD_OPTIONS_H_
