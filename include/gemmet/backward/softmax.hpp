#pragma once

#include <gemmet/cross_entropy.hpp>
#include <gemmet/softmax.hpp>

namespace gemmet {

/// These two take the forward call's out. dx may be out or dout itself. Masked entries are not
/// read, and get 0.
GEMMET_API void softmax_backward(Context& ctx, const ConstView& out, const ConstView& dout,
                                 const View& dx, const SoftmaxOptions& options = {});
GEMMET_API void log_softmax_backward(Context& ctx, const ConstView& out, const ConstView& dout,
                                     const View& dx, const SoftmaxOptions& options = {});

/// dlogits may be the logits themselves, which are read twice at most. `options.logsumexp` spares
/// the first pass, in the rows where it is small enough to be exact. `options.dlogits` is ignored.
GEMMET_API void cross_entropy_backward(Context& ctx, const ConstView& logits,
                                       const ConstView& targets, const ConstView& dout,
                                       const View& dlogits,
                                       const CrossEntropyOptions& options = {});

}  // namespace gemmet
