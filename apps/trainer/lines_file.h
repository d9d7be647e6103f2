// The result of a command that has one for each example: JSON Lines in --out, or else a line of
// text for each on the terminal.

#ifndef CONTRAFLOW_APPS_TRAINER_LINES_FILE_H_
#define CONTRAFLOW_APPS_TRAINER_LINES_FILE_H_

#include <cstddef>
#include <optional>
#include <string>

#include "contraflow/io/output/destination.h"
#include "contraflow/io/output_file.h"
#include "contraflow/io/training/job_inputs.h"
#include "outcome.h"

namespace cli {

class LinesFile {
 public:
  explicit LinesFile(const Flags& flags) : flags_(flags) {
    if (flags.job.out.empty()) return;
    destination_ = {flags.job.out, cf::detail::InputsOf(flags.job), flags.job.overwrite};
    destination_.CheckForFile();
    file_.emplace(flags.job.out);
  }

  bool prints() const { return !file_; }

  void Add(const Json& line, const std::string& text) {
    ++count_;
    if (prints()) {
      flags_.host->Show(line, text);
    } else {
      file_->Write(line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
    }
  }

  // Returns the figures that all such commands have.
  Json Commit() {
    Json figures = {{"examples", count_}};
    if (prints()) return figures;
    destination_.CheckForFile();  // one may have come meanwhile
    file_->Commit();
    figures.update(Saved(flags_).figures);
    return figures;
  }

 private:
  const Flags& flags_;
  cf::detail::Destination destination_;
  std::optional<cf::detail::OutputFile> file_;
  size_t count_ = 0;
};

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_LINES_FILE_H_
