#pragma once

// The whole portable API. It includes no vendor header and needs no nvcc.

#include <gemmet/activation.hpp>
#include <gemmet/allocator.hpp>
#include <gemmet/arithmetic.hpp>
#include <gemmet/attention.hpp>
#include <gemmet/blas.hpp>
#include <gemmet/causal.hpp>
#include <gemmet/context.hpp>
#include <gemmet/conv.hpp>
#include <gemmet/device.hpp>
#include <gemmet/dims.hpp>
#include <gemmet/dtype.hpp>
#include <gemmet/elementwise.hpp>
#include <gemmet/error.hpp>
#include <gemmet/float16.hpp>
#include <gemmet/float8.hpp>
#include <gemmet/graph.hpp>
#include <gemmet/grouped_matmul.hpp>
#include <gemmet/indexing.hpp>
#include <gemmet/layout.hpp>
#include <gemmet/matmul.hpp>
#include <gemmet/norm.hpp>
#include <gemmet/packed_weights.hpp>
#include <gemmet/padding.hpp>
#include <gemmet/plan.hpp>
#include <gemmet/pool.hpp>
#include <gemmet/precision.hpp>
#include <gemmet/reduction.hpp>
#include <gemmet/rope.hpp>
#include <gemmet/scalar.hpp>
#include <gemmet/softmax.hpp>
#include <gemmet/tensor.hpp>
#include <gemmet/tuning.hpp>
#include <gemmet/view.hpp>
