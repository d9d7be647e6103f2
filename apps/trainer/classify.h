// `contraflow classify`: labels one text, or all of those in a file.

#ifndef CONTRAFLOW_APPS_TRAINER_CLASSIFY_H_
#define CONTRAFLOW_APPS_TRAINER_CLASSIFY_H_

#include <cstddef>
#include <string>
#include <vector>

#include "contraflow/io/classify.h"
#include "lines_file.h"
#include "loading.h"
#include "outcome.h"

namespace cli {

inline Outcome Classify(cf::Context& ctx, const Flags& flags) {
  const cf::io::JobOptions& job = flags.job;
  cf::Model<> model = OpenModel(flags, ForInference(flags));
  const std::vector<std::string> classes = cf::io::ReadClasses(job.model, job.adapter);
  LinesFile out(flags);
  LoadForInference(ctx, model, flags);
  cf::io::Classifier classifier(ctx, model, cf::io::DataOptionsOf(job), flags.at_once, job.length);
  const auto add = [&](const std::string& record, const cf::io::Prediction& prediction) {
    Json line = Json::parse(record);
    line["prediction"] = classes[prediction.best];
    line["probabilities"] = Json::object();
    for (size_t i = 0; i < classes.size(); ++i)
      line["probabilities"][classes[i]] = prediction.probabilities[i];
    out.Add(line, classes[prediction.best]);
    return line;
  };
  Json figures = Json::object();
  if (flags.prompt) {
    figures = add("{}", classifier.Label(*flags.prompt));
  } else {
    classifier.LabelFiles(DataPaths(flags), add);
  }
  figures.update(out.Commit());
  Warn(flags, classifier.warnings());
  return {figures};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_CLASSIFY_H_
