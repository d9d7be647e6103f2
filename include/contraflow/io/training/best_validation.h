// Which of a run's validations is the best so far, and for how many it has not improved.

#ifndef CONTRAFLOW_IO_TRAINING_BEST_VALIDATION_H_
#define CONTRAFLOW_IO_TRAINING_BEST_VALIDATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "contraflow/io/metrics.h"

namespace contraflow::detail {

class BestValidation {
 public:
  // `figure` is one of which more is better. Among equals, or if it is empty, the loss decides.
  explicit BestValidation(std::string figure) : figure_(std::move(figure)) {}

  // Whether it is the best. The model before training does not compete.
  bool Add(const io::Validation& validation) {
    latest_ = validation;
    if (validation.step == 0) return false;
    const bool better = IsFinite(validation.loss) && (!best_ || Merit(validation) > Merit(*best_));
    since_best_ = better ? 0 : since_best_ + 1;
    if (better) best_ = validation;
    return better;
  }

  const std::optional<io::Validation>& best() const { return best_; }
  const std::optional<io::Validation>& latest() const { return latest_; }
  uint64_t since_best() const { return since_best_; }

 private:
  std::pair<double, double> Merit(const io::Validation& validation) const {
    const auto found = validation.figures.find(figure_);
    return {found != validation.figures.end() ? found->second : 0, -validation.loss};
  }

  std::string figure_;
  std::optional<io::Validation> best_, latest_;
  uint64_t since_best_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TRAINING_BEST_VALIDATION_H_
