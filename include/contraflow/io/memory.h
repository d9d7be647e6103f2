// How much memory the process has used and may still use, so that a run that cannot fit is refused
// before the system kills it. The figures come from Linux's /proc and /sys; elsewhere they are
// absent.

#ifndef CONTRAFLOW_IO_MEMORY_H_
#define CONTRAFLOW_IO_MEMORY_H_

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "contraflow/core/error.h"
#include "contraflow/io/frozen_types.h"
#include "contraflow/model/options.h"
#include "contraflow/train/trainer.h"

namespace contraflow {
namespace io {

struct MemoryRoom {
  uint64_t bytes = 0;
  std::string_view bound;  // what sets it, for a message
};

}  // namespace io

namespace detail {

// The number after `key` on the first line that starts with it. Absent for "max" or "unlimited".
inline std::optional<uint64_t> SystemFigure(const std::filesystem::path& file,
                                            std::string_view key = "") {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (!line.starts_with(key)) continue;
    const size_t start = std::min(line.find_first_not_of(" \t", key.size()), line.size());
    uint64_t figure = 0;
    if (std::from_chars(line.data() + start, line.data() + line.size(), figure).ec != std::errc())
      break;
    return line.ends_with("kB") ? figure * 1024 : figure;
  }
  return {};
}

class RoomSurvey {
 public:
  // `root` holds proc/ and sys/. The machine and its control groups are split among `sharers`.
  RoomSurvey(const std::filesystem::path& root, size_t sharers) {
    const std::filesystem::path proc = root / "proc";
    if (const std::optional<uint64_t> free = SystemFigure(proc / "meminfo", "MemAvailable:")) {
      const uint64_t swap = SystemFigure(proc / "meminfo", "SwapFree:").value_or(0);
      Consider(*free + swap, 0, sharers, "the machine's free memory");
    }
    Consider(SystemFigure(proc / "self/limits", "Max address space"),
             SystemFigure(proc / "self/status", "VmSize:"), 1,
             "the address-space limit (ulimit -v)");
    Consider(SystemFigure(proc / "self/limits", "Max data size"),
             SystemFigure(proc / "self/status", "VmData:"), 1, "the data limit (ulimit -d)");

    std::ifstream groups(proc / "self/cgroup");
    for (std::string line; std::getline(groups, line);) {
      const std::string group = line.substr(std::min(line.find('/'), line.size()));
      if (line.starts_with("0::")) {
        ConsiderGroup(root / "sys/fs/cgroup", group, "memory.max", "anon ", sharers);
      } else if (line.find(":memory:") != std::string::npos) {
        ConsiderGroup(root / "sys/fs/cgroup/memory", group, "memory.limit_in_bytes", "total_rss ",
                      sharers);
      }
    }
  }

  const std::optional<io::MemoryRoom>& least() const { return least_; }

 private:
  // A limit may be set on any ancestor. Cached files do not count as used, since they give way.
  void ConsiderGroup(const std::filesystem::path& mount, std::filesystem::path group,
                     const char* limit_file, const char* used_key, size_t sharers) {
    for (;; group = group.parent_path()) {
      const std::filesystem::path folder = mount / group.relative_path();
      Consider(SystemFigure(folder / limit_file), SystemFigure(folder / "memory.stat", used_key),
               sharers, "the memory limit of the container or control group");
      if (!group.has_relative_path()) return;
    }
  }

  void Consider(std::optional<uint64_t> limit, std::optional<uint64_t> used, size_t sharers,
                std::string_view bound) {
    if (!limit) return;
    const uint64_t bytes = (*limit - std::min(*limit, used.value_or(0))) / sharers;
    if (!least_ || bytes < least_->bytes) least_ = {bytes, bound};
  }

  std::optional<io::MemoryRoom> least_;
};

// Parsing a tokenizer takes many times its file's size in small blocks, and glibc keeps those after
// they are freed. They would stay resident for the whole run, on top of its plan.
inline void ReturnFreedMemory() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

inline std::string MiBText(uint64_t bytes) {
  const uint64_t tenths = (bytes / 1024 * 10 + 512) / 1024;
  return tenths < 100 ? Concat(tenths / 10, ".", tenths % 10) : Concat((tenths + 5) / 10);
}

}  // namespace detail

namespace io {

// What this process may still allocate, if `sharers` like it divide the machine.
inline std::optional<MemoryRoom> AvailableMemory(size_t sharers = 1) {
  return detail::RoomSurvey("/", std::max<size_t>(sharers, 1)).least();
}

// The most that this process has had resident, in bytes.
inline std::optional<uint64_t> PeakMemory() {
  return detail::SystemFigure("/proc/self/status", "VmHWM:");
}

// Such as "27 MiB (weights 3.7, gradients 3.7, optimizer 7.3, activations 11, scratch 1.2)".
inline std::string Describe(const TrainingMemory& memory) {
  using detail::MiBText;
  return detail::Concat(MiBText(memory.total()), " MiB (weights ", MiBText(memory.model.weights),
                        ", gradients ", MiBText(memory.model.gradients), ", optimizer ",
                        MiBText(memory.optimizer), ", activations ",
                        MiBText(memory.model.activations), ", scratch ",
                        MiBText(memory.model.scratch + memory.network), ")");
}

}  // namespace io

namespace detail {

// What a run would need with its frozen matrices in `type`. One that trains its weights would
// instead train adapters of rank 8, each element with its gradient and two moments.
inline uint64_t TotalIn(const TrainingMemory& memory, const AnyModel& model, BlockType type,
                        bool adds_adapters) {
  uint64_t total =
      memory.total() - memory.model.weights + WeightBytesIn(model, type, adds_adapters);
  if (!adds_adapters) return total;
  for (const Parameter& parameter : model.parameters()) {
    if (ParameterAccess::projects(parameter))
      total += 8 * (parameter.rows() + parameter.cols()) * 4 * sizeof(float);
  }
  return total - memory.model.gradients - memory.optimizer;
}

// The widest type of blocks that makes a run fit in `room`, or else what the narrowest would need.
inline std::string BlockAdvice(const TrainingMemory& memory, const AnyModel& model, uint64_t room) {
  const bool adds_adapters = memory.model.gradients != 0 && model.options().lora.rank == 0;
  for (const BlockType type : {BlockType::kQ8_0, BlockType::kQ4_0}) {
    const uint64_t total = TotalIn(memory, model, type, adds_adapters);
    if (total >= memory.total() || (total > room && type != BlockType::kQ4_0)) continue;
    return Concat(adds_adapters ? "If --lora-rank 8 alone is not enough: with that and" : "With",
                  " --frozen-type ", NameOf(type), ", it would ",
                  total > room ? "still need " : "fit, in ", adds_adapters ? "about " : "",
                  MiBText(total), " MiB.\n");
  }
  return "";
}

inline TrainingMemory WeightsAlone(const AnyModel& model) {
  TrainingMemory memory;
  memory.model.weights = WeightBytes(model.parameters());
  return memory;
}

// `model` may be null.
inline void RequireRoom(const TrainingMemory& memory, const ModelOptions& options,
                        const AnyModel* model, std::optional<uint64_t> limit, size_t sharers) {
  const std::optional<io::MemoryRoom> room =
      limit ? io::MemoryRoom{*limit, "--memory-limit"} : io::AvailableMemory(sharers);
  if (!room || memory.total() <= room->bytes) return;
  const std::string leaves =
      Concat(", and ", room->bound, " leaves ", MiBText(room->bytes), " MiB.\n",
             model != nullptr ? BlockAdvice(memory, *model, room->bytes) : "");
  if (memory.model.weights > room->bytes) {
    const bool widened = memory.model.gradients != 0 && options.lora.rank == 0;
    Fail("not enough memory: the weights alone need ", MiBText(memory.model.weights), " MiB",
         leaves, "Use a smaller model, or more memory.",
         widened ? " Trained weights are held in f32; with --lora-rank 8 they are frozen, "
                   "and take half of that if they are stored in 16 bits."
                 : "");
  }
  const std::string activations =
      Concat("Activations shrink with a smaller --batch (train's --accumulate makes up for it), ",
             "a shorter --seq", options.recompute ? "" : ", --recompute",
             options.precision != Precision::kF32 ? "" : ", --precision bf16", ".");
  const std::string state =
      Concat("Gradients and optimizer state shrink with ",
             options.lora.rank == 0 ? "--lora-rank 8" : "a lower --lora-rank", " or --freeze; ",
             "frozen weights also stay in their stored type.");
  const bool state_fits =
      memory.model.weights + memory.model.gradients + memory.optimizer <= room->bytes;
  Fail("not enough memory: this run needs ", io::Describe(memory), leaves,
       state_fits
           ? Concat(activations, "\n", state)
           : Concat("It would not fit even without its activations. ", state, "\n", activations));
}

}  // namespace detail

namespace io {

// Refuses a run, none of which is allocated yet, that needs more than `limit` bytes or, without a
// limit, more than is available. The advice is about the part that does not fit.
inline void RequireRoom(const TrainingMemory& memory, const ModelOptions& options,
                        std::optional<uint64_t> limit = {}, size_t sharers = 1) {
  detail::RequireRoom(memory, options, nullptr, limit, sharers);
}

// The same, and it names the type of frozen weights with which the run would fit.
inline void RequireRoom(const TrainingMemory& memory, const AnyModel& model,
                        std::optional<uint64_t> limit = {}, size_t sharers = 1) {
  detail::RequireRoom(memory, model.options(), &model, limit, sharers);
}

// The same for the deferred weights of a model that is not trained.
inline void RequireRoomForWeights(const AnyModel& model, std::optional<uint64_t> limit = {},
                                  size_t sharers = 1) {
  RequireRoom(detail::WeightsAlone(model), model, limit, sharers);
}

}  // namespace io
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_MEMORY_H_
