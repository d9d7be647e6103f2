// From the frequencies of rotary positions to their settings in a config.json.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_ROPE_WRITER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_ROPE_WRITER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/config_settings.h"

namespace contraflow::detail {

// Null if there is no scaling.
inline Json RopeScaling(const Config& c, const RopeFrequencies& rope) {
  if (c.short_context != 0) {
    return {{"rope_type", "longrope"},
            {"short_factor", FieldToJson(rope.divisors)},
            {"long_factor", FieldToJson(c.long_rope.divisors)},
            {"attention_factor", rope.gain},
            {"original_max_position_embeddings", c.short_context}};
  }
  Json json = {{"rope_type", "linear"}, {"factor", rope.factor}};
  if (rope.original_length != 0) {
    json["original_max_position_embeddings"] = std::llround(rope.original_length);
    if (rope.blend == RopeBlend::kLlama3) {
      json.update({{"rope_type", "llama3"},
                   {"low_freq_factor", rope.low_turns},
                   {"high_freq_factor", rope.high_turns}});
    } else {
      json.update({{"rope_type", "yarn"},
                   {"beta_slow", rope.low_turns},
                   {"beta_fast", rope.high_turns},
                   {"attention_factor", rope.gain},
                   {"truncate", rope.blend == RopeBlend::kYarn}});
    }
  } else if (rope.turned_share != 1) {
    json.update({{"rope_type", "proportional"}, {"partial_rotary_factor", rope.turned_share}});
  } else if (rope.factor == 1) {
    return {};
  }
  return json;
}

// The newer spelling of one set of frequencies.
inline Json RopeParameters(const Config& c, const RopeFrequencies& rope) {
  Json json = {{"rope_type", "default"}, {"rope_theta", rope.base}};
  if (const Json scaling = RopeScaling(c, rope); !scaling.is_null()) json.update(scaling);
  return json;
}

// transformers rounds the product with the head size down, and version 4 needs a half to be exact.
inline double RotatedShare(const Config& c) {
  if (c.rotated_size == 0) return 1;
  const auto size = static_cast<double>(c.rotated_size), whole = static_cast<double>(c.head_size);
  return (4 * c.rotated_size % c.head_size == 0 ? size : size + 0.5) / whole;
}

inline const RopeFrequencies& MainRope(const Family& family, const Config& c) {
  return family.rope_by_layer_type || HasMixer(c, Mixer::kGlobalAttention) ? c.rope : c.local_rope;
}

// In the older spelling, since transformers 4 silently ignores rope_parameters. In the newer one
// too if `json` has it, or if the older cannot say it all.
inline void SetRopeKeys(const Family& family, const Config& c, Json& json) {
  const RopeFrequencies& rope = MainRope(family, c);
  const Settings settings(family, Json::object(), "");
  Json older = {{"rope_theta", rope.base}, {"rope_scaling", RopeScaling(c, rope)}};
  Json parameters = RopeParameters(c, rope);
  if (family.rope_by_layer_type) {
    older["rope_local_base_freq"] = c.local_rope.base;
    parameters = {{"full_attention", parameters},
                  {"sliding_attention", RopeParameters(c, c.local_rope)}};
  }
  if (settings.Has("partial_rotary_factor") && rope.turned_share == 1)
    older["partial_rotary_factor"] = parameters["partial_rotary_factor"] = RotatedShare(c);
  if (settings.Has("original_max_position_embeddings") && c.short_context != 0)
    older["original_max_position_embeddings"] = c.short_context;
  if (family.older_rope_keys) json.update(older);
  const bool scales_local = family.rope_by_layer_type && !RopeScaling(c, c.local_rope).is_null();
  if (!family.older_rope_keys || scales_local || json.contains("rope_parameters"))
    json["rope_parameters"] = parameters;
}

// Whether the family takes the keys that SetRopeKeys would write.
inline bool AdmitsRope(const Family& family, const Config& c) {
  const size_t pairs = (c.rotated_size != 0 ? c.rotated_size : c.head_size) / 2;
  const auto has_all_divisors = [&](const RopeFrequencies& rope) {
    const Json list = FieldToJson(rope.divisors);
    return list.size() == pairs && std::count(list.begin(), list.end(), 0) == 0;
  };
  const auto is_ordered = [](const RopeFrequencies& rope) {
    return rope.original_length == 0 ||
           (rope.original_length >= 1 && rope.low_turns > 0 && rope.high_turns > rope.low_turns);
  };
  if (c.short_context == 0) {
    const bool scales = !RopeScaling(c, MainRope(family, c)).is_null();
    return is_ordered(c.rope) && is_ordered(c.local_rope) &&
           (!scales || family.rope_scalings == RopeScalings::kAll);
  }
  const bool keeps_size =
      2 * pairs == c.head_size || Settings(family, Json::object(), "").Has("partial_rotary_factor");
  return family.rope_scalings != RopeScalings::kNone && !family.rope_by_layer_type && keeps_size &&
         c.short_context >= 2 && c.short_context <= kMaxLength &&
         has_all_divisors(MainRope(family, c)) && has_all_divisors(c.long_rope);
}

// Adds the older spelling to the settings of a file. YaRN and LongRoPE keep the file's own keys,
// which some readers insist on.
inline void AddOlderRopeKeys(const Family& family, const Config& c, Json& json) {
  const Json scaling = json.value("rope_scaling", Json()),
             parameters = json.value("rope_parameters", Json());
  if (!family.older_rope_keys || !(IsSet(scaling) || IsSet(parameters))) return;
  SetRopeKeys(family, c, json);
  if (c.short_context == 0 && MainRope(family, c).blend == RopeBlend::kLlama3) return;
  if (IsSet(parameters)) json["rope_parameters"] = parameters;
  json["rope_scaling"] = scaling;
  if (!IsSet(scaling))
    json["rope_scaling"] = family.rope_by_layer_type ? parameters.at("full_attention") : parameters;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_ROPE_WRITER_H_
