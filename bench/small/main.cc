// contraflow_small_bench [SECTION] times what static shapes and the tape cost, and prints tables.
// The sections are products, rows, widths, block and step; the default is all of them.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "bench/small/gpt2_block.h"
#include "bench/small/plain_loops.h"
#include "contraflow/tape.h"
#include "contraflow/testing/array.h"

namespace bench {
namespace {

using cf::Overwrite;
using Call = std::function<void()>;

double SecondsOf(const Call& call, size_t repeats) {
  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < repeats; ++i) call();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(repeats);
}

// The median microseconds of each call. They take turns, because a machine's speed drifts.
std::vector<double> ByTurns(const std::vector<Call>& calls, size_t rounds = 101) {
  std::vector<std::vector<double>> times(calls.size());
  std::vector<size_t> repeats(calls.size(), 1);
  for (size_t round = 0; round < rounds + 2; ++round) {
    for (size_t i = 0; i < calls.size(); ++i) {
      const double seconds = SecondsOf(calls[i], repeats[i]);
      if (round >= 2) times[i].push_back(1e6 * seconds);
      repeats[i] = 1 + static_cast<size_t>(5e-4 / seconds);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::ranges::sort(each);
    medians.push_back(each[rounds / 2]);
  }
  return medians;
}

template <size_t... kExtents>
cf::Tensor<float, kExtents...> Noise() {
  cf::Tensor<float, kExtents...> noise;
  cf::testing::FillNormal(noise, cf::Random(noise.size()));
  return noise;
}

template <size_t kRows, size_t kIn, size_t kOut>
void TimeProduct(cf::Context& ctx) {
  auto w = Noise<kOut, kIn>(), dw = w;
  auto x = Noise<kRows, kIn>(), dx = x;
  auto y = Noise<kRows, kOut>(), dy = y;
  const auto ours = [&](const auto& weights) {
    cf::MatMul(ctx, weights, x, y);
    cf::MatMulVJP(ctx, weights, x, dy, Overwrite(dw), Overwrite(dx));
  };
  const Product product = {w.data(), x.data(), dy.data(), y.data(), dw.data(), dx.data()};
  std::vector<Call> calls = {[&] { ours(w); }, [&] { ours(cf::AnyConstView(w)); }};
  const std::array<Loops, 2> layouts = PlainLoops<kRows, kIn, kOut>();
  for (const Loops& layout : layouts) {
    for (const std::vector<Loop>& ways : layout) {
      for (const Loop loop : ways) calls.emplace_back([loop, &product] { loop(product); });
    }
  }
  const std::vector<double> times = ByTurns(calls, 21);
  double loops = std::numeric_limits<double>::max();
  const double* next = &times[2];
  for (const Loops& layout : layouts) {
    double sum = 0;
    for (const std::vector<Loop>& ways : layout) {
      sum += *std::min_element(next, next + ways.size());
      next += ways.size();
    }
    loops = std::min(loops, sum);
  }
  std::printf("| %zu x %zu x %zu | %.3g | %.2fx | %.2fx |\n", kRows, kIn, kOut, times[0],
              times[0] / loops, times[1] / loops);
}

void Products() {
  cf::Context ctx({.threads = 1});
  std::puts(
      "| Rows x in x out | Static (µs) | Over plain loops | Dynamic, over plain loops "
      "|\n|---|--:|--:|--:|");
#define CONTRAFLOW_BENCH_TIME(rows, in, out) TimeProduct<rows, in, out>(ctx);
  CONTRAFLOW_BENCH_SMALL_SHAPES(CONTRAFLOW_BENCH_TIME)
}

template <size_t kCols>
void TimeRows(cf::Context& ctx) {
  constexpr size_t kRows = 32;
  auto x = Noise<kRows, kCols>(), y = x, dy = x, dx = x;
  auto gain = Noise<kCols>(), dgain = gain, dbias = gain;
  cf::Tensor<float, kRows> mean, inverse;
  const std::array<cf::Token, kRows> targets = {};
  const auto compare = [&](const auto& op) {
    const std::vector<double> times =
        ByTurns({[&] { op(x.view(), y.view()); }, [&] { op(cf::AnyView(x), cf::AnyView(y)); }});
    std::printf(" %.2f, %.1fx |", times[0], times[1] / times[0]);
  };
  std::printf("| %zu x %zu |", kRows, kCols);
  compare([&](auto in, auto out) {
    cf::Softmax(ctx, in, out);
    cf::SoftmaxVJP(ctx, out, dy, Overwrite(dx));
  });
  compare([&](auto in, auto out) {
    cf::LayerNorm(ctx, gain, gain, in, out, mean, inverse);
    cf::LayerNormVJP(ctx, gain, in, mean, inverse, dy, Overwrite(dgain), Overwrite(dbias),
                     Overwrite(dx));
  });
  compare([&](auto in, auto out) {
    cf::RMSNorm(ctx, gain, in, out);
    cf::RMSNormVJP(ctx, gain, in, dy, Overwrite(dgain), Overwrite(dx));
  });
  compare([&](auto in, auto /*out*/) { cf::CrossEntropyVJP(ctx, in, targets, Overwrite(dx)); });
  std::puts("");
}

void Rows() {
  cf::Context ctx({.threads = 1});
  std::puts(
      "| Static (µs), and speed over dynamic | `Softmax` | `LayerNorm` | `RMSNorm` | "
      "`CrossEntropy` |\n|---|--:|--:|--:|--:|");
  TimeRows<4>(ctx);
  TimeRows<16>(ctx);
  TimeRows<64>(ctx);
}

void Widths() {
  cf::Context ctx({.threads = 1});
  auto a = Noise<16384>(), b = a, y = a;
  const auto compare = [&](const char* name, const auto& op) {
    std::vector<Call> calls;
    for (const size_t cols : {1u, 4u, 64u, 4096u}) {
      const auto cut = [=](cf::AnyView view) { return view.WithColumns(cols); };
      calls.emplace_back(
          [&op, first = cut(a), second = cut(b), out = cut(y)] { op(first, second, out); });
    }
    std::printf("| `%s` |", name);
    for (const double time : ByTurns(calls)) std::printf(" %.2f |", time);
    std::puts("");
  };
  std::puts("| 16,384 floats (µs) | 1 column | 4 | 64 | 4,096 |\n|---|--:|--:|--:|--:|");
  compare("Add", [&](auto... views) { cf::Add(ctx, views...); });
  compare("GatedGelu", [&](auto... views) { cf::GatedGelu(ctx, views...); });
  compare("Dropout", [&](auto x, auto /*unused*/, auto out) { cf::Dropout(ctx, {0.1f}, x, out); });
}

void Block() {
  cf::Context ctx;
  cf::Tape tape(ctx);
  Gpt2Block block;
  const std::vector<double> times =
      ByTurns({[&] { block.OnTape(tape); }, [&] { block.ByHand(ctx); }});
  std::printf("GPT-2 block on %zu threads: %.1f ms on the tape, %.3fx the time by hand\n",
              ctx.threads(), 1e-3 * times[0], times[0] / times[1]);
}

// bench/peers/small_network.py times the same step in PyTorch, and reads this line.
void Step() {
  cf::Parameters parameters;
  const cf::StaticLinear<16, 64> first(parameters, "first", {.bias = true, .deviation = 0.15f});
  const cf::StaticLinear<64, 64> second(parameters, "second", {.bias = true, .deviation = 0.07f});
  const cf::StaticLinear<64, 4> third(parameters, "third", {.bias = true, .deviation = 0.07f});
  parameters.Initialize(0);
  const auto x = Noise<32, 16>();
  std::array<cf::Token, 32> labels = {};
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<cf::Token>(i % 4);
  cf::Context ctx;
  cf::Tape tape(ctx);
  cf::Optimizer optimizer(parameters);
  const Call step = [&] {
    tape.Clear();
    const cf::Loss loss =
        tape.Backward(CrossEntropy(third(Relu(second(Relu(first(tape.Constant(x)))))), labels));
    optimizer.Step(ctx, 1e-3f, loss.tokens);
  };
  std::printf("A step of the 16-64-64-4 network: %.2f µs\n", ByTurns({step}, 401)[0]);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  const std::pair<std::string, void (*)()> sections[] = {{"products", bench::Products},
                                                         {"rows", bench::Rows},
                                                         {"widths", bench::Widths},
                                                         {"block", bench::Block},
                                                         {"step", bench::Step}};
  bool found = false;
  for (const auto& [name, run] : sections) {
    if (argc > 2 || (argc == 2 && name != argv[1])) continue;
    run();
    std::puts("");
    found = true;
  }
  if (!found)
    std::fputs("usage: contraflow_small_bench [products|rows|widths|block|step]\n", stderr);
  return found ? 0 : 2;
}
