// Data files as batches: plain text, or examples in JSON or a table, which may hold text,
// conversations, preferences, labels or ids. docs/data.md has the formats. Needs PCRE2 and
// utf8proc.
//
//   const auto [training, validation] = HoldOut(LoadDataset("data.jsonl", folder, vocab_size));
//   ShuffledBatches batches(training, {.sequences = 8, .length = 512}, seed);

#ifndef CONTRAFLOW_IO_DATASET_H_
#define CONTRAFLOW_IO_DATASET_H_

#include "contraflow/io/dataset/batches.h"
#include "contraflow/io/dataset/loading.h"

#endif  // CONTRAFLOW_IO_DATASET_H_
