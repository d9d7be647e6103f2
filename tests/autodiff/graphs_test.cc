// Seeded random graphs of ops on a tape, against the complex-step gradients of the same graphs in
// twins. Values are shared, parameters are used more than once, and some are frozen.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "contraflow/tape.h"
#include "tests/layers/formulas.h"
#include "tests/support/contexts.h"
#include "tests/support/op_case.h"

namespace contraflow::test {
namespace {

constexpr size_t kSteps = 6, kWide = 8;
constexpr Segment kTwoSequences[] = {{0, 4}, {4, 2}};
constexpr int32_t kPicks[] = {5, 0, 5, 2, 2, 1};
constexpr Token kTargets[] = {7, kIgnore, 0, 3, 3, 1};
constexpr float kRowWeights[] = {1, 2, 0, 0.5f, 1, 1};

// What a node takes: earlier nodes a, b and c [6, 8], a matrix [8, 8] and two vectors.
template <class T>
struct NodeInputs {
  T a, b, c, w, u, v;
};

// One op in both forms. The twin of a loss has the shape [1, 1].
struct NodeKind {
  std::string name;
  std::function<Value<>(const NodeInputs<Value<>>&)> on_tape;
  std::function<Exact(const NodeInputs<Exact>&)> formula;
};

Exact AsArray(Exact array) { return array; }
Exact AsArray(testing::Complex loss) { return {1, 1, {loss}}; }

// An op and its twin mostly take the same arguments, and the compiler finds each by their types.
#define CONTRAFLOW_TEST_NODE(on_tape, formula)                                                                                            \
  NodeKind {                                                                                                                              \
#on_tape, [](const auto& t) -> Value<> { return on_tape; }, [](const auto& t) { using namespace testing::twin; return AsArray(formula); } \
  }
#define CONTRAFLOW_TEST_SAME(...) CONTRAFLOW_TEST_NODE((__VA_ARGS__), (__VA_ARGS__))

// NOLINTBEGIN(google-build-using-namespace)
const std::vector<NodeKind>& NodeKinds() {
  static const std::vector<NodeKind> kinds = {
      CONTRAFLOW_TEST_SAME(Add(t.a, t.b)),
      CONTRAFLOW_TEST_SAME(Multiply(Tanh(t.a), t.b)),
      CONTRAFLOW_TEST_SAME(Scale(0.25f, Multiply(t.a, t.a))),
      CONTRAFLOW_TEST_NODE(t.a - 0.5f * -t.b, Add(t.a, Scale(0.5, t.b))),
      CONTRAFLOW_TEST_SAME(Add(Gelu(t.a), Silu(t.b))),
      CONTRAFLOW_TEST_SAME(Add(Relu(t.a), ReluSquared(Sigmoid(t.b)))),
      CONTRAFLOW_TEST_SAME(LogSigmoid(Softcap(2, t.a))),
      CONTRAFLOW_TEST_SAME(GatedSilu(Tanh(t.a), t.b)),
      CONTRAFLOW_TEST_SAME(GatedGelu(t.a, Tanh(t.b), GeluForm::kErf)),
      CONTRAFLOW_TEST_SAME(Dropout(DropoutMask{0.25f}, t.a)),
      CONTRAFLOW_TEST_SAME(RMSNorm(t.u, t.a, {.epsilon = 0.1f})),
      CONTRAFLOW_TEST_SAME(LayerNorm(t.u, t.v, t.a, {.epsilon = 0.1f})),
      CONTRAFLOW_TEST_SAME(L2Normalize(t.a, {.epsilon = 0.5f})),
      CONTRAFLOW_TEST_SAME(Softmax(t.a, {.scale = 2})),
      CONTRAFLOW_TEST_SAME(LogSoftmax(t.a)),
      CONTRAFLOW_TEST_SAME(Rope(kPicks, t.a, {.head_size = 4})),
      CONTRAFLOW_TEST_SAME(MatMul(t.w, t.a)),
      CONTRAFLOW_TEST_SAME(MatMul(MatMul(t.w, t.w), t.u, t.a)),
      CONTRAFLOW_TEST_SAME(MatMul(Transpose(t.a), Softmax(MatMul(t.b, t.c)))),
      CONTRAFLOW_TEST_NODE(MultiHeadMatMul(Reshape<4>(t.w), t.a),
                           MultiHeadMatMul(2, t.w.Reshaped(16, 4), t.a)),
      CONTRAFLOW_TEST_NODE(BlockDiagonalMatMul(SliceColumns<4>(t.w, 3), t.v, t.a),
                           BlockDiagonalMatMul(2, t.w.Columns(3, 4), t.v, t.a)),
      CONTRAFLOW_TEST_NODE(
          BatchedMatMul(2, 1, Softmax(BatchedMatMul(2, 0.5f, t.a, t.b, kTransposed)), t.c),
          BatchedMatMul(2, 1, Softmax(BatchedMatMul(2, 0.5, t.a, t.b, true)), t.c)),
      CONTRAFLOW_TEST_SAME(Attention(t.a, t.b, t.c, {.heads = 2, .segments = kTwoSequences})),
      CONTRAFLOW_TEST_SAME(Attention(t.a, t.a, t.a, {.heads = 4, .causal = false})),
      CONTRAFLOW_TEST_SAME(Embedding(t.w, kPicks)),
      CONTRAFLOW_TEST_SAME(AddPositions(t.w, kPicks, GatherRows(kPicks, t.a))),
      CONTRAFLOW_TEST_NODE(ConcatenateColumns(SliceColumns(t.a, 5, 3), SliceColumns<5>(t.b, 1)),
                           ConcatenateColumns(t.a.Columns(5, 3), t.b.Columns(1, 5))),
      CONTRAFLOW_TEST_NODE(ConcatenateRows(SegmentMax(kTwoSequences, t.a), SliceRows<4>(t.b, 1)),
                           ConcatenateRows(SegmentMax(kTwoSequences, t.a), t.b.Rows(1, 4))),
      CONTRAFLOW_TEST_NODE(BroadcastRows(kTwoSequences, SegmentMean(kTwoSequences, t.a), t.b),
                           BroadcastRows(kTwoSequences, SegmentMean(kTwoSequences, t.a), kSteps)),
      CONTRAFLOW_TEST_NODE(t.a + BroadcastRows({}, SegmentSum({}, Tanh(t.b)), t.a),
                           Add(t.a, BroadcastRows({}, SegmentSum({}, Tanh(t.b)), kSteps))),
      CONTRAFLOW_TEST_NODE(
          BroadcastRows(kTwoSequences,
                        AdditivePooling(kTwoSequences, t.u, t.a, SliceRows<2>(t.b, 0), t.c), t.a),
          BroadcastRows(kTwoSequences,
                        AdditivePooling(kTwoSequences, t.u, t.a, t.b.Rows(0, 2), t.c).context,
                        kSteps)),
      CONTRAFLOW_TEST_NODE(CausalConvolution(SliceRows<3>(t.w, 2), t.v, t.a, {kTwoSequences}),
                           CausalConvolution(t.w.Rows(2, 3), t.v, t.a, {kTwoSequences})),
      CONTRAFLOW_TEST_SAME(RgLru(t.u, t.a, t.b, t.c, {kTwoSequences})),
      CONTRAFLOW_TEST_SAME(GatedDeltaRule(t.a, t.b, t.c, LogSigmoid(t.a), Sigmoid(t.b),
                                          {.key_heads = 2, .segments = kTwoSequences})),
  };
  return kinds;
}

const std::vector<NodeKind>& LossKinds() {
  static const std::vector<NodeKind> kinds = {
      CONTRAFLOW_TEST_SAME(CrossEntropy(t.a, kTargets, {.weights = kRowWeights, .softcap = 4})),
      CONTRAFLOW_TEST_SAME(SquaredError(t.a, t.b, {kRowWeights})),
      CONTRAFLOW_TEST_SAME(BinaryCrossEntropy(t.a, Sigmoid(t.b))),
      CONTRAFLOW_TEST_SAME(KLDivergence(t.a, t.b)),
      CONTRAFLOW_TEST_NODE(HeadLoss(t.w, t.a, kTargets, kRowWeights),
                           HeadLoss(t.w, t.a, kTargets, {kRowWeights})),
      CONTRAFLOW_TEST_NODE(Sum(t.a), SegmentSum({}, t.a.Reshaped(kSteps * kWide, 1))),
  };
  return kinds;
}
// NOLINTEND(google-build-using-namespace)

class RandomGraph {
 public:
  explicit RandomGraph(uint64_t seed) : dice_(seed) {
    for (size_t i = 0; i < 2; ++i) {
      parameters_.Add({Concat("x", i), kSteps, kWide, {.deviation = 1}});
      parameters_.Add({Concat("w", i), kWide, kWide, {.deviation = 0.35f}});
      parameters_.Add({Concat("u", i), 1, kWide, {.deviation = 1}});
    }
    parameters_.Initialize(seed);
    for (Parameter& parameter : parameters_) {
      if (parameter.name() != "x0" && dice_.OneIn(3)) parameter.Freeze();
    }
    for (size_t i = 0; i < 8; ++i) AddNode(NodeKinds(), 2 + i);
    for (size_t i = 0; i < 2; ++i) AddNode(LossKinds(), 10);
    nodes_.back().inputs[0] = 9;
  }

  void ExpectRightOnEveryTarget(std::set<std::string>& seen) {
    for (const Node& node : nodes_) seen.insert(node.kind->name);
    const auto formula = [&](const std::vector<Exact>& all) {
      const std::vector<Exact> values = Evaluate(all, &NodeKind::formula);
      return values[10][0] + 0.5 * values[11][0] + values[0][0];
    };
    std::vector<Values> point;
    for (const Parameter& parameter : parameters_) point.emplace_back(parameter.value());
    const double loss = formula({point.begin(), point.end()}).real();
    std::vector<testing::NumericalGradient> exact;
    exact.reserve(point.size());
    for (size_t i = 0; i < point.size(); ++i)
      exact.push_back(testing::NumericalGradient::Measure(formula, point, i, {.floor = 1}));

    ForEachTarget([&](Context& ctx) {
      Tape tape(ctx);
      std::vector<Value<>> all;
      for (Parameter& parameter : parameters_) all.push_back(tape.Use(parameter));
      const std::vector<Value<>> values = Evaluate(all, &NodeKind::on_tape);
      const Value<1, 1> corner = SliceRows<1>(SliceColumns<1>(values[0], 0), 0);
      parameters_.ClearGradients();
      EXPECT_NEAR(tape.Backward(TapeLoss(values[10] + 0.5f * values[11] + corner, 1)).sum, loss,
                  1e-5 * (1 + std::abs(loss)));
      for (size_t i = 0; i < point.size(); ++i) {
        const Parameter& parameter = parameters_[i];
        if (parameter.frozen()) continue;
        const testing::TensorReport report =
            exact[i].Judge(parameter.name(), detail::ClaimedGradient(parameter));
        EXPECT_TRUE(report.ok) << report.ToString();
      }
    });
  }

 private:
  struct Node {
    const NodeKind* kind;
    size_t inputs[6];
  };

  // Later nodes are preferred, which makes the graphs deep.
  void AddNode(const std::vector<NodeKind>& kinds, size_t earlier) {
    const auto node = [&] {
      return std::max(dice_.Between(0, earlier - 1), dice_.Between(0, earlier - 1));
    };
    const auto parameter = [&](size_t kind) { return 3 * dice_.Between(0, 1) + kind; };
    nodes_.push_back({&kinds[dice_.Between(0, kinds.size() - 1)],
                      {node(), node(), node(), parameter(1), parameter(2), parameter(2)}});
  }

  template <class T, class Function>
  std::vector<T> Evaluate(const std::vector<T>& parameters, Function NodeKind::*form) const {
    std::vector<T> values = {parameters[0], parameters[3]};
    for (const auto& [kind, at] : nodes_) {
      values.push_back((kind->*form)({values[at[0]], values[at[1]], values[at[2]],
                                      parameters[at[3]], parameters[at[4]], parameters[at[5]]}));
    }
    return values;
  }

  Dice dice_;
  Parameters parameters_;
  std::vector<Node> nodes_;
};

TEST(RandomGraphs, MatchTheirTwinsOnEveryTarget) {
  std::set<std::string> seen;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(Concat("with seed ", seed));
    RandomGraph(seed).ExpectRightOnEveryTarget(seen);
  }
  EXPECT_EQ(seen.size(), NodeKinds().size() + LossKinds().size());
}

}  // namespace
}  // namespace contraflow::test
