// Keys of a JSON line that would mean something to another trainer, and mean nothing here. Others,
// such as "id" or "source", are passed over in silence.

#ifndef CONTRAFLOW_IO_DATASET_UNUSED_KEYS_H_
#define CONTRAFLOW_IO_DATASET_UNUSED_KEYS_H_

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/dataset/file_kind.h"
#include "contraflow/io/json.h"

namespace contraflow::detail {

// They change what is counted, or how.
inline constexpr std::string_view kLossKeys[] = {"label",
                                                 "labels",
                                                 "chosen",
                                                 "rejected",
                                                 "weight",
                                                 "weights",
                                                 "loss_weight",
                                                 "loss_weights",
                                                 "sample_weight",
                                                 "mask",
                                                 "loss_mask",
                                                 "shift_labels",
                                                 "assistant_tokens_mask",
                                                 "label_mask",
                                                 "attention_mask",
                                                 "completion_mask",
                                                 "assistant_masks",
                                                 "assistant_mask",
                                                 "seq_lengths",
                                                 "position_ids",
                                                 "token_type_ids",
                                                 "image",
                                                 "images",
                                                 "pixel_values"};

// They hold more of the example's text.
inline constexpr std::string_view kTextKeys[] = {
    "text",     "prompt",      "completion", "messages", "conversations",
    "system",   "instruction", "input",      "output",   "context",
    "question", "answer",      "response",   "tools",    "text_pair"};

inline std::vector<std::string> UnusedKeys(const Json& line, std::span<const std::string_view> used,
                                           bool text_matters) {
  std::vector<std::string> keys;
  for (const auto& item : line.items()) {
    const std::string key = Lowercase(item.key());
    const bool matters = std::ranges::count(kLossKeys, key) != 0 ||
                         (text_matters && std::ranges::count(kTextKeys, key) != 0);
    if (matters && !item.value().is_null() && std::ranges::count(used, item.key()) == 0) {
      keys.push_back(item.key());
    }
  }
  return keys;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_UNUSED_KEYS_H_
