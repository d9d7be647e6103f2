// Each rank reads its own files and flags. If they differed, a loss would mix several models or
// data sets, copies of a model would drift apart unnoticed, or ranks would wait for each other for
// ever.

#ifndef CONTRAFLOW_IO_RANKS_H_
#define CONTRAFLOW_IO_RANKS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/training/run_settings.h"
#include "contraflow/train/communicator.h"

namespace contraflow {
namespace detail {

inline void RequireSameSettings(Communicator& communicator, const SettingMap& own) {
  std::string text = ToText(own);
  uint64_t size = text.size();
  communicator.Broadcast(std::as_writable_bytes(std::span(&size, 1)));
  text.resize(size);
  communicator.Broadcast(std::as_writable_bytes(std::span(text)));
  std::vector<std::string> phrases;
  for (const Difference& difference : Differences(ParseSettings(text, "rank 0's settings"), own)) {
    phrases.push_back(difference.between_ranks());
  }
  Require(phrases.empty(), "ranks must agree, but between rank 0 and rank ", communicator.rank(),
          ", ", JoinPhrases(phrases));
  AwaitRanks(&communicator);  // so that rank 0 writes nothing for a run that is refused
}

inline void RequireSameModelAndData(Communicator& communicator, const AnyModel& model,
                                    const BatchSource& data, SettingMap settings) {
  settings.merge(DescribeParameters(model.parameters()));
  settings["data"] = DigestOf(&data);
  const Json config = FieldsToJson(model.config());
  for (const auto& item : config.items()) settings["config." + item.key()] = item.value().dump();
  RequireSameSettings(communicator, settings);
}

}  // namespace detail

namespace io {

// Call it on all ranks before Evaluate or LossAndGradient. It fails on a rank whose model or data
// is not that of rank 0; the others wait to be ended.
inline void RequireRanksAgree(Communicator& communicator, const AnyModel& model,
                              const BatchSource& data) {
  detail::RequireSameModelAndData(communicator, model, data, ModelSettings(model));
}

}  // namespace io
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_RANKS_H_
