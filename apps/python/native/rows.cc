// The ops on each element or each row, for contraflow/ops/_rows.py.

#include "define.h"

namespace binding {
namespace {

struct Function {
  cf::Activation activation = {};
};

void Read(Reader& reader, nb::handle given, Function& value) {
  using enum cf::Activation;
  value.activation = reader.Choose<cf::Activation>(given, {{"gelu_tanh", kGeluTanh},
                                                           {"gelu_erf", kGeluErf},
                                                           {"silu", kSilu},
                                                           {"tanh", kTanh},
                                                           {"sigmoid", kSigmoid},
                                                           {"relu", kRelu},
                                                           {"relu_squared", kReluSquared}});
}

void AddPointwise(nb::module_& module) {
  Define(module, "activate",
         [](Ctx ctx, Function f, In x, Out y) { cf::Activate(ctx, f.activation, x, y); });
  Define(module, "activate_vjp", [](Ctx ctx, Function f, In x, In dy, Grad dx) {
    cf::ActivateVJP(ctx, f.activation, x, dy, dx);
  });

  Define(module, "gated_activate", [](Ctx ctx, Function f, In a, In b, Out y) {
    cf::GatedActivate(ctx, f.activation, a, b, y);
  });
  Define(module, "gated_activate_vjp",
         [](Ctx ctx, Function f, In a, In b, In dy, Grad da, Grad db) {
           cf::GatedActivateVJP(ctx, f.activation, a, b, dy, da, db);
         });

  Define(module, "log_sigmoid", [](Ctx ctx, In x, Out y) { cf::LogSigmoid(ctx, x, y); });
  Define(module, "log_sigmoid_vjp",
         [](Ctx ctx, In x, In dy, Grad dx) { cf::LogSigmoidVJP(ctx, x, dy, dx); });

  Define(module, "softcap", [](Ctx ctx, float cap, In x, Out y) { cf::Softcap(ctx, cap, x, y); });
  Define(module, "softcap_vjp",
         [](Ctx ctx, float cap, In x, In dy, Grad dx) { cf::SoftcapVJP(ctx, cap, x, dy, dx); });

  Define(module, "dropout", [](Ctx ctx, float rate, cf::Random random, In x, Out y) {
    cf::Dropout(ctx, {rate, random}, x, y);
  });
  Define(module, "dropout_vjp", [](Ctx ctx, float rate, cf::Random random, In dy, Grad dx) {
    cf::DropoutVJP(ctx, {rate, random}, dy, dx);
  });
}

}  // namespace

void AddRowOps(nb::module_& module) {
  AddPointwise(module);

  Define(module, "rms_norm", [](Ctx ctx, In w, In x, cf::RMSNormOptions options, Out y) {
    cf::RMSNorm(ctx, w, x, y, options);
  });
  Define(module, "rms_norm_vjp",
         [](Ctx ctx, In w, In x, In dy, cf::RMSNormOptions options, Grad dw, Grad dx) {
           cf::RMSNormVJP(ctx, w, x, dy, dw, dx, options);
         });

  Define(module, "layer_norm",
         [](Ctx ctx, In gain, In bias, In x, float epsilon, Out mean, Out inverse_deviation,
            Out y) { cf::LayerNorm(ctx, gain, bias, x, y, mean, inverse_deviation, {epsilon}); });
  Define(module, "layer_norm_vjp",
         [](Ctx ctx, In gain, In x, In mean, In inverse_deviation, In dy, Grad dgain, Grad dbias,
            Grad dx) {
           cf::LayerNormVJP(ctx, gain, x, mean, inverse_deviation, dy, dgain, dbias, dx);
         });

  Define(module, "softmax", [](Ctx ctx, In x, const cf::SoftmaxOptions& options, Out y) {
    cf::Softmax(ctx, x, y, options);
  });
  Define(module, "softmax_vjp",
         [](Ctx ctx, In y, In dy, const cf::SoftmaxOptions& options, Grad dx) {
           cf::SoftmaxVJP(ctx, y, dy, dx, options);
         });

  Define(module, "log_softmax", [](Ctx ctx, In x, Out y) { cf::LogSoftmax(ctx, x, y); });
  Define(module, "log_softmax_vjp",
         [](Ctx ctx, In y, In dy, Grad dx) { cf::LogSoftmaxVJP(ctx, y, dy, dx); });

  Define(module, "l2_normalize",
         [](Ctx ctx, In x, float epsilon, Out y) { cf::L2Normalize(ctx, x, y, {epsilon}); });
  Define(module, "l2_normalize_vjp", [](Ctx ctx, In x, In dy, float epsilon, Grad dx) {
    cf::L2NormalizeVJP(ctx, x, dy, dx, {epsilon});
  });

  Define(module, "rope",
         [](Ctx ctx, Tokens positions, In x, const cf::RopeOptions& options, Out y) {
           cf::Rope(ctx, positions, x, y, options);
         });
  Define(module, "rope_vjp",
         [](Ctx ctx, Tokens positions, In dy, const cf::RopeOptions& options, Grad dx) {
           cf::RopeVJP(ctx, positions, dy, dx, options);
         });
}

}  // namespace binding
