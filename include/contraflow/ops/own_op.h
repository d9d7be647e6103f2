// Makes a Highway function of a user's own an op like the others. It runs on the context's target
// and threads, in the kernels' floating-point mode, after the checks for shared elements, and it
// has a line in the profile. The function itself is written with simd/kernels-inl.h.

#ifndef CONTRAFLOW_OPS_OWN_OP_H_
#define CONTRAFLOW_OPS_OWN_OP_H_

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <utility>

#include "contraflow/core/op_row.h"
#include "contraflow/core/own_kernel.h"
#include "contraflow/ops/check.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/simd/args/own_op.h"
#include "contraflow/simd/launch.h"

namespace contraflow {

// Each list has at most eight entries. The lists borrow their braces, so write a spec in the call.
struct OpSpec {
  const char* name = "";  // a literal, for messages and the profile
  std::initializer_list<AnyConstView> inputs = {};
  std::initializer_list<AnyGradient> outputs = {};  // of a forward op, each is Overwrite(y)
  std::initializer_list<AnyGradient> sums = {};     // vectors that ForEachRow sums over the rows
  bool in_place = false;                            // whether an output may lie exactly on an input
  size_t worker_floats = 0;                         // of scratch
  size_t shared_floats = 0;
  double flops = 0;  // for the profile; 0: it shows the bytes that are read and written
};

using OpCall = detail::OwnOpCall;

namespace detail {

// While it lasts, other ops are refused, because they would take the kernel's scratch.
class OwnKernelScope {
 public:
  explicit OwnKernelScope(Context& ctx) : running_(StateOf(ctx).runs_own_kernel) {
    running_ = true;
  }
  OwnKernelScope(const OwnKernelScope&) = delete;
  OwnKernelScope& operator=(const OwnKernelScope&) = delete;
  ~OwnKernelScope() { running_ = false; }

 private:
  bool& running_;
};

inline void CheckOwnOperands(Context& ctx, const OpSpec& spec) {
  const auto check = [&](const AnyGradient& result, bool in_place) {
    const Argument output = {"an output", result};
    CheckAliasing(ctx, spec.name, {output}, {});
    for (const AnyConstView& input : spec.inputs) {
      if (in_place) {
        CheckAliasing(ctx, spec.name, {output}, {}, {{"part of an input", input}});
      } else {
        CheckAliasing(ctx, spec.name, {output}, {{"an input", input}});
      }
    }
    for (const auto& results : {spec.outputs, spec.sums}) {
      for (const AnyGradient& other : results) {
        if (&other != &result) CheckAliasing(ctx, spec.name, {output}, {{"another output", other}});
      }
    }
  };
  for (const AnyGradient& output : spec.outputs) check(output, spec.in_place);
  for (const AnyGradient& sum : spec.sums) {
    CheckVector(spec.name, {"a sum", sum});
    check(sum, /*in_place=*/false);
  }
}

inline OwnOpArgs CheckedOwnOp(Context& ctx, const OpSpec& spec) {
  constexpr size_t kMost = OwnOpArgs::kMostOperands;
  Require(std::max({spec.inputs.size(), spec.outputs.size(), spec.sums.size()}) <= kMost, spec.name,
          ": an op has at most ", kMost, " inputs, outputs and sums each");
  CheckedProduct(std::max(spec.worker_floats, spec.shared_floats), sizeof(float));
  CheckOwnOperands(ctx, spec);
  OwnOpArgs args = {.name = spec.name,
                    .worker_floats = spec.worker_floats,
                    .shared_floats = spec.shared_floats,
                    .flops = spec.flops};
  const auto if_wanted = [](const AnyGradient& result) { return result.wanted() ? result : kSkip; };
  std::ranges::copy(spec.inputs, args.inputs.begin());
  std::ranges::transform(spec.outputs, args.outputs.begin(), if_wanted);
  std::ranges::transform(spec.sums, args.sums.begin(), if_wanted);
  return args;
}

}  // namespace detail

// Calls `kernel(call, arguments...)`, for a kernel whose first parameter is a const OpCall&.
template <class Function, class... Arguments>
void RunOp(Context& ctx, const OwnKernel<Function>& kernel, const OpSpec& spec,
           Arguments&&... arguments) {
  const auto run = [&](Context& /*same*/, const detail::OwnOpArgs& args) {
    const detail::OwnKernelScope scope(ctx);
    kernel.For(ctx)(OpCall(ctx, args), std::forward<Arguments>(arguments)...);
  };
  detail::LaunchWith(run, ctx, spec.name, detail::CheckedOwnOp(ctx, spec));
}

// A pointwise function of a user's own, for Activate and ActivateVJP.
struct OwnActivation {
  const char *name, *vjp_name;
  OwnKernel<void(Context&, const detail::SlopeArgs&)> kernel;
};

// The OwnActivation of a per-target `struct Type : contraflow::HWY_NAMESPACE::Pointwise<Type>`.
#define CONTRAFLOW_OWN_ACTIVATION(Type) \
  ::contraflow::OwnActivation { #Type, #Type "VJP", CONTRAFLOW_OWN_KERNEL(Type::Kernel) }

// An output may lie exactly on any input.
void Activate(Context& ctx, const OwnActivation& f, const Input auto& x, Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE(f.name, y, x);
  const detail::SlopeArgs args = {{.in = {x}, .out = {Overwrite(y)}}, /*backward=*/false};
  detail::CheckPointwise(ctx, f.name, args);
  detail::LaunchWith(f.kernel.For(ctx), ctx, f.name, args);
}

void ActivateVJP(Context& ctx, const OwnActivation& f, const Input auto& x, const Input auto& dy,
                 GradientOutput auto dx) {
  CONTRAFLOW_CHECK_SHAPE(f.vjp_name, dy, x);
  CONTRAFLOW_CHECK_SHAPE(f.vjp_name, dx, x);
  const detail::SlopeArgs args = {{.in = {x, dy}, .out = {dx}}, /*backward=*/true};
  detail::CheckPointwise(ctx, f.vjp_name, args);
  if (dx.wanted()) detail::LaunchWith(f.kernel.For(ctx), ctx, f.vjp_name, args);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_OWN_OP_H_
