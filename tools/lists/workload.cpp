#include "lists/workload.hpp"

#include <nlohmann/json.hpp>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;

WorkloadLayouts layouts_of(const Convolution& conv, DType dtype) {
  if (detail::is_complex(dtype)) refuse("dtype", "a convolution cannot be {}", to_string(dtype));
  const auto dense = [&](const Dims& shape) {
    return conv.channels_last ? Layout::channels_last(dtype, shape) : Layout{dtype, shape};
  };
  const Dims x{conv.n, conv.c, conv.h, conv.w};
  const Dims w{conv.k, conv.c / std::max<std::int64_t>(conv.groups, 1), conv.r, conv.s};
  return {dense(x), dense(w), Layout{dtype, {conv.k}}, dense(conv_shape(x, w, conv.options()))};
}

std::string to_text(const Epilogue& epilogue) {
  std::string text =
      fmt::format("{}{}", epilogue.bias ? "+bias" : "", epilogue.residual ? "+residual" : "");
  if (epilogue.activation != ActivationKind::identity) {
    text += fmt::format("+{}", to_string(epilogue.activation));
  }
  return text.empty() ? "none" : text.substr(1);
}

std::string to_text(const Convolution& conv) {
  const auto pair = [](char letter, std::int64_t first, std::int64_t second,
                       std::int64_t plain) -> std::string {
    if (first == plain && second == plain) return "";
    return first == second ? fmt::format(" {}{}", letter, first)
                           : fmt::format(" {}{},{}", letter, first, second);
  };
  return fmt::format("{}x{}x{}x{} k{} {}x{}{}{}{}{} {}", conv.n, conv.c, conv.h, conv.w, conv.k,
                     conv.r, conv.s, pair('s', conv.stride_h, conv.stride_w, 1),
                     pair('p', conv.pad_h, conv.pad_w, 0),
                     pair('d', conv.dilation_h, conv.dilation_w, 1),
                     pair('g', conv.groups, conv.groups, 1), conv.channels_last ? "nhwc" : "nchw");
}

std::string to_text(const Routine& routine) {
  std::string text = routine.is_level_1() ? fmt::format("{}", routine.n)
                                          : fmt::format("m{} n{}", routine.m, routine.n);
  if (routine.increment != 1) text += fmt::format(" inc {}", routine.increment);
  if (routine.offset != 0) text += fmt::format(" offset {}", routine.offset);
  return text;
}

std::string to_text(const Layer& layer) {
  std::string text = fmt::format("{}x{}", layer.n, layer.c);
  const bool is_image = layer.h != 1 || layer.w != 1;
  if (is_image) text += fmt::format("x{}x{}", layer.h, layer.w);
  if (layer.has_window()) {
    text += fmt::format(" {0}x{0} s{1} p{2}", layer.window, layer.stride, layer.pad);
  }
  if (is_image) text += layer.channels_last ? " nhwc" : " nchw";
  return layer.to ? fmt::format("{} to {}", text, to_string(*layer.to)) : text;
}

nlohmann::ordered_json fields_of(const Layer& layer) {
  nlohmann::ordered_json json{{"n", layer.n},
                              {"c", layer.c},
                              {"h", layer.h},
                              {"w", layer.w},
                              {"layout", layer.channels_last ? "nhwc" : "nchw"}};
  if (layer.has_window()) {
    json.update({{"window", layer.window}, {"stride", layer.stride}, {"pad", layer.pad}});
  }
  if (layer.to) json["to"] = to_string(*layer.to);
  return json;
}

nlohmann::ordered_json fields_of(const Routine& routine) {
  nlohmann::ordered_json json{
      {"n", routine.n}, {"inc", routine.increment}, {"offset", routine.offset}};
  if (!routine.is_level_1()) json["m"] = routine.m;
  return json;
}

nlohmann::ordered_json fields_of(const Product& product) {
  const WorkloadLayouts layouts = layouts_of(product, DType::f16);
  return {{"m", product.m},
          {"n", product.n},
          {"k", product.k},
          {"batch", product.batch},
          {"trans_a", std::string{product.trans_a}},
          {"trans_b", std::string{product.trans_b}},
          {"lda", product.a_leading()},
          {"ldb", product.b_leading()},
          {"ldc", product.c_leading()},
          {"stride_a", layouts.a.strides()[0]},
          {"stride_b", layouts.b.strides()[0]},
          {"stride_c", layouts.out.strides()[0]},
          {"row_major_out", product.trans_c != 'N'},
          {"beta", product.adds_out ? 1 : 0},
          {"wide_out", product.has_wide_out},
          {"precision", detail::name_of(product.precision)}};
}

/// A product's m, n, k and batch, with m along out's contiguous dimension as BLAS has it.
std::array<std::int64_t, 4> sizes_of(const detail::Problem& product) {
  const detail::Operand& out = product.out;
  const auto lines = detail::lines_of(out);
  const int m_dim = lines ? lines->contiguous : -1;
  return {out.size(m_dim), out.size(-3 - m_dim), product.a.size(-1),
          detail::count_of(out.shape) / out.size(-1) / out.size(-2)};
}

std::string to_text(const Recorded& call) {
  const detail::Problem problem = call.problem();
  if (problem.kind == detail::Kind::conv) {
    return fmt::format("{} by {} recorded", to_string(problem.a.shape), to_string(problem.b.shape));
  }
  const auto [m, n, k, batch] = sizes_of(problem);
  return fmt::format("{}x{}x{}{} recorded", m, n, k,
                     batch > 1 ? fmt::format(" batch {}", batch) : "");
}

nlohmann::ordered_json fields_of(const Recorded& call) {
  const detail::Problem problem = call.problem();
  if (problem.kind == detail::Kind::conv) return {{"call", call.text}};
  const auto [m, n, k, batch] = sizes_of(problem);
  return {{"m", m}, {"n", n}, {"k", k}, {"batch", batch}, {"call", call.text}};
}

void add_to(std::int64_t& total, std::int64_t count) {
  if (__builtin_add_overflow(total, count, &total)) refuse("count", "the total is too large");
}

nlohmann::ordered_json fields_of(const Convolution& conv) {
  return {{"n", conv.n},
          {"c", conv.c},
          {"h", conv.h},
          {"w", conv.w},
          {"k", conv.k},
          {"r", conv.r},
          {"s", conv.s},
          {"pad_h", conv.pad_h},
          {"pad_w", conv.pad_w},
          {"stride_h", conv.stride_h},
          {"stride_w", conv.stride_w},
          {"dilation_h", conv.dilation_h},
          {"dilation_w", conv.dilation_w},
          {"groups", conv.groups},
          {"layout", conv.channels_last ? "nhwc" : "nchw"}};
}

std::string_view operation_name(const Workload& workload) {
  if (const auto* const routine = std::get_if<Routine>(&workload.shape)) {
    return to_string(routine->name);
  }
  if (const auto* const layer = std::get_if<Layer>(&workload.shape)) return name_of(*layer);
  if (const auto* const call = std::get_if<Recorded>(&workload.shape)) {
    return call->problem().is_product() ? "matmul" : "conv";
  }
  return std::holds_alternative<Product>(workload.shape) ? "matmul" : "conv";
}

}  // namespace

ConvOptions Convolution::options() const {
  return {.stride = {stride_h, stride_w},
          .padding = {pad_h, pad_w},
          .dilation = {dilation_h, dilation_w},
          .groups = groups};
}

WorkloadLayouts layouts_of(const Workload& workload) {
  if ((std::holds_alternative<Routine>(workload.shape) ||
       std::holds_alternative<Layer>(workload.shape)) &&
      workload.epilogue != Epilogue{}) {
    refuse("epilogue", "{} has none", operation_name(workload));
  }
  if (detail::is_complex(workload.dtype) &&
      workload.epilogue.activation != ActivationKind::identity) {
    refuse("epilogue", "{} takes no activation", to_string(workload.dtype));
  }
  return std::visit([&](const auto& shape) { return layouts_of(shape, workload.dtype); },
                    workload.shape);
}

std::size_t workspace_limit_of(const Workload& workload) {
  const auto* const call = std::get_if<Recorded>(&workload.shape);
  return call != nullptr ? call->problem().workspace_limit : ContextOptions{}.workspace_limit;
}

std::optional<double> bytes_moved(const Workload& workload) {
  if (const auto* const routine = std::get_if<Routine>(&workload.shape)) {
    return bytes_moved(*routine, workload.dtype);
  }
  const auto* const layer = std::get_if<Layer>(&workload.shape);
  return layer != nullptr ? std::optional{bytes_moved(*layer, workload.dtype)} : std::nullopt;
}

double operation_count(const Workload& workload) {
  if (std::holds_alternative<Layer>(workload.shape)) return 0;
  if (const auto* const routine = std::get_if<Routine>(&workload.shape)) {
    return operation_count(*routine, workload.dtype);
  }
  if (const auto* const call = std::get_if<Recorded>(&workload.shape)) {
    return (detail::is_complex(workload.dtype) ? 4 : 1) * detail::operation_count(call->problem());
  }
  const auto* const conv = std::get_if<Convolution>(&workload.shape);
  const std::int64_t terms = conv != nullptr ? conv->c / conv->groups * conv->r * conv->s
                                             : std::get<Product>(workload.shape).k;
  return (detail::is_complex(workload.dtype) ? 8 : 2) * static_cast<double>(terms) *
         static_cast<double>(layouts_of(workload).out.element_count());
}

std::string to_text(const Workload& workload) {
  return fmt::format(
      "{} {} {}{}", operation_name(workload), to_string(workload.dtype),
      std::visit([](const auto& shape) { return to_text(shape); }, workload.shape),
      workload.epilogue == Epilogue{} ? "" : fmt::format(" {}", to_text(workload.epilogue)));
}

nlohmann::ordered_json to_json(const Workload& workload, std::int64_t count) {
  nlohmann::ordered_json json{{"op", operation_name(workload)},
                              {"dtype", to_string(workload.dtype)}};
  json.update(std::visit([](const auto& shape) { return fields_of(shape); }, workload.shape));
  json["epilogue"] = to_text(workload.epilogue);
  json["count"] = count;
  return json;
}

DType parse_dtype(std::string_view name) {
  for (const DType dtype :
       {DType::f16, DType::bf16, DType::f32, DType::f64, DType::c64, DType::c128}) {
    if (to_string(dtype) == name) return dtype;
  }
  refuse("dtype", "'{}' is not one of f16, bf16, f32, f64, c64, c128", name);
}

void WorkloadList::add(const Workload& workload, std::int64_t count) {
  const auto [position, is_new] = positions_.try_emplace(workload, entries_.size());
  if (is_new) entries_.push_back({workload, 0});
  add_to(entries_[position->second].count, count);
}

void WorkloadList::skip(const std::string& reason, std::int64_t count) {
  constexpr std::size_t most_reasons = 1000;
  add_to(
      skipped_[skipped_.size() < most_reasons || skipped_.contains(reason) ? reason
                                                                           : "yet other reasons"],
      count);
}

Workload Overrides::applied_to(Workload workload) const {
  workload.dtype = dtype.value_or(workload.dtype);
  if (auto* const conv = std::get_if<Convolution>(&workload.shape)) {
    conv->channels_last = channels_last.value_or(conv->channels_last);
  }
  if (auto* const product = std::get_if<Product>(&workload.shape)) {
    product->has_wide_out = product->has_wide_out && detail::is_16_bit_float(workload.dtype);
    if (workload.dtype != DType::f32) product->precision = Precision::strict;
  }
  if (auto* const call = std::get_if<Recorded>(&workload.shape); call != nullptr && dtype) {
    *call = call->as(*dtype);
  }
  if (auto* const layer = std::get_if<Layer>(&workload.shape)) {
    layer->channels_last = channels_last.value_or(layer->channels_last);
  }
  return workload;
}

}  // namespace gemmet::tools
