// From a model and its adapter to one GGUF file for llama.cpp: all that `contraflow export` does.
// Needs nlohmann/json, PCRE2 and utf8proc.
//
//   io::ExportGguf(ctx, {.model = "base", .adapter = "tuned", .out = "tuned.gguf"});

#ifndef CONTRAFLOW_IO_EXPORT_H_
#define CONTRAFLOW_IO_EXPORT_H_

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/core/context.h"
#include "contraflow/io/gguf/exporter.h"
#include "contraflow/io/output/destination.h"
#include "contraflow/io/output_file.h"

namespace contraflow::io {

struct ExportOptions {
  std::filesystem::path model;         // a folder or a GGUF file
  std::filesystem::path adapter = {};  // a PEFT folder, which is merged in
  std::filesystem::path out;
  // Of the matrices: an element type, kQ8_0 or kQ4_0. Absent: f16, or f32 for an adapter alone.
  std::optional<WeightType> type = {};
  bool adapter_only = false;  // for llama.cpp to apply over the GGUF file of the model
  bool overwrite = false;
};

struct ExportResult {
  std::vector<std::string> warnings = {};  // a sentence each, for the user
};

// Refuses a model that llama.cpp would compute otherwise. The file appears whole, or not at all.
inline ExportResult ExportGguf(Context& ctx, const ExportOptions& options) {
  detail::Require(!options.adapter_only || !options.adapter.empty(),
                  "an adapter is to be exported alone, but none is given");
  const detail::Destination destination = {.path = options.out,
                                           .inputs = {options.model, options.adapter},
                                           .overwrite = options.overwrite};
  destination.CheckForFile();
  const WeightType usual = options.adapter_only ? ElementType::kF32 : ElementType::kF16;
  const detail::GgufExporter exporter(options.model, options.adapter, options.type.value_or(usual),
                                      options.adapter_only);
  detail::OutputFile file(options.out);
  exporter.Write(ctx, file);
  destination.CheckForFile();
  file.Commit();
  return {exporter.warnings()};
}

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_EXPORT_H_
