// `contraflow export`: writes a model, or its adapter alone, as a GGUF file.

#ifndef CONTRAFLOW_APPS_TRAINER_EXPORT_H_
#define CONTRAFLOW_APPS_TRAINER_EXPORT_H_

#include "contraflow/io/export.h"
#include "outcome.h"

namespace cli {

inline Outcome Export(cf::Context& ctx, const Flags& flags) {
  const cf::io::JobOptions& job = flags.job;
  Warn(flags, cf::io::ExportGguf(ctx, {.model = job.model,
                                       .adapter = job.adapter,
                                       .out = job.out,
                                       .type = flags.exported_type,
                                       .adapter_only = flags.adapter_only,
                                       .overwrite = job.overwrite})
                  .warnings);
  return Saved(flags);
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_EXPORT_H_
