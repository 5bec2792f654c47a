#include "packed.hpp"

#include <utility>

#include "entries.hpp"
#include "ops/packing/packer.hpp"

namespace gemmet::python {
namespace {

constexpr const char* capsule_name = "gemmet.PackedWeights";

const PackedWeights& packed_of(Given value) {
  const PackedWeights* const weights = packed_in(value);
  if (weights == nullptr) refuse("weights", "must be PackedWeights, not " + class_name(value));
  return *weights;
}

int small_integer_of(Given value, std::string_view name) {
  const std::int64_t number = integer_of(value, name);
  if (!std::in_range<int>(number)) refuse(name, std::to_string(number) + " is out of range");
  return static_cast<int>(number);
}

/// A call whose result is packed weights, on the device of its first input on a GPU.
class PackingCall {
 public:
  explicit PackingCall(Call& call) : call_(call) {}

  ConstView input(Given value, std::string_view name) {
    const ConstView view = call_.input(value, name);
    if (!like_ || (like_->view.device() == Device::cpu() && view.device() != Device::cpu())) {
      like_ = read_array(framework_for(value, name), value, name, false);
    }
    return view;
  }
  std::optional<ConstView> optional_input(Given value, std::string_view name) {
    return value.is_none() ? std::nullopt : std::optional{input(value, name)};
  }

  /// Returns the arguments of the Python class: a capsule, and an empty array of the weights' kind.
  nb::object run(const std::function<PackedWeights(Context&)>& pack) {
    auto weights = std::make_unique<PackedWeights>();
    call_.run([&](Context& pooled) {
      detail::begin_packing(pooled);
      // The weights may outlive the stream, so their memory must not stay tied to a pooled Context.
      Context own{pooled.device(), {.stream = pooled.stream()}};
      *weights = pack(own);
    });
    const nb::capsule handle{weights.release(), capsule_name,
                             [](void* held) noexcept { delete static_cast<PackedWeights*>(held); }};
    return nb::make_tuple(handle, empty_array(*like_, {0}, nb::str("float32"), std::nullopt));
  }

 private:
  Call& call_;
  std::optional<Array> like_;
};

nb::object pack_weights(Call& outer, Given codes, Given scales, Given zeros, Given bits) {
  PackingCall call{outer};
  const ConstView own_codes = call.input(codes, "codes");
  const ConstView own_scales = call.input(scales, "scales");
  const PackOptions options{call.optional_input(zeros, "zeros"), small_integer_of(bits, "bits")};
  return call.run(
      [&](Context& ctx) { return gemmet::pack_weights(ctx, own_codes, own_scales, options); });
}

nb::object quantise_weights(Call& outer, Given weights, Given bits, Given group_size,
                            Given symmetric) {
  PackingCall call{outer};
  const ConstView given = call.input(weights, "weights");
  const QuantiseOptions options{small_integer_of(bits, "bits"),
                                integer_of(group_size, "group_size"),
                                flag_of(symmetric, "symmetric")};
  return call.run([&](Context& ctx) { return gemmet::quantise_weights(ctx, given, options); });
}

struct Checkpoint {
  Checkpoint(PackingCall& call, Given given_qweight, Given given_qzeros, Given given_scales)
      : qweight(call.input(given_qweight, "qweight")),
        qzeros(call.input(given_qzeros, "qzeros")),
        scales(call.input(given_scales, "scales")) {}

  ConstView qweight;
  ConstView qzeros;
  ConstView scales;
};

nb::object pack_gptq(Call& outer, Given qweight, Given qzeros, Given scales, Given g_idx,
                     Given bits, Given version) {
  PackingCall call{outer};
  const Checkpoint given{call, qweight, qzeros, scales};
  const GptqOptions options{call.optional_input(g_idx, "g_idx"), small_integer_of(bits, "bits"),
                            small_integer_of(version, "version")};
  return call.run([&](Context& ctx) {
    return gemmet::pack_gptq(ctx, given.qweight, given.qzeros, given.scales, options);
  });
}

nb::object pack_awq(Call& outer, Given qweight, Given qzeros, Given scales) {
  PackingCall call{outer};
  const Checkpoint given{call, qweight, qzeros, scales};
  return call.run([&](Context& ctx) {
    return gemmet::pack_awq(ctx, given.qweight, given.qzeros, given.scales);
  });
}

nb::object pack_gguf(Call& outer, Given blocks, Given type) {
  PackingCall call{outer};
  const ConstView given = call.input(blocks, "blocks");
  const auto own_type = choice_of<GgufType>(type, "type", {"Q4_0", "Q4_1", "Q8_0"});
  return call.run([&](Context& ctx) { return gemmet::pack_gguf(ctx, given, own_type); });
}

nb::object copy_packed(Call& outer, Given weights, Given like) {
  PackingCall call{outer};
  call.input(like, "like");
  const PackedWeights& source = packed_of(weights);
  return call.run([&](Context& ctx) { return source.copy_to(ctx); });
}

nb::object unpack_weights(Call& call, Given weights, Given like, Given out) {
  call.input(like, "like");
  const PackedWeights& source = packed_of(weights);
  const View result = call.result(out, [&] { return source.shape(); });
  return call.run([&](Context& ctx) { gemmet::unpack_weights(ctx, source, result); });
}

nb::object describe_packed(Given value) {
  const PackedWeights& weights = packed_of(value);
  return nb::make_tuple(tuple_of(weights.shape()), weights.bits(), weights.group_size(),
                        weights.size_bytes(), to_string(weights.device()).c_str());
}

}  // namespace

const PackedWeights* packed_in(Given value) {
  if (value.is_none() || is_array(value)) return nullptr;
  static const nb::handle attribute = PyUnicode_InternFromString("_packed");
  const nb::object handle = nb::getattr(value, attribute, nb::none());
  if (PyCapsule_IsValid(handle.ptr(), capsule_name) == 0) return nullptr;
  return static_cast<const PackedWeights*>(PyCapsule_GetPointer(handle.ptr(), capsule_name));
}

const PackedWeights* packed_gate_in(Given gate, const PackedWeights* weights) {
  if (gate.is_none()) return nullptr;
  const PackedWeights* const packed = packed_in(gate);
  if ((packed == nullptr) != (weights == nullptr)) {
    refuse("gate", "must be PackedWeights if the other weights are, and only then");
  }
  if (packed != nullptr &&
      (packed->shape() != weights->shape() || packed->device() != weights->device())) {
    refuse("gate", "is " + to_string(packed->shape()) + " on " + to_string(packed->device()) +
                       ", but the other weights are " + to_string(weights->shape()) + " on " +
                       to_string(weights->device()));
  }
  return packed;
}

Dims packed_product_shape(Dims rows, const PackedWeights& weights) {
  // The call itself refuses rows of rank 0.
  if (!rows.empty()) rows[-1] = weights.shape()[-2];
  return rows;
}

void define_packed(nb::module_& module) {
  define(module, "pack_weights", pack_weights);
  define(module, "quantise_weights", quantise_weights);
  define(module, "pack_gptq", pack_gptq);
  define(module, "pack_awq", pack_awq);
  define(module, "pack_gguf", pack_gguf);
  define(module, "copy_packed", copy_packed);
  define(module, "unpack_weights", unpack_weights);
  define(module, "describe_packed", describe_packed);
}

}  // namespace gemmet::python
