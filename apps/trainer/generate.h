// `contraflow generate`: continues one prompt, or answers all of those in a file.

#ifndef CONTRAFLOW_APPS_TRAINER_GENERATE_H_
#define CONTRAFLOW_APPS_TRAINER_GENERATE_H_

#include <cstddef>
#include <string>
#include <vector>

#include "contraflow/io/answers.h"
#include "lines_file.h"
#include "outcome.h"
#include "writer.h"

namespace cli {

inline Outcome GenerateForPrompt(cf::Context& ctx, const Flags& flags) {
  Writer writer(flags);
  Warn(flags, writer.tokenizer.warnings());
  std::vector<cf::io::ChatMessage> messages = OpeningMessages(flags);
  messages.push_back({"user", *flags.prompt});
  const std::vector<cf::Token> prompt =
      flags.as_message
          ? writer.Ask(cf::io::ChatTemplate(writer.tokenizer, flags.job.chat), messages)
          : writer.tokenizer.EncodePrompt(*flags.prompt);
  writer.Load(ctx, flags);
  const cf::io::Answer answer =
      writer.Write(ctx, prompt, !flags.json, flags.as_message ? "" : *flags.prompt);
  return {{{"text", answer.text}, {"prompt_ids", prompt}, {"output_ids", answer.ids}}};
}

inline Json LineOf(const cf::io::Question& question, const cf::io::Answer& answer,
                   const cf::io::Tokenizer& tokenizer) {
  Json line = {{"prompt", tokenizer.Decode(question.prompt, cf::io::SpecialTokens::kInclude)},
               {"text", answer.text},
               {"prompt_ids", question.prompt},
               {"output_ids", answer.ids}};
  if (question.answer) line.update({{"answer", *question.answer}, {"match", *answer.matches}});
  return line;
}

inline Outcome GenerateForData(cf::Context& ctx, const Flags& flags) {
  Writer writer(flags);
  LinesFile out(flags);
  const cf::io::Questions questions =
      cf::io::LoadQuestions(DataPaths(flags), writer.tokenizer, cf::io::DataOptionsOf(flags.job));
  Warn(flags, questions.warnings);
  writer.Load(
      ctx, flags,
      {.max_tokens = cf::io::TokensForAnswers(questions.list, writer.tokenizer), .temperature = 0});
  const std::vector<cf::io::Answer> answers =
      cf::io::AnswerAll(ctx, writer.model, writer.tokenizer, questions.list,
                        {writer.sampling, writer.stops, flags.at_once});

  size_t judged = 0, right = 0, unfinished = 0;
  for (size_t i = 0; i < answers.size(); ++i) {
    judged += answers[i].matches.has_value() ? 1U : 0U;
    right += answers[i].matches.value_or(false) ? 1U : 0U;
    unfinished += answers[i].ended ? 0U : 1U;
    out.Add(LineOf(questions.list[i], answers[i], writer.tokenizer), answers[i].text);
  }
  Json figures = out.Commit();
  if (unfinished != 0)
    Warn(flags, std::to_string(unfinished) + " of the answers were cut off by --max-tokens");
  if (judged == 0) return {figures};
  Print(flags, "exact match ", right, " of ", judged);
  figures["exact_match"] = static_cast<double>(right) / static_cast<double>(judged);
  return {figures};
}

inline Outcome Generate(cf::Context& ctx, const Flags& flags) {
  return flags.prompt ? GenerateForPrompt(ctx, flags) : GenerateForData(ctx, flags);
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_GENERATE_H_
