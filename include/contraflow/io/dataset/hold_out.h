// The part of a data set that is set aside for validation.

#ifndef CONTRAFLOW_IO_DATASET_HOLD_OUT_H_
#define CONTRAFLOW_IO_DATASET_HOLD_OUT_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "contraflow/core/random.h"
#include "contraflow/io/dataset/dataset.h"

namespace contraflow {
namespace io {

struct DataSplit {
  Dataset training;
  std::optional<Dataset> validation;  // none for one example, or fewer than four tokens of text
};

}  // namespace io

namespace detail {

// Sets aside the last `count`, and at least two tokens of a text. Of examples, it moves the border
// if it must, so that each side has one with a token to count within `length`.
inline io::DataSplit SplitOffLast(const io::Dataset& data, const CorpusPart& all, size_t count,
                                  size_t length) {
  const size_t least = data.is_text() ? 2 : 1;
  if (all.size() < 2 * least) return {data, std::nullopt};
  size_t border = all.end - std::clamp(count, least, all.size() - least);
  if (!data.is_text()) {
    const auto counts = [&](size_t i) { return all.corpus->CountsWithin(all.example(i), length); };
    size_t first = all.begin;
    size_t last = all.end - 1;
    while (first < last && !counts(first)) ++first;
    while (first < last && !counts(last)) --last;
    if (first == last) return {data, std::nullopt};
    border = std::clamp(border, first + 1, last);
  }
  return {DatasetAccess::Make({all.corpus, all.begin, border, all.order}),
          DatasetAccess::Make({all.corpus, border, all.end, all.order})};
}

}  // namespace detail

namespace io {

// Sets aside the last tenth, rounded up. Each side keeps a token to count within `length`.
inline DataSplit HoldOut(const Dataset& data, size_t length = SIZE_MAX) {
  return detail::SplitOffLast(data, detail::DatasetAccess::PartOf(data), (data.size() + 9) / 10,
                              length);
}

// The same for a `share` of the examples, which the seed draws. Of a text, it is the end. With 0,
// nothing is set aside.
inline DataSplit HoldOutShare(const Dataset& data, double share, uint64_t seed,
                              size_t length = SIZE_MAX) {
  detail::Require(share >= 0 && share < 1, "the held-out share must be at least 0 and less than 1");
  if (share == 0) return {data, std::nullopt};
  detail::CorpusPart all = detail::DatasetAccess::PartOf(data);
  if (!data.is_text()) {
    std::vector<size_t> order;
    for (size_t i = all.begin; i < all.end; ++i) order.push_back(all.example(i));
    Random(seed).Fork("held out").Shuffle(std::span(order));
    all = {all.corpus, 0, data.size(),
           std::make_shared<const std::vector<size_t>>(std::move(order))};
  }
  const auto count = static_cast<size_t>(std::llround(share * static_cast<double>(data.size())));
  return detail::SplitOffLast(data, all, count, length);
}

}  // namespace io
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_DATASET_HOLD_OUT_H_
