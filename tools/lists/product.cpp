#include "lists/product.hpp"

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::tools {

using detail::refuse;

void Product::set_dtypes(DType a, DType b, DType out) {
  has_wide_out = out != a;
  if (b == a && (out == a || out == detail::accumulator_of(a))) return;
  throw Unsupported(fmt::format("{} by {} into {}", to_string(a), to_string(b), to_string(out)));
}

Product Product::checked() const {
  Product plain = *this;
  // Returns the stride of the batch, which a dropped leading dimension may have implied.
  const auto tidy = [](const char* name, std::int64_t& leading, std::int64_t rows,
                       std::int64_t columns, std::optional<std::int64_t> stride) {
    if (columns == 1 && leading > rows) stride = stride.value_or(leading);
    // With no second column to step to, PyTorch writes 1, or whatever its tensor has.
    if (columns <= 1 || leading == std::max<std::int64_t>(rows, 1)) leading = 0;
    if (leading != 0 && leading < rows) refuse(name, "must be {} or more, not {}", rows, leading);
    return stride;
  };
  const auto step_a = tidy("lda", plain.lda, a_rows(), a_columns(), stride_a);
  const auto step_b = tidy("ldb", plain.ldb, b_rows(), b_columns(), stride_b);
  const auto step_c = tidy("ldc", plain.ldc, c_rows(), c_columns(), stride_c);
  plain.stride_a = plain.stride_b = plain.stride_c = std::nullopt;
  if (batch == 1) return plain;
  const WorkloadLayouts packed = layouts_of(plain, DType::f16);
  if (step_a != packed.a.strides()[0]) plain.stride_a = step_a;
  if (step_b != packed.b.strides()[0]) plain.stride_b = step_b;
  if (step_c != packed.out.strides()[0]) plain.stride_c = step_c;
  return plain;
}

char parse_transpose(std::string_view text, std::string_view name) {
  if (text.empty() || text == "n" || text == "0" || text == "false") return 'N';
  if (text == "t" || text == "1" || text == "true") return 'T';
  if (text == "c") return 'C';
  refuse(name, "'{}' is not N, T or C", text);
}

WorkloadLayouts layouts_of(const Product& product, DType dtype) {
  const auto matrices = [&](DType own, std::int64_t rows, std::int64_t columns, char trans,
                            std::int64_t leading, std::optional<std::int64_t> stride) {
    // Making the stored matrix first checks that its size can be counted.
    const Layout stored{own, {trans == 'N' ? columns : rows, leading}};
    const std::int64_t step = stride.value_or(stored.element_count());
    return Layout{own,
                  {product.batch, rows, columns},
                  trans == 'N' ? Dims{step, 1, leading} : Dims{step, leading, 1}};
  };
  const DType out = product.has_wide_out ? detail::accumulator_of(dtype) : dtype;
  return {
      matrices(dtype, product.m, product.k, product.trans_a, product.a_leading(), product.stride_a),
      matrices(dtype, product.k, product.n, product.trans_b, product.b_leading(), product.stride_b),
      Layout{out, {product.m, 1}},
      matrices(out, product.m, product.n, product.trans_c, product.c_leading(), product.stride_c)};
}

std::string to_text(const Product& product) {
  std::string text = fmt::format("{}x{}x{} {}{}", product.m, product.n, product.k, product.trans_a,
                                 product.trans_b);
  if (product.trans_c != 'N') text += " by rows";
  if (product.batch != 1) text += fmt::format(" batch {}", product.batch);
  if (product.lda != 0 || product.ldb != 0 || product.ldc != 0) {
    text +=
        fmt::format(" ld {},{},{}", product.a_leading(), product.b_leading(), product.c_leading());
  }
  if (product.stride_a || product.stride_b || product.stride_c) {
    const WorkloadLayouts layouts = layouts_of(product, DType::f16);
    text += fmt::format(" strides {},{},{}", layouts.a.strides()[0], layouts.b.strides()[0],
                        layouts.out.strides()[0]);
  }
  return text + (product.adds_out ? " beta" : "") + (product.has_wide_out ? " to f32" : "") +
         (product.precision == Precision::strict
              ? ""
              : fmt::format(" {}", detail::name_of(product.precision)));
}

}  // namespace gemmet::tools
