#include "common/safetensors.hpp"

#include <fstream>
#include <set>

#include "common/json_file.hpp"

namespace fs = std::filesystem;
namespace gm = gemmet;

Safetensors::Safetensors(fs::path file) : file_(std::move(file)) {
  if (file_.extension() != ".json") {
    read_header(file_);
    return;
  }
  std::set<fs::path> shards;
  read_json(file_, [&](const Json& index) {
    for (const auto& [name, shard] : get<std::map<std::string, std::string>>(index, "weight_map")) {
      if (fs::path{shard}.has_parent_path()) throw std::runtime_error(shard + " is not beside it");
      shards.insert(file_.parent_path() / shard);
    }
  });
  for (const fs::path& shard : shards) read_header(shard);
}

// The file has the size of its header, then that header in JSON, and then the arrays' bytes.
void Safetensors::read_header(const fs::path& file) try {
  std::ifstream stream{file, std::ios::binary};
  if (!stream) throw std::runtime_error("cannot be opened");
  std::uint64_t header_size = 0;
  stream.read(reinterpret_cast<char*>(&header_size), sizeof header_size);
  const std::uint64_t rest = stream ? fs::file_size(file) - sizeof header_size : 0;
  if (!stream || header_size > rest) throw std::runtime_error("is no safetensors file");
  std::string text(header_size, ' ');
  if (!stream.read(text.data(), std::ssize(text))) throw std::runtime_error("cannot be read");

  const std::map<std::string, gm::DType> dtypes{{"F16", gm::DType::f16},
                                                {"BF16", gm::DType::bf16},
                                                {"F32", gm::DType::f32},
                                                {"F64", gm::DType::f64}};
  const Json header = parse_json_object(text);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const auto dtype = dtypes.find(get<std::string>(entry, "dtype"));
    if (dtype == dtypes.end()) continue;
    const gm::Layout layout{dtype->second, get<std::vector<std::int64_t>>(entry, "shape")};
    const auto [begin, end] = get<std::array<std::uint64_t, 2>>(entry, "data_offsets");
    if (begin > end || end > rest - header_size) throw std::runtime_error("ends before " + name);
    if (end - begin != layout.span_bytes()) {
      throw std::runtime_error("misstates the size of " + name);
    }
    places_.try_emplace(name, Place{file, sizeof header_size + header_size + begin, layout});
  }
} catch (const std::exception& error) {
  throw std::runtime_error(file.string() + ": " + error.what());
}

gm::Tensor Safetensors::read(const std::string& name) const {
  const auto found = places_.find(name);
  if (found == places_.end()) {
    throw std::runtime_error(file_.string() + ": has no floating-point array named " + name);
  }
  const auto& [file, offset, layout] = found->second;
  gm::Tensor array = gm::default_context(gm::Device::cpu()).empty(layout);
  std::ifstream stream{file, std::ios::binary};
  stream.seekg(static_cast<std::streamoff>(offset))
      .read(static_cast<char*>(array.data()), static_cast<std::streamsize>(layout.span_bytes()));
  if (!stream) throw std::runtime_error(file.string() + ": cannot be read");
  return array;
}

void write_safetensors(const fs::path& file, const std::map<std::string, gm::ConstView>& arrays) {
  Json header = Json::object();
  std::size_t end = 0;
  for (const auto& [name, array] : arrays) {
    const std::size_t begin = std::exchange(end, end + array.layout().span_bytes());
    const std::vector<std::int64_t> shape(array.shape().begin(), array.shape().end());
    header[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // So that the arrays are aligned.
  const std::uint64_t header_size = text.size();

  const fs::path partial = file.string() + ".partial";
  std::ofstream stream{partial, std::ios::binary};
  stream.write(reinterpret_cast<const char*>(&header_size), sizeof header_size) << text;
  for (const auto& [name, array] : arrays) {
    stream.write(static_cast<const char*>(array.data()),
                 static_cast<std::streamsize>(array.layout().span_bytes()));
  }
  stream.close();
  std::error_code error;
  if (stream) fs::rename(partial, file, error);
  if (stream && !error) return;
  fs::remove(partial, error);
  throw std::runtime_error(file.string() + ": cannot be written");
}
