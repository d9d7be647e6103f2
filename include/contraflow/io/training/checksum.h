// Text for many bytes, by which two runs can be compared.

#ifndef CONTRAFLOW_IO_TRAINING_CHECKSUM_H_
#define CONTRAFLOW_IO_TRAINING_CHECKSUM_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "contraflow/train/exact_text.h"

namespace contraflow::detail {

// Notices accidents, not forgeries. Bytes may come in pieces that are multiples of eight.
class Checksum {
 public:
  void Add(std::span<const std::byte> bytes) {
    for (size_t i = 0; i < bytes.size(); i += sizeof(uint64_t)) {
      uint64_t word = 0;
      if (bytes.size() - i >= sizeof word) {
        std::memcpy(&word, &bytes[i], sizeof word);
      } else {
        std::memcpy(&word, &bytes[i], bytes.size() - i);
      }
      state_ = (state_ ^ word) * 0x9E3779B97F4A7C15;
      state_ ^= state_ >> 32;
    }
  }
  void Add(std::string_view text) { Add(std::as_bytes(std::span(text))); }

  std::string text() const { return ExactText(state_); }

 private:
  uint64_t state_ = 1;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_CHECKSUM_H_
