// Where one parameter's value comes from, whatever the format, and how it gets into another type.
// It passes through a band of rows at a time, so it is never held whole in a wider one.

#ifndef CONTRAFLOW_IO_PARAMETER_SOURCE_H_
#define CONTRAFLOW_IO_PARAMETER_SOURCE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "contraflow/core/quantized.h"
#include "contraflow/core/workers.h"
#include "contraflow/io/safetensors.h"
#include "contraflow/layers/parameter.h"
#include "contraflow/ops/quantize.h"

namespace contraflow::detail {

struct FilePlace {
  std::filesystem::path path;
  uint64_t begin = 0;
};

struct ParameterSource {
  WeightType type;
  std::optional<FilePlace> place = {};  // if it lies there as a parameter would hold it

  // Both read dense rows from `first_row` on. The first converts; the second is set for blocks.
  std::function<void(size_t first_row, AnyView rows)> read_elements = {};
  std::function<void(size_t first_row, std::span<std::byte> rows)> read_blocks = {};
};

using ParameterSources = std::map<std::string, ParameterSource, std::less<>>;  // by our name

inline void ReadValues(Context& ctx, const ParameterSource& source, size_t first_row,
                       AnyView rows) {
  if (!InBlocks(source.type)) return source.read_elements(first_row, rows);
  QuantizedMatrix blocks(std::get<BlockType>(source.type), rows.rows(), rows.cols());
  source.read_blocks(first_row, blocks.bytes());
  Dequantize(ctx, blocks, rows);
}

// Rounds dense f32 `values` to `type`. Returns false if that spoils one: blocks hold only what is
// finite, and no type turns a number into infinity.
inline bool StoreValues(Context& ctx, AnyConstView values, const WeightType& type, std::byte* to) {
  if (const auto* element = std::get_if<ElementType>(&type)) {
    const AnyView stored(to, *element, values.rows(), values.cols(), values.cols());
    Dequantize(ctx, values, stored);
    return !Overflowed(values, stored);
  }
  const BlockFormat format = FormatOf(std::get<BlockType>(type));
  QuantizeInto(ctx, values, std::get<BlockType>(type), to);
  const auto* blocks = reinterpret_cast<const uint8_t*>(to);
  const uint16_t infinity = *NarrowInfinity(ElementType::kF16);
  for (size_t i = 0; i < values.size() / format.size; ++i) {
    if ((HalfAt(blocks + i * format.bytes + format.scale_byte).bits & infinity) == infinity)
      return false;
  }
  return true;
}

inline std::string WhyNotStored(const WeightType& type) {
  return Concat("has a value that is ", InBlocks(type) ? "not finite, or " : "", "too large for ",
                NameOf(type));
}

// `parameter` has memory of its own.
inline void ReadRowsOf(Context& ctx, const ParameterSource& source, Parameter& parameter,
                       Range rows) {
  const WeightType type = parameter.type();
  const size_t row_bytes = RowBytes(type, parameter.cols());
  const std::span<std::byte> bytes = ParameterAccess::own_bytes(parameter).subspan(
      rows.begin * row_bytes, rows.size() * row_bytes);
  if (InBlocks(type) && type == source.type) return source.read_blocks(rows.begin, bytes);
  if (!InBlocks(source.type) && (type == source.type || type == WeightType(ElementType::kF32)))
    return source.read_elements(rows.begin, parameter.value().Rows(rows.begin, rows.size()));
  ForEachBand(rows.size(), parameter.cols(), 1, [&](size_t first_row, AnyView band) {
    ReadValues(ctx, source, rows.begin + first_row, band);
    if (!StoreValues(ctx, band, type, &bytes[first_row * row_bytes]))
      Fail("parameter ", parameter.name(), " ", WhyNotStored(type));
  });
}

inline void ReadParameter(Context& ctx, const ParameterSource& source, Parameter& parameter) {
  ReadRowsOf(ctx, source, parameter, {0, parameter.rows()});
}

// Collects parameters, and then reads them on a context's threads.
class ParameterReads {
 public:
  // Only rows that lie in their file as they are can be read in parts at no further cost.
  void Add(const ParameterSource& source, Parameter& parameter) {
    const size_t rows = parameter.rows();
    const size_t step = source.place ? DivideUp(size_t{1} << 20, parameter.cols() + 1) : rows;
    for (size_t row = 0; row < rows; row += step)
      reads_.push_back({source, &parameter, {row, std::min(row + step, rows)}});
  }

  void Run(Context& ctx) const {
    std::vector<std::optional<Context>> contexts(ctx.threads());
    OnWorkers(&ctx, reads_.size(), [&](size_t task, size_t worker) {
      std::optional<Context>& alone = contexts[worker];
      const Read& read = reads_[task];
      ReadRowsOf(alone ? *alone : alone.emplace(ContextOptions{.threads = 1}), read.source,
                 *read.parameter, read.rows);
    });
  }

 private:
  struct Read {
    ParameterSource source;
    Parameter* parameter;
    Range rows;
  };
  std::vector<Read> reads_;
};

// What Parameter::Initialize would give.
inline ParameterSource StartingValues(const Parameter& parameter, uint64_t seed) {
  return {.type = ElementType::kF32, .read_elements = [&parameter, seed](size_t first, AnyView to) {
            ParameterAccess::Draw(parameter, seed, first, to);
          }};
}

// The parameter as it is. Safetensors files have no blocks, so those are written in f32.
inline TensorToWrite WholeParameter(std::string name, const Parameter& parameter) {
  if (!parameter.quantized()) return WholeTensor(std::move(name), parameter.value());
  const size_t rows = parameter.rows(), cols = parameter.cols();
  TensorToWrite tensor =
      WholeTensor(std::move(name), AnyConstView(nullptr, ElementType::kF32, rows, cols, cols));
  tensor.expand = [blocks = *parameter.weights().blocks()](size_t first_row, AnyView band) {
    Context ctx({.threads = 1});
    Dequantize(ctx, blocks.Rows(first_row, band.rows()), band);
  };
  return tensor;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_PARAMETER_SOURCE_H_
