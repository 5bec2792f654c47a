#pragma once

// Gradients, in f16, bf16, f32 and f64.
//
// A `_backward` takes those of the forward call's inputs that it needs, then dout, the gradient of
// out, then the gradients to write, and last the forward call's own options. What those options had
// the forward call write, such as a norm's statistics, is now read.
//
// dout has out's shape and dtype. A gradient has its operand's shape, and is summed over the
// dimensions along which that was broadcast. One that is left empty is not computed. It has its
// operand's dtype, but a parameter's may be f32 beside 16 bits, and `accumulate` adds those to what
// they hold. The bits repeat from run to run, unless the options say `deterministic = false`.

#include <gemmet/backward/attention.hpp>
#include <gemmet/backward/channel_norm.hpp>
#include <gemmet/backward/conv.hpp>
#include <gemmet/backward/elementwise.hpp>
#include <gemmet/backward/grouped_matmul.hpp>
#include <gemmet/backward/indexing.hpp>
#include <gemmet/backward/matmul.hpp>
#include <gemmet/backward/norm.hpp>
#include <gemmet/backward/pool.hpp>
#include <gemmet/backward/reduction.hpp>
#include <gemmet/backward/softmax.hpp>
