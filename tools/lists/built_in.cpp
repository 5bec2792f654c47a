#include "lists/built_in.hpp"

#include <fmt/core.h>

#include <iostream>
#include <sstream>

#include "core/dtypes.hpp"
#include "lists/list_reader.hpp"

namespace gemmet::tools {
namespace {

// In these tables {0} is the dtype, and {1} the batch size or the number of tokens.

constexpr const char* resnet50 = R"(dtype,n,c,h,w,k,r,s,pad,stride,epilogue
{0},{1},3,224,224,64,7,7,3,2,bias+relu
{0},{1},64,56,56,64,3,3,1,1,bias+relu
{0},{1},64,56,56,256,1,1,0,1,bias+relu
{0},{1},256,56,56,64,1,1,0,1,bias+relu
{0},{1},128,28,28,128,3,3,1,1,bias+relu
{0},{1},256,14,14,256,3,3,1,1,bias+relu
{0},{1},1024,14,14,256,1,1,0,1,bias+relu
{0},{1},512,7,7,512,3,3,1,1,bias+relu
)";

/// {2} is the MLP's activation.
constexpr const char* gpt2 = R"(dtype,n,m,k,trans_a,epilogue
{0},{1},2304,768,T,bias
{0},{1},3072,768,T,bias+{2}
{0},{1},768,3072,T,bias
{0},{1},50257,768,T,
)";

constexpr const char* llama = R"(dtype,n,m,k,trans_a
{0},{1},6144,4096,T
{0},{1},14336,4096,T
{0},{1},4096,14336,T
)";

/// {2} is softmax's number of rows.
constexpr const char* layers = R"(op,dtype,n,c,h,w,window,stride,pad
max_pool,{0},{1},64,112,112,3,2,1
global_avg_pool,{0},{1},2048,7,7,,,
transpose,{0},{1},64,56,56,,,
softmax,{0},{2},50257,,,,,
)";

constexpr const char* routines = R"(routine,n
nrm2,1048576
dot,1048576
axpy,1048576
)";

}  // namespace

WorkloadList built_in_list(Device device, const Overrides& overrides) {
  const bool is_gpu = device != Device::cpu();
  const DType dtype = overrides.dtype.value_or(is_gpu ? DType::f16 : DType::f32);
  // Complex numbers have no convolutions and no activations.
  const bool is_real = !detail::is_complex(dtype);
  std::stringstream list;
  const auto add = [&](const char* table, const auto&... values) {
    list << fmt::format(fmt::runtime(table), to_string(dtype), values...);
  };
  if (is_real) add(resnet50, 1);
  if (is_real && is_gpu) add(resnet50, 64);
  add(gpt2, is_gpu ? 1024 : 128, is_real ? "gelu_tanh" : "identity");
  add(llama, 1);
  add(llama, is_gpu ? 2048 : 16);
  const int images = is_gpu ? 64 : 4;
  if (is_real) add(layers, images, 16 * images);
  list << routines;
  return read_list(list, "<built-in>", overrides, std::cerr);
}

}  // namespace gemmet::tools
