// From the settings of rotary positions in a config.json to their frequencies.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_ROPE_READER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_ROPE_READER_H_

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/config_settings.h"

namespace contraflow::detail {

inline double YarnGain(double factor, double strength = 1) {
  return factor <= 1 ? 1 : 0.1 * strength * std::log(factor) + 1;
}

inline double LongRopeGain(double factor, double short_context) {
  return factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(short_context));
}

class RopeReader {
 public:
  // `config` has its sizes.
  static void Read(const Family& family, const Settings& settings, Config& config) {
    RopeReader(family, settings, config).ReadAll();
  }

 private:
  RopeReader(const Family& family, const Settings& settings, Config& config)
      : family_(family), settings_(settings), config_(config) {}

  void ReadAll() {
    const JsonView scaling = settings_.Any("rope_scaling");  // the older spelling, which wins
    const JsonView given = settings_.Any("rope_parameters");
    const JsonView parameters = given.present() ? given : settings_.Default("rope_parameters");
    if (family_.rope_by_layer_type) {
      if (!family_.older_rope_keys && IsSet(scaling.json()))
        scaling.Refuse("is not supported for ", family_.model_type);
      RequireNesting(parameters, true);
      config_.rope = ReadFrequencies({scaling, parameters["full_attention"]}, "rope_theta");
      config_.local_rope =
          ReadFrequencies({parameters["sliding_attention"]}, "rope_local_base_freq");
    } else {
      const JsonView chosen = IsSet(scaling.json()) ? scaling : parameters;
      RequireNesting(chosen, false);
      config_.rope = config_.local_rope = ReadFrequencies({chosen}, "rope_theta");
    }
    if (settings_.Has("no_rope_layers")) ReadLayersWithout();
  }

  void RequireNesting(const JsonView& parameters, bool by_layer_type) const {
    if (!parameters.json().is_object()) return;
    for (const auto& item : parameters.json().items()) {
      if (item.value().is_null() || item.value().is_object() == by_layer_type) continue;
      parameters.Refuse(by_layer_type ? "should" : "cannot", " be given by layer type for ",
                        family_.model_type);
    }
  }

  // In spite of its name, the list has a 1 for each layer that has RoPE.
  void ReadLayersWithout() {
    const JsonView listed = settings_["no_rope_layers"];
    for (size_t i = 0; i < config_.layers; ++i) {
      config_.without_rope[i] = listed.present()
                                    ? listed.Item(i).InRange(0, 1) == 0
                                    : (i + 1) % settings_.Size("no_rope_layer_interval") == 0;
    }
  }

  // From the first of the sources that has the key.
  JsonView Find(std::string_view key, const JsonView& fallback) const {
    for (const JsonView& source : sources_) {
      if (source[key].present()) return source[key];
    }
    return fallback;
  }
  JsonView Find(std::string_view key) const { return Find(key, sources_.front()[key]); }
  double Number(std::string_view key) const { return ReadPositive<double>(Find(key)); }
  double NumberOr(std::string_view key, double fallback) const {
    return Find(key).present() ? Number(key) : fallback;
  }

  RopeFrequencies ReadFrequencies(std::vector<JsonView> sources, std::string_view base_key) {
    sources_ = std::move(sources);
    const JsonView type = Find("rope_type", sources_.front()["type"]);
    const JsonView part = Find("partial_rotary_factor", settings_.Any("partial_rotary_factor"));
    std::string name = type.Or("default");
    if (family_.rope_scalings == RopeScalings::kLongRope && (name == "su" || name == "yarn"))
      name = "longrope";
    if (name != "proportional") ReadRotatedPart(part);

    RopeFrequencies rope = {.base = ReadPositive<double>(Find("rope_theta", settings_[base_key]))};
    if (name == "default") return rope;
    const bool takes_all = family_.rope_scalings == RopeScalings::kAll;
    if (name == "longrope" && family_.rope_scalings != RopeScalings::kNone &&
        !family_.rope_by_layer_type) {
      ReadLongRope(rope);
    } else if (takes_all && name == "linear") {
      rope.factor = Number("factor");
    } else if (takes_all && name == "proportional") {
      rope.factor = NumberOr("factor", 1);
      rope.turned_share = part.Or(1.0);
    } else if (takes_all && name == "llama3") {
      ReadLlama3(type, rope);
    } else if (takes_all && name == "yarn") {
      ReadYarn(rope);
    } else {
      type.Refuse("is ", Quoted(name), ", which is not supported for ", family_.model_type);
    }
    return rope;
  }

  JsonView OriginalLength() const {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    const JsonView outer = settings_.Any(kKey);
    return outer.present() && !family_.rope_by_layer_type
               ? outer
               : Find(kKey, settings_["max_position_embeddings"]);
  }

  void ReadLlama3(const JsonView& type, RopeFrequencies& rope) const {
    rope.factor = Number("factor");
    rope.low_turns = Number("low_freq_factor");
    rope.high_turns = Number("high_freq_factor");
    if (rope.high_turns <= rope.low_turns)
      type.Refuse("needs a high_freq_factor above its low_freq_factor");
    rope.original_length = ReadPositive<double>(OriginalLength());
  }

  void ReadYarn(RopeFrequencies& rope) const {
    const auto is_set = [&](std::string_view key) { return IsSet(Find(key).json()); };
    rope.original_length = ReadPositive<double>(OriginalLength());
    rope.factor =
        NumberOr("factor", static_cast<double>(config_.max_positions) / rope.original_length);
    rope.low_turns = is_set("beta_slow") ? Number("beta_slow") : 1;
    rope.high_turns = is_set("beta_fast") ? Number("beta_fast") : 32;
    // transformers does not look for it within a layer type.
    const bool rounds = family_.rope_by_layer_type || Find("truncate").Or(true);
    rope.blend = rounds ? RopeBlend::kYarn : RopeBlend::kYarnUnrounded;
    const double usual = is_set("mscale") && is_set("mscale_all_dim")
                             ? YarnGain(rope.factor, Number("mscale")) /
                                   YarnGain(rope.factor, Number("mscale_all_dim"))
                             : YarnGain(rope.factor);
    rope.gain = NumberOr("attention_factor", usual);
  }

  void ReadLongRope(RopeFrequencies& rope) {
    config_.short_context = OriginalLength().InRange<size_t>(2, kMaxLength);
    const auto context = static_cast<double>(config_.short_context);
    const double factor = NumberOr("factor", static_cast<double>(config_.max_positions) / context);
    rope.gain = NumberOr("attention_factor", LongRopeGain(factor, context));
    config_.long_rope = rope;
    ReadDivisors(Find("short_factor"), rope);
    ReadDivisors(Find("long_factor"), config_.long_rope);
  }

  void ReadDivisors(const JsonView& list, RopeFrequencies& rope) const {
    const size_t pairs = (config_.rotated_size != 0 ? config_.rotated_size : config_.head_size) / 2;
    if (!list.json().is_array() || list.json().size() != pairs)
      list.Expected(Concat("a list of ", pairs, " numbers"));
    if (pairs > rope.divisors.size())
      list.Refuse("exceeds the limit of ", rope.divisors.size(), " numbers");
    for (size_t i = 0; i < pairs; ++i) rope.divisors[i] = ReadPositive<float>(list.Item(i));
  }

  void ReadRotatedPart(const JsonView& factor) {
    const double part = factor.Or(1.0);
    if (part == 1) return;
    if (!settings_.Has("partial_rotary_factor")) {
      factor.Refuse("is not supported for ", family_.model_type);
    }
    const double size = std::floor(static_cast<double>(config_.head_size) * part);
    if (!(size >= 2 && part < 1) || static_cast<size_t>(size) % 2 != 0) {
      factor.Refuse("should select an even part of the head size ", config_.head_size);
    }
    config_.rotated_size = static_cast<size_t>(size);
  }

  const Family& family_;
  const Settings& settings_;
  Config& config_;
  std::vector<JsonView> sources_;  // of the frequencies that are being read
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_ROPE_READER_H_
