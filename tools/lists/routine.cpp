#include "lists/routine.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/integers.hpp"

namespace gemmet::tools {
namespace {

using enum Routine::Name;

constexpr std::array<std::string_view, 13> names{"asum", "nrm2", "iamax", "dot",  "dotc",
                                                 "axpy", "scal", "swap",  "copy", "gemv",
                                                 "ger",  "syrk", "trsm"};

}  // namespace

Routine::Name parse_routine(std::string_view name) {
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end()) {
    detail::refuse("routine", "'{}' is not one of {}", name, fmt::join(names, ", "));
  }
  return static_cast<Routine::Name>(found - names.begin());
}

std::string_view to_string(Routine::Name name) { return names[static_cast<std::size_t>(name)]; }

WorkloadLayouts layouts_of(const Routine& routine, DType dtype) {
  const auto [name, n, m, increment, offset] = routine;
  if (name >= syrk && detail::is_16_bit_float(dtype)) {
    detail::refuse("dtype", "{} cannot be {}", to_string(name), to_string(dtype));
  }
  const auto vector = [&](std::int64_t size) { return Layout{dtype, {size}, {routine.increment}}; };
  const auto matrix = [&](std::int64_t rows, std::int64_t columns) {
    return Layout::column_major(dtype, {rows, columns});
  };
  const Layout none{dtype, {0}};
  const DType wide = detail::accumulator_of(dtype);
  switch (name) {
    case asum:
    case nrm2: return {vector(n), none, none, {detail::real_part_of(wide), {1}}};
    case iamax: return {vector(n), none, none, {DType::i64, {1}}};
    case dot:
    case dotc: return {vector(n), vector(n), none, {wide, {1}}};
    case scal: return {none, none, none, vector(n)};
    case swap: {
      const auto length =
          static_cast<std::int64_t>(vector(n).span_bytes()) / detail::bytes_of(dtype);
      return {none,
              none,
              none,
              {dtype, {2, n}, {detail::round_up<std::int64_t>(length, 128), increment}}};
    }
    case gemv: return {matrix(m, n), vector(n), none, vector(m)};
    case ger: return {vector(m), vector(n), none, matrix(m, n)};
    case syrk: return {matrix(n, m), none, none, matrix(n, n)};
    case trsm: return {matrix(m, m), none, none, matrix(m, n)};
    default: return {vector(n), none, none, vector(n)};
  }
}

double operation_count(const Routine& routine, DType dtype) {
  const auto n = static_cast<double>(routine.n);
  const auto m = static_cast<double>(routine.m);
  const double products = detail::is_complex(dtype) ? 4 : 1;
  switch (routine.name) {
    case swap:
    case copy: return 0;
    case asum:
    case iamax:
    case scal: return n;
    case gemv:
    case ger: return products * 2 * m * n;
    case syrk: return products * n * n * m;
    case trsm: return products * m * m * n;
    default: return products * 2 * n;
  }
}

double bytes_moved(const Routine& routine, DType dtype) {
  const WorkloadLayouts layouts = layouts_of(routine, dtype);
  const auto& [a, b, out] = std::tie(layouts.a, layouts.b, layouts.out);
  const auto bytes = [](const Layout& layout) {
    return static_cast<double>(layout.element_count() * detail::bytes_of(layout.dtype()));
  };
  const double out_passes =
      routine.name == syrk ? 0.5 : 1 + static_cast<double>(routine.reads_out());
  return (bytes(a) * (routine.name == trsm ? 0.5 : 1)) + bytes(b) + (out_passes * bytes(out));
}

}  // namespace gemmet::tools
