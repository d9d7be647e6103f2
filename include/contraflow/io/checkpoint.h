// The whole state of a Trainer in one file, from which a run goes on to the same bits. It is a
// safetensors file; docs/trainer.md has its layout. Needs nlohmann/json and utf8proc.

#ifndef CONTRAFLOW_IO_CHECKPOINT_H_
#define CONTRAFLOW_IO_CHECKPOINT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/core/any_view.h"
#include "contraflow/core/error.h"
#include "contraflow/io/output_file.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/safetensors.h"
#include "contraflow/io/training/checkpoint_header.h"
#include "contraflow/io/training/run_settings.h"
#include "contraflow/train/trainer.h"

namespace contraflow {
namespace detail {

class RunFolder;

}  // namespace detail

namespace io {

// The rules under which the run in a checkpoint began. Load its model and data by the same.
inline Rules RulesOf(const std::filesystem::path& checkpoint) {
  const detail::SafetensorsReader reader(checkpoint);
  return detail::CheckpointHeader(reader).rules();
}

// With several ranks, use it on rank 0 and follow Restore with Trainer::Synchronize on all.
class Checkpoint {
 public:
  // Make it before the first step, since it notes which weights the run starts from. `settings`
  // are the caller's own, which must also be the same for a run to go on.
  Checkpoint(Trainer& trainer, std::filesystem::path file,
             const std::map<std::string, std::string>& settings = {})
      : trainer_(trainer),
        file_(std::move(file)),
        settings_(detail::DescribeRun(trainer, settings)) {}

  // Replaces the file at once, or leaves it as it was.
  void Save() {
    detail::OutputFile file(file_);
    Write(file);
    file.Commit();
  }

  // Refuses a damaged file, or one from a run with other settings or data, before it changes the
  // trainer. Some things may differ, such as the number of steps: it returns a phrase for each.
  std::vector<std::string> Restore() {
    detail::SafetensorsReader reader(file_);
    const detail::CheckpointHeader header(reader);
    const uint64_t step = header.Count("step");
    const uint64_t updates = header.Count("updates");
    const Rules rules = header.rules();
    const detail::SettingMap saved = header.settings();
    const std::vector<detail::Difference> changes =
        detail::Differences(saved, settings_, detail::SettingKind::kFixed);
    const bool rules_may_differ = rules != rules_ && !changes.empty() && changes[0].id == "data";
    detail::Require(
        changes.empty(), file_,
        ": cannot resume: ", detail::JoinPhrases(detail::AsChanges(changes)),
        OtherParameter(reader),
        rules_may_differ
            ? ". The run began under earlier rules; load its data by those that RulesOf gives"
            : "");

    const std::map<std::string, AnyView> state = State();
    Verify(reader, header.Field("checksum"), state);
    detail::Require(step <= trainer_.options().steps, file_, ": cannot resume: it is at step ",
                    step, ", past the ", trainer_.options().steps, " steps asked for");

    for (const auto& [name, view] : state) reader.Read(Expect(reader, name, view), view);
    trainer_.set_step(step);
    trainer_.optimizer().set_updates(updates);
    rules_ = rules;
    return detail::AsChanges(detail::Differences(saved, settings_, detail::SettingKind::kVariable));
  }

 private:
  friend detail::RunFolder;

  static constexpr const char* kValuePrefix = "value/";

  void Write(detail::OutputFile& file) {
    detail::TensorMetadata metadata = {
        {"format", detail::kCheckpointFormat},
        {"version", detail::ExactText(detail::kCheckpointVersion)},
        {"rules", detail::ExactText(static_cast<int>(rules_))},
        {"step", detail::ExactText(trainer_.step())},
        {"updates", detail::ExactText(trainer_.optimizer().updates())},
        {"settings", detail::ToText(settings_)}};
    detail::Checksum checksum = Begin(metadata);
    std::vector<detail::TensorToWrite> tensors;
    for (const auto& [name, view] : State()) {
      checksum.Add({view.data(), view.bytes()});
      tensors.push_back(detail::WholeTensor(name, view));
    }
    metadata["checksum"] = checksum.text();
    detail::WriteSafetensors(file, std::move(tensors), metadata);
    file.Close();
  }

  // Frozen weights are left out: the program loads or makes them again.
  std::map<std::string, AnyView> State() {
    std::map<std::string, AnyView> state;
    Parameters& parameters = trainer_.parameters();
    for (size_t i = 0; i < parameters.size(); ++i) {
      Parameter& parameter = parameters[i];
      if (parameter.frozen()) continue;
      state[kValuePrefix + parameter.name()] = parameter.value();
      for (size_t order = 0; order < 2; ++order) {
        const std::span<float> moment = trainer_.optimizer().moment(i, order);
        if (moment.empty()) continue;
        state[detail::Concat("moment", order + 1, "/", parameter.name())] = AnyView(
            moment.data(), ElementType::kF32, parameter.rows(), parameter.cols(), parameter.cols());
      }
    }
    return state;
  }

  // Names a parameter that only the file or only the trainer trains, which a digest cannot.
  std::string OtherParameter(const detail::SafetensorsReader& reader) {
    const Parameters& parameters = trainer_.parameters();
    for (const Parameter& parameter : parameters) {
      if (!parameter.frozen() && !reader.tensors().contains(kValuePrefix + parameter.name()))
        return ". The saved run did not train " + detail::Quoted(parameter.name());
    }
    for (const auto& tensor : reader.tensors()) {
      if (!tensor.first.starts_with(kValuePrefix)) continue;
      const std::string name = tensor.first.substr(std::string_view(kValuePrefix).size());
      const Parameter* parameter = parameters.Find(name);
      if (parameter == nullptr || parameter->frozen())
        return ". The saved run also trained " + detail::Quoted(name);
    }
    return "";
  }

  static detail::Checksum Begin(const detail::TensorMetadata& metadata) {
    detail::Checksum checksum;
    for (const auto& [key, value] : metadata) {
      if (key != "checksum") checksum.Add(detail::Concat(key, "=", value, "\n"));
    }
    return checksum;
  }

  const detail::StoredTensor& Expect(const detail::SafetensorsReader& reader,
                                     const std::string& name, AnyView view) const {
    const detail::StoredTensor& tensor = reader.Expect(name, {view.rows(), view.cols()});
    detail::Require(tensor.type == ElementType::kF32, file_, ": tensor ", name, " is not F32");
    return tensor;
  }

  // Reads through a small buffer, since there may be no room for a second copy of a tensor.
  void Verify(detail::SafetensorsReader& reader, const std::string& stated_checksum,
              const std::map<std::string, AnyView>& state) const {
    detail::Checksum checksum = Begin(reader.metadata());
    std::vector<float> buffer(size_t{1} << 16);
    for (const auto& [name, view] : state) {
      detail::StoredTensor piece = Expect(reader, name, view);
      for (size_t done = 0; done < view.size(); done += buffer.size(), piece.begin = piece.end) {
        const size_t count = std::min(buffer.size(), view.size() - done);
        const AnyView part(buffer.data(), ElementType::kF32, 1, count, count);
        piece.end = piece.begin + part.bytes();
        reader.Read(piece, part);
        checksum.Add({part.data(), part.bytes()});
      }
    }
    detail::Require(checksum.text() == stated_checksum && reader.tensors().size() == state.size(),
                    file_, ": the checkpoint is damaged: its contents do not match its checksum");
  }

  Trainer& trainer_;
  std::filesystem::path file_;
  detail::SettingMap settings_;
  Rules rules_ = kLatestRules;
};

}  // namespace io
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_CHECKPOINT_H_
