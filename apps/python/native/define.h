// Makes a Python function of an op. It takes a Session, and then the op's arguments by position.

#ifndef CONTRAFLOW_APPS_PYTHON_NATIVE_DEFINE_H_
#define CONTRAFLOW_APPS_PYTHON_NATIVE_DEFINE_H_

#include <cstddef>
#include <tuple>
#include <type_traits>

#include "options.h"
#include "session.h"

namespace binding {

using Ctx = cf::Context&;
using In = cf::AnyConstView;
using Out = cf::AnyView;
using Grad = cf::AnyGradient;
using Tokens = const List<cf::Token>&;
using Segments = const List<cf::Segment>&;

// An argument that is None keeps its default: for an array, it is absent.
template <class Result, class... Parameters>
void DefineFunction(nb::module_& module, const char* name, Result (*op)(Ctx, Parameters...)) {
  module.def(name, [name, op](Session& session, const nb::args& given) -> nb::object {
    Reader reader(name);
    if (given.size() != sizeof...(Parameters))
      reader.Refuse("it takes ", sizeof...(Parameters), " arguments");
    std::tuple<std::remove_cvref_t<Parameters>...> values;
    size_t next = 0;
    const auto read = [&](auto& value) {
      const nb::object argument = given[next++];
      if (!argument.is_none()) Read(reader, argument, value);
    };
    std::apply([&](auto&... value) { (read(value), ...); }, values);
    const auto call = [&](Ctx ctx) {
      return std::apply([&](auto&... value) { return op(ctx, value...); }, values);
    };
    if constexpr (std::is_void_v<Result>) {
      session.Run(call);
      return nb::none();
    } else {
      const cf::Loss loss = session.Run(call);
      return nb::make_tuple(loss.sum, loss.tokens);
    }
  });
}

// `op` is a lambda that returns nothing or a Loss.
template <class Op>
void Define(nb::module_& module, const char* name, const Op& op) {
  DefineFunction(module, name, +op);
}

}  // namespace binding

#endif  // CONTRAFLOW_APPS_PYTHON_NATIVE_DEFINE_H_
