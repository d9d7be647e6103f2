// What `generate` and `chat` share: a model that writes, its tokenizer and how it samples.

#ifndef CONTRAFLOW_APPS_TRAINER_WRITER_H_
#define CONTRAFLOW_APPS_TRAINER_WRITER_H_

#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io.h"
#include "contraflow/io/answers.h"
#include "contraflow/io/chat_template.h"
#include "contraflow/io/generation_config.h"
#include "contraflow/io/printable.h"
#include "loading.h"
#include "outcome.h"

namespace cli {

// `defaults` hold where neither a flag nor generation_config.json has a say.
inline cf::SamplingOptions ChooseSampling(const Flags& flags, const cf::SamplingOptions& defaults) {
  const SamplingFlags& given = flags.sampling;
  const cf::io::GenerationConfig file(flags.job.model, flags.job.adapter);
  cf::SamplingOptions sampling = given.follow_file ? file.Sampling() : defaults;
  if (!given.follow_file && !file.supported().empty()) {
    Warn(flags, "generation_config.json sets " + file.supported() +
                    ", which only --follow-generation-config applies");
  }
  if (!file.unsupported().empty()) {
    Warn(flags, "generation_config.json sets " + file.unsupported() + ", which is not supported");
  }
  sampling.max_tokens = given.max_tokens.value_or(sampling.max_tokens);
  sampling.temperature = given.temperature.value_or(sampling.temperature);
  sampling.top_k = given.top_k.value_or(sampling.top_k);
  sampling.top_p = given.top_p.value_or(sampling.top_p);
  sampling.repetition_penalty = given.repetition_penalty.value_or(sampling.repetition_penalty);
  sampling.seed = given.seed;
  return sampling;
}

inline std::vector<cf::io::ChatMessage> OpeningMessages(const Flags& flags) {
  if (!flags.system) return {};
  return {{"system", *flags.system}};
}

// Its weights wait for Load, so that all else can be refused first.
struct Writer {
  explicit Writer(const Flags& flags)
      : model(OpenModel(flags, ForInference(flags))),
        tokenizer(cf::io::LoadTokenizer(flags.job.model, model.config().vocabulary,
                                        cf::io::DataOptionsOf(flags.job).tokenizer)),
        stops(flags.sampling.stops) {}

  void Load(cf::Context& ctx, const Flags& flags, const cf::SamplingOptions& defaults = {}) {
    sampling = ChooseSampling(flags, defaults);
    sampling.end_tokens.assign(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end());
    LoadForInference(ctx, model, flags);
  }

  std::vector<cf::Token> Ask(const cf::io::ChatTemplate& chat,
                             const std::vector<cf::io::ChatMessage>& messages) const {
    return tokenizer.Encode(chat.Render(messages), cf::io::SpecialTokens::kOmit);
  }

  // Prints the text as it comes, after `unshown`, if `prints`. A refusal prints nothing.
  cf::io::Answer Write(cf::Context& ctx, const std::vector<cf::Token>& prompt, bool prints,
                       std::string unshown = "") {
    cf::io::AnswerDecoder decoder(tokenizer, prompt, stops);
    cf::io::Answer answer;
    const auto add = [&](const std::string& part) {
      answer.text += part;
      if (!prints) return;
      std::fputs(cf::io::Printable(std::exchange(unshown, "") + part).c_str(), stdout);
      std::fflush(stdout);
    };
    answer.ids = cf::Generate(ctx, model, prompt, sampling, [&](cf::Token token) {
      add(decoder.Push(token));
      return !decoder.stopped();
    });
    add(decoder.Finish());
    if (prints) std::puts("");
    return answer;
  }

  cf::Model<> model;
  cf::io::Tokenizer tokenizer;
  std::vector<std::string> stops;
  cf::SamplingOptions sampling;
};

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_WRITER_H_
