// What a caller chooses about a table lookup.

#ifndef CONTRAFLOW_CORE_EMBEDDING_OPTIONS_H_
#define CONTRAFLOW_CORE_EMBEDDING_OPTIONS_H_

#include "contraflow/core/tokens.h"

namespace contraflow {

struct EmbeddingOptions {
  float scale = 1;
  Token padding_token = -1;  // this row gets no gradient; -1: none
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_EMBEDDING_OPTIONS_H_
