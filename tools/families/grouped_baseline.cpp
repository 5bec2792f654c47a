#include <cmath>

#include "families/gemm.hpp"
#include "families/grouped_product.hpp"

namespace gemmet::tools {
namespace {

struct GroupGemm {
  std::int64_t group;
  std::int64_t first_row;
  std::int64_t end;
  Baseline vendors;
};

/// BLAS computes a row-major out as its transpose.
GemmShape transposed_shape(const GroupedFactors& factors, std::int64_t rows) {
  const ConstView& w = factors.stacks.front();
  const std::int64_t k = w.shape()[1];
  const std::int64_t n = w.shape()[2];
  const bool is_k_major = w.strides()[1] == 1;
  const GemmShape shape{.m = n,
                        .n = rows,
                        .k = k,
                        .trans_a = is_k_major ? 'T' : 'N',
                        .lda = w.strides()[is_k_major ? 2 : 1],
                        .ldb = factors.x.strides()[0],
                        .ldc = factors.out.strides()[0],
                        .has_wide_out = factors.out.dtype() != w.dtype()};
  if (factors.x.strides()[1] != 1 || factors.out.strides()[1] != 1 ||
      (!is_k_major && w.strides()[2] != 1) || factors.stacks.back().strides() != w.strides() ||
      shape.lda < shape.a_rows() || (rows > 1 && (shape.ldb < k || shape.ldc < n))) {
    throw_layouts_unsupported();
  }
  return shape;
}

}  // namespace

Baseline gemm_for_each_group(Rig& rig, const Trial& trial, const ConstView& ends,
                             const std::function<GroupedFactors(const Operands&)>& factors_of) {
  const GroupedFactors first = factors_of(trial.sets.front());
  const auto gemms = std::make_shared<std::vector<GroupGemm>>();
  for (std::int64_t group = 0, row = 0; group < ends.shape()[0]; ++group) {
    const std::int64_t end = std::llround(reference::read(ends, {group}).real());
    if (end == row) continue;
    const Gemm gemm{transposed_shape(first, end - row), first.x.dtype()};
    gemms->push_back({group, std::exchange(row, end), end, gemm.baseline(rig, trial)});
  }
  if (gemms->empty()) throw Unsupported("no group has a row");
  const auto loop = [gemms, factors_of](Contender Baseline::* way) {
    return [gemms, factors_of, way](const Operands& operands) {
      const GroupedFactors factors = factors_of(operands);
      for (const auto& [group, first_row, end, vendors] : *gemms) {
        const Contender& multiply = vendors.*way ? vendors.*way : vendors.run;
        for (const ConstView& stack : factors.stacks) {
          multiply({{stack.select(0, group), factors.x.slice(0, first_row, end)},
                    factors.out.slice(0, first_row, end)});
        }
      }
    };
  };
  const Baseline& one = gemms->front().vendors;
  Baseline all{one.name + " for each group", loop(&Baseline::run)};
  if (one.alternative) all.alternative = loop(&Baseline::alternative);
  return all;
}

}  // namespace gemmet::tools
