// Loading and saving Hugging Face model folders, PEFT adapters and any list of parameters. Needs
// nlohmann/json and utf8proc.

#ifndef CONTRAFLOW_IO_H_
#define CONTRAFLOW_IO_H_

#include "contraflow/io/load.h"
#include "contraflow/io/parameter_file.h"
#include "contraflow/io/save.h"

#endif  // CONTRAFLOW_IO_H_
