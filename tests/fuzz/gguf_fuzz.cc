// Any GGUF file is refused, or gives a model that runs and a tokenizer that encodes.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "contraflow/io.h"
#include "contraflow/io/export.h"
#include "tests/fuzz/scratch_folder.h"

namespace cf = contraflow;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const cf::fuzz::ScratchFolder folder;
  static cf::Context ctx({.threads = 1});
  const auto path = folder.Write("x.gguf", {reinterpret_cast<const char*>(data), size});
  cf::fuzz::Succeeds([&] {
    const cf::io::Tokenizer tokenizer = cf::io::LoadTokenizer(path, 300);
    tokenizer.Decode(tokenizer.Encode("ab éa</s> 12\n"));
  });
  cf::fuzz::Succeeds([&] {
    cf::Model<> model = cf::io::LoadModel(path, {.freeze = {"*"}});
    cf::Batch batch;
    batch.Add(std::vector<cf::Token>(size % 6 + 1));
    model.Evaluate(ctx, batch);
    cf::io::ExportGguf(ctx, {.model = path, .out = folder.path() / "y.gguf", .overwrite = true});
  });
  return 0;
}
