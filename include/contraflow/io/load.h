// From a Hugging Face model folder, and optionally a PEFT adapter folder, to a model.

#ifndef CONTRAFLOW_IO_LOAD_H_
#define CONTRAFLOW_IO_LOAD_H_

#include <filesystem>
#include <string>
#include <vector>

#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/end_tokens.h"
#include "contraflow/io/model_folder/loader.h"
#include "contraflow/io/rules.h"
#include "contraflow/model/model.h"

namespace contraflow::io {

struct LoadOptions {
  // LoRA's targets may use our names or the checkpoint's. With InitialWeights::kDeferred, LoadModel
  // checks the files and allocates nothing: size the run, then call LoadWeights.
  ModelOptions model = {};
  // Patterns (NameMatches) of our names or the checkpoint's. What is frozen stays in its stored
  // type, so {"*"} suits a model that is only evaluated.
  std::vector<std::string> freeze = {};
  // A PEFT adapter folder, which then sets `model.lora`.
  std::filesystem::path adapter = {};
  // Whether a folder without weights gives random ones (from `model.seed`) instead of an error.
  bool allow_random_weights = false;
  Rules rules = kLatestRules;
};

inline Config ReadConfig(const std::filesystem::path& folder) {
  return detail::ReadDescription(folder).config;
}

// The tokens that end a text, from generation_config.json, config.json or the family's default.
inline std::vector<Token> ReadEndTokens(const std::filesystem::path& folder) {
  detail::RequireFolder(folder);
  const std::vector<Token> stated = detail::StatedEndTokens({folder, {}, kLatestRules});
  return stated.empty() ? detail::DefaultEndTokens(folder) : stated;
}

inline Model<> LoadModel(const std::filesystem::path& folder, const LoadOptions& options = {}) {
  detail::Loader loader(folder, options.adapter, options.allow_random_weights, options.rules);
  ModelOptions model_options = options.model;
  model_options.lora = loader.Lora(options.model.lora);
  Model<> model = detail::Outline(loader.config(), model_options);
  loader.Prepare(model, options.freeze);
  if (options.model.weights != InitialWeights::kDeferred) loader.Fill(model);
  return model;
}

// Fills a model of the folder's architecture: a deferred one, or a Model<kConfig>. The model
// already has its options, so `options.model` is not read.
inline void LoadWeights(AnyModel& model, const std::filesystem::path& folder,
                        const LoadOptions& options = {}) {
  detail::Loader loader(folder, options.adapter, options.allow_random_weights, options.rules);
  loader.Prepare(model, options.freeze);
  loader.Fill(model);
}

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_LOAD_H_
