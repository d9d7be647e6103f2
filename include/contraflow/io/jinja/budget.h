// A template is untrusted. Whatever takes time, memory or stack on its behalf is counted here, and
// every error gets its line from here.

#ifndef CONTRAFLOW_IO_JINJA_BUDGET_H_
#define CONTRAFLOW_IO_JINJA_BUDGET_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/core/error.h"
#include "contraflow/io/limits.h"

namespace contraflow::detail::jinja {

class Budget {
 public:
  // `source` begins each message.
  explicit Budget(std::string source) : source_(std::move(source)) {}

  size_t line() const { return line_; }
  void set_line(size_t line) { line_ = line; }

  template <class... Parts>
  [[noreturn]] void Fail(const Parts&... parts) const {
    detail::Fail(source_, ": line ", line_, ": ", parts...);
  }

  void Spend(uint64_t steps) {
    steps_ += steps;
    if (steps_ > kMaxTemplateSteps)
      Fail("the template exceeds the limit of ", kMaxTemplateSteps, " steps");
  }
  void SpendOnBytes(uint64_t bytes) { Spend(1 + bytes / 16); }

  // A search may compare the whole of `sought` at each place.
  void SpendOnSearch(std::string_view text, std::string_view sought) {
    SpendOnBytes(uint64_t{text.size()} * (1 + sought.size() / 64));
  }

  // One level of recursion, for as long as it lives.
  class Level {
   public:
    Level(Budget& budget, size_t line) : budget_(budget) {
      budget.set_line(line);
      budget.Spend(1);
      if (++budget.depth_ > kMaxTemplateDepth)
        budget.Fail("the template's nesting exceeds the limit of ", kMaxTemplateDepth);
    }
    ~Level() { --budget_.depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    Budget& budget_;
  };

 private:
  std::string source_;
  size_t line_ = 1;
  size_t depth_ = 0;
  uint64_t steps_ = 0;
};

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_BUDGET_H_
