// A checkpoint's metadata, of any version that this release reads.

#ifndef CONTRAFLOW_IO_TRAINING_CHECKPOINT_HEADER_H_
#define CONTRAFLOW_IO_TRAINING_CHECKPOINT_HEADER_H_

#include <charconv>
#include <cstdint>
#include <string>
#include <system_error>

#include "contraflow/core/error.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/safetensors.h"
#include "contraflow/io/training/run_settings.h"

namespace contraflow::detail {

inline constexpr const char* kCheckpointFormat = "contraflow-checkpoint";
inline constexpr uint64_t kCheckpointVersion = 2;

class CheckpointHeader {
 public:
  explicit CheckpointHeader(const SafetensorsReader& reader) : reader_(reader) {
    Require(Field("format") == kCheckpointFormat, reader.path(), ": not a Contraflow checkpoint");
    version_ = Count("version");
    Require(version_ >= 1 && version_ <= kCheckpointVersion, reader.path(),
            ": the checkpoint has version ", version_, ", and this release reads versions 1 to ",
            kCheckpointVersion);
  }

  io::Rules rules() const {
    const uint64_t number = version_ == 1 ? 1 : Count("rules");
    Require(number >= 1 && number <= static_cast<uint64_t>(io::kLatestRules), reader_.path(),
            ": the run began under rules of version ", number,
            ", which this release does not know");
    return static_cast<io::Rules>(number);
  }

  SettingMap settings() const {
    const std::string source = reader_.path().string();
    if (version_ == 1) return ParseVersion1Settings(Field("settings"), source);
    return ParseSettings(Field("settings"), source);
  }

  const std::string& Field(const char* key) const {
    const auto found = reader_.metadata().find(key);
    if (found == reader_.metadata().end()) {
      Fail(reader_.path(), ": not a Contraflow checkpoint: its metadata lacks \"", key, "\"");
    }
    return found->second;
  }

  uint64_t Count(const char* key) const {
    const std::string& text = Field(key);
    uint64_t count = 0;
    const std::from_chars_result end =
        std::from_chars(text.data(), text.data() + text.size(), count);
    Require(end.ec == std::errc() && end.ptr == text.data() + text.size(), reader_.path(),
            ": the checkpoint is damaged: its ", key, " is ", Quoted(text));
    return count;
  }

 private:
  const SafetensorsReader& reader_;
  uint64_t version_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_CHECKPOINT_HEADER_H_
