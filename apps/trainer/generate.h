// `contraflow generate`: continues a prompt, and prints the text as it comes.

#ifndef CONTRAFLOW_APPS_TRAINER_GENERATE_H_
#define CONTRAFLOW_APPS_TRAINER_GENERATE_H_

#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io.h"
#include "contraflow/io/generation_config.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/tokenizer.h"
#include "contraflow/model/generate.h"
#include "loading.h"
#include "outcome.h"

namespace cli {

inline cf::SamplingOptions ChooseSampling(const Flags& flags) {
  const SamplingFlags& given = flags.sampling;
  const cf::io::GenerationConfig file(flags.job.model, flags.job.adapter);
  cf::SamplingOptions sampling = given.follow_file ? file.Sampling() : cf::SamplingOptions();
  if (!given.follow_file && !file.supported().empty()) {
    Warn("generation_config.json sets " + file.supported() +
         ", which only --follow-generation-config applies");
  }
  if (!file.unsupported().empty()) {
    Warn("generation_config.json sets " + file.unsupported() + ", which is not supported");
  }
  sampling.max_tokens = given.max_tokens.value_or(sampling.max_tokens);
  sampling.temperature = given.temperature.value_or(sampling.temperature);
  sampling.top_k = given.top_k.value_or(sampling.top_k);
  sampling.top_p = given.top_p.value_or(sampling.top_p);
  sampling.repetition_penalty = given.repetition_penalty.value_or(sampling.repetition_penalty);
  sampling.seed = given.seed;
  return sampling;
}

inline Outcome Generate(cf::Context& ctx, const Flags& flags) {
  cf::Model<> model = OpenModel(flags, ForInference(flags));
  const cf::io::Tokenizer tokenizer =
      cf::io::LoadTokenizer(flags.job.model, model.config().vocabulary, {flags.job.adapter});
  Warn(tokenizer.warnings());
  const std::vector<cf::Token> prompt = tokenizer.EncodePrompt(flags.prompt);
  cf::SamplingOptions sampling = ChooseSampling(flags);
  LoadForInference(model, flags);
  sampling.end_tokens.assign(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end());

  cf::io::StreamDecoder decoder(tokenizer, prompt);
  std::string text;
  std::string unshown = flags.prompt;  // held back, so that a refusal prints nothing
  const auto add = [&](const std::string& part) {
    text += part;
    if (flags.json) return;
    std::fputs(cf::io::Printable(std::exchange(unshown, "") + part).c_str(), stdout);
    std::fflush(stdout);
  };
  const std::vector<cf::Token> output =
      cf::Generate(ctx, model, prompt, sampling, [&](cf::Token token) {
        add(decoder.Push(token));
        return true;
      });
  add(decoder.Finish());
  if (!flags.json) std::puts("");
  return {{{"text", text}, {"prompt_ids", prompt}, {"output_ids", output}}};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_GENERATE_H_
