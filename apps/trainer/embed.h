// `contraflow embed`: the embedding of one text, or of each in a file.

#ifndef CONTRAFLOW_APPS_TRAINER_EMBED_H_
#define CONTRAFLOW_APPS_TRAINER_EMBED_H_

#include <cstddef>
#include <span>
#include <string>

#include "contraflow/io/embed.h"
#include "lines_file.h"
#include "loading.h"
#include "outcome.h"

namespace cli {

inline Outcome Embed(cf::Context& ctx, const Flags& flags) {
  cf::Model<> model = OpenModel(flags, ForInference(flags));
  cf::io::TextEmbedder embedder(ctx, model, cf::io::DataOptionsOf(flags.job), flags.at_once,
                                flags.job.length);
  LinesFile out(flags);
  LoadForInference(ctx, model, flags);
  const auto add = [&](const std::string& record, std::span<const float> vector) {
    Json line = Json::parse(record);
    Json& numbers = line["embedding"] = Json::array();
    for (const float value : vector) numbers.push_back(cf::detail::ShortestDecimal(value));
    out.Add(line, out.prints() ? numbers.dump() : "");
    return line;
  };
  Json figures = Json::object();
  if (flags.prompt) {
    figures = add("{}", embedder.Embed(*flags.prompt));
  } else {
    embedder.EmbedFiles(DataPaths(flags), add);
  }
  figures.update(out.Commit());
  Warn(flags, embedder.warnings());
  return {figures};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_EMBED_H_
