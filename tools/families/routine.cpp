#include "families/routine.hpp"

#include <algorithm>
#include <array>

#include "bench/rocblas_handle.hpp"
#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/integers.hpp"
#include "families/family.hpp"
#include "lists/csv_record.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;
using enum RoutineName;

constexpr std::array<std::string_view, 13> names{"asum", "nrm2", "iamax", "dot",  "dotc",
                                                 "axpy", "scal", "swap",  "copy", "gemv",
                                                 "ger",  "syrk", "trsm"};

constexpr TableKind routine_table{.needed = "routine,n", .optional = "m,inc,offset"};

std::shared_ptr<Workload> read_routine(const CsvRow& row) {
  RoutineShape shape{.name = static_cast<RoutineName>(row.choice("routine", names)),
                     .n = row.number("n", 1)};
  if (!shape.is_level_1()) shape.m = row.number("m", 1, shape.n);
  shape.increment = row.number("inc", 1, 1);
  shape.offset = row.number("offset", 0, 0);
  if (shape.offset > 15) refuse("offset", "must be 15 or less, not {}", shape.offset);
  return std::make_shared<Routine>(shape);
}

/// Whether out's initial values count, or must be kept.
bool reads_out(RoutineName name) { return name >= axpy && name != copy && name != gemv; }

/// Of the first input, the second, and out.
std::array<Layout, 3> layouts_of(const RoutineShape& shape, DType dtype) {
  const auto [name, n, m, increment, offset] = shape;
  if (name >= syrk && detail::is_16_bit_float(dtype)) {
    refuse("dtype", "{} cannot be {}", name_of(name), to_string(dtype));
  }
  const auto vector = [&](std::int64_t size) { return Layout{dtype, {size}, {shape.increment}}; };
  const auto matrix = [&](std::int64_t rows, std::int64_t columns) {
    return Layout::column_major(dtype, {rows, columns});
  };
  const Layout none{dtype, {0}};
  const DType wide = detail::accumulator_of(dtype);
  switch (name) {
    case asum:
    case nrm2: return {vector(n), none, Layout{detail::real_part_of(wide), {1}}};
    case iamax: return {vector(n), none, Layout{DType::i64, {1}}};
    case dot:
    case dotc: return {vector(n), vector(n), Layout{wide, {1}}};
    case scal: return {none, none, vector(n)};
    case swap: {
      const auto length =
          static_cast<std::int64_t>(vector(n).span_bytes()) / detail::bytes_of(dtype);
      return {none, none,
              Layout{dtype, {2, n}, {detail::round_up<std::int64_t>(length, 128), increment}}};
    }
    case gemv: return {matrix(m, n), vector(n), vector(m)};
    case ger: return {vector(m), vector(n), matrix(m, n)};
    case syrk: return {matrix(n, m), none, matrix(n, n)};
    case trsm: return {matrix(m, m), none, matrix(m, n)};
    default: return {vector(n), none, vector(n)};
  }
}

void call_rocblas(vendor::rocblas::Handle& handle, const RoutineShape& shape,
                  const Operands& operands) {
  namespace rocblas = vendor::rocblas;
  const auto [name, n, m, step, offset] = shape;
  const ConstView& a = operands[Routine::first];
  const View& out = operands.out;
  const rocblas::Output x = rocblas_array(a, step);
  const rocblas::Output y = rocblas_array(operands[Routine::second], step);
  switch (name) {
    case asum: return rocblas::asum(handle, n, x, rocblas_array(out, 1));
    case nrm2: return rocblas::nrm2(handle, n, x, rocblas_array(out, 1));
    case iamax:
      return rocblas::iamax(handle, n, x,
                            {rocblas::DataType::i32, {out.data(), sizeof(std::int32_t)}});
    case dot: return rocblas::dot(handle, n, x, y, rocblas_array(out, 1));
    case dotc: return rocblas::dotc(handle, n, x, y, rocblas_array(out, 1));
    case axpy: return rocblas::axpy(handle, n, routine_alpha, x, rocblas_array(out, step));
    case scal: return rocblas::scal(handle, n, routine_alpha, rocblas_array(out, step));
    case swap:
      return rocblas::swap(handle, n, rocblas_array(out.slice(0, 0, 1), step),
                           rocblas_array(out.slice(0, 1, 2), step));
    case copy: return rocblas::copy(handle, n, x, rocblas_array(out, step));
    case gemv:
      return rocblas::gemv(handle, rocblas::Operation::none, m, n, {routine_alpha},
                           rocblas_array(a, m), y, rocblas_array(out, step));
    case ger: return rocblas::ger(handle, m, n, routine_alpha, x, y, rocblas_array(out, m));
    case syrk:
      return rocblas::syrk(handle, rocblas::Fill::lower, rocblas::Operation::none, n, m,
                           {routine_alpha}, rocblas_array(a, n), rocblas_array(out, n));
    case trsm:
      return rocblas::trsm(handle, {.m = m, .n = n}, routine_alpha, rocblas_array(a, m),
                           rocblas_array(out, m));
  }
}

Baseline vendors_routine(Rig& rig, const Routine& routine) {
  if constexpr (has_cublas) {
    if (rig.is(DeviceKind::cuda)) return cublas_routine(rig, routine);
  }
  if (!rig.is(DeviceKind::rocm)) return openblas_routine(routine);
  return {"rocBLAS", [&handle = rig.get<RocblasHandle>().handle, shape = routine.shape](
                         const Operands& operands) { call_rocblas(handle, shape, operands); }};
}

}  // namespace

extern const Family routine_family{routine_table, read_routine};

std::string_view name_of(RoutineName routine) { return names[static_cast<std::size_t>(routine)]; }

std::string Routine::summary() const {
  std::string text =
      shape.is_level_1() ? fmt::format("{}", shape.n) : fmt::format("m{} n{}", shape.m, shape.n);
  if (shape.increment != 1) text += fmt::format(" inc {}", shape.increment);
  if (shape.offset != 0) text += fmt::format(" offset {}", shape.offset);
  return text;
}

Fields Routine::fields() const {
  Fields own{{"n", shape.n}, {"inc", shape.increment}, {"offset", shape.offset}};
  if (!shape.is_level_1()) own.push_back({"m", shape.m});
  return own;
}

std::optional<double> Routine::flop_count() const {
  const auto n = static_cast<double>(shape.n);
  const auto m = static_cast<double>(shape.m);
  const double real_products = detail::is_complex(dtype) ? 4 : 1;
  switch (shape.name) {
    case swap:
    case copy: return 0;
    case asum:
    case iamax:
    case scal: return n;
    case gemv:
    case ger: return real_products * 2 * m * n;
    case syrk: return real_products * n * n * m;
    case trsm: return real_products * m * m * n;
    default: return real_products * 2 * n;
  }
}

std::optional<double> Routine::bytes_moved() const {
  const auto [a, b, out] = layouts_of(shape, dtype);
  const auto bytes = [](const Layout& layout) {
    return static_cast<double>(layout.element_count() * detail::bytes_of(layout.dtype()));
  };
  const double out_passes =
      shape.name == syrk ? 0.5 : 1 + static_cast<double>(reads_out(shape.name));
  return (bytes(a) * (shape.name == trsm ? 0.5 : 1)) + bytes(b) + (out_passes * bytes(out));
}

OperandSpecs Routine::operands() const {
  const auto [a, b, out] = layouts_of(shape, dtype);
  return {{OperandSpec{a}, OperandSpec{b}, only_if(reads_out(shape.name), out)},
          {out},
          initial,
          shape.offset};
}

std::optional<ConditionedInput> Routine::conditioned_input(Context& host,
                                                           const Operands& random) const {
  if (shape.name != trsm) return std::nullopt;
  // A random triangle is too ill-conditioned to check, so it is made diagonally dominant.
  Tensor triangle = host.upload(random[first]);
  const View elements = triangle.t().reshape({-1});
  blas::scal(host, 1 / static_cast<double>(shape.m), elements);
  fill(host, 1, elements.slice(0, 0, shape.m * shape.m, shape.m + 1));
  return ConditionedInput{first, std::move(triangle)};
}

void Routine::run(Context& ctx, const Operands& operands) const {
  const auto& [a, b, out] = std::tie(operands[first], operands[second], operands.out);
  switch (shape.name) {
    case asum: return blas::asum(ctx, a, out);
    case nrm2: return blas::nrm2(ctx, a, out);
    case iamax: return blas::iamax(ctx, a, out);
    case dot: return blas::dot(ctx, a, b, out);
    case dotc: return blas::dotc(ctx, a, b, out);
    case axpy: return blas::axpy(ctx, routine_alpha, a, out);
    case scal: return blas::scal(ctx, routine_alpha, out);
    case swap:
      return blas::swap(ctx, out.slice(0, 0, 1).reshape({-1}), out.slice(0, 1, 2).reshape({-1}));
    case copy: return blas::copy(ctx, a, out);
    case gemv: return blas::gemv(ctx, a, b, out, {.alpha = routine_alpha});
    case ger: return blas::ger(ctx, a, b, out, {.alpha = routine_alpha});
    case syrk: return blas::syrk(ctx, a, out, {.alpha = routine_alpha});
    case trsm: return blas::trsm(ctx, a, out, {.alpha = routine_alpha});
  }
}

reference::Expected Routine::expected(const Operands& on_host, const Dims& index) const {
  const auto& [a, b, out] = std::tie(on_host[first], on_host[second], on_host.out);
  const ConstView before = on_host.initial.value_or(out);
  switch (shape.name) {
    case asum: return reference::asum(a, out.dtype());
    case nrm2: return reference::nrm2(a, out.dtype());
    case iamax: return reference::iamax(a);
    case dot: return reference::dot(a, b, out.dtype());
    case dotc: return reference::dot(a.conj(), b, out.dtype());
    case axpy: return reference::axpy(routine_alpha, a, &before, index[0]);
    case scal: return reference::axpy(routine_alpha, before, nullptr, index[0]);
    case swap: return {reference::read(before, {1 - index[0], index[1]})};
    case copy: return {reference::read(a, index)};
    case gemv:
      return reference::matmul(a, b.reshape({-1, 1}), out, {.alpha = routine_alpha}, {index[0], 0});
    case ger:
      return reference::matmul(a.reshape({-1, 1}), b.reshape({1, -1}), before,
                               {.alpha = routine_alpha, .beta = 1}, index);
    case syrk: return reference::syrk(a, before, {.alpha = routine_alpha}, index);
    default: return reference::trsm(a, before, {.alpha = routine_alpha}, index);
  }
}

double Routine::reference_cost(std::int64_t outputs) const {
  // One unknown of trsm needs all those before it.
  return (shape.name == trsm ? static_cast<double>(shape.m) : 1) *
         Workload::reference_cost(outputs);
}

Baseline Routine::baseline(Rig& rig, const Trial& /*trial*/) const {
  Baseline vendors = vendors_routine(rig, *this);
  // BLAS counts iamax's index from 1.
  vendors.is_checked = shape.name != iamax;
  return vendors;
}

}  // namespace gemmet::tools
