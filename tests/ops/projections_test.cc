#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"
#include "tests/support/low_rank.h"

namespace contraflow::test {
namespace {

// One projection of a case. Its tensors' names end in its place in the list.
struct Branch {
  std::string Name(const char* tensor) const { return tensor + adapter.suffix; }
  DropoutMask mask() const { return {dropout, Random(4).Fork(adapter.suffix)}; }

  Projection Forward(Arguments& a) const {
    return {.w = a[Name("w")],
            .bias = bias ? a[Name("bias")] : AnyView(),
            .adapter = adapter.Of(a),
            .dropout = mask(),
            .residual = residual ? a[Name("residual")] : AnyView(),
            .u = adapter.rank != 0 ? a[Name("u")] : AnyView(),
            .y = a[Name("y")]};
  }

  ProjectionVJP Backward(Arguments& a) const {
    return {.w = a[Name("w")],
            .adapter = adapter.Of(a),
            .dropout = mask(),
            .u = adapter.rank != 0 ? a[Name("u")] : AnyView(),
            .dy = a[Name("dy")],
            .dw = a.d(Name("w")),
            .dbias = bias ? a.d(Name("bias")) : kSkip,
            .da = adapter.da(a),
            .db = adapter.db(a)};
  }

  size_t out = 0;
  bool bias = false;
  AdapterCase adapter = {};
  float dropout = 0;
  bool residual = false;
};

OpCase ProjectionsCase(size_t rows, size_t in, std::vector<Branch> branches) {
  std::vector<Operand> inputs = {{"x", rows, in}}, outputs, saved;
  std::vector<std::string> biases;
  size_t cost = 0;
  for (Branch& p : branches) {
    p.adapter.suffix = Concat(outputs.size());
    inputs.push_back({p.Name("w"), p.out, in, 0.3f});
    if (p.bias) inputs.push_back({biases.emplace_back(p.Name("bias")), 1, p.out});
    p.adapter.AddInputs(in, p.out, inputs);
    if (p.residual) inputs.push_back({p.Name("residual"), rows, p.out});
    outputs.push_back({p.Name("y"), rows, p.out});
    if (p.adapter.rank != 0)
      saved.push_back(
          {.name = p.Name("u"), .rows = rows, .cols = p.adapter.rank, .kind = Kind::kSaved});
    cost += rows * (in + 20) * (p.out + p.adapter.rank);
  }
  outputs.insert(outputs.end(), saved.begin(), saved.end());
  const auto formula = [=]<class T>(const Twin::List<T>& t) {
    Twin::List<T> results;
    auto next = t.begin() + 1;
    for (const Branch& p : branches) {
      const testing::Array<T>& w = *next++;
      const auto affine = p.bias ? twin::MatMul(w, *next++, t[0]) : twin::MatMul(w, t[0]);
      const auto y = twin::Dropout(p.mask(), p.adapter.Add(affine, t[0], next));
      results.push_back(p.residual ? twin::Add(*next++, y) : y);
    }
    return results;
  };
  const auto forward = [=](Context& ctx, Arguments& a) {
    std::vector<Projection> all;
    all.reserve(branches.size());
    for (const Branch& p : branches) all.push_back(p.Forward(a));
    Projections(ctx, a["x"], all);
  };
  const auto backward = [=](Context& ctx, Arguments& a) {
    std::vector<ProjectionVJP> all;
    all.reserve(branches.size());
    for (const Branch& p : branches) all.push_back(p.Backward(a));
    ProjectionsVJP(ctx, a["x"], all, a.d("x"));
    for (const Branch& p : branches) {
      if (p.residual) CopyVJP(ctx, a[p.Name("dy")], a.d(p.Name("residual")));
    }
  };
  return {.name = Concat(branches.size(), " projections of [", rows, ", ", in, "] with ",
                         inputs.size(), " inputs"),
          .inputs = inputs,
          .outputs = outputs,
          .twin = formula,
          .forward = forward,
          .backward = backward,
          .cost = cost + 1,
          .rounds_to_bf16 = true,
          .stores_in_steps = true,
          .any_rows = biases};
}

TEST(Projections, EveryMixOfParts) {
  for (size_t parts = 0; parts < 32; ++parts) {
    const auto has = [parts](size_t bit) { return (parts >> bit & 1) != 0; };
    if (has(1) && !has(0)) continue;
    const Branch branch = {.out = 5 + parts,
                           .bias = has(2),
                           .adapter = {.rank = has(0) ? 3U : 0U, .dropout = has(1) ? 0.25f : 0},
                           .dropout = has(3) ? 0.2f : 0,
                           .residual = has(4)};
    ExpectCorrect(ProjectionsCase(2 + parts % 7, 19, {branch}));
  }
}

// Three share a parallel region, so five make two groups.
TEST(Projections, OfOneInputSumTheirSharesOfDx) {
  const Branch adapted = {.out = 9, .bias = true, .adapter = {.rank = 2}};
  const Branch dropping = {.out = 17, .adapter = {.rank = 3, .dropout = 0.3f}, .dropout = 0.1f};
  ExpectCorrect(ProjectionsCase(7, 11, {adapted, adapted, adapted}));
  ExpectCorrect(ProjectionsCase(5, 13, {dropping, {.out = 1}, adapted, {.out = 4}, dropping}));
  ExpectCorrect(ProjectionsCase(0, 13, {dropping, adapted}));
}

TEST(Projections, Large) {
  const Branch adapted = {.out = 131, .bias = true, .adapter = {.rank = 8}, .residual = true};
  ExpectCorrect(ProjectionsCase(67, 99, {adapted, {.out = 70}}));
}

TEST(Projections, Promises) {
  ExpectPromises(ProjectionsCase(5, 5, {{.out = 5, .adapter = {.rank = 2}}}));
  ExpectPromises(ProjectionsCase(5, 7, {{.out = 7, .bias = true}, {.out = 7}}));
}

TEST(Projections, TheSimplestHasTheBitsOfMatMul) {
  Matrix<float> w(9, 21), x(7, 21), dy(7, 9), y = dy, dw = w, dx = x;
  Matrix<float> same_y = y, same_dw = dw, same_dx = dx;
  for (Matrix<float>* input : {&w, &x, &dy}) testing::FillNormal(*input, Random(input->size()));
  ForEachTarget([&](Context& ctx) {
    MatMul(ctx, w, x, y);
    MatMulVJP(ctx, w, x, dy, Overwrite(dw), Overwrite(dx));
    Projections(ctx, x, {{.w = w, .y = same_y}});
    ProjectionsVJP(ctx, x, {{.w = w, .dy = dy, .dw = Overwrite(same_dw)}}, Overwrite(same_dx));
    EXPECT_TRUE(SameBits(same_y, y));
    EXPECT_TRUE(SameBits(same_dw, dw));
    EXPECT_TRUE(SameBits(same_dx, dx));
  });
}

TEST(Projections, RefusesPartsThatDoNotFit) {
  Context ctx({.threads = 1});
  Matrix<float> w(3, 4), x(2, 4), y(2, 3), a(1, 4), b(3, 1), da = a;
  EXPECT_TRUE(Refuses([&] { Projections(ctx, x, {{.w = w, .adapter = {a, b}, .y = y}}); }, "u is"));
  EXPECT_TRUE(Refuses([&] { Projections(ctx, x, {{.w = w, .residual = x, .y = y}}); }, "residual"));
  EXPECT_TRUE(Refuses([&] { Projections(ctx, x, {{.w = w, .residual = y, .y = y}}); }, "share"));
  EXPECT_TRUE(Refuses([&] { Projections(ctx, x, {{.w = w, .dropout = {1}, .y = y}}); }, "rate"));
  EXPECT_TRUE(
      Refuses([&] { ProjectionsVJP(ctx, x, {{.w = w, .dy = y, .da = Overwrite(da)}}, kSkip); },
              "need an adapter"));
}

}  // namespace
}  // namespace contraflow::test
