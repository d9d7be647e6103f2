// `contraflow merge`: writes a model whose weights include an adapter.

#ifndef CONTRAFLOW_APPS_TRAINER_MERGE_H_
#define CONTRAFLOW_APPS_TRAINER_MERGE_H_

#include "contraflow/io/merge.h"
#include "outcome.h"

namespace cli {

inline Outcome Merge(const Flags& flags) {
  const cf::io::JobOptions& job = flags.job;
  cf::io::MergeAdapter(
      {job.model, job.adapter, job.out, flags.merged_type, job.overwrite, job.memory_limit});
  return Saved(flags);
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_MERGE_H_
