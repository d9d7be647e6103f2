// `contraflow tokenize`: each example as `train` sees it. It reads no weights.

#ifndef CONTRAFLOW_APPS_TRAINER_TOKENIZE_H_
#define CONTRAFLOW_APPS_TRAINER_TOKENIZE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/dataset.h"
#include "contraflow/io/training/job_inputs.h"
#include "lines_file.h"
#include "loading.h"
#include "outcome.h"

namespace cli {

// With the labels aligned with the ids, as in transformers.
struct ShownSequence {
  ShownSequence(const cf::Batch& batch, size_t index) {
    const cf::Segment rows = batch.segments()[index];
    for (size_t row = rows.begin; row < rows.end(); ++row) {
      ids.push_back(batch.tokens()[row]);
      labels.push_back(row == rows.begin ? cf::kIgnore : batch.targets()[row - 1]);
    }
  }

  // What counts stands between brackets.
  std::string Marked(const cf::io::Tokenizer& tokenizer) const {
    cf::io::StreamDecoder decoder(tokenizer, {}, cf::io::SpecialTokens::kInclude);
    std::string text;
    bool open = false;
    for (size_t i = 0; i < ids.size(); ++i) {
      const bool counts = labels[i] != cf::kIgnore;
      if (counts != std::exchange(open, counts)) text += counts ? "⟦" : "⟧";
      text += decoder.Push(ids[i]);
    }
    return text + decoder.Finish() + (open ? "⟧" : "");
  }

  std::vector<cf::Token> ids, labels;
};

inline Outcome Tokenize(const Flags& flags) {
  cf::io::LoadOptions loading = cf::detail::LoadingOf(flags.job);
  loading.allow_random_weights = true;
  cf::detail::JobInputs inputs(flags.job, loading);
  LinesFile out(flags);
  std::vector<std::string> warnings;
  const cf::io::Dataset data = inputs.Read(DataPaths(flags), warnings);
  const size_t length = inputs.LengthOr(cf::io::DefaultLength(inputs.config()));
  const bool embeds = flags.job.objective == cf::io::ObjectiveKind::kEmbed;
  const char* const sides[] = {embeds ? "anchor" : "chosen", embeds ? "positive" : "rejected"};
  cf::io::SequentialBatches batches(data, {1, length});

  cf::Batch batch;
  for (uint64_t index = 0; index < batches.batches_per_epoch(); ++index) {
    batches.Fill(index, batch);
    Json line;
    std::string text = "--- " + std::to_string(index + 1);
    for (size_t s = 0; s < batch.segments().size(); ++s) {
      ShownSequence sequence(batch, s);
      if (embeds) sequence.labels.assign(sequence.ids.size(), cf::kIgnore);
      const std::string side = batch.segments().size() == 1 ? "" : sides[s];
      const std::string prefix = side.empty() ? "" : side + "_";
      line[prefix + "input_ids"] = sequence.ids;
      if (data.classes().empty()) {
        if (!embeds) line[prefix + "labels"] = sequence.labels;
      } else {
        line["label"] = batch.targets().back();
        text += ": " + data.classes()[static_cast<size_t>(batch.targets().back())];
      }
      if (out.prints())
        text += (side.empty() ? "" : "\n--- " + side) + "\n" + sequence.Marked(inputs.tokenizer());
    }
    out.Add(line, text);
  }
  Json figures = out.Commit();
  Warn(flags, warnings);
  WarnOfLostExamples(flags, batches.examples_cut(), batches.examples_skipped(), length);
  figures.update({{"format", data.format()},
                  {"counted_tokens", batches.counted_tokens()},
                  {"examples_cut", batches.examples_cut()},
                  {"examples_skipped", batches.examples_skipped()}});
  return {figures};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_TOKENIZE_H_
