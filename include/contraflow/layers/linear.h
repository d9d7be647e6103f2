// y = x W' + bias, with an optional low-rank adapter and dropout on the result.

#ifndef CONTRAFLOW_LAYERS_LINEAR_H_
#define CONTRAFLOW_LAYERS_LINEAR_H_

#include <array>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>

#include "contraflow/layers/adapter.h"
#include "contraflow/layers/lora.h"
#include "contraflow/layers/open_forward.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/ops/dropout.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/matmul.h"

namespace contraflow {

struct LinearOptions {
  size_t in = 0;
  size_t out = 0;
  bool bias = false;  // starts at zero, and takes no weight decay
  float deviation = 0.02f;
  float dropout = 0;
  LoraOptions lora = {};  // unlike in a Model, the base weight is trained until frozen
};

namespace detail {
struct Projections;
}

class Linear {
 public:
  // Adds `name`.weight [out, in] to `parameters`, and `name`.bias and the adapter's factors if
  // asked.
  Linear(Parameters& parameters, const std::string& name, const LinearOptions& options)
      : weight_(&parameters.Add(
            {name + ".weight", options.out, options.in, {.deviation = options.deviation}})),
        bias_(options.bias
                  ? &parameters.Add(
                        {.name = name + ".bias", .cols = options.out, .decay_multiplier = 0})
                  : nullptr),
        dropout_(name, options.dropout) {
    if (detail::Adapter::Targets(options.lora, name, true))
      adapter_.emplace(parameters, name, options.in, options.out, options.lora);
  }

  size_t in() const { return weight_->cols(); }
  size_t out() const { return weight_->rows(); }
  // Whether Backward reads the x of Forward.
  bool needs_input() const { return !weight_->frozen() || (adapter_ && adapter_->needs_input()); }

  // Adds `residual` to the result, if it is given.
  void Forward(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {});
  void Backward(const Pass& pass, AnyConstView dy, AnyGradient dx);

 private:
  friend struct detail::Projections;

  Parameter *weight_, *bias_;
  std::optional<detail::Adapter> adapter_;
  detail::DropoutSite dropout_;
  detail::OpenForward open_;
  AnyConstView x_;
  AnyView u_;
};

namespace detail {

// Up to three linear layers of one input, such as Q, K and V. They share parallel regions, and the
// input's gradient is one sum of products.
struct Projections {
  template <class Matrix>
  struct Part {
    Linear& linear;
    Matrix y;
  };

  class ProductList {
   public:
    Product& Add(const Product& product) { return products_.at(count_++) = product; }
    void Run(Context& ctx, const char* op) {
      if (count_ != 0) Launch(ctx, op, ProductsArgs{{products_.data(), std::exchange(count_, 0)}});
    }

   private:
    std::array<Product, 7> products_;
    size_t count_ = 0;
  };

  static void Forward(const Pass& pass, AnyConstView x, std::initializer_list<Part<AnyView>> parts,
                      AnyConstView residual = {}) {
    const Frame frame(pass, x.rows());
    ProductList products;
    for (const auto& [linear, y] : parts) {
      const AnyConstView weight = linear.weight_->value();
      CONTRAFLOW_CHECK_EXTENT("Linear", Cols, x, Cols, weight);
      CONTRAFLOW_CHECK_EXTENT("Linear", Rows, y, Rows, x);
      CONTRAFLOW_CHECK_EXTENT("Linear", Cols, y, Rows, weight);
      CheckAliasing(pass.ctx, "Linear", {{"y", y}},
                    {{"x", x}, {"residual", residual}, {"weight", weight}});
      linear.x_ = x;
      if (!linear.adapter_) continue;
      linear.u_ = frame.KeepF32(linear.adapter_->rank());
      products.Add(linear.adapter_->Down(pass, frame, x, linear.u_));
    }
    products.Run(pass.ctx, "Lora");
    for (const auto& [linear, y] : parts) {
      Product& product = products.Add(Product(Overwrite(y), PrecisionOf(x)));
      product.bias = ValueOf(linear.bias_);
      product.residual = residual;
      product.Add(Plain(x), Transposed(linear.weight_->value()));
      if (linear.adapter_)
        product.Add(Plain(linear.u_), Transposed(linear.adapter_->b()->value()),
                    linear.adapter_->scale());
    }
    products.Run(pass.ctx, "MatMul");
  }

  // For a caller that did not keep Forward's x, and has computed it again.
  static void MoveInput(Linear& linear, AnyConstView x) {
    linear.x_ = x;
    linear.open_.MoveInput(x);
  }

  static void Backward(const Pass& pass, std::initializer_list<Part<AnyConstView>> parts,
                       AnyGradient dx) {
    const AnyConstView x = parts.begin()->linear.x_;
    const auto narrow = PrecisionOf(x);
    const Frame frame(pass, x.rows());
    ProductList products;
    std::array<AnyView, 3> du;
    for (size_t i = 0; const auto& [linear, dy] : parts) {
      if (const auto& adapter = linear.adapter_) {
        du.at(i) = frame.BorrowF32(adapter->rank());
        products.Add(Product(Overwrite(du[i]), narrow)
                         .Add(Plain(dy), Plain(adapter->b()->value()), adapter->scale()));
        products.Add(Product(GradientOf(pass, adapter->b()), narrow)
                         .Add(Transposed(dy), Plain(linear.u_), adapter->scale()));
      }
      ++i;
    }
    products.Run(pass.ctx, "LoraVJP");

    Product& input_gradient = products.Add(Product(dx, narrow));
    for (size_t i = 0; const auto& [linear, dy] : parts) {
      input_gradient.Add(Plain(dy), Plain(linear.weight_->value()));
      products.Add(Product(GradientOf(pass, linear.weight_), narrow).Add(Transposed(dy), Plain(x)));
      if (const auto& adapter = linear.adapter_) {
        if (adapter->joins_input_gradient(pass)) input_gradient.Add(Plain(du[i]), adapter->a());
        products.Add(adapter->GradientOfA(pass, frame, x, du[i]));
      }
      ++i;
    }
    products.Run(pass.ctx, "MatMulVJP");

    for (size_t i = 0; const auto& [linear, dy] : parts) {
      LaunchBiasVJP(pass.ctx, dy, GradientOf(pass, linear.bias_));
      const auto& adapter = linear.adapter_;
      if (dx.wanted() && adapter && !adapter->joins_input_gradient(pass))
        adapter->AddInputGradient(pass, du[i], dx.view);
      ++i;
    }
  }
};

}  // namespace detail

inline void Linear::Forward(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual) {
  if (!residual.empty()) {
    CONTRAFLOW_CHECK_SHAPE("Linear", residual, y);
  }
  open_ = {};
  if (dropout_.active(pass)) {
    detail::Projections::Forward(pass, x, {{*this, y}});
    Dropout(pass.ctx, dropout_.mask(pass), y, y);
    if (!residual.empty()) Add(pass.ctx, residual, y, y);
  } else {
    detail::Projections::Forward(pass, x, {{*this, y}}, residual);
  }
  open_ = {pass, x, y, needs_input()};
}

inline void Linear::Backward(const Pass& pass, AnyConstView dy, AnyGradient dx) {
  detail::CheckAliasing(pass.ctx, "Linear::Backward", {{"dx", dx}},
                        {{"dy", dy}, {"weight", weight_->value()}});
  open_.Close(pass, "Linear::Backward", dy, dx, needs_input());
  const detail::Frame frame(pass, dy.rows());
  // Rounding dy once is cheaper than rounding it in every product that packs it.
  if (dropout_.active(pass) || detail::PrecisionOf(x_) > detail::PrecisionOf(dy)) {
    const AnyView prepared = frame.Borrow(out());
    dropout_.active(pass) ? DropoutVJP(pass.ctx, dropout_.mask(pass), dy, Overwrite(prepared))
                          : Copy(pass.ctx, dy, prepared);
    dy = prepared;
  }
  detail::Projections::Backward(pass, {{*this, dy}}, dx);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_LINEAR_H_
