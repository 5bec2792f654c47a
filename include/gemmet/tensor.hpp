#pragma once

#include <cstdint>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>
#include <memory>

namespace gemmet {

namespace detail {
class Block;
}

/// An array that owns its memory. Context::empty and Context::upload make one.
///
/// It may outlive its Context, or be destroyed while work on it is enqueued there: the memory is
/// released once that work is done. Work on other streams is the caller's to order.
/// A Tensor that was default-constructed or moved from is empty, of shape (0).
class GEMMET_API Tensor {
 public:
  Tensor();
  Tensor(Tensor&& other) noexcept;
  Tensor& operator=(Tensor&& other) noexcept;
  ~Tensor();

  Device device() const noexcept { return view_.device(); }
  const Layout& layout() const noexcept { return view_.layout(); }
  DType dtype() const noexcept { return view_.dtype(); }
  int rank() const noexcept { return view_.rank(); }
  const Dims& shape() const noexcept { return view_.shape(); }
  const Dims& strides() const noexcept { return view_.strides(); }
  /// The element whose indices are all 0, in the device's memory.
  void* data() noexcept { return view_.data(); }
  const void* data() const noexcept { return view_.data(); }

  // The views of ConstView. Those of a temporary would dangle, so they do not compile.
  // clang-format off
  View view() & { return view_; }
  View t() & { return view_.t(); }
  View h() & { return view_.h(); }
  View conj() & { return view_.conj(); }
  View real() & { return view_.real(); }
  View imag() & { return view_.imag(); }
  View permute(const Dims& order) & { return view_.permute(order); }
  View reshape(const Dims& shape) & { return view_.reshape(shape); }
  View broadcast_to(const Dims& shape) & { return view_.broadcast_to(shape); }
  View select(int dim, std::int64_t index) & { return view_.select(dim, index); }
  View slice(int dim, std::int64_t begin, std::int64_t end, std::int64_t step = 1) & {
    return view_.slice(dim, begin, end, step);
  }

  ConstView view() const& { return view_; }
  ConstView t() const& { return view_.t(); }
  ConstView h() const& { return view_.h(); }
  ConstView conj() const& { return view_.conj(); }
  ConstView real() const& { return view_.real(); }
  ConstView imag() const& { return view_.imag(); }
  ConstView permute(const Dims& order) const& { return view_.permute(order); }
  ConstView reshape(const Dims& shape) const& { return view_.reshape(shape); }
  ConstView broadcast_to(const Dims& shape) const& { return view_.broadcast_to(shape); }
  ConstView select(int dim, std::int64_t index) const& { return view_.select(dim, index); }
  ConstView slice(int dim, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const& {
    return view_.slice(dim, begin, end, step);
  }

  void view() const&& = delete;
  void t() const&& = delete;
  void h() const&& = delete;
  void conj() const&& = delete;
  void real() const&& = delete;
  void imag() const&& = delete;
  void permute(const Dims&) const&& = delete;
  void reshape(const Dims&) const&& = delete;
  void broadcast_to(const Dims&) const&& = delete;
  void select(int, std::int64_t) const&& = delete;
  void slice(int, std::int64_t, std::int64_t, std::int64_t = 1) const&& = delete;
  // clang-format on

 private:
  friend class Context;
  Tensor(std::unique_ptr<detail::Block> memory, const View& view);

  std::unique_ptr<detail::Block> memory_;
  View view_;
};

}  // namespace gemmet
