#include "core/dtypes.hpp"
#include "entries.hpp"

namespace gemmet::python {
namespace {

nb::object to_python(double value) { return nb::float_(value); }
nb::object to_python(std::complex<double> value) {
  return checked(PyComplex_FromDoubles(value.real(), value.imag()));
}
nb::object to_python(std::optional<std::int64_t> index) {
  return index ? nb::object{nb::int_(*index)} : nb::none();
}

/// Runs a routine whose argument `name` is called out in Python.
template <class Routine>
nb::object as_out(const std::string& name, const Routine& routine) try {
  return routine();
} catch (const InvalidArgument& error) {
  const std::string message = error.what();
  if (!message.starts_with(name + ": ")) throw;
  refuse("out", message.substr(name.size() + 2));
}

/// Calls `routine(ctx, result)` if there is an out, and otherwise returns `routine(ctx)`.
template <class Routine>
nb::object reduce(Call& call, Given out, const Routine& routine) {
  if (!out.is_none()) {
    const View result = call.returned(out, "out");
    return as_out("result", [&] { return call.run([&](Context& ctx) { routine(ctx, result); }); });
  }
  decltype(routine(std::declval<Context&>())) value{};
  call.run([&](Context& ctx) { value = routine(ctx); });
  return to_python(value);
}

nb::object asum(Call& call, Given x, Given out) {
  const ConstView vector = call.input(x, "x");
  return reduce(call, out,
                [&](Context& ctx, auto... to) { return blas::asum(ctx, vector, to...); });
}

nb::object nrm2(Call& call, Given x, Given out) {
  const ConstView vector = call.input(x, "x");
  return reduce(call, out,
                [&](Context& ctx, auto... to) { return blas::nrm2(ctx, vector, to...); });
}

nb::object iamax(Call& call, Given x, Given out) {
  const ConstView vector = call.input(x, "x");
  return reduce(call, out,
                [&](Context& ctx, auto... to) { return blas::iamax(ctx, vector, to...); });
}

nb::object dot(Call& call, Given x, Given y, Given out, Given conjugates) {
  const ConstView given = call.input(x, "x");
  // dotc conjugates x, so a plain product hands it the conjugate.
  const ConstView left = flag_of(conjugates, "conjugates") ? given : given.conj();
  const ConstView right = call.input(y, "y");
  if (detail::is_complex(left.dtype())) {
    return reduce(call, out,
                  [&](Context& ctx, auto... to) { return blas::dotc(ctx, left, right, to...); });
  }
  return reduce(call, out,
                [&](Context& ctx, auto... to) { return blas::dot(ctx, left, right, to...); });
}

nb::object axpy(Call& call, Given alpha, Given x, Given y) {
  const ConstView term = call.input(x, "x");
  const View sum = call.returned(y, "y");
  const Scalar factor = call.scalar(alpha, "alpha");
  return call.run([&](Context& ctx) { blas::axpy(ctx, factor, term, sum); });
}

nb::object scal(Call& call, Given alpha, Given x) {
  const View vector = call.returned(x, "x");
  const Scalar factor = call.scalar(alpha, "alpha");
  return call.run([&](Context& ctx) { blas::scal(ctx, factor, vector); });
}

nb::object copy_vector(Call& call, Given x, Given y) {
  const ConstView source = call.input(x, "x");
  const View destination = call.returned(y, "y");
  return call.run([&](Context& ctx) { blas::copy(ctx, source, destination); });
}

nb::object swap(Call& call, Given x, Given y) {
  const View first = call.output(x, "x");
  const View second = call.output(y, "y");
  return call.run([&](Context& ctx) { blas::swap(ctx, first, second); });
}

nb::object gemv(Call& call, Given a, Given x, Given out, Given alpha, Given beta) {
  const ConstView matrix = call.input(a, "a");
  const ConstView vector = call.input(x, "x");
  const blas::GemvOptions options{call.scalar(alpha, "alpha"), call.beta(beta, out)};
  const View result =
      call.result(out, [&] { return Dims{matrix.rank() == 2 ? matrix.shape()[0] : 0}; },
                  {.keeps_format = false});
  return as_out("y", [&] {
    return call.run([&](Context& ctx) { blas::gemv(ctx, matrix, vector, result, options); });
  });
}

nb::object ger(Call& call, Given x, Given y, Given a, Given alpha) {
  const ConstView column = call.input(x, "x");
  const ConstView row = call.input(y, "y");
  const View matrix = call.returned(a, "a");
  const blas::GerOptions options{call.scalar(alpha, "alpha")};
  return call.run([&](Context& ctx) { blas::ger(ctx, column, row, matrix, options); });
}

blas::Triangle triangle_of(Given value) {
  return choice_of<blas::Triangle>(value, "triangle", {"lower", "upper"});
}

nb::object syrk(Call& call, Given a, Given c, Given triangle, Given alpha, Given beta) {
  const ConstView factor = call.input(a, "a");
  const View product = call.returned(c, "c");
  const blas::SyrkOptions options{triangle_of(triangle), call.scalar(alpha, "alpha"),
                                  call.scalar(beta, "beta")};
  return call.run([&](Context& ctx) { blas::syrk(ctx, factor, product, options); });
}

nb::object trsm(Call& call, Given a, Given b, Given side, Given triangle, Given unit_diagonal,
                Given alpha) {
  const ConstView matrix = call.input(a, "a");
  const View solution = call.returned(b, "b");
  const blas::TrsmOptions options{choice_of<blas::Side>(side, "side", {"left", "right"}),
                                  triangle_of(triangle), flag_of(unit_diagonal, "unit_diagonal"),
                                  call.scalar(alpha, "alpha")};
  return call.run([&](Context& ctx) { blas::trsm(ctx, matrix, solution, options); });
}

}  // namespace

void define_blas(nb::module_& module) {
  define(module, "asum", asum);
  define(module, "nrm2", nrm2);
  define(module, "iamax", iamax);
  define(module, "dot", dot);
  define(module, "axpy", axpy);
  define(module, "scal", scal);
  define(module, "copy_vector", copy_vector);
  define(module, "swap", swap);
  define(module, "gemv", gemv);
  define(module, "ger", ger);
  define(module, "syrk", syrk);
  define(module, "trsm", trsm);
}

}  // namespace gemmet::python
