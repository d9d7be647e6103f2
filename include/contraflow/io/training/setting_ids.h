// The settings of a run, under the ids that checkpoints store. An id is never changed or used
// again. A new setting gets the default that earlier runs had in effect, so that their files still
// resume.

#ifndef CONTRAFLOW_IO_TRAINING_SETTING_IDS_H_
#define CONTRAFLOW_IO_TRAINING_SETTING_IDS_H_

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

#include "contraflow/core/error.h"

namespace contraflow::detail {

enum class SettingKind : uint8_t {
  kFixed,     // a run with another value is another run
  kVariable,  // a run may go on with another value, though not to the same bits
};

struct Setting {
  std::string_view id;
  std::string_view name;  // in messages, and in checkpoints of version 1
  SettingKind kind = SettingKind::kFixed;
  std::string_view default_value = "absent";
};

// Threads and recomputation are not among them, since they change no bit.
inline constexpr Setting kSettings[] = {
    {"data", "training data"},
    {"objective", "objective", SettingKind::kFixed, "sft"},
    {"teacher", "teacher"},
    {"chat_time", "time that the chat template is given"},
    {"val_generate", "val-generate", SettingKind::kFixed, "off"},
    {"keep_best", "keep-best (and best-by)", SettingKind::kFixed, "off"},
    {"batch", "batch"},
    {"seq", "seq"},
    {"append_eos", "append-eos", SettingKind::kFixed, "off"},
    {"accumulate", "accumulate (times the ranks)"},
    {"seed", "seed"},
    {"lr", "learning rate (lr)"},
    {"warmup", "warmup"},
    {"warmup_share", "warmup-share"},
    {"final_lr_share", "final-lr-share"},
    {"optimizer", "optimizer"},
    {"momentum", "momentum"},
    {"beta2", "beta2"},
    {"epsilon", "epsilon"},
    {"weight_decay", "weight-decay"},
    {"clip", "clip"},
    {"precision", "precision"},
    {"frozen_type", "frozen-type", SettingKind::kFixed, "as stored"},
    {"lora_rank", "lora-rank"},
    {"lora_scale", "lora-alpha (over the rank)"},
    {"lora_dropout", "lora-dropout"},
    {"trained_choice", "choice of trained parameters (freeze, lora-targets)"},
    {"frozen_weights", "frozen part of the model"},
    {"first_weights", "model that training started from", SettingKind::kVariable},
    {"validation_data", "validation data", SettingKind::kVariable},
    {"steps", "steps", SettingKind::kVariable},
    {"ranks", "ranks", SettingKind::kVariable},
    {"target", "target", SettingKind::kVariable},
    {"bf16_method", "bf16-method", SettingKind::kVariable},
    {"kernel", "kernel", SettingKind::kVariable, "own"},
};

// Ids that go on with a key of config.json, or with a name that a program or its objective chose.
inline constexpr Setting kConfigSettings = {"config.", "config.json's "};
inline constexpr Setting kOwnSettings = {"own.", ""};
inline constexpr Setting kObjectiveSettings = {"objective.", "the objective's "};
inline constexpr Setting kSettingGroups[] = {kConfigSettings, kOwnSettings, kObjectiveSettings};

inline std::string IdOfSetting(std::string_view name, SettingKind kind) {
  for (const Setting& setting : kSettings) {
    if (setting.name == name && setting.kind == kind) return std::string(setting.id);
  }
  const Setting& group = name.starts_with(kConfigSettings.name) ? kConfigSettings : kOwnSettings;
  return Concat(group.id, name.substr(group.name.size()));
}

// A model's settings have ids of their own. Other names get a prefix, so that none can hide a
// setting of the trainer.
inline std::string IdOfObjectiveSetting(std::string_view name) {
  constexpr std::string_view kOfModels[] = {"precision", "lora_rank", "lora_scale", "lora_dropout"};
  if (std::ranges::count(kOfModels, name) != 0) return std::string(name);
  return Concat(kObjectiveSettings.id, name);
}

// An id from a later release is a fixed setting without a default.
inline Setting FindSetting(std::string_view id) {
  const Setting* found = std::ranges::find(kSettings, id, &Setting::id);
  return found != std::end(kSettings) ? *found : Setting{id, id};
}

inline std::string NameOfSetting(std::string_view id) {
  for (const Setting& group : kSettingGroups) {
    if (id.starts_with(group.id)) return Concat(group.name, id.substr(group.id.size()));
  }
  return std::string(FindSetting(id).name);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_SETTING_IDS_H_
