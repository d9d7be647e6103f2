// Each command prints for a person, and returns what --json adds as the last line.

#ifndef CONTRAFLOW_APPS_TRAINER_OUTCOME_H_
#define CONTRAFLOW_APPS_TRAINER_OUTCOME_H_

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>

#include "contraflow/io/memory.h"
#include "contraflow/io/printable.h"
#include "flags.h"
#include "host.h"

namespace cli {

using Json = nlohmann::json;

struct Outcome {
  Json figures;
  int status = 0;
};

// One line of ASCII. Bytes that are not UTF-8, as in a path, are replaced.
inline std::string JsonText(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

// Of several ranks, only the first prints and writes.
inline bool Leads(const Flags& flags) {
  return flags.job.communicator == nullptr || flags.job.communicator->rank() == 0;
}

// One line, of the parts that Concat takes.
template <class... Parts>
void Print(const Flags& flags, const Parts&... parts) {
  flags.host->Print(cf::detail::Concat(parts...));
}

inline void Warn(const Flags& flags, const std::string& warning) { flags.host->Warn(warning); }

inline void Warn(const Flags& flags, std::span<const std::string> warnings) {
  for (const std::string& warning : warnings) Warn(flags, warning);
}

inline Outcome Saved(const Flags& flags) {
  Print(flags, "saved ", flags.job.out);
  return {{{"out", flags.job.out.string()}}};
}

// `format` is printf's, for one number.
inline std::string Formatted(const char* format, double value) {
  char text[400];
  std::snprintf(text, sizeof text, format, value);
  return text;
}

// What the loss is a mean over.
inline const char* UnitOfLoss(const Flags& flags) {
  if (flags.job.objective == cf::io::ObjectiveKind::kDpo ||
      flags.job.objective == cf::io::ObjectiveKind::kEmbed)
    return "pairs";
  return flags.job.objective == cf::io::ObjectiveKind::kClassify ? "texts" : "tokens";
}

// Each after `lead`, such as ", accuracy 0.9000".
inline std::string Listed(const cf::io::Figures& figures, const char* lead) {
  std::string text;
  for (const auto& [name, value] : figures)
    text.append(lead).append(name).append(Formatted(" %.4f", value));
  return text;
}

template <class T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline double MiB(uint64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

inline Json PeakMiB() {
  const std::optional<uint64_t> bytes = cf::io::PeakMemory();
  return bytes ? Json(MiB(*bytes)) : Json();
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_OUTCOME_H_
