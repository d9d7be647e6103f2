// What a folder's generation_config.json says about sampling.

#ifndef CONTRAFLOW_IO_GENERATION_CONFIG_H_
#define CONTRAFLOW_IO_GENERATION_CONFIG_H_

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/io/printable.h"
#include "contraflow/model/generate.h"

namespace contraflow::io {

class GenerationConfig {
 public:
  // An adapter's own file replaces the model's. There need not be one.
  explicit GenerationConfig(const std::filesystem::path& folder,
                            const std::filesystem::path& adapter = {})
      : path_(detail::TextFiles(folder, adapter, kLatestRules).Find(detail::kGenerationFile)),
        json_(detail::ReadOptionalJson(path_, detail::kMaxConfigBytes)) {}

  // The settings that Sampling follows, such as "do_sample true, temperature 0.6". May be empty.
  std::string supported() const {
    return Stated(R"({"do_sample": null, "temperature": 1, "top_k": null, "top_p": 1,
                      "repetition_penalty": 1, "max_new_tokens": null})");
  }

  // Likewise, those that change transformers' output and that Generate lacks.
  std::string unsupported() const {
    return Stated(
        R"({"num_beams": 1, "min_p": 0, "top_h": null, "typical_p": 1, "epsilon_cutoff": 0,
      "eta_cutoff": 0, "penalty_alpha": 0, "no_repeat_ngram_size": 0, "min_length": 0,
      "min_new_tokens": 0, "bad_words_ids": [], "sequence_bias": [], "suppress_tokens": [],
      "begin_suppress_tokens": [], "forced_bos_token_id": null, "forced_eos_token_id": null,
      "stop_strings": [], "guidance_scale": 1, "exponential_decay_length_penalty": null})");
  }

  // Absent keys have transformers' defaults: greedy, and when sampling, the likeliest 50 tokens.
  SamplingOptions Sampling() const {
    detail::Require(!json_.is_null(), path_, ": no such file, so there is nothing to follow");
    const detail::JsonView file(json_, path_.string());
    SamplingOptions options;
    options.max_tokens = file["max_new_tokens"].Or(options.max_tokens);
    options.temperature = file["do_sample"].Or(false) ? file["temperature"].Or(1.0f) : 0;
    options.top_k = file["top_k"].Or(size_t{50});
    options.top_p = file["top_p"].Or(1.0f);
    options.repetition_penalty = file["repetition_penalty"].Or(1.0f);
    return options;
  }

 private:
  // `neutral` has the keys to list, each with the value that has no effect.
  std::string Stated(std::string_view neutral) const {
    const detail::Json keys = detail::ParseJson(neutral, "");
    std::string text;
    for (const auto& item : keys.items()) {
      const auto found = json_.find(item.key());
      if (found == json_.end() || found->is_null() || *found == item.value()) continue;
      detail::AppendListed(text, item.key() + " " + detail::Excerpt(found->dump(), 40));
    }
    return text;
  }

  std::filesystem::path path_;
  detail::Json json_;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_GENERATION_CONFIG_H_
