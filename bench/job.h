// A job is one thing to time, named `Op/2x3,option,option=value`. A whole model's has its folder
// after the op, and any other may have a SIMD target there. The peers in peers/ read the same
// names.

#ifndef CONTRAFLOW_BENCH_JOB_H_
#define CONTRAFLOW_BENCH_JOB_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/core/any_view.h"
#include "contraflow/core/context.h"
#include "contraflow/core/precision.h"
#include "contraflow/core/tokens.h"

namespace bench {

namespace cf = contraflow;

class Job;
using Call = std::function<void()>;

// An op's passes, which a job picks by a suffix to its name: none, VJP or Both.
struct Passes {
  Call forward;
  Call backward = {};
};

struct Op {
  std::string name;
  std::string usage;                // what its extents mean; its own options
  std::vector<std::string> shapes;  // with their options, for Google Benchmark
  std::function<Passes(Job&)> build;
  bool has_vjp = true;
  bool takes_folder = false;
};

std::vector<Op> Ceilings();
std::vector<Op> ProductOps();
std::vector<Op> SequenceOps();
std::vector<Op> RowOps();
std::vector<Op> WholeModels();
const std::vector<Op>& AllOps();
const Op& FindOp(const std::string& name);  // which may end in VJP or Both

class Job {
 public:
  // Builds the job and calls it once. Every job takes the options `threads`, `target`, `kernel`,
  // `f32`, `bf16` or `int8`, and `widen` or `dot`. Any other that its builder does not ask for is
  // refused.
  explicit Job(const std::string& name);

  // Those that every job takes, as they follow a shape. The target is among them if it was named.
  const std::string& common_options() const { return common_options_; }

  void Run() const { call_(); }

  // Of one call at least, and of as many as fit in `seconds`.
  double MedianSeconds(double seconds) const;

  // The work of a call (`flops` or `bytes`), and whatever else the op wants to report.
  std::map<std::string, double>& figures() { return figures_; }

  // The rest is for the ops' builders. What they get lives as long as the job.

  cf::Context& ctx() { return *ctx_; }
  cf::Precision precision() const { return precision_; }
  const std::string& subject() const { return subject_; }
  bool has(const std::string& option);
  size_t number(const std::string& option);  // 0 if absent

  template <size_t kRank>
  std::array<size_t, kRank> shape() const {
    cf::detail::Require(shape_.size() == kRank, "this op's shape has ", kRank,
                        " extents: ", usage_);
    std::array<size_t, kRank> extents = {};
    std::copy(shape_.begin(), shape_.end(), extents.begin());
    return extents;
  }

  // Random values: in f32, or in the job's type of activations.
  cf::AnyView Floats(size_t rows, size_t cols) { return Filled(cf::ElementType::kF32, rows, cols); }
  cf::AnyView Values(size_t rows, size_t cols) {
    return Filled(cf::detail::ActivationType(precision_), rows, cols);
  }
  std::span<const cf::Token> Tokens(size_t count, size_t bound);

  template <class T, class... Arguments>
  T& Keep(Arguments&&... arguments) {
    const auto kept = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    kept_.push_back(kept);
    return *kept;
  }

 private:
  std::string Parse(const std::string& name);
  void AddOption(const std::string& name, const std::string& value);
  const std::string* Ask(const std::string& option);
  cf::ContextOptions ReadCommonOptions();
  void RefuseOtherOptions(const std::string& op) const;
  Call Build(const Op& op, const std::string& pass);
  cf::AnyView Filled(cf::ElementType type, size_t rows, size_t cols);

  std::string usage_;
  std::string subject_;
  std::vector<size_t> shape_;
  std::map<std::string, std::string> options_;
  std::set<std::string> asked_;
  std::string common_options_;
  cf::Precision precision_ = cf::Precision::kF32;
  std::map<std::string, double> figures_;
  std::unique_ptr<cf::Context> ctx_;
  std::vector<std::shared_ptr<void>> kept_;
  Call call_;
};

double Median(std::vector<double> values);

}  // namespace bench

#endif  // CONTRAFLOW_BENCH_JOB_H_
