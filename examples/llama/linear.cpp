#include "linear.hpp"

#include <numeric>

namespace gm = gemmet;

void Linear::operator()(gm::Context& ctx, const gm::ConstView& x, const gm::View& out,
                        gm::MatmulOptions options) const {
  if (const Packed* const packed = std::get_if<Packed>(&matrices_)) {
    if (packed->size() == 2) options.packed_gate = &packed->front();
    return gm::matmul(ctx, x, packed->back(), out, options);
  }
  const gm::Tensor& dense = *std::get<Dense>(matrices_);
  if (dense.shape()[0] == 2) options.gate = dense.select(0, 0).t();
  gm::matmul(ctx, x, dense.select(0, -1).t(), out, options);
}

Linear LinearMaker::operator()(const gm::Dims& shape,
                               const std::function<void(const gm::View&)>& fill) {
  Linear::Packed packed;
  if (const auto known = by_shape_.find(to_string(shape)); known != by_shape_.end()) {
    for (const gm::PackedWeights& matrix : known->second) packed.push_back(matrix.copy_to(ctx_));
    return Linear{packed};
  }
  const auto dense = std::make_shared<gm::Tensor>(ctx_.empty(dtype_, shape));
  fill(*dense);
  if (quantisation_.bits == 0) return Linear{dense};

  // The largest of 128, 64 and 32 that divides a row, or else the whole row.
  const std::int64_t group = std::gcd(shape[-1], 128);
  const gm::QuantiseOptions options{.bits = quantisation_.bits,
                                    .group_size = group < 32 ? 0 : group};
  for (std::int64_t index = 0; index < shape[0]; ++index) {
    packed.push_back(gm::quantise_weights(ctx_, dense->select(0, index), options));
  }
  if (quantisation_.repeats) by_shape_[to_string(shape)] = packed;
  return Linear{packed};
}
