// Two ops of your own, in Highway code: a pointwise one, which needs only its value and slope, and
// one with a learned vector. Both join a tape, and their gradients are checked with no twin.

// Highway compiles this file once for each target, so leave out those that add little.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_SPR | HWY_AVX3_ZEN4)

#include <iostream>

#define HWY_TARGET_INCLUDE "examples/own_op.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// After Highway:
#include <contraflow/simd/kernels-inl.h>
// And last, the other headers:
#include <contraflow/tape.h>
#include <contraflow/testing.h>

namespace cf = contraflow;

HWY_BEFORE_NAMESPACE();
namespace mine::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// x / (1 + |x|)
struct Softsign : cf::HWY_NAMESPACE::Pointwise<Softsign> {
  template <class D>
  static hn::Vec<D> At(D d, hn::Vec<D> x, hn::Vec<D>& slope) {
    const auto shrink = hn::Div(hn::Set(d, 1), hn::Add(hn::Set(d, 1), hn::Abs(x)));
    slope = hn::Mul(shrink, shrink);
    return hn::Mul(x, shrink);
  }
};

// y = x + bend x^2, with a bend for each column. The VJP also has dy among its inputs.
void BendRows(const cf::OpCall& call, bool backward) {
  cf::HWY_NAMESPACE::ForEachRow(call, [=](const cf::OpRow& row) HWY_ATTR {
    const hn::ScalableTag<float> d;
    for (size_t i = 0; i < row.in[0].size(); i += hn::Lanes(d)) {
      const size_t left = row.in[0].size() - i;
      const auto x = hn::LoadN(d, &row.in[0][i], left);
      const auto bent = hn::Mul(hn::LoadN(d, &row.in[1][i], left), x);
      if (!backward) {
        hn::StoreN(hn::MulAdd(bent, x, x), d, &row.out[0][i], left);
        continue;
      }
      const auto dy = hn::LoadN(d, &row.in[2][i], left);
      if (!row.out[0].empty())
        hn::StoreN(hn::MulAdd(hn::Add(bent, bent), dy, dy), d, &row.out[0][i], left);
      if (!row.sums[0].empty()) {
        const auto sum = hn::LoadN(d, &row.sums[0][i], left);
        hn::StoreN(hn::MulAdd(hn::Mul(x, x), dy, sum), d, &row.sums[0][i], left);
      }
    }
  });
}

}  // namespace mine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mine {

const cf::OwnActivation kSoftsign = CONTRAFLOW_OWN_ACTIVATION(Softsign);
const cf::OwnKernel kBendRows = CONTRAFLOW_OWN_KERNEL(BendRows);

template <size_t kRows, size_t kCols>
cf::Value<kRows, kCols> Bend(const cf::Value<kRows, kCols>& input,
                             cf::StaticParameter<1, kCols> bends) {
  return cf::Record<kRows, kCols>(
      {input.rows(), input.cols()},
      [](cf::Context& ctx, auto x, auto bend, auto y) {
        cf::RunOp(ctx, kBendRows, {"Bend", {x, bend}, {cf::Overwrite(y)}}, false);
      },
      [](cf::Context& ctx, auto x, auto bend, auto /*y*/, auto dy, auto dx, auto dbend) {
        cf::RunOp(ctx, kBendRows, {"BendVJP", {x, bend, dy}, {dx}, {dbend}}, true);
      },
      input, bends);
}

}  // namespace mine

int main() {
  cf::Parameters parameters;
  const cf::StaticParameter<40, 21> x(parameters, "x", {.deviation = 1});
  const cf::StaticParameter<1, 21> bends(parameters, "bends", {.deviation = 0.5f});
  parameters.Initialize(/*seed=*/0);

  cf::Context ctx;
  cf::Tape tape(ctx);
  const auto forward = [&] {
    tape.Clear();
    return cf::Sum(cf::Activate(mine::kSoftsign, mine::Bend(tape.Use(x), bends)));
  };
  tape.Backward(forward());
  const auto report = cf::testing::CheckByDifferences(forward, parameters);
  std::cout << report;
  return report.ok() ? 0 : 1;
}
#endif
