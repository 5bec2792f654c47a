#include "arrays.hpp"

#include <array>
#include <memory>
#include <unordered_map>

#include "core/dtypes.hpp"
#include "options.hpp"
#include "scratch.hpp"

namespace gemmet::python {
namespace {

using DlTensor = nb::dlpack::dltensor;

/// DLPack's C exchange API, by which a framework describes its arrays with no call into Python.
struct DlpackExchange {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const void* older;
  std::array<const void*, 3> unused_functions;
  Describer describe;
};

/// What NumPy's __array_struct__ holds.
struct ArrayStruct {
  static constexpr int writable = 0x400;
  int two;
  int rank;
  char kind;
  int item_bytes;
  int flags;
  const std::int64_t* shape;
  const std::int64_t* strides;
  void* data;
};

/// Never destroyed, as Python may have been finalised by the time that statics are.
struct Names {
  static nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }
  nb::handle array_struct = interned("__array_struct__");
  nb::handle dtype = interned("dtype");
  nb::handle is_conj = interned("is_conj");
  nb::handle is_neg = interned("is_neg");
  nb::handle storage_offset = interned("storage_offset");
  nb::handle data = interned("data");
  nb::handle ptr = interned("ptr");
  nb::handle device = interned("device");
  nb::handle id = interned("id");
  nb::handle shape = interned("shape");
  nb::handle strides = interned("strides");
};

const Names& names() {
  static const Names all;
  return all;
}

nb::object frameworks_module() { return nb::module_::import_("gemmet._frameworks"); }

bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

bool answers_yes(Given object, nb::handle method) {
  return is_true(checked(PyObject_CallMethodNoArgs(object.ptr(), method.ptr())));
}

nb::dlpack::dtype element_type(Given array, std::string_view name) {
  static const nb::handle known = PyDict_New();
  const nb::object dtype = nb::getattr(array, names().dtype);
  nb::handle type = PyDict_GetItem(known.ptr(), dtype.ptr());
  if (!type) {
    const nb::object found = frameworks_module().attr("dlpack_type")(dtype);
    if (found.is_none()) refuse(name, std::string{"gemmet has no dtype "} + nb::str(dtype).c_str());
    known[dtype] = found;
    type = found;
  }
  const auto field = [type](int index) {
    return static_cast<std::uint8_t>(PyLong_AsLong(PyTuple_GET_ITEM(type.ptr(), index)));
  };
  return {field(0), field(1), 1};
}

/// The library's errors name its own arguments, which the caller never saw.
View view_of(const DlTensor& tensor, std::string_view name) try {
  return View::from_dlpack(tensor);
} catch (const Error& error) {
  const std::string_view message = error.what();
  refuse(name, std::string{message.substr(message.find(": ") + 2)});
}

/// For an array whose strides count bytes.
View view_of(DlTensor tensor, Dims shape, Dims strides, std::string_view name) {
  const std::int64_t bytes = tensor.dtype.bits / 8;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (strides[dim] % bytes != 0 && shape[dim] > 1) {
      refuse(name, "has strides that are not whole elements");
    }
    strides[dim] /= bytes;
  }
  tensor.ndim = shape.size();
  tensor.shape = shape.begin();
  tensor.strides = strides.begin();
  return view_of(tensor, name);
}

void check_rank(std::size_t rank, std::string_view name) {
  if (rank <= max_rank) return;
  refuse(name, "has " + std::to_string(rank) + " dimensions, and the most is " +
                   std::to_string(max_rank));
}

/// If a framework cannot export an array, its exception's text becomes the InvalidArgument's.
[[noreturn]] void refuse_for(const nb::python_error& error, std::string_view name) {
  const std::string reason = nb::str(error.value()).c_str();
  // PyTorch appends a backtrace.
  refuse(name, "cannot be read in place: " + reason.substr(0, reason.find('\n')));
}

}  // namespace

class Framework {
 public:
  explicit Framework(const nb::object& adapter)
      : empty(adapter.attr("empty")),
        as_bytes_if_boolean(adapter.attr("as_bytes_if_boolean")),
        stream(nb::getattr(adapter, "stream", nb::none())),
        note_writes(nb::getattr(adapter, "note_writes", nb::none())) {
    if (nb::hasattr(adapter, "memory")) memory.emplace(adapter.attr("memory"));
  }
  Framework(const Framework&) = delete;
  Framework& operator=(const Framework&) = delete;
  virtual ~Framework() = default;

  virtual Array read(Given array, std::string_view name, bool is_written) const = 0;

  const nb::object empty;
  const nb::object as_bytes_if_boolean;
  const nb::object stream;
  const nb::object note_writes;
  std::optional<FrameworkMemory> memory;
};

namespace {

class NumPy : public Framework {
 public:
  using Framework::Framework;

  Array read(Given array, std::string_view name, bool is_written) const override {
    DlTensor tensor;
    tensor.device = {nb::device::cpu::value, 0};
    tensor.dtype = element_type(array, name);
    const nb::object capsule = nb::getattr(array, names().array_struct);
    const auto* const fields =
        static_cast<const ArrayStruct*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
    if (fields == nullptr) throw nb::python_error();
    if (is_written && (fields->flags & ArrayStruct::writable) == 0) refuse(name, "is read-only");
    const auto rank = static_cast<std::size_t>(fields->rank);
    check_rank(rank, name);
    tensor.data = fields->data;
    return {view_of(tensor, std::span{fields->shape, rank}, std::span{fields->strides, rank}, name),
            this, nb::borrow(array)};
  }
};

class OtherOnHost final : public NumPy {
 public:
  explicit OtherOnHost(const nb::object& adapter) : NumPy(adapter), adopt_(adapter.attr("adopt")) {}

  Array read(Given array, std::string_view name, bool is_written) const override try {
    return NumPy::read(adopt_(array), name, is_written);
  } catch (const nb::python_error& error) {
    refuse_for(error, name);
  }

 private:
  nb::object adopt_;
};

/// It is read by attributes, as its DLPack export would record a needless event for each array.
class CuPy final : public Framework {
 public:
  explicit CuPy(const nb::object& adapter)
      : Framework(adapter),
        device_type_(is_true(adapter.attr("is_hip")) ? nb::device::rocm::value
                                                     : nb::device::cuda::value) {}

  Array read(Given array, std::string_view name, bool /*is_written*/) const override {
    DlTensor tensor;
    tensor.device = {device_type_, nb::cast<int>(array.attr(names().device).attr(names().id))};
    tensor.dtype = element_type(array, name);
    tensor.data = address_in(nb::getattr(nb::getattr(array, names().data), names().ptr));
    const nb::object shape = array.attr(names().shape);
    check_rank(nb::len(shape), name);
    return {
        view_of(tensor, sizes_of(shape, name), sizes_of(array.attr(names().strides), name), name),
        this, nb::borrow(array)};
  }

 private:
  int device_type_;
};

class Torch final : public Framework {
 public:
  explicit Torch(const nb::object& adapter)
      : Framework(adapter),
        to_dlpack_(adapter.attr("to_dlpack")),
        transform_of_(adapter.attr("transform_of")),
        describe_(describer_in(adapter.attr("exchange"))) {}

  Array read(Given array, std::string_view name, bool is_written) const override try {
    return read_plain(array, name, is_written);
  } catch (const InvalidArgument&) {
    const nb::object transform = transform_of_(array);
    if (transform.is_none()) throw;
    refuse(name, std::string{"is wrapped by "} + nb::str(transform).c_str() +
                     ", which gemmet has no rule for");
  }

 private:
  Array read_plain(Given array, std::string_view name, bool is_written) const {
    // Such a view, as of z.conj().imag, holds the negatives of its values.
    if (answers_yes(array, names().is_neg)) {
      if (is_written) refuse(name, "is a negated view, which cannot be written");
      return read(array.attr("resolve_neg")(), name, false);
    }
    const View view = memory_of(array, name);
    if (lacks_storage(array, view)) refuse(name, "has no memory of its own");
    const bool is_conj = detail::is_complex(view.dtype()) && answers_yes(array, names().is_conj);
    return {is_conj ? view.conj() : view, this, nb::borrow(array)};
  }

  /// A slice of a fake, wrapper or freed tensor has its offset for an address.
  static bool lacks_storage(Given array, const View& view) {
    constexpr std::uintptr_t beyond_offsets = std::uintptr_t{1} << 40U;
    const auto address = reinterpret_cast<std::uintptr_t>(view.data());
    if (address >= beyond_offsets || view.layout().element_count() == 0) return false;
    const auto offset = nb::cast<std::uintptr_t>(array.attr(names().storage_offset)());
    return address == offset * detail::bytes_of(view.dtype());
  }

  View memory_of(Given array, std::string_view name) const try {
    DlTensor tensor;
    nb::object capsule;
    if (describe_ == nullptr) {
      capsule = to_dlpack_(array);
      const void* const managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
      if (managed == nullptr) throw nb::python_error();
      tensor = *static_cast<const DlTensor*>(managed);
    } else if (describe_(array.ptr(), &tensor) != 0) {
      throw nb::python_error();
    }
    check_rank(static_cast<std::size_t>(tensor.ndim), name);
    try {
      return view_of(tensor, name);
    } catch (const InvalidArgument& error) {
      const std::string dtype = nb::str(nb::getattr(array, names().dtype)).c_str();
      const std::string message = error.what();
      if (message.find("no dtype") != std::string::npos) {
        refuse(name, "gemmet has no dtype " + dtype);
      }
      throw InvalidArgument(message + " (" + dtype + ")");
    }
  } catch (const nb::python_error& error) {
    refuse_for(error, name);
  }

  nb::object to_dlpack_;
  nb::object transform_of_;
  Describer describe_;
};

std::unique_ptr<Framework> make_framework(nb::handle type) {
  const nb::object adapter = frameworks_module().attr("framework_of")(type);
  if (adapter.is_none()) return nullptr;
  const std::string protocol = nb::str(nb::getattr(adapter, "protocol")).c_str();
  if (protocol == "torch") return std::make_unique<Torch>(adapter);
  if (protocol == "cupy") return std::make_unique<CuPy>(adapter);
  if (protocol == "numpy") return std::make_unique<NumPy>(adapter);
  return std::make_unique<OtherOnHost>(adapter);
}

/// Null if it is not an array. The GIL guards the table.
const Framework* framework_of(Given value) {
  static auto* const known = new std::unordered_map<PyObject*, std::unique_ptr<Framework>>;
  const nb::handle type = value.type();
  if (const auto found = known->find(type.ptr()); found != known->end()) return found->second.get();
  std::unique_ptr<Framework> framework = make_framework(type);
  // The type is kept alive, so that no other takes its address.
  return known->try_emplace(type.inc_ref().ptr(), std::move(framework)).first->second.get();
}

}  // namespace

Describer describer_in(Given capsule) {
  constexpr const char* label = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), label) == 0) return nullptr;
  const auto* const exchange =
      static_cast<const DlpackExchange*>(PyCapsule_GetPointer(capsule.ptr(), label));
  return exchange->major_version == 1 ? exchange->describe : nullptr;
}

bool is_array(Given value) { return framework_of(value) != nullptr; }

const Framework& framework_for(Given value, std::string_view name) {
  const Framework* const framework = framework_of(value);
  if (framework == nullptr) {
    refuse(name, "must be a NumPy, PyTorch or CuPy array, not " + class_name(value));
  }
  return *framework;
}

Array read_array(const Framework& framework, Given value, std::string_view name, bool is_written) {
  return framework.read(value, name, is_written);
}

nb::object as_bytes_if_boolean(Given value) {
  const Framework* const framework = framework_of(value);
  return framework != nullptr ? framework->as_bytes_if_boolean(value) : nb::borrow(value);
}

nb::object empty_array(const Array& like, const Dims& shape, Given dtype,
                       const std::optional<Dims>& order) {
  return like.framework->empty(like.owner, tuple_of(shape), dtype,
                               order ? tuple_of(*order) : nb::none());
}

NativeStream current_stream(const Framework& framework, Device device) {
  return address_in(framework.stream(device.index()));
}

const FrameworkMemory* memory_of(const Framework& framework) {
  return framework.memory ? &*framework.memory : nullptr;
}

void note_write(const Framework& framework, Given array) {
  if (!framework.note_writes.is_none()) framework.note_writes(nb::make_tuple(array));
}

}  // namespace gemmet::python
