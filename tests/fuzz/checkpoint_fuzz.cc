// Any checkpoint is refused and leaves the run as it was, or gives the run exactly what it holds.
// Damage to a good one never reaches the run. Any metrics file can be taken over and drawn.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <string_view>

#include "contraflow/core/random.h"
#include "contraflow/io/json.h"
#include "contraflow/io/metrics.h"
#include "tests/fuzz/scratch_folder.h"
#include "tests/io/saved_run.h"

namespace cf = contraflow;

namespace {

// The counters and each tensor's bytes, read without the code under test.
std::map<std::string, std::string> StateIn(std::string_view file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const auto header = cf::detail::Json::parse(file.substr(sizeof length, length));
  const std::string_view data = file.substr(sizeof length + length);
  std::map<std::string, std::string> state;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") {
      for (const char* counter : {"step", "updates"})
        state[counter] = item.value().at(counter).get<std::string>();
    } else {
      const auto& offsets = item.value().at("data_offsets");
      const auto begin = offsets.at(0).get<size_t>(), end = offsets.at(1).get<size_t>();
      state[item.key()] = data.substr(begin, end - begin);
    }
  }
  return state;
}

std::string WithOneByteChanged(std::string file, cf::Random random) {
  char& byte = file[random.Below(0, file.size())];
  byte = static_cast<char>(byte ^ static_cast<int>(1 + random.Below(1, 255)));
  return file;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const cf::fuzz::ScratchFolder folder;
  static cf::text_test::SavedRun run(folder.path() / "state");
  static const std::string good = run.Saved();
  const auto restores = [](std::string_view file) {
    folder.Write("state", file);
    return cf::fuzz::Succeeds([] { run.Restore(); });
  };
  const std::string_view input(reinterpret_cast<const char*>(data), size);

  // A seed may come from another SIMD target, so a sound input need not have the bits of `good`.
  if (restores(input)) {
    if (StateIn(run.Saved()) != StateIn(input) || !restores(good)) std::abort();
  }
  // Only a change that means nothing, such as to the header's padding, may be accepted.
  restores(WithOneByteChanged(good, cf::Random().Fork(input)));
  if (run.Saved() != good) std::abort();

  cf::io::MetricsLog(folder.Write("metrics.csv", input), 1000, 500)
      .SaveChart(folder.path() / "loss.svg");
  return 0;
}
