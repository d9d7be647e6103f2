// `contraflow merge`: writes a model whose weights include an adapter.

#ifndef CONTRAFLOW_APPS_TRAINER_MERGE_H_
#define CONTRAFLOW_APPS_TRAINER_MERGE_H_

#include <cstdio>
#include <string>

#include "contraflow/io/merge.h"
#include "contraflow/io/printable.h"
#include "outcome.h"

namespace cli {

inline Outcome Merge(const Flags& flags) {
  const cf::io::JobOptions& job = flags.job;
  cf::io::MergeAdapter(
      {job.model, job.adapter, job.out, flags.type, job.overwrite, job.memory_limit});
  const std::string out = job.out.string();
  std::printf("saved %s\n", cf::io::Printable(out).c_str());
  return {{{"out", out}}};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_MERGE_H_
