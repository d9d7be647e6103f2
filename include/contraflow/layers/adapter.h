// The two low-rank factors beside one weight, as layers/lora.h defines them.

#ifndef CONTRAFLOW_LAYERS_ADAPTER_H_
#define CONTRAFLOW_LAYERS_ADAPTER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>

#include "contraflow/layers/lora.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/ops/dropout.h"
#include "contraflow/ops/matmul.h"

namespace contraflow::detail {

// The owner adds scale u B' to its product. The products here are returned, not run, so that they
// can share a parallel region with others.
class Adapter {
 public:
  static bool Targets(const LoraOptions& lora, const std::string& name, bool by_default) {
    const auto matches = [&](const std::string& pattern) { return NameMatches(pattern, name); };
    return lora.rank != 0 &&
           (lora.targets.empty() ? by_default
                                 : std::any_of(lora.targets.begin(), lora.targets.end(), matches));
  }

  Adapter(Parameters& parameters, const std::string& name, size_t in, size_t out,
          const LoraOptions& lora)
      : a_(&parameters.Add({name + ".lora_A.weight",
                            lora.rank,
                            in,
                            {.spread = 1 / std::sqrt(static_cast<float>(in))}})),
        b_(&parameters.Add({name + ".lora_B.weight", out, lora.rank})),
        scale_(lora.scale()),
        dropout_(name + ".lora", lora.dropout) {}

  size_t rank() const { return a_->rows(); }
  float scale() const { return scale_; }
  Parameter* b() const { return b_; }
  bool needs_input() const { return !a_->frozen(); }

  // u = dropout(x) A'
  Product Down(const Pass& pass, const Frame& frame, AnyConstView x, AnyView u) const {
    return Product(Overwrite(u), PrecisionOf(x))
        .Add(Plain(Dropped(pass, frame, x)), Transposed(a_->value()));
  }

  // dA = du' dropout(x)
  Product GradientOfA(const Pass& pass, const Frame& frame, AnyConstView x, AnyConstView du) const {
    if (!needs_input()) return {};
    return Product(GradientOf(pass, a_), PrecisionOf(x))
        .Add(Transposed(du), Plain(Dropped(pass, frame, x)));
  }

  // Without dropout, du A is one more term of the owner's dx. With it, call AddInputGradient.
  bool joins_input_gradient(const Pass& pass) const { return !dropout_.active(pass); }
  Operand a() const { return Plain(a_->value()); }

  void AddInputGradient(const Pass& pass, AnyConstView du, AnyView dx) const {
    const Frame frame(pass, dx.rows());
    const AnyView ddropped = frame.BorrowF32(dx.cols());
    LaunchProducts(pass.ctx, "LoraVJP",
                   {Product(Overwrite(ddropped), ProductPrecision::kF32).Add(Plain(du), a())});
    DropoutVJP(pass.ctx, dropout_.mask(pass), ddropped, Accumulate(dx));
  }

 private:
  AnyConstView Dropped(const Pass& pass, const Frame& frame, AnyConstView x) const {
    if (!dropout_.active(pass)) return x;
    const AnyView dropped = frame.Borrow(x.cols());
    Dropout(pass.ctx, dropout_.mask(pass), x, dropped);
    return dropped;
  }

  Parameter *a_, *b_;
  float scale_;
  DropoutSite dropout_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_ADAPTER_H_
