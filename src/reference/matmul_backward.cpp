#include "reference/matmul_backward.hpp"

namespace gemmet::reference {
namespace {

using Sums = std::map<std::string, Table<BoundedSum>>;

Bounded exact(const ConstView& view, const Dims& index) { return {read(view, index).real()}; }

Dims with_last_two(Dims index, std::int64_t row, std::int64_t column) {
  index[-2] = row;
  index[-1] = column;
  return index;
}

/// A row of a, centred and scaled to unit deviation.
struct UnitRow {
  UnitRow(const ConstView& a, Dims index, const InputNorm& norm) {
    const std::int64_t count = a.shape()[-1];
    double mean = 0;
    double squares = 0;
    for (index[-1] = 0; index[-1] < count; ++index[-1]) {
      values.push_back(exact(a, index));
      if (norm.centred) mean += values.back().value / static_cast<double>(count);
    }
    for (const Bounded& x : values) squares += (x.value - mean) * (x.value - mean);
    const double inverse = 1 / std::sqrt((squares / static_cast<double>(count)) + norm.epsilon);
    const double unit = (8 + std::sqrt(count)) / exact_limit(a.dtype());
    factor = {inverse, unit * inverse * (1 + (std::abs(mean) * inverse))};
    for (Bounded& x : values) x = Bounded{x.value - mean, unit * (1 + std::abs(mean))} * factor;
  }

  std::vector<Bounded> values;
  Bounded factor;
};

Table<Bounded> product_input(const ConstView& a, const std::optional<InputNorm>& norm) {
  Table<Bounded> input{a.shape()};
  std::optional<UnitRow> row;
  each_index(a.shape(), [&](const Dims& index) {
    Bounded& x = input[index] = exact(a, index);
    if (!norm) return;
    if (index[-1] == 0) row.emplace(a, index, *norm);
    x = row->values[index[-1]];
    if (norm->scale) x = x * exact(*norm->scale, index);
    if (norm->bias) x = x + exact(*norm->bias, index);
    x = x.stored_as(a.dtype(), 2);
  });
  return input;
}

/// Turns "da" from the gradient of the normalised rows into a's own.
void through_norm(const ConstView& a, const InputNorm& norm, Sums& sums) {
  const DType dtype = a.dtype();
  const std::int64_t count = a.shape()[-1];
  Table<BoundedSum>& da = sums.at("da");
  each_index(a.shape(), [&](Dims index) {
    if (index[-1] != 0) return;
    const UnitRow row{a, index, norm};
    std::vector<Bounded> scaled;
    BoundedSum plain;
    BoundedSum weighted;
    for (; index[-1] < count; ++index[-1]) {
      const Bounded own = std::exchange(da[index], {}).total(dtype);
      sums.at("dnorm_scale")[index].add(own * row.values[index[-1]]);
      sums.at("dnorm_bias")[index].add(own);
      scaled.push_back(norm.scale ? own * exact(*norm.scale, index) : own);
      plain.add(scaled.back());
      weighted.add(scaled.back() * row.values[index[-1]]);
    }
    const Bounded share{-1 / static_cast<double>(count)};
    for (index[-1] = 0; index[-1] < count; ++index[-1]) {
      da[index].add(row.factor * scaled[index[-1]]);
      da[index].add(row.factor * share * weighted.total(dtype) * row.values[index[-1]]);
      if (norm.centred) da[index].add(row.factor * share * plain.total(dtype));
    }
  });
}

}  // namespace

Sums matmul_backward(const ConstView& a, const ConstView& b, const ConstView& dout,
                     const MatmulOptions& options) {
  const DType dtype = a.dtype();
  const std::int64_t k = a.shape()[-1];
  const auto shape_of = [](const std::optional<ConstView>& view) {
    return view ? view->shape() : Dims{};
  };
  Sums sums;
  for (const auto& [name, shape] : {std::pair{"da", a.shape()},
                                    {"db", b.shape()},
                                    {"dgate", b.shape()},
                                    {"dbias", shape_of(options.bias)},
                                    {"dresidual", shape_of(options.residual)},
                                    {"dgate_bias", shape_of(options.gate_bias)},
                                    {"dnorm_scale", {k}},
                                    {"dnorm_bias", {k}}}) {
    sums.emplace(name, shape);
  }
  Table<Bounded> input = product_input(a, options.norm);
  const Bounded alpha{value_of(options.alpha).real()};
  const Activation activation = options.activation;

  const auto forward = [&](const Dims& at, const ConstView& matrix,
                           const std::optional<ConstView>& bias) {
    BoundedSum sum;
    for (std::int64_t i = 0; i < k; ++i) {
      sum.add(alpha * input[with_last_two(at, at[-2], i)] *
              exact(matrix, with_last_two(at, i, at[-1])));
    }
    if (bias) sum.add(exact(*bias, at));
    if (options.residual) sum.add(exact(*options.residual, at));
    return sum.total(dtype).stored_as(dout.dtype());
  };
  const auto spread = [&](const Dims& at, Bounded dz, const ConstView& matrix,
                          const char* of_matrix, const char* of_bias) {
    sums.at(of_bias)[at].add(dz);
    sums.at("dresidual")[at].add(dz);
    // The tensor cores take an f32 dz in as many bits as the inputs have.
    const Bounded factor = alpha * (dout.dtype() != dtype ? dz.stored_as(dtype, 2) : dz);
    Table<BoundedSum>& da = sums.at("da");
    Table<BoundedSum>& dmatrix = sums.at(of_matrix);
    for (std::int64_t i = 0; i < k; ++i) {
      const Dims in_a = with_last_two(at, at[-2], i);
      const Dims in_b = with_last_two(at, i, at[-1]);
      da[in_a].add(factor * exact(matrix, in_b));
      dmatrix[in_b].add(factor * input[in_a]);
    }
  };
  each_index(dout.shape(), [&](const Dims& at) {
    const auto stored = [&](Bounded dz) {
      return dz.stored_as(sums_dtype(dtype), 2).stored_as(dout.dtype());
    };
    Bounded dz = exact(dout, at);
    if (options.gate) {
      const auto side = [&](int which, const ConstView& matrix,
                            const std::optional<ConstView>& bias) {
        return options.preactivation ? exact(options.preactivation->select(0, which), at)
                                     : forward(at, matrix, bias);
      };
      const Bounded gate = side(0, *options.gate, options.gate_bias);
      const Bounded slope = bounded_slope(activation, gate, dtype);
      spread(at, stored(dz * side(1, b, options.bias) * slope), *options.gate, "dgate",
             "dgate_bias");
      dz = stored(dz * bounded_activation(activation, gate, dtype));
    } else if (activation.kind() != ActivationKind::identity) {
      const Bounded z =
          options.preactivation ? exact(*options.preactivation, at) : forward(at, b, options.bias);
      dz = stored(dz * bounded_slope(activation, z, dtype));
    }
    spread(at, dz, b, "db", "dbias");
  });
  if (options.norm) through_norm(a, *options.norm, sums);
  return sums;
}

}  // namespace gemmet::reference
