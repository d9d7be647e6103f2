// Cuts a list of products into tasks. Their outputs are laid end to end, and that line is cut into
// rounds of falling size: long tasks pack little twice, and short ones let fast cores take over
// from slow ones. The depth is never split, so no cut changes a bit.

#ifndef CONTRAFLOW_SIMD_ARGS_PRODUCT_CUTS_H_
#define CONTRAFLOW_SIMD_ARGS_PRODUCT_CUTS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/common.h"
#include "contraflow/simd/args/product_blocks.h"
#include "contraflow/simd/args/products.h"

namespace contraflow::detail {

// Which parts of an output suit the code that computes them.
struct ShareShape {
  size_t row_unit = 0;   // shares start at a multiple of these rows,
  size_t col_unit = 0;   // and of these columns
  size_t most_cols = 0;  // whose part of B stays in the cache
  bool wide = false;     // whether narrow shares cost more than wide ones
};

// A place on the line, and how far it may move to fall between two cells.
struct LineCut {
  uint64_t position = 0;
  uint64_t slack = 0;
};

// Where one product lies on the line. Positions count multiply-adds, roughly. The output is cut
// into bands of rows, and each band into cells, which the line runs down one after another. A cut
// within a cell packs its B again. So cells are as narrow as can be, unless their shape asks
// otherwise.
class ProductLayout {
 public:
  ProductLayout() = default;
  ProductLayout(const Product& product, const ShareShape& shape)
      : shape_(shape),
        items_(product.separate_items),
        rows_(product.out.view.rows()),
        cols_(product.out.view.cols()),
        // Even a shallow product has to write its result.
        element_cost_(product.depth() + 32),
        col_units_(DivideUp(cols_, shape.col_unit)),
        cells_(col_units_) {
    const size_t bands = shape_.wide ? 1 : DivideUp(rows_, kMostBandRows);
    band_rows_ = RoundUp(DivideUp(rows_, bands), shape.row_unit);
    bands_ = DivideUp(rows_, band_rows_);
  }

  uint64_t cost() const { return items_ * bands_ * band_cost(); }

  // Below this, a task spends too much of its time packing.
  uint64_t least_task() const { return element_cost_ * (shape_.wide ? 32768 : 8192); }

  // Sizes the cells for tasks of `task_cost`. Square tasks pack the least.
  void FitCells(uint64_t task_cost) {
    if (!shape_.wide) return;
    const double area = static_cast<double>(task_cost) / static_cast<double>(element_cost_);
    const auto square =
        static_cast<size_t>(std::max(std::sqrt(area), area / static_cast<double>(band_rows_)));
    cells_ = DivideUp(col_units_,
                      std::max<size_t>(std::min(shape_.most_cols, square) / shape_.col_unit, 1));
  }

  // Calls `body(item, rows, columns, the columns that follow them)` for each share between two
  // cuts, which count from this product's start.
  template <class Body>
  void ForShares(LineCut begin, LineCut end, const Body& body) const {
    const Place last = Locate(end);
    for (Place at = Locate(begin);
         at.cell < last.cell || (at.cell == last.cell && at.row < last.row);) {
      const size_t band = at.cell / cells_, first_row = band % bands_ * band_rows_;
      const size_t count = CellsAtOnce(at, last);
      const Range rows = {
          first_row + at.row,
          std::min(rows_, first_row + (at.cell == last.cell ? last.row : band_rows_))};
      const Range cols = Columns(at.cell % cells_, count);
      at = {at.cell + count, 0};
      const bool goes_on = at.cell < last.cell || (at.cell == last.cell && last.row != 0);
      if (rows.begin < rows.end)
        body(band / bands_, rows, cols,
             goes_on ? Columns(at.cell % cells_, CellsAtOnce(at, last)) : Range{});
    }
  }

 private:
  // Each band packs B again, but its A stays in the last cache while cells pass by.
  static constexpr size_t kMostBandRows = 1024;

  struct Place {
    size_t cell;  // counted through all items and bands
    size_t row;   // within its band
  };

  size_t padded_cols() const { return RoundUp(cols_, std::min<size_t>(shape_.col_unit, 32)); }
  uint64_t column_cost() const { return band_rows_ * element_cost_; }
  uint64_t band_cost() const { return padded_cols() * column_cost(); }

  size_t FirstColumn(size_t cell) const { return col_units_ * cell / cells_ * shape_.col_unit; }
  Range Columns(size_t cell, size_t count) const {
    return {FirstColumn(cell), std::min(FirstColumn(cell + count), cols_)};
  }

  Place Locate(LineCut cut) const {
    const uint64_t along = cut.position % band_cost();
    const size_t unit = along / column_cost() / shape_.col_unit;
    const size_t within = ((unit + 1) * cells_ - 1) / col_units_;
    const size_t cell = cut.position / band_cost() * cells_ + within;
    const uint64_t before = along - FirstColumn(within) * column_cost();
    const uint64_t after = std::min(FirstColumn(within + 1), padded_cols()) * column_cost() - along;
    if (std::min(before, after) <= cut.slack) return {before < after ? cell : cell + 1, 0};
    const uint64_t unit_cost = (before + after) / (band_rows_ / shape_.row_unit);
    const size_t row = (before + unit_cost / 2) / unit_cost * shape_.row_unit;
    return row < band_rows_ ? Place{cell, row} : Place{cell + 1, 0};
  }

  // Whole cells of one band make one share, as far as their B fits.
  size_t CellsAtOnce(Place at, Place last) const {
    if (at.row != 0 || at.cell == last.cell || shape_.wide) return 1;
    const size_t left = std::min(last.cell - at.cell, cells_ - at.cell % cells_);
    return DivideUp(left, DivideUp(left, std::max<size_t>(shape_.most_cols / shape_.col_unit, 1)));
  }

  ShareShape shape_;
  size_t items_ = 0, rows_ = 0, cols_ = 0;
  uint64_t element_cost_ = 0;
  size_t col_units_ = 0, cells_ = 0;  // of a band
  size_t band_rows_ = 0, bands_ = 0;
};

// Each round gives every worker one task, and takes the same share of what is left.
class TaskCuts {
 public:
  TaskCuts(uint64_t total, uint64_t least_late_task, size_t workers)
      : total_(total),
        width_(std::clamp<size_t>(total / kLeastTask, 1, workers)),
        // Among many cores, some may have half the speed of the others.
        left_(width_ > 4 ? 0.5 : 0.35) {
    const auto least = static_cast<double>(std::max<uint64_t>(least_late_task, 8 * kLeastTask));
    for (double left = static_cast<double>(total) / static_cast<double>(width_) * left_;
         width_ > 1 && rounds_ < kMostRounds && left >= least; left *= left_)
      ++rounds_;
  }

  size_t tasks() const { return width_ * rounds_; }
  uint64_t longest() const { return Position(1); }

  // Tasks never grow, so the slack cannot carry a cut past its neighbour.
  LineCut operator[](size_t task) const {
    if (task == tasks()) return {total_, 0};
    const bool is_evened_out = task + width_ <= tasks() - (rounds_ == 1 ? 1 : 0);
    const uint64_t position = Position(task);
    return {position, (Position(task + 1) - position) / (is_evened_out ? 3 : 16)};
  }

 private:
  static constexpr uint64_t kLeastTask = 1 << 18;  // a few microseconds
  static constexpr size_t kMostRounds = 6;

  uint64_t Position(size_t task) const {
    if (task == tasks()) return total_;
    double left = 1;
    for (size_t round = 0; round < task / width_; ++round) left *= left_;
    const double share = task + width_ < tasks() ? left * (1 - left_) : left;
    const double along = static_cast<double>(task % width_) / static_cast<double>(width_);
    return static_cast<uint64_t>(static_cast<double>(total_) * (1 - left + along * share));
  }

  uint64_t total_;
  size_t width_;
  double left_;  // by each round but the last
  size_t rounds_ = 1;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_PRODUCT_CUTS_H_
