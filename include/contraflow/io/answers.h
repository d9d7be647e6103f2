// Judging a model by what it writes: answers as text, to many prompts at once, and whether they are
// the expected ones. Needs PCRE2 and utf8proc.

#ifndef CONTRAFLOW_IO_ANSWERS_H_
#define CONTRAFLOW_IO_ANSWERS_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/dataset/loading.h"
#include "contraflow/io/tokenizer.h"
#include "contraflow/model/generate.h"

namespace contraflow::io {

// Decodes an answer as it is generated, up to an end token or the first of some stop strings.
// Text that may be the beginning of one is held back.
class AnswerDecoder {
 public:
  AnswerDecoder(const Tokenizer& tokenizer, std::span<const Token> prompt,
                std::vector<std::string> stops = {}, SpecialTokens special = SpecialTokens::kOmit)
      : tokenizer_(tokenizer), decoder_(tokenizer, prompt, special), stops_(std::move(stops)) {
    std::erase(stops_, "");
  }

  bool stopped() const { return stopped_; }

  // The text that is now certain.
  std::string Push(Token id) {
    if (stopped_) return "";
    // A stop string may be a special token, which the decoder leaves out.
    const std::string own_text = detail::TokenizerAccess::PipelineOf(tokenizer_).Bytes(id);
    if (std::ranges::count(stops_, own_text) != 0) {
      stopped_ = true;
      return Finish();
    }
    held_ += decoder_.Push(id);
    size_t stop = std::string::npos, doubt = held_.size();
    for (const std::string_view text : stops_) {
      stop = std::min(stop, held_.find(text));
      for (size_t at = held_.size() - std::min(held_.size(), text.size()); at < doubt; ++at) {
        if (text.starts_with(std::string_view(held_).substr(at))) doubt = at;
      }
    }
    stopped_ = stop != std::string::npos;
    std::string certain = held_.substr(0, stopped_ ? stop : doubt);
    held_.erase(0, stopped_ ? held_.size() : doubt);
    return certain;
  }

  // What was held back.
  std::string Finish() { return std::exchange(held_, "") + (stopped_ ? "" : decoder_.Finish()); }

 private:
  Tokenizer tokenizer_;
  StreamDecoder decoder_;
  std::vector<std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

struct Questions {
  std::vector<Question> list;
  std::vector<std::string> warnings;
};

// One for each record. A "text" is a prompt without an answer. Of `options`, the columns and the
// chat options count.
inline Questions LoadQuestions(const std::vector<std::filesystem::path>& paths,
                               const Tokenizer& tokenizer, const DataOptions& options = {}) {
  Questions questions;
  detail::Reading reading(
      options, [&] { return tokenizer; }, questions.warnings);
  detail::ReadAllRecords(
      paths, options.columns, questions.warnings, [&](const detail::Record& record) {
        std::optional<detail::Exchange> exchange = detail::ReadExchange(record, reading);
        if (!exchange && record.has("text"))
          exchange = {.form = "text", .keys = {"text"}, .prompt = record["text"].As<std::string>()};
        if (!exchange)
          record.RefuseForm(R"("prompt", "messages", "conversations" or "instruction")");
        reading.WarnOfKeysBut(record, exchange->keys);
        if (exchange->chat) reading.WarnOfMessages(record, *exchange->chat);
        questions.list.push_back(
            detail::QuestionOf(std::move(*exchange), record.source(), reading));
      });
  return questions;
}

struct AnswerOptions {
  SamplingOptions sampling = {.temperature = 0};  // the tokenizer's end tokens are added
  std::vector<std::string> stops = {};
  size_t at_once = 8;
};

struct Answer {
  std::vector<Token> ids = {};
  std::string text = {};  // with any special tokens, but without the end token or stop string
  bool ended = false;     // by one of those, and not by the limit on tokens
  std::optional<bool> matches = {};  // absent if the question has no answer
};

// Whether two answers are the same, but for white space at their ends and for what precedes a
// "</think>".
inline bool AnswersMatch(std::string_view a, std::string_view b) {
  const auto essence = [](std::string_view text) {
    constexpr std::string_view kEnd = "</think>";
    const size_t at = text.rfind(kEnd);
    return detail::jinja::Stripped(at != std::string_view::npos ? text.substr(at + kEnd.size())
                                                                : text);
  };
  return essence(a) == essence(b);
}

// Room for any of the expected answers twice over, and at least the usual limit.
inline size_t TokensForAnswers(std::span<const Question> questions, const Tokenizer& tokenizer) {
  size_t tokens = SamplingOptions().max_tokens;
  for (const Question& question : questions) {
    if (question.answer) tokens = std::max(tokens, 2 * tokenizer.Encode(*question.answer).size());
  }
  return tokens;
}

// In the order of the questions.
inline std::vector<Answer> AnswerAll(Context& ctx, AnyModel& model, const Tokenizer& tokenizer,
                                     std::span<const Question> questions,
                                     const AnswerOptions& options = {}) {
  SamplingOptions sampling = options.sampling;
  detail::Reading::Extend(sampling.end_tokens,
                          detail::TokenizerAccess::PipelineOf(tokenizer).end_tokens);
  std::vector<std::span<const Token>> prompts;
  std::vector<AnswerDecoder> decoders;
  for (const Question& question : questions) {
    prompts.emplace_back(question.prompt);
    decoders.emplace_back(tokenizer, question.prompt, options.stops, SpecialTokens::kInclude);
  }
  std::vector<Answer> answers(questions.size());
  const auto on_token = [&](size_t i, Token id) {
    const bool ends = std::ranges::count(sampling.end_tokens, id) != 0;
    if (!ends) answers[i].text += decoders[i].Push(id);
    answers[i].ended = ends || decoders[i].stopped();
    return !answers[i].ended;
  };
  std::vector<std::vector<Token>> ids =
      GenerateEach(ctx, model, prompts, sampling, options.at_once, on_token);
  for (size_t i = 0; i < answers.size(); ++i) {
    answers[i].ids = std::move(ids[i]);
    answers[i].text += decoders[i].Finish();
    if (questions[i].answer)
      answers[i].matches = AnswersMatch(answers[i].text, *questions[i].answer);
  }
  return answers;
}

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_ANSWERS_H_
