#pragma once

// The reference for grouped_matmul. All views are on the host, and indices are in range.

#include <functional>
#include <gemmet/grouped_matmul.hpp>
#include <map>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

/// One row of the product.
struct GroupedRow {
  std::int64_t row;
  std::int64_t group;
  /// The row of x that it reads.
  std::int64_t token;
};

/// Which rows of the product make each row of out.
class GroupedRows {
 public:
  GroupedRows(const ConstView& ends, const std::optional<ConstView>& take,
              const std::optional<ConstView>& put);
  /// In ascending order.
  std::vector<GroupedRow> reaching(std::int64_t row_of_out) const;

 private:
  std::multimap<std::int64_t, GroupedRow> rows_;
};

/// What one element of out is made of.
struct GroupedElement {
  DType input;
  DType out;
  std::vector<GroupedRow> rows;
  /// A row's element, with its biases, activation and gate, as it is stored in that 1x1 matrix.
  std::function<Expected(const GroupedRow&, const ConstView& stored)> product;
  /// Empty if there are no row weights.
  std::function<double(const GroupedRow&)> weight = nullptr;
  std::optional<double> residual = std::nullopt;
};

Expected grouped_element(const GroupedElement& element);

class GroupedMatmul {
 public:
  GroupedMatmul(const ConstView& x, const ConstView& w, const ConstView& ends, const Layout& out,
                const GroupedMatmulOptions& options)
      : GroupedMatmul(x, nullptr, nullptr, ends, out, options) {
    w_ = w;
  }

  /// The weights of one group and one column of out.
  using Weights = std::function<std::vector<Expected>(std::int64_t, std::int64_t)>;
  /// For packed weights. The gate may be empty.
  GroupedMatmul(const ConstView& x, Weights w, Weights gate, const ConstView& ends,
                const Layout& out, const GroupedMatmulOptions& options)
      : x_(x),
        packed_(std::move(w)),
        packed_gate_(std::move(gate)),
        groups_(ends.shape()[0]),
        out_(out),
        options_(options),
        rows_(ends, options.take, options.put) {}

  Expected operator()(const Dims& index) const;

 private:
  Expected product(const GroupedRow& row, std::int64_t column, const ConstView& stored) const;

  ConstView x_;
  std::optional<ConstView> w_;
  Weights packed_;
  Weights packed_gate_;
  std::int64_t groups_;
  Layout out_;
  GroupedMatmulOptions options_;
  GroupedRows rows_;
};

}  // namespace gemmet::reference
