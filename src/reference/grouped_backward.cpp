#include "reference/grouped_backward.hpp"

#include "reference/grouped_matmul.hpp"

namespace gemmet::reference {
namespace {

using Sums = Table<BoundedSum>;

Sums sums_like(const std::optional<ConstView>& operand) {
  return Sums{operand ? operand->shape() : Dims{}};
}

/// One of the two products, with its weights decoded once.
class Side {
 public:
  Side(const ConstView& weights, const std::optional<ConstView>& bias, Sums& dweights, Sums& dbias)
      : dtype_(weights.dtype()),
        n_(weights.shape()[2]),
        weights_(weights.shape()),
        bias_(bias),
        dweights_(dweights),
        dbias_(dbias) {
    each_index(weights.shape(),
               [&](const Dims& index) { weights_[index] = read(weights, index).real(); });
  }

  std::vector<Bounded> product(const GroupedRow& row, const std::vector<double>& x) {
    std::vector<BoundedSum> sums(static_cast<std::size_t>(n_));
    for (std::int64_t i = 0; i < std::ssize(x); ++i) {
      const double* const line = &weights_[{row.group, i, 0}];
      for (std::int64_t j = 0; j < n_; ++j) sums[j].add({x[i] * line[j]});
    }
    std::vector<Bounded> totals;
    for (std::int64_t j = 0; j < n_; ++j) {
      if (bias_) sums[j].add({read(*bias_, {row.group, j}).real()});
      totals.push_back(sums[j].total(dtype_));
    }
    return totals;
  }

  /// Tensor cores take the product's gradient in x's dtype.
  void spread(const GroupedRow& row, const std::vector<double>& x, std::vector<Bounded> gradient,
              Sums& dx) {
    for (std::int64_t j = 0; j < n_; ++j) {
      if (bias_) dbias_[{row.group, j}].add(gradient[j]);
      gradient[j] = gradient[j].stored_as(dtype_);
    }
    for (std::int64_t i = 0; i < std::ssize(x); ++i) {
      const double* const line = &weights_[{row.group, i, 0}];
      BoundedSum* const of_line = &dweights_[{row.group, i, 0}];
      BoundedSum& of_x = dx[{row.token, i}];
      for (std::int64_t j = 0; j < n_; ++j) {
        of_x.add(gradient[j] * Bounded{line[j]});
        of_line[j].add(gradient[j] * Bounded{x[i]});
      }
    }
  }

 private:
  DType dtype_;
  std::int64_t n_;
  Table<double> weights_;
  const std::optional<ConstView>& bias_;
  Sums& dweights_;
  Sums& dbias_;
};

}  // namespace

GroupedGradientSums grouped_matmul_backward(const ConstView& x, const ConstView& w,
                                            const ConstView& ends, const ConstView& dout,
                                            const GroupedMatmulOptions& options) {
  GroupedGradientSums sums{sums_like(x),
                           sums_like(w),
                           sums_like(options.bias),
                           sums_like(options.gate),
                           sums_like(options.gate_bias),
                           sums_like(options.row_weights),
                           sums_like(options.residual)};
  const DType dtype = x.dtype();
  const Activation activation = options.activation;
  Side by_w{w, options.bias, sums.dw, sums.dbias};
  std::optional<Side> by_gate;
  if (options.gate) by_gate.emplace(*options.gate, options.gate_bias, sums.dgate, sums.dgate_bias);

  const auto add_row = [&](const GroupedRow& row, std::int64_t row_of_out) {
    std::vector<double> token(static_cast<std::size_t>(x.shape()[1]));
    for (std::int64_t i = 0; i < x.shape()[1]; ++i) token[i] = read(x, {row.token, i}).real();
    const Bounded weight{options.row_weights ? read(*options.row_weights, {row.row}).real() : 1};
    const std::vector<Bounded> u = by_w.product(row, token);
    const std::vector<Bounded> z = by_gate ? by_gate->product(row, token) : u;
    const bool is_linear = !by_gate && activation.kind() == ActivationKind::identity;
    const auto rounded = [&](Bounded value) {
      return is_linear && !options.row_weights ? value : value.stored_as(sums_dtype(dtype), 4);
    };
    std::vector<Bounded> du;
    std::vector<Bounded> dz;
    for (std::int64_t j = 0; j < std::ssize(u); ++j) {
      const Bounded dy{read(dout, {row_of_out, j}).real()};
      const Bounded dactivated = by_gate ? dy * u[j] : dy;
      const Bounded activated = bounded_activation(activation, z[j], dtype);
      if (options.row_weights) sums.drow_weights[{row.row}].add(rounded(dactivated * activated));
      dz.push_back(rounded(dactivated * weight * bounded_slope(activation, z[j], dtype)));
      du.push_back(by_gate ? rounded(dy * weight * activated) : dz.back());
    }
    by_w.spread(row, token, du, sums.dx);
    if (by_gate) by_gate->spread(row, token, dz, sums.dx);
  };
  const GroupedRows rows{ends, options.take, options.put};
  each_index(dout.shape(), [&](const Dims& index) {
    if (options.residual) sums.dresidual[index].add({read(dout, index).real()});
    if (index[1] > 0) return;
    for (const GroupedRow& row : rows.reaching(index[0])) add_row(row, index[0]);
  });
  return sums;
}

}  // namespace gemmet::reference
