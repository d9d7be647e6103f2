#include "bench/job.h"
#include "apps/trainer/matrix_libraries.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstring>
#include <sstream>
#include <system_error>
#include <utility>

#include "contraflow/core/random.h"

namespace bench {
namespace {

std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

size_t WholeNumber(const std::string& what, const std::string& text) {
  size_t value = 0;
  const std::from_chars_result read =
      std::from_chars(text.data(), text.data() + text.size(), value);
  cf::detail::Require(read.ec == std::errc() && read.ptr == text.data() + text.size(), what,
                      " must be a whole number, not '", text, "'");
  return value;
}

}  // namespace

const std::vector<Op>& AllOps() {
  static const std::vector<Op> all = [] {
    std::vector<Op> ops;
    for (const std::vector<Op>& group :
         {Ceilings(), ProductOps(), SequenceOps(), RowOps(), WholeModels()}) {
      ops.insert(ops.end(), group.begin(), group.end());
    }
    return ops;
  }();
  return all;
}

const Op& FindOp(const std::string& name) {
  for (const Op& op : AllOps()) {
    if (name == op.name || (op.has_vjp && (name == op.name + "VJP" || name == op.name + "Both")))
      return op;
  }
  cf::detail::Fail("there is no op named ", name, "; --help lists them");
}

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

Job::Job(const std::string& name) {
  const std::string op_name = Parse(name);
  const Op& op = FindOp(op_name);
  usage_ = op.usage;
  if (!op.takes_folder && !subject_.empty()) AddOption("target", std::exchange(subject_, ""));
  ctx_ = std::make_unique<cf::Context>(ReadCommonOptions());
  call_ = Build(op, op_name.substr(op.name.size()));
  RefuseOtherOptions(op_name);

  // The library's own profile knows how much work each op is.
  cf::Profile profile;
  ctx_->set_profile(&profile);
  Run();
  ctx_->set_profile(nullptr);
  cf::Profile::Entry sum;
  for (const cf::Profile::Entry& entry : profile.entries()) {
    sum.flops += entry.flops;
    sum.bytes += entry.bytes;
  }
  figures_.insert({{"flops", sum.flops}, {"bytes", sum.bytes}});
}

double Job::MedianSeconds(double seconds) const {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  double total = 0;
  while (times.empty() || total < seconds) {
    const Clock::time_point start = Clock::now();
    Run();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    total += times.back();
  }
  return Median(times);
}

bool Job::has(const std::string& option) {
  const std::string* value = Ask(option);
  cf::detail::Require(value == nullptr || value->empty(), "the option ", option, " takes no value");
  return value != nullptr;
}

size_t Job::number(const std::string& option) {
  const std::string* value = Ask(option);
  return value != nullptr ? WholeNumber(option, *value) : 0;
}

std::span<const cf::Token> Job::Tokens(size_t count, size_t bound) {
  auto& tokens = Keep<std::vector<cf::Token>>(count);
  for (size_t i = 0; i < count; ++i)
    tokens[i] = static_cast<cf::Token>(cf::Random().Below(i, bound));
  return tokens;
}

std::string Job::Parse(const std::string& name) {
  const size_t first = name.find('/');
  const size_t last = name.rfind('/');
  cf::detail::Require(first != std::string::npos && last + 1 < name.size(), "'", name,
                      "' is not of the form Op/2x3,option");
  if (first != last) subject_ = name.substr(first + 1, last - first - 1);
  const std::vector<std::string> parts = Split(name.substr(last + 1), ',');
  for (const std::string& extent : Split(parts[0], 'x'))
    shape_.push_back(WholeNumber("an extent", extent));
  cf::detail::Require(std::ranges::count(shape_, 0) == 0, "an extent must be at least 1");
  for (const std::string& option : std::span(parts).subspan(1)) {
    const size_t equals = option.find('=');
    AddOption(option.substr(0, equals),
              equals == std::string::npos ? "" : option.substr(equals + 1));
  }
  return name.substr(0, first);
}

void Job::AddOption(const std::string& name, const std::string& value) {
  cf::detail::Require(options_.emplace(name, value).second, "the option ", name, " is given twice");
}

// Its value, or null if it is absent.
const std::string* Job::Ask(const std::string& option) {
  asked_.insert(option);
  const auto found = options_.find(option);
  return found != options_.end() ? &found->second : nullptr;
}

cf::ContextOptions Job::ReadCommonOptions() {
  cf::ContextOptions options = {.threads = number("threads")};
  if (const std::string* target = Ask("target")) {
    cf::detail::Require(!target->empty(), "the option target needs a value");
    options.target = *target;
  }
  if (const std::string* kernel = Ask("kernel"))
    options.matrix_library = cli::MatrixLibraryNamed(*kernel);
  const bool f32 = has("f32"), bf16 = has("bf16"), int8 = has("int8");
  const bool widen = has("widen"), dot = has("dot");
  cf::detail::Require(f32 + bf16 + int8 <= 1, "the options f32, bf16 and int8 exclude each other");
  if (bf16) precision_ = cf::Precision::kBF16;
  if (int8) precision_ = cf::Precision::kInt8;
  cf::detail::Require(!widen || !dot, "the options widen and dot exclude each other");
  if (widen) options.bf16_method = cf::Bf16Method::kWiden;
  if (dot) options.bf16_method = cf::Bf16Method::kDot;
  for (const auto& [name, value] : options_) {
    if (asked_.contains(name))
      common_options_ += cf::detail::Concat(",", name, value.empty() ? "" : "=", value);
  }
  return options;
}

void Job::RefuseOtherOptions(const std::string& op) const {
  std::string known;
  for (const std::string& name : asked_) known += " " + name;
  for (const auto& option : options_) {
    cf::detail::Require(asked_.contains(option.first), op, " has no option '", option.first,
                        "'; it takes:", known);
  }
}

Call Job::Build(const Op& op, const std::string& pass) {
  const Passes passes = op.build(*this);
  if (pass.empty()) return passes.forward;
  if (pass == "Both") return [passes] { passes.forward(), passes.backward(); };
  passes.forward();  // saves what the VJP needs
  return passes.backward;
}

// Repeats a short pattern, because drawing each value would take longer than the benchmark.
cf::AnyView Job::Filled(cf::ElementType type, size_t rows, size_t cols) {
  constexpr size_t kPeriod = 4099;
  const size_t bytes = cf::detail::CheckedProduct(rows, cols) * cf::SizeOf(type);
  const cf::AnyView view(Keep<cf::detail::Buffer>(bytes).data(), type, rows, cols, cols);
  const cf::Random random(kept_.size());
  for (size_t i = 0; i < std::min(kPeriod, view.size()); ++i) view.Set(0, i, random.Normal(i));
  const size_t period_bytes = kPeriod * cf::SizeOf(type);
  for (size_t done = period_bytes; done < bytes; done += period_bytes) {
    std::memcpy(view.data() + done, view.data(), std::min(period_bytes, bytes - done));
  }
  return view;
}

}  // namespace bench
