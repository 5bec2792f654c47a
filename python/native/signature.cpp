// The key under which gemmet.torch keeps a Program: all that can decide which calls Python code
// makes, if it reads no tensor's elements. A walk in Python would take longer than that code.

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "arrays.hpp"

namespace gemmet::python {
namespace {

/// What _torch/private.py says of PyTorch. It is never destroyed.
struct Torch {
  explicit Torch(const nb::module_& hooks)
      : torch(hooks.attr("torch")),
        tensor(torch.attr("Tensor")),
        parameter(torch.attr("nn").attr("Parameter")),
        size(torch.attr("Size")),
        dtype(torch.attr("dtype")),
        device(torch.attr("device")),
        partial(nb::module_::import_("functools").attr("partial")),
        members(hooks.attr("MEMBERS")),
        probes(hooks.attr("SIGNED_PROBES")),
        describe(describer_in(nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none()))) {}

  static const Torch& get() {
    // The import may release the GIL, so a static's own guard could deadlock.
    static const Torch* state = nullptr;
    if (state == nullptr) state = new Torch{nb::module_::import_("gemmet._torch.private")};
    return *state;
  }

  nb::object torch, tensor, parameter, size, dtype, device, partial;
  /// The names of a module's dictionaries of parameters, buffers and children.
  nb::tuple members;
  nb::tuple probes;
  Describer describe;
  nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
};

/// Each `add` returns whether the value could be signed.
class Signature {
 public:
  bool add_settings() {
    return std::ranges::all_of(torch_.probes, [this](nb::handle probe) {
      return add_argument(checked(PyObject_CallNoArgs(probe.ptr())));
    });
  }

  bool add_argument(Given value) {
    if (PyDict_CheckExact(value.ptr())) {
      return add_items(value, false, [this](Given, Given item) { return add_argument(item); });
    }
    if (is_tuple(value) || PyList_CheckExact(value.ptr())) {
      return add_elements(value, [this](Given element) { return add_argument(element); });
    }
    return add_datum(value) == Outcome::signed_by_value;
  }

  bool add_module(Given module) {
    put(module.type().ptr());
    if (module.is_none()) return true;
    const nb::object own = checked(PyObject_GenericGetDict(module.ptr(), nullptr));
    return add_items(own, true, [this, module](Given name, Given value) {
      if (PyMethod_Check(value.ptr())) {
        put(module.is(PyMethod_GET_SELF(value.ptr())) ? Py_True : Py_False);
      }
      if (!PyDict_Check(value.ptr())) return add_attribute(value);
      const Py_hash_t hash = PyObject_Hash(name.ptr());
      if (hash == member_hashes_[2]) {
        // An OrderedDict keeps its order apart from its entries.
        const nb::object children =
            PyDict_CheckExact(value.ptr())
                ? nb::borrow(value)
                : nb::handle{reinterpret_cast<PyObject*>(&PyDict_Type)}(value);
        return add_items(children, false, [this](Given, Given child) { return add_module(child); });
      }
      // Any other may hold hooks, of which it matters only that there are some.
      if (hash != member_hashes_[0] && hash != member_hashes_[1]) return put(Py_True);
      return add_items(value, false, [this](Given, Given tensor) { return add_argument(tensor); });
    });
  }

  nb::object result() const {
    const nb::bytes key{words_.data(), words_.size() * sizeof(std::int64_t)};
    return nb::make_tuple(key, tensors_);
  }

 private:
  enum class Outcome : std::uint8_t { signed_by_value, refused, not_data };
  static constexpr int max_depth = 100;

  bool put(std::int64_t word) {
    words_.push_back(word);
    return true;
  }
  bool put(const void* identity) { return put(reinterpret_cast<std::intptr_t>(identity)); }

  bool is_tuple(Given value) const {
    return PyTuple_CheckExact(value.ptr()) || value.type().is(torch_.size);
  }

  template <class Add>
  bool add_elements(Given sequence, const Add& add) {
    const auto count = PySequence_Fast_GET_SIZE(sequence.ptr());
    put(sequence.type().ptr());
    put(count);
    PyObject** const first = PySequence_Fast_ITEMS(sequence.ptr());
    const bool is_signed = ++depth_ < max_depth && std::all_of(first, first + count, add);
    --depth_;
    return is_signed;
  }

  template <class Add>
  bool add_items(Given dictionary, bool skips_empty, const Add& add) {
    if (++depth_ >= max_depth) return false;
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(dictionary.ptr(), &place, &name, &value) != 0;) {
      if (!PyUnicode_Check(name)) return false;
      // Most of a module's entries are such, and the key takes time to hash.
      if (skips_empty && PyDict_Check(value) && PyDict_GET_SIZE(value) == 0) continue;
      put(PyObject_Hash(name));
      if (!add(name, value)) return false;
    }
    --depth_;
    return put(Py_Ellipsis);  // No name has this for a hash.
  }

  /// Transparent code reads no object but data and functions, so the others' classes are enough.
  bool add_attribute(Given value) {
    if (is_tuple(value)) {
      return add_elements(value, [this](Given element) { return add_attribute(element); });
    }
    const Outcome outcome = add_datum(value);
    if (outcome != Outcome::not_data) return outcome == Outcome::signed_by_value;
    PyObject* const object = value.ptr();
    if (PyMethod_Check(object)) return put(PyMethod_GET_FUNCTION(object));
    const bool is_function = PyFunction_Check(object) || PyCFunction_Check(object) ||
                             PyType_Check(object) || value.type().is(torch_.partial);
    return !is_function || put(object);
  }

  Outcome add_datum(Given value) {
    PyObject* const object = value.ptr();
    const nb::handle type = value.type();
    put(type.ptr());
    bool is_signed = true;
    if (value.is_none() || PyBool_Check(object) || type.is(torch_.dtype)) {
      put(object);
    } else if (PyLong_CheckExact(object)) {
      int overflow = 0;
      put(PyLong_AsLongLongAndOverflow(object, &overflow));
      is_signed = overflow == 0;
    } else if (PyFloat_CheckExact(object)) {
      put(std::bit_cast<std::int64_t>(PyFloat_AS_DOUBLE(object)));
    } else if (PyUnicode_CheckExact(object) || type.is(torch_.device)) {
      put(PyObject_Hash(object));
    } else if (type.is(torch_.tensor) || type.is(torch_.parameter)) {
      is_signed = add_tensor(value);
    } else {
      return Outcome::not_data;
    }
    return is_signed ? Outcome::signed_by_value : Outcome::refused;
  }

  bool add_tensor(Given tensor) {
    PyObject** const first = PySequence_Fast_ITEMS(tensors_.ptr());
    PyObject** const last = first + PyList_GET_SIZE(tensors_.ptr());
    PyObject** const found = std::find(first, last, tensor.ptr());
    put(found - first);  // Code can tell whether two names are of one tensor.
    if (found != last) return true;
    nb::dlpack::dltensor fields;
    if (torch_.describe == nullptr || torch_.describe(tensor.ptr(), &fields) != 0) {
      PyErr_Clear();  // It is sparse, nested or on the meta device.
      return false;
    }
    const auto& [code, bits, lanes] = fields.dtype;
    // gemmet refuses such an address, as of weights that are mapped from a file.
    const auto address = reinterpret_cast<std::uintptr_t>(fields.data) + fields.byte_offset;
    if (bits >= 8 && address % (bits / 8U) != 0) return false;
    words_.insert(words_.end(), {fields.device.device_type, fields.device.device_id, code, bits,
                                 lanes, fields.ndim});
    words_.insert(words_.end(), fields.shape, fields.shape + fields.ndim);
    words_.insert(words_.end(), fields.strides, fields.strides + fields.ndim);
    put(nb::getattr(tensor, torch_.requires_grad).ptr());
    tensors_.append(tensor);
    return true;
  }

  const Torch& torch_ = Torch::get();
  std::array<Py_hash_t, 3> member_hashes_{nb::hash(torch_.members[0]), nb::hash(torch_.members[1]),
                                          nb::hash(torch_.members[2])};
  std::vector<std::int64_t> words_ = [] {
    std::vector<std::int64_t> words;
    words.reserve(256);
    return words;
  }();
  nb::list tensors_;
  int depth_ = 0;
};

/// The key and the distinct tensors in the order that it names them, or None if there is no key.
nb::object signature(Given module, Given arguments) {
  Signature all;
  const bool is_signed =
      all.add_settings() && all.add_module(module) && all.add_argument(arguments);
  return is_signed ? all.result() : nb::none();
}

}  // namespace

void define_signature(nb::module_& module) {
  module.def("signature", signature, nb::arg().none(), nb::arg().none());
}

}  // namespace gemmet::python
