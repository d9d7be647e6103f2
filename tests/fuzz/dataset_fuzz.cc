// Any data file is refused, or gives batches within their limits and the vocabulary.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "contraflow/io/dataset.h"
#include "tests/fuzz/scratch_folder.h"

namespace contraflow {
namespace {

constexpr Token kVocabSize = 256;

// Targets lie below `targets`.
void CheckBatches(BatchSource&& source, Token targets) {
  Batch batch;
  for (uint64_t index = 0; index <= source.batches_per_epoch(); ++index) {
    source.Fill(index, batch);
    if (batch.size() == 0 || batch.size() > source.limits().tokens) std::abort();
    for (size_t i = 0; i < batch.size(); ++i) {
      const Token target = batch.targets()[i];
      if (batch.tokens()[i] < 0 || batch.tokens()[i] >= kVocabSize || target >= targets ||
          (target < 0 && target != kIgnore)) {
        std::abort();
      }
    }
  }
}

void Check(std::string_view contents, const char* name, io::ObjectiveKind objective) {
  static const fuzz::ScratchFolder folder;
  folder.Write("config.json", R"({"eos_token_id": 2})");
  folder.Write("chat_template.jinja",
               "{% for m in messages %}{{ m.role ~ m.content }}\2{% endfor %}");
  const io::DataOptions options = {.objective = objective, .keeps_questions = true};
  fuzz::Succeeds([&] {
    const io::DataSplit split = io::HoldOut(
        io::LoadDataFiles({folder.Write(name, contents)}, folder.path(), kVocabSize, options));
    const io::BatchShape shape = {1 + contents.size() % 3, 1 + contents.size() % 17};
    const size_t classes = split.training.classes().size();
    const Token targets = classes != 0 ? static_cast<Token>(classes) : kVocabSize;
    CheckBatches(io::ShuffledBatches(split.training, shape, contents.size()), targets);
    CheckBatches(io::SequentialBatches(split.validation.value_or(split.training), shape), targets);
  });
}

}  // namespace
}  // namespace contraflow

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using contraflow::io::ObjectiveKind;
  for (const char* name : {"data.jsonl", "data.csv", "data.txt"}) {
    for (const auto objective :
         {ObjectiveKind::kNextToken, ObjectiveKind::kDpo, ObjectiveKind::kClassify})
      contraflow::Check({reinterpret_cast<const char*>(data), size}, name, objective);
  }
  return 0;
}
