#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <gemmet/device.hpp>
#include <gemmet/export.hpp>
#include <gemmet/layout.hpp>
#include <ranges>
#include <span>
#include <type_traits>

namespace gemmet {

class Tensor;

namespace detail {

template <class T>
concept Element = std::same_as<decltype(dtype_of<std::remove_cv_t<T>>), const DType> &&
                  (sizeof(T) * 8 == size_in_bits(dtype_of<std::remove_cv_t<T>>));

template <class Range>
using RangeElement = std::remove_reference_t<std::ranges::range_reference_t<Range>>;

/// Contiguous elements that outlive the expression: no temporary that owns its memory.
template <class Range>
concept Storage = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                  std::ranges::borrowed_range<Range> && Element<RangeElement<Range>>;

template <class Span>
using MdspanElement = std::remove_pointer_t<typename Span::data_handle_type>;

template <class Span>
concept Mdspan = Element<MdspanElement<Span>> && requires(const Span& span) {
  span.data_handle();
  span.extent(Span::rank());
};

/// What a DLTensor says, with DLPack's own numbering.
struct DlpackFields {
  void* data;
  std::uint64_t byte_offset;
  int device_type;
  int device_id;
  int type_code;
  int type_bits;
  int type_lanes;
  int rank;
  const std::int64_t* shape;
  const std::int64_t* strides;
};

}  // namespace detail

/// A read-only array on some device. It owns nothing, and is checked against its storage when made.
/// Dimensions may be counted from the end: -1 is the last.
class GEMMET_API ConstView {
 public:
  /// A host range as one dimension.
  template <detail::Storage Range>
  explicit ConstView(Range&& range)
      : ConstView(std::forward<Range>(range), Dims{std::ranges::size(range)}) {}

  /// The start of a host range, row-major.
  template <detail::Storage Range>
  ConstView(Range&& range, const Dims& shape)
      : ConstView(std::span{range}, Layout{element_dtype<Range>, shape}, 0) {}

  /// A host range with any strides. The first element is `range[offset]`.
  template <detail::Storage Range>
  ConstView(Range&& range, const Dims& shape, const Dims& strides, std::int64_t offset = 0)
      : ConstView(std::span{range}, Layout{element_dtype<Range>, shape, strides}, offset) {}

  /// `bytes` of raw memory on `device`. The first element is `offset` elements past `storage`.
  /// The view's alignment comes from its address, not from `layout`.
  ConstView(Device device, const void* storage, std::size_t bytes, const Layout& layout,
            std::int64_t offset = 0);

  /// Anything shaped like a strided `mdspan`.
  template <detail::Mdspan Span>
  explicit ConstView(const Span& span, Device device = Device::cpu())
      : ConstView(device, span.data_handle(), layout_of(span)) {}

  /// All of a Tensor, which must outlive the view.
  ConstView(const Tensor& tensor);
  ConstView(const Tensor&& temporary) = delete;

  /// A DLPack `DLTensor`. Its owner must keep the memory alive.
  template <class DLTensor>
  static ConstView from_dlpack(const DLTensor& tensor) {
    return ConstView{detail::DlpackFields{
        tensor.data, tensor.byte_offset, static_cast<int>(tensor.device.device_type),
        tensor.device.device_id, tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes,
        tensor.ndim, tensor.shape, tensor.strides}};
  }

  Device device() const noexcept { return device_; }
  const Layout& layout() const noexcept { return layout_; }
  DType dtype() const noexcept { return layout_.dtype(); }
  int rank() const noexcept { return layout_.rank(); }
  const Dims& shape() const noexcept { return layout_.shape(); }
  const Dims& strides() const noexcept { return layout_.strides(); }
  /// Whether each value is the conjugate of what memory holds. Never true of a real dtype.
  bool is_conjugate() const noexcept { return conjugate_; }
  /// The address of the element whose indices are all 0.
  const void* data() const noexcept { return data_; }

  /// Swaps the last two dimensions.
  ConstView t() const;
  /// The conjugate transpose.
  ConstView h() const;
  /// A lazy conjugate: the same memory, read as the conjugates of its values.
  ConstView conj() const;
  /// The real parts, in the same memory. Of a real view, that is the view itself.
  ConstView real() const;
  /// The imaginary parts. Throws for a real view, or a conjugated one, whose memory lacks the sign.
  ConstView imag() const;
  /// Dimension i of the result is dimension `order[i]` of this view.
  ConstView permute(const Dims& order) const;
  /// Indices begin, begin + step, ... up to but not including end. Indices never wrap around:
  /// `slice(0, n - 1, -1, -1)` reverses n rows.
  ConstView slice(int dim, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const;
  /// The slice at one index of a dimension, without that dimension, as in PyTorch. A negative index
  /// counts from the end.
  ConstView select(int dim, std::int64_t index) const;
  /// The same elements in row-major order under a new shape, in which one size may be -1.
  /// Throws if that would need a copy.
  ConstView reshape(const Dims& shape) const;
  /// Repeats dimensions of size 1 and adds leading ones, as NumPy does.
  ConstView broadcast_to(const Dims& shape) const;

 private:
  template <class Range>
  static constexpr DType element_dtype = dtype_of<std::ranges::range_value_t<Range>>;

  template <class Span>
  static Layout layout_of(const Span& span) {
    Dims shape;
    Dims strides;
    if constexpr (Span::rank() > 0) {
      for (std::size_t dim = 0; dim < Span::rank(); ++dim) {
        shape.push_back(detail::to_int64(span.extent(dim)));
        strides.push_back(detail::to_int64(span.stride(dim)));
      }
    }
    return {dtype_of<std::remove_cv_t<detail::MdspanElement<Span>>>, shape, strides};
  }

  template <class T, std::size_t Extent>
  ConstView(std::span<T, Extent> storage, const Layout& layout, std::int64_t offset)
      : ConstView(Device::cpu(), storage.data(), storage.size_bytes(), layout, offset) {}
  /// For sources that give no size of their storage to check against.
  ConstView(Device device, const void* first, const Layout& layout);
  explicit ConstView(const detail::DlpackFields& tensor);
  ConstView derive(const Dims& shape, const Dims& strides, std::int64_t offset = 0) const;

  Layout layout_;
  const void* data_;
  Device device_;
  bool conjugate_ = false;
};

/// A writable array. It is made in the same ways as a ConstView, from memory that is not const.
class GEMMET_API View : public ConstView {
  template <class T>
  static constexpr bool writable = !std::is_const_v<T>;

 public:
  template <detail::Storage Range>
    requires writable<detail::RangeElement<Range>>
  explicit View(Range&& range) : ConstView(std::forward<Range>(range)) {}

  template <detail::Storage Range>
    requires writable<detail::RangeElement<Range>>
  View(Range&& range, const Dims& shape) : ConstView(std::forward<Range>(range), shape) {}

  template <detail::Storage Range>
    requires writable<detail::RangeElement<Range>>
  View(Range&& range, const Dims& shape, const Dims& strides, std::int64_t offset = 0)
      : ConstView(std::forward<Range>(range), shape, strides, offset) {}

  View(Device device, void* storage, std::size_t bytes, const Layout& layout,
       std::int64_t offset = 0)
      : ConstView(device, storage, bytes, layout, offset) {}

  template <detail::Mdspan Span>
    requires writable<detail::MdspanElement<Span>>
  explicit View(const Span& span, Device device = Device::cpu()) : ConstView(span, device) {}

  View(Tensor& tensor) : ConstView(tensor) {}

  template <class DLTensor>
  static View from_dlpack(const DLTensor& tensor) {
    return View{ConstView::from_dlpack(tensor)};
  }

  void* data() const noexcept { return const_cast<void*>(ConstView::data()); }

  View t() const { return View{ConstView::t()}; }
  View h() const { return View{ConstView::h()}; }
  View conj() const { return View{ConstView::conj()}; }
  View real() const { return View{ConstView::real()}; }
  View imag() const { return View{ConstView::imag()}; }
  View permute(const Dims& order) const { return View{ConstView::permute(order)}; }
  View slice(int dim, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const {
    return View{ConstView::slice(dim, begin, end, step)};
  }
  View select(int dim, std::int64_t index) const { return View{ConstView::select(dim, index)}; }
  View reshape(const Dims& shape) const { return View{ConstView::reshape(shape)}; }
  View broadcast_to(const Dims& shape) const { return View{ConstView::broadcast_to(shape)}; }

 private:
  explicit View(const ConstView& of_writable_memory) : ConstView(of_writable_memory) {}
};

}  // namespace gemmet
