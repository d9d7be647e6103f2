// An adapter for the cases of the linear op and the head.

#ifndef CONTRAFLOW_TESTS_SUPPORT_LOW_RANK_H_
#define CONTRAFLOW_TESTS_SUPPORT_LOW_RANK_H_

#include <cstddef>
#include <string>
#include <vector>

#include "contraflow/ops/low_rank.h"
#include "tests/support/op_case.h"

namespace contraflow::test {

// Its tensors are "a" and "b", each followed by `suffix`.
struct AdapterCase {
  static constexpr float kScale = 0.75f;

  void AddInputs(size_t in, size_t out, std::vector<Operand>& inputs) const {
    if (rank == 0) return;
    inputs.push_back({"a" + suffix, rank, in, 0.4f});
    inputs.push_back({"b" + suffix, out, rank, 0.4f});
  }

  DropoutMask mask() const { return {dropout, Random(3).Fork(suffix)}; }

  LowRank Of(Arguments& a) const {
    if (rank == 0) return {};
    return {.a = a["a" + suffix], .b = a["b" + suffix], .scale = kScale, .dropout = mask()};
  }
  AnyGradient da(Arguments& a) const { return rank != 0 ? a.d("a" + suffix) : kSkip; }
  AnyGradient db(Arguments& a) const { return rank != 0 ? a.d("b" + suffix) : kSkip; }

  // `base` plus the adapter's term. It takes its factors from `next`, and moves that past them.
  template <class T, class Iterator>
  testing::Array<T> Add(const testing::Array<T>& base, const testing::Array<T>& x,
                        Iterator& next) const {
    if (rank == 0) return base;
    const testing::Array<T> u = twin::MatMul(*next++, twin::Dropout(mask(), x));
    return twin::Add(base, twin::Scale(kScale, twin::MatMul(*next++, u)));
  }

  size_t rank = 0;
  float dropout = 0;
  std::string suffix = {};
};

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_SUPPORT_LOW_RANK_H_
