#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/channel_norm/kernels.hpp"
#include "families/channel_norm.hpp"

namespace gemmet::detail::cuda {

/// The rows and columns of operands of rank 3, of which x is the first.
kernels::ChannelTiling channel_layout(const std::vector<Operand>& images, ChannelNormKind kind,
                                      bool may_vectorise, int multiprocessors);
/// For channels-last `images` beside a dout that has planes. Null unless all are whole tiles.
std::optional<kernels::ChannelTiling> transposing_layout(const std::vector<Operand>& images,
                                                         const Operand& dout);
/// Either of those cut into tiles for one pass. `blocks` are as many as should run at once, and a
/// thread takes `thread_rows` at most.
kernels::ChannelTiling cut_into_tiles(kernels::ChannelTiling layout, int blocks, int thread_rows);

}  // namespace gemmet::detail::cuda
