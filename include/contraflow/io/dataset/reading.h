// What the readers of data files share.

#ifndef CONTRAFLOW_IO_DATASET_READING_H_
#define CONTRAFLOW_IO_DATASET_READING_H_

#include <functional>

#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/tokenizer/framing.h"
#include "contraflow/io/tokenizer/pipeline.h"

namespace contraflow::detail {

struct Reading {
  Framing framing() const { return Framing(pipeline(), rules); }

  Corpus& corpus;                             // each file is appended to it
  std::function<const Pipeline&()> pipeline;  // called only for text, so that ids need no tokenizer
  bool append_end_token;
  io::Rules rules;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_READING_H_
