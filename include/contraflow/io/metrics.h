// The record of a run: a CSV file with a row for each step, and a picture of its losses.

#ifndef CONTRAFLOW_IO_METRICS_H_
#define CONTRAFLOW_IO_METRICS_H_

#include <array>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <ios>
#include <limits>
#include <locale>
#include <map>
#include <optional>
#include <ostream>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/output_file.h"
#include "contraflow/io/training/loss_chart.h"
#include "contraflow/train/trainer.h"

namespace contraflow::io {

// Shares from 0 to 1, by name: "accuracy", "macro_f1" or "exact_match".
using Figures = std::map<std::string, double>;

struct Validation {
  uint64_t step = 0;
  double loss = 0;
  Figures figures = {};
};

class MetricsLog {
 public:
  // For a run of `steps`. The file starts anew, or keeps its rows up to `resumed_step`. Each of up
  // to three `figures` gets a further column.
  MetricsLog(std::filesystem::path file, uint64_t steps, uint64_t resumed_step = 0,
             std::vector<std::string> figures = {})
      : path_(std::move(file)), figures_(std::move(figures)), chart_(steps) {
    detail::Require(figures_.size() <= kMostFigures, "MetricsLog: too many figures");
    detail::OutputFile kept(path_);
    CopyRows(resumed_step == 0 ? 0 : resumed_step + 1, kept, [&](uint64_t step, const Row& row) {
      Remember(step, row);
      if (row[kValidationLoss]) kept_validations_.push_back(ValidationIn(step, row));
    });
    Replace(kept);
  }

  // Allocates nothing. A report of step 0 holds only the validation before training.
  void Add(const StepReport& report, const Figures& figures = {}) {
    Row row;
    if (report.step != 0) {
      row[kTrainLoss] = report.loss.mean();
      row[kLearningRate] = report.learning_rate;
      row[kGradientNorm] = report.update.gradient_norm;
      row[kSpeed] = static_cast<double>(report.tokens) / report.seconds;
    }
    if (report.validation) SetValidation(row, *report.validation, figures);
    Remember(report.step, row);
    WriteRow(stream_, report.step, row);
    stream_.flush();
    Check();
  }

  // Whether the latest step has a row without a validation loss.
  bool lacks_validation() const { return last_step_ != 0 && !last_row_[kValidationLoss]; }

  // Gives that row the validation that a stop had cut short.
  void AddValidation(const Loss& loss, const Figures& figures = {}) {
    detail::Require(lacks_validation(), "MetricsLog: no row lacks its validation");
    Row row = last_row_;
    SetValidation(row, loss, figures);
    chart_.validation().Add(last_step_, loss.mean());
    detail::OutputFile kept(path_);
    CopyRows(last_step_, kept, [](uint64_t, const Row&) {});
    std::ostringstream text;
    WriteRow(text, last_step_, row);
    kept.Write(text.str());
    Replace(kept);
    last_row_ = row;
  }

  void SaveChart(const std::filesystem::path& svg_file) const {
    detail::WriteFile(svg_file, chart_.Svg());
  }

  // Those of the rows that were kept on resuming.
  const std::vector<Validation>& kept_validations() const { return kept_validations_; }

  // That of the latest step, also if it was taken before resuming.
  std::optional<double> train_loss() const { return last_row_[kTrainLoss]; }

 private:
  // After the step.
  enum Column : uint8_t {
    kTrainLoss,
    kValidationLoss,
    kLearningRate,
    kGradientNorm,
    kSpeed,
    kFirstFigure
  };
  static constexpr size_t kMostFigures = 3;
  using Row = std::array<std::optional<double>, kFirstFigure + kMostFigures>;

  void SetValidation(Row& row, const Loss& loss, const Figures& figures) const {
    row[kValidationLoss] = loss.mean();
    for (size_t i = 0; i < figures_.size(); ++i) {
      if (figures.contains(figures_[i])) row[kFirstFigure + i] = figures.at(figures_[i]);
    }
  }

  Validation ValidationIn(uint64_t step, const Row& row) const {
    Validation validation = {step, *row[kValidationLoss]};
    for (size_t i = 0; i < figures_.size(); ++i) {
      if (row[kFirstFigure + i]) validation.figures[figures_[i]] = *row[kFirstFigure + i];
    }
    return validation;
  }

  // libc++ has no from_chars for floating point before version 20.
  static Row ParseRow(std::string_view cells, std::istringstream& parser) {
    Row row;
    for (std::optional<double>& cell : row) {
      const size_t comma = cells.find(',');
      if (comma == std::string_view::npos) break;
      cells.remove_prefix(comma + 1);
      if (cells.empty() || cells[0] == ',') continue;
      parser.clear();
      parser.str(std::string(cells.substr(0, cells.find(','))));
      double number = 0;
      cell = parser >> number ? number : std::numeric_limits<double>::quiet_NaN();
    }
    return row;
  }

  // Writes the heading, and the old rows before step `end`. A killed run leaves rows past its
  // checkpoint, and perhaps half of one.
  template <class OnRow>
  void CopyRows(uint64_t end, detail::OutputFile& kept, const OnRow& on_row) const {
    kept.Write("step,train_loss,val_loss,learning_rate,gradient_norm,tokens_per_s");
    for (const std::string& name : figures_) kept.Write(",val_" + name);
    kept.Write("\n");
    std::ifstream old(path_, std::ios::binary);
    std::istringstream parser;
    parser.imbue(std::locale::classic());
    for (char buffer[256]; old.getline(buffer, sizeof buffer).good();) {
      std::string_view line = buffer;
      line = line.substr(0, line.find('\r'));
      uint64_t step = 0;
      const std::errc error = std::from_chars(line.data(), line.data() + line.size(), step).ec;
      if (error != std::errc() || step >= end) continue;
      on_row(step, ParseRow(line, parser));
      kept.Write(line);
      kept.Write("\n");
    }
  }

  void Replace(detail::OutputFile& kept) {
    stream_ = std::ofstream();  // Windows replaces no file that is open
    kept.Commit();
    stream_ = std::ofstream(path_, std::ios::binary | std::ios::app);
    Check();
  }

  void Remember(uint64_t step, const Row& row) {
    last_step_ = step;
    last_row_ = row;
    if (const std::optional<double> loss = row[kTrainLoss]) chart_.training().Add(step, *loss);
    if (const std::optional<double> loss = row[kValidationLoss])
      chart_.validation().Add(step, *loss);
  }

  void WriteRow(std::ostream& stream, uint64_t step, const Row& row) const {
    const auto write = [&](auto number, auto... format) {
      char text[32];
      stream.write(text, std::to_chars(text, text + sizeof text, number, format...).ptr - text);
    };
    write(step);
    for (size_t column = 0; column < kFirstFigure + figures_.size(); ++column) {
      stream.put(',');
      const std::optional<double> cell = row[column];
      if (!cell) continue;
      if (column <= kValidationLoss || column >= kFirstFigure) {
        write(*cell);  // every bit, so that two runs can be compared
      } else {
        write(*cell, std::chars_format::general, 6);
      }
    }
    stream.put('\n');
  }

  void Check() const {
    if (!stream_.good())
      detail::Fail(path_, ": cannot write: ", std::generic_category().message(errno));
  }

  std::filesystem::path path_;
  std::vector<std::string> figures_;
  std::vector<Validation> kept_validations_;
  std::ofstream stream_;
  detail::LossChart chart_;
  uint64_t last_step_ = 0;
  Row last_row_;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_METRICS_H_
