#pragma once

// The reference for cross-entropy, and for the gradients of softmax and the row norms. Views are on
// the host, and results are whole arrays in row-major order. An absent one is empty.

#include <gemmet/backward/norm.hpp>
#include <gemmet/backward/softmax.hpp>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

struct NormGradients {
  std::vector<Expected> dx;
  std::vector<Expected> dscale;
  std::vector<Expected> dbias;
  std::vector<Expected> dresidual;
};
/// Of layer_norm, or if it is not centred, rms_norm. `gradients` hold what they did before.
NormGradients norm_backward(const ConstView& x, const ConstView& dout,
                            const RowNormGradients& gradients, const LayerNormOptions& options,
                            bool is_centred);

std::vector<Expected> softmax_backward(const ConstView& out, const ConstView& dout,
                                       const SoftmaxOptions& options, bool is_log);

struct Loss {
  std::vector<Expected> out;
  std::vector<Expected> logsumexp;
  std::vector<Expected> dlogits;
};
/// Without dout, the gradient is of the sum of an out of that dtype.
Loss cross_entropy(const ConstView& logits, const ConstView& targets,
                   const std::optional<ConstView>& dout, DType out,
                   const CrossEntropyOptions& options);

}  // namespace gemmet::reference
