// From a Hugging Face model folder or a GGUF file, and optionally a PEFT adapter folder, to a
// model. Wherever a function here takes a model's `folder`, that may be a GGUF file.

#ifndef CONTRAFLOW_IO_LOAD_H_
#define CONTRAFLOW_IO_LOAD_H_

#include <filesystem>
#include <string>
#include <vector>

#include "contraflow/io/load_options.h"
#include "contraflow/io/model_folder/end_tokens.h"
#include "contraflow/io/model_folder/loader.h"
#include "contraflow/io/rules.h"
#include "contraflow/model/model.h"

namespace contraflow::io {

inline Config ReadConfig(const std::filesystem::path& folder) {
  return detail::DescribeStoredModel(folder).config;
}

// The tokens that end a text, from generation_config.json, config.json or the family's default.
inline std::vector<Token> ReadEndTokens(const std::filesystem::path& folder) {
  if (!detail::IsGguf(folder)) detail::RequireFolder(folder);
  const std::vector<Token> stated = detail::StatedEndTokens({folder, {}, kLatestRules});
  return stated.empty() ? detail::DefaultEndTokens(folder) : stated;
}

// The names of a stored classifier's classes, by number; empty for a language model.
inline std::vector<std::string> ReadClasses(const std::filesystem::path& folder,
                                            const std::filesystem::path& adapter = {}) {
  return detail::AdaptedModel(folder, {.adapter = adapter, .allow_random_weights = true}).classes();
}

// [classes, hidden], of a model that was loaded with LoadOptions::classes.
inline Parameter& ClassHead(AnyModel& model) {
  return model.parameters().at(detail::kClassHeadName);
}

inline Model<> LoadModel(const std::filesystem::path& folder, const LoadOptions& options = {}) {
  detail::Loader loader(folder, options);
  Model<> model = loader.PreparedOutline();
  if (options.model.weights == InitialWeights::kDeferred) return model;
  Context alone({.threads = 1});
  loader.Fill(alone, model);
  return model;
}

// Fills a model of the folder's architecture: a deferred one, or a Model<kConfig>. The model
// already has its options, so `options.model` is not read. The context's threads do the work.
inline void LoadWeights(Context& ctx, AnyModel& model, const std::filesystem::path& folder,
                        const LoadOptions& options = {}) {
  detail::Loader loader(folder, options);
  loader.Prepare(model);
  loader.Fill(ctx, model);
}

// The same on the calling thread.
inline void LoadWeights(AnyModel& model, const std::filesystem::path& folder,
                        const LoadOptions& options = {}) {
  Context alone({.threads = 1});
  LoadWeights(alone, model, folder, options);
}

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_LOAD_H_
