// What decides the bits of a run, so that a checkpoint or another rank can say what differs.

#ifndef CONTRAFLOW_IO_TRAINING_RUN_SETTINGS_H_
#define CONTRAFLOW_IO_TRAINING_RUN_SETTINGS_H_

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/json.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/training/checksum.h"
#include "contraflow/io/training/setting_ids.h"
#include "contraflow/train/trainer.h"

namespace contraflow::detail {

using SettingMap = std::map<std::string, std::string>;  // values by id

// Marks a value that would mean nothing in a message.
inline constexpr char kDigestMark = '#';

// Of a BatchSource or an Objective, which may be null.
template <class Data>
std::string DigestOf(const Data* data) {
  return kDigestMark + ExactText(data != nullptr ? data->fingerprint() : 0);
}

inline SettingMap DescribeParameters(const Parameters& parameters) {
  Checksum frozen, trained, choice;
  for (const Parameter& parameter : parameters) {
    Checksum& values = parameter.frozen() ? frozen : trained;
    // In bands of rows, so that a table which stays in its file is never all in memory.
    constexpr size_t kBand = 1024;
    const size_t row_bytes = RowBytes(parameter.type(), parameter.cols());
    const std::span<const std::byte> bytes = ParameterAccess::bytes(parameter);
    for (size_t row = 0; row < parameter.rows(); row += kBand) {
      const size_t rows = std::min(kBand, parameter.rows() - row);
      values.Add(bytes.subspan(row * row_bytes, rows * row_bytes));
      ParameterAccess::Evict(parameter, row, rows);
    }
    if (parameter.frozen()) continue;
    choice.Add(Concat(parameter.name(), " ", ExactText(parameter.learning_rate_multiplier()), " ",
                      ExactText(parameter.decay_multiplier())));
  }
  return {
      {"trained_choice", kDigestMark + choice.text()},
      {"frozen_weights", kDigestMark + frozen.text()},
      {"first_weights", kDigestMark + trained.text()},
  };
}

// `named` has further fixed settings, under their names.
inline SettingMap DescribeRun(Trainer& trainer, const std::map<std::string, std::string>& named) {
  const TrainerOptions& options = trainer.options();
  const OptimizerOptions& optimizer = options.optimizer;
  const Schedule& schedule = options.learning_rate;
  const size_t ranks = RanksOf(options.communicator);
  const Bf16Method method = StateOf(trainer.context()).bf16_method;
  SettingMap settings = {
      {"data", DigestOf(&trainer.objective())},
      {"accumulate", ExactText(options.accumulate * ranks)},
      {"seed", ExactText(options.seed)},
      {"lr", ExactText(schedule.peak)},
      {"warmup", schedule.warmup ? ExactText(*schedule.warmup) : "automatic"},
      {"warmup_share", schedule.warmup_share ? ExactText(*schedule.warmup_share) : "absent"},
      {"final_lr_share", ExactText(schedule.final_share)},
      {"optimizer", optimizer.kind == OptimizerKind::kAdamW ? "adamw" : "sgd"},
      {"momentum", ExactText(optimizer.momentum)},
      {"beta2", ExactText(optimizer.beta2)},
      {"epsilon", ExactText(optimizer.epsilon)},
      {"weight_decay", ExactText(optimizer.weight_decay)},
      {"clip", ExactText(optimizer.clip)},
      {"validation_data", options.validation != nullptr ? DigestOf(options.validation)
                                                        : DigestOf(options.validation_objective)},
      {"steps", ExactText(options.steps)},
      {"ranks", ExactText(ranks)},
      {"target", std::string(trainer.context().target())},
      {"kernel", std::string(trainer.context().matrix_library().name())},
      {"bf16_method", method == Bf16Method::kAuto  ? "auto"
                      : method == Bf16Method::kDot ? "dot"
                                                   : "widen"},
  };
  settings.merge(DescribeParameters(trainer.parameters()));
  for (const auto& [name, value] : trainer.objective().settings())
    settings.emplace(IdOfObjectiveSetting(name), value);
  for (const auto& [name, value] : named)
    settings.emplace(IdOfSetting(name, SettingKind::kFixed), value);
  return settings;
}

// A setting at its default is left out, so that a release which lacks it can read the rest.
inline std::string ToText(const SettingMap& settings) {
  Json json = Json::object();
  for (const auto& [id, value] : settings) {
    if (value != FindSetting(id).default_value) json[id] = value;
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline SettingMap ReadTextValues(const JsonView& object) {
  if (!object.json().is_object()) object.Expected("an object");
  SettingMap values;
  for (const auto& item : object.json().items())
    values[item.key()] = object[item.key()].As<std::string>();
  return values;
}

inline SettingMap ParseSettings(std::string_view text, const std::string& source) {
  const Json json = ParseJson(text, source);
  return ReadTextValues(JsonView(json, source));
}

// Version 1 stores names in place of ids, in one group for each kind.
inline SettingMap ParseVersion1Settings(std::string_view text, const std::string& source) {
  const Json json = ParseJson(text, source);
  SettingMap settings;
  for (const SettingKind kind : {SettingKind::kFixed, SettingKind::kVariable}) {
    const JsonView group =
        JsonView(json, source)[kind == SettingKind::kFixed ? "fixed" : "variable"];
    for (const auto& [name, value] : ReadTextValues(group))
      settings[IdOfSetting(name, kind)] = value;
  }
  return settings;
}

struct Difference {
  std::string name() const { return Excerpt(NameOfSetting(id), 80); }
  bool is_digest() const { return now.starts_with(kDigestMark); }

  std::string as_change() const {
    if (is_digest()) return Concat("the ", name(), " has changed");
    return Concat(name(), " has changed from ", Excerpt(earlier, 80), " to ", Excerpt(now, 80));
  }

  std::string between_ranks() const {
    if (id == "data") return "the data differs, or --batch or --seq";
    if (id.ends_with("_weights")) return "the weights differ";
    if (is_digest()) return Concat("the ", name(), " differs");
    return Concat(name(), " differs: ", Excerpt(earlier, 80), " and ", Excerpt(now, 80));
  }

  std::string id;
  std::string earlier;
  std::string now;
};

// Of settings of one kind, or of both.
inline std::vector<Difference> Differences(SettingMap earlier, SettingMap now,
                                           std::optional<SettingKind> kind = {}) {
  for (const auto& setting : now)
    earlier.emplace(setting.first, FindSetting(setting.first).default_value);
  std::vector<Difference> differences;
  for (const auto& [id, old_value] : earlier) {
    const Setting setting = FindSetting(id);
    const std::string& value = now.emplace(id, setting.default_value).first->second;
    if (value != old_value && kind.value_or(setting.kind) == setting.kind)
      differences.push_back({id, old_value, value});
  }
  // The data's digest depends on several other settings, so it is blamed only if they are the same.
  if (differences.size() > 1)
    std::erase_if(differences, [](const Difference& one) { return one.id == "data"; });
  return differences;
}

inline std::vector<std::string> AsChanges(const std::vector<Difference>& differences) {
  std::vector<std::string> phrases;
  phrases.reserve(differences.size());
  for (const Difference& difference : differences) phrases.push_back(difference.as_change());
  return phrases;
}

inline std::string JoinPhrases(const std::vector<std::string>& phrases) {
  std::string text;
  for (const std::string& phrase : phrases) text += Concat(text.empty() ? "" : "; ", phrase);
  return text;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_RUN_SETTINGS_H_
