// Where one parameter's value comes from, whatever the format, and how it gets into another type.
// It passes through a band of rows at a time, so it is never held whole in a wider one.

#ifndef CONTRAFLOW_IO_PARAMETER_SOURCE_H_
#define CONTRAFLOW_IO_PARAMETER_SOURCE_H_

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

#include "contraflow/core/quantized.h"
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
inline void ReadParameter(Context& ctx, const ParameterSource& source, Parameter& parameter) {
  const WeightType type = parameter.type();
  const std::span<std::byte> bytes = ParameterAccess::own_bytes(parameter);
  if (InBlocks(type) && type == source.type) return source.read_blocks(0, bytes);
  if (!InBlocks(source.type) && (type == source.type || type == WeightType(ElementType::kF32)))
    return source.read_elements(0, parameter.value());
  ForEachBand(parameter.rows(), parameter.cols(), 1, [&](size_t first_row, AnyView band) {
    ReadValues(ctx, source, first_row, band);
    if (!StoreValues(ctx, band, type, &bytes[first_row * RowBytes(type, band.cols())]))
      Fail("parameter ", parameter.name(), " ", WhyNotStored(type));
  });
}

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
