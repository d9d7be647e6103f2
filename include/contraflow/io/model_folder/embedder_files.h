// How the files of sentence-transformers make an encoder's hidden states one vector for a text.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_EMBEDDER_FILES_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_EMBEDDER_FILES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/config_settings.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/train/text_embeddings.h"

namespace contraflow::detail {

inline constexpr Named<TextPooling> kPoolingNames[] = {
    {"mean", TextPooling::kMean}, {"cls", TextPooling::kFirst}, {"lasttoken", TextPooling::kLast}};

// Earlier versions had a flag for each.
inline constexpr Named<TextPooling> kPoolingFlags[] = {
    {"pooling_mode_mean_tokens", TextPooling::kMean},
    {"pooling_mode_cls_token", TextPooling::kFirst},
    {"pooling_mode_lasttoken", TextPooling::kLast}};

inline TextPooling ReadPooling(const JsonView& config) {
  if (!config.json().is_object()) config.Expected("an object");
  if (config["pooling_mode"].present())
    return ReadNamed<TextPooling>(config["pooling_mode"], kPoolingNames);
  const Named<TextPooling>* chosen = nullptr;
  for (const auto& item : config.json().items()) {
    if (!item.key().starts_with("pooling_mode_") || !IsSet(item.value())) continue;
    const bool is_second = chosen != nullptr;
    chosen = std::ranges::find(kPoolingFlags, item.key(), &Named<TextPooling>::name);
    if (is_second || chosen == std::end(kPoolingFlags))
      config[item.key()].Refuse(
          "is not supported; one of the mean, the first and the last token is");
  }
  return chosen != nullptr ? chosen->value : TextPooling::kMean;
}

// llama.cpp counts in the same order, after a 0 for none.
constexpr uint32_t GgufPoolingNumber(TextPooling pooling) {
  return static_cast<uint32_t>(pooling) + 1;
}

// `gguf` may be null.
inline TextPooling PoolingWithoutFiles(const GgufHeader* gguf) {
  if (gguf == nullptr) return TextPooling::kMean;
  const JsonView number = (*gguf)["bert.pooling_type"];
  return IsSet(number.json()) ? static_cast<TextPooling>(number.InRange(1, 3) - 1)
                              : TextPooling::kMean;
}

struct EmbedderSettings {
  // Without those files, a model gives the normalised mean.
  EmbedderSettings(const TextFiles& files, const Config& config) : length(LongestSequence(config)) {
    const auto with = [&](std::string_view name, const auto& read) {
      const Json json = files.Read(name, kMaxConfigBytes);
      read(JsonView(json, files.Find(name).string()));
    };
    Require(config.bidirectional, files.model(), ": only an encoder, such as bert, embeds texts");
    options.pooling = PoolingWithoutFiles(files.gguf().get());
    if (!files.Has(kModulesFile)) return;
    with(kModulesFile, [&](const JsonView& modules) { ReadModules(modules); });
    with(kPoolingFile, [&](const JsonView& pooling) { options.pooling = ReadPooling(pooling); });
    with(kPromptsFile, [](const JsonView& prompts) {
      if (const JsonView name = prompts["default_prompt_name"];
          name.present() && IsSet(prompts["prompts"][name.As<std::string>()].json()))
        name.Refuse("is not supported; remove it, and begin each text with the prompt");
    });
    // Later versions keep the limit with the tokenizer.
    with(kTokenizerConfigFile, [&](const JsonView& tokenizer) {
      const double most = tokenizer["model_max_length"].Or(0.0);
      if (most >= 1 && most < static_cast<double>(length)) length = static_cast<size_t>(most);
    });
    with(kSentenceConfigFile, [&](const JsonView& sentence) {
      if (sentence["max_seq_length"].present())
        length = std::min(sentence["max_seq_length"].InRange<size_t>(1, kMaxLength),
                          LongestSequence(config));
      if (sentence["do_lower_case"].Or(false)) sentence["do_lower_case"].Refuse("is not supported");
    });
  }

  TextEmbeddingOptions options;
  size_t length;  // to which texts are cut

 private:
  void ReadModules(const JsonView& modules) {
    constexpr std::string_view kTypes[] = {".Transformer", ".Pooling", ".Normalize"};
    constexpr std::string_view kPaths[] = {"", kPoolingFolder};
    const size_t count = modules.json().size();
    for (size_t i = 0; i < std::max<size_t>(count, 2); ++i) {
      const JsonView module = modules.Item(i);
      if (i >= 3 || !module["type"].As<std::string>().ends_with(kTypes[i]))
        module["type"].Refuse(
            "is not supported; the modules must be Transformer, Pooling and perhaps Normalize");
      if (i < 2 && module["path"].Or("") != kPaths[i]) module["path"].Expected(Quoted(kPaths[i]));
    }
    options.normalize = count == 3;
  }
};

// The files that say what EmbedderSettings assumes without them, in the form that all versions
// read.
inline FileContents UsualEmbedderFiles(const Config& config, TextPooling pooling) {
  Json pooled = {{"word_embedding_dimension", config.hidden}};
  for (const Named<TextPooling>& flag : kPoolingFlags) pooled[flag.name] = flag.value == pooling;
  const auto module = [](int index, std::string_view path, std::string_view type) {
    return Json{{"idx", index},
                {"name", Concat(index)},
                {"path", path},
                {"type", Concat("sentence_transformers.models.", type)}};
  };
  const Json modules = {module(0, "", "Transformer"), module(1, kPoolingFolder, "Pooling"),
                        module(2, "2_Normalize", "Normalize")};
  return {{std::string(kModulesFile), JsonText(modules)},
          {std::string(kPoolingFile), JsonText(pooled)},
          {std::string(kSentenceConfigFile),
           JsonText({{"max_seq_length", LongestSequence(config)}, {"do_lower_case", false}})}};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_EMBEDDER_FILES_H_
