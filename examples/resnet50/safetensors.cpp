#include "safetensors.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

namespace gm = gemmet;

Safetensors::Safetensors(std::filesystem::path file) : file_(std::move(file)) {
  try {
    read();
  } catch (const std::exception& error) {
    throw std::runtime_error(file_.string() + ": " + error.what());
  }
}

// The file has the size of its header, then that header in JSON, and then the arrays' bytes.
void Safetensors::read() {
  std::ifstream stream{file_, std::ios::binary};
  if (!stream) throw std::runtime_error("cannot be opened");
  std::uint64_t header_size = 0;
  stream.read(reinterpret_cast<char*>(&header_size), sizeof header_size);
  const std::uint64_t rest = stream ? std::filesystem::file_size(file_) - sizeof header_size : 0;
  if (!stream || header_size > rest) throw std::runtime_error("is no safetensors file");
  std::string text(header_size, ' ');
  bytes_.resize(rest - header_size);
  stream.read(text.data(), std::ssize(text)).read(bytes_.data(), std::ssize(bytes_));
  if (!stream) throw std::runtime_error("cannot be read");

  const std::map<std::string, gm::DType> dtypes{{"F16", gm::DType::f16},
                                                {"BF16", gm::DType::bf16},
                                                {"F32", gm::DType::f32},
                                                {"F64", gm::DType::f64}};
  const auto header = nlohmann::json::parse(text);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const auto dtype = dtypes.find(entry.at("dtype").get<std::string>());
    if (dtype == dtypes.end()) continue;
    const auto shape = entry.at("shape").get<std::vector<std::int64_t>>();
    const gm::Layout layout{dtype->second, shape};
    const auto [begin, end] = entry.at("data_offsets").get<std::array<std::size_t, 2>>();
    if (begin > end || end > bytes_.size()) throw std::runtime_error("ends before " + name);
    if (end - begin != layout.span_bytes()) {
      throw std::runtime_error("misstates the size of " + name);
    }
    arrays_.try_emplace(name, gm::Device::cpu(), bytes_.data() + begin, end - begin, layout);
  }
}

const gm::ConstView& Safetensors::at(const std::string& name) const {
  const auto found = arrays_.find(name);
  if (found != arrays_.end()) return found->second;
  throw std::runtime_error(file_.string() + ": has no floating-point array named " + name);
}
