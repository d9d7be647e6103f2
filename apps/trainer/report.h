// `contraflow report`: measures this machine, in a form that a user can send. It reads no file of
// the user's and sends nothing itself.

#ifndef CONTRAFLOW_APPS_TRAINER_REPORT_H_
#define CONTRAFLOW_APPS_TRAINER_REPORT_H_

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "contraflow/contraflow.h"
#include "contraflow/train/timing.h"
#include "hwy/timer.h"
#include "machine.h"

namespace cli {

inline std::string CpuName() {
  char name[100] = {};
  if (hwy::platform::GetCpuString(name) && name[0] != 0) return name;
#ifdef __APPLE__
  size_t size = sizeof name - 1;
  if (sysctlbyname("machdep.cpu.brand_string", name, &size, nullptr, 0) == 0) return name;
#endif
  std::ifstream cpus("/proc/cpuinfo");
  for (std::string line; std::getline(cpus, line);) {
    if (line.starts_with("CPU part")) return "Arm part" + line.substr(line.find(':') + 1);
  }
  return "unknown";
}

// Like a small Llama. Each core gets at least 64 tokens, up to 4,096 in all.
struct ReportWorkload {
  static constexpr cf::Config kConfig = {.vocabulary = 8192,
                                         .hidden = 576,
                                         .intermediate = 1536,
                                         .layers = 4,
                                         .heads = 9,
                                         .kv_heads = 3,
                                         .head_size = 64};
  static constexpr size_t kLength = 512;

  explicit ReportWorkload(size_t threads) : sequences(std::clamp<size_t>(threads / 8, 1, 8)) {}
  size_t tokens() const { return sequences * kLength; }

  size_t sequences;
};

// In GFLOP/s.
struct Rates {
  double peak = 0, product = 0, step = 0;
};

// The machine's pace may drift, so the three take turns. Each figure is the median of its turns.
inline Rates MeasureRates(cf::Context& ctx, cf::Precision precision,
                          const ReportWorkload& workload) {
  constexpr cf::Config kConfig = ReportWorkload::kConfig;
  cf::Model<> model(kConfig, {.precision = precision, .weights = cf::InitialWeights::kDeferred});
  model.parameters().Allocate(ctx);
  model.parameters().Initialize(ctx, 0);
  cf::detail::RandomBatches data(kConfig, {workload.sequences, ReportWorkload::kLength});
  cf::Trainer trainer(ctx, model, data, {.learning_rate = {.peak = 1e-4f, .warmup = 0}});

  const cf::Weights w = model.parameters().at("layers.0.mlp.up_proj.weight").weights();
  const cf::ElementType type = cf::detail::ActivationType(precision);
  cf::detail::Arena arena;
  const cf::AnyView x = PushMatrix(arena, type, workload.tokens(), w.cols());
  const cf::AnyView y = PushMatrix(arena, type, workload.tokens(), w.rows());
  cf::Copy(ctx, model.parameters().at("embed_tokens.weight").value().Rows(0, x.rows()), x);

  // Each returns its flops.
  const std::function<double()> jobs[] = {
      [&] {
        double flops = 0;
        Launch(ctx, "Peak", cf::detail::PeakArgs{{}, precision, 32 * ctx.threads(), &flops});
        return flops;
      },
      [&] {
        cf::MatMul(ctx, w, x, y, precision);
        return 2 * static_cast<double>(y.size() * x.cols());
      },
      [&] {
        trainer.Step();
        return cf::StepFlops(model, workload.sequences, ReportWorkload::kLength);
      }};
  constexpr size_t kTurns = 5;
  constexpr double kTurnSeconds = 0.02;
  std::vector<double> rates[3];
  for (size_t turn = 0; turn < 3 * kTurns; ++turn) {
    const cf::detail::Stopwatch stopwatch;
    double flops = jobs[turn % 3]();
    while (stopwatch.seconds() < kTurnSeconds) flops += jobs[turn % 3]();
    rates[turn % 3].push_back(1e-9 * flops / stopwatch.seconds());
  }
  for (std::vector<double>& turns : rates) std::ranges::sort(turns);
  return {rates[0][kTurns / 2], rates[1][kTurns / 2], rates[2][kTurns / 2]};
}

inline Json ReportKernel(cf::ContextOptions options, const std::string& kernel,
                         cf::Precision precision, const ReportWorkload& workload) {
  options.matrix_library = MatrixLibraryNamed(kernel);
  cf::Context ctx(options);
  const Rates rates = MeasureRates(ctx, precision, workload);
  const bool has_unit = options.matrix_library.has_matrix_unit(precision);
  const char* unit = kernel == "own" ? Describe(OwnInstruction(ctx, precision))
                     : has_unit      ? "matrix unit"
                                     : "its own choice";
  const char* name = cf::detail::PrecisionName(precision);
  std::printf("%-9s %-7s %-17s %8.0f %8.0f %8.0f %6.0f%%\n", name, kernel.c_str(), unit, rates.peak,
              rates.product, rates.step, 100 * rates.step / rates.peak);
  std::fflush(stdout);
  return {{"precision", name},
          {"kernel", kernel},
          {"multiplies_with", unit},
          {"peak_gflops", rates.peak},
          {"product_gflops", rates.product},
          {"step_gflops", rates.step},
          {"step_share", rates.step / rates.peak}};
}

inline Outcome Report(cf::Context& ctx, const Flags& flags) {
  const ReportWorkload workload(ctx.threads());
  const std::string cpu = CpuName();
  const size_t logical = cf::detail::AffinityMask().size(),
               cache_kib = StateOf(ctx).cache_bytes / 1024;
  std::printf("version  contraflow %s, Highway %d.%d\n", CONTRAFLOW_VERSION, HWY_MAJOR, HWY_MINOR);
  std::printf("cpu      %s, %zu logical cores", cf::io::Printable(cpu).c_str(), logical);
  if (cache_kib != 0) std::printf(", %zu KiB of second-level cache", cache_kib);
  std::printf("\nmachine  %s, threads %zu\n", std::string(ctx.target()).c_str(), ctx.threads());
  std::printf(
      "work     %zu tokens: one product of %zu by %zu, and a training step of %zu such layers\n\n",
      workload.tokens(), ReportWorkload::kConfig.hidden, ReportWorkload::kConfig.intermediate,
      ReportWorkload::kConfig.layers);
  std::puts("precision kernel  multiplies with       peak  product     step of peak");

  Json rows = Json::array();
  std::vector<std::string> kernels = {flags.kernel};
  if (flags.kernel == "auto") kernels = MatrixLibraryNames();
  for (const std::string& kernel : kernels) {
    try {
      for (const auto precision :
           {cf::Precision::kF32, cf::Precision::kBF16, cf::Precision::kInt8}) {
        if (kernel == "own" || precision != cf::Precision::kInt8)
          rows.push_back(ReportKernel(ContextOptionsOf(flags), kernel, precision, workload));
      }
    } catch (const cf::Error& error) {
      if (kernel == kernels[0]) throw;
      Warn(flags, kernel + " was not measured: " + error.what());
    }
  }
  std::puts(
      "\nRates are in GFLOP/s. The peak is that of the vector units, which a matrix unit can "
      "exceed.");
  return {{{"cpu", cpu},
           {"logical_cores", logical},
           {"target", ctx.target()},
           {"threads", ctx.threads()},
           {"tokens", workload.tokens()},
           {"kernels", rows}}};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_REPORT_H_
