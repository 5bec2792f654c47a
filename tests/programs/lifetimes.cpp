// Uses the shared library at the edges of a process's life: `lifetimes exit|fork DEVICE`.
// It prints nothing and returns 0 if all is well.

#include <sys/wait.h>
#include <unistd.h>

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <thread>
#include <vector>

namespace gm = gemmet;

namespace {

std::optional<gm::Context> made_before_main;
gm::Tensor freed_after_main;

bool computes(gm::Context& ctx) {
  std::vector<float> host(std::size_t{16} * 64 * 64, 1);
  const gm::Tensor x = ctx.upload(gm::ConstView{host, {1, 16, 64, 64}});
  const gm::Tensor w = ctx.upload(gm::ConstView{host, {16, 16, 3, 3}});
  gm::Tensor out = ctx.empty(gm::DType::f32, {1, 16, 62, 62});
  if (ctx.device().kind() == gm::DeviceKind::rocm) {
    const gm::ConstView rows = w.reshape({16, 144});
    gm::matmul(ctx, rows, rows.t(), out.reshape({-1}).slice(0, 0, 256).reshape({16, 16}));
  } else {
    gm::conv(ctx, x, w, out);
  }
  ctx.download(out, gm::View{host, out.shape()});
  return host.front() == 144;
}

bool ends_quietly(gm::Device device) {
  static gm::Context in_a_function{device};
  bool on_a_thread = false;
  std::thread{[&] { on_a_thread = computes(gm::default_context(device)); }}.join();
  freed_after_main = in_a_function.empty(gm::DType::f32, {1024});
  return on_a_thread && computes(made_before_main.emplace(device)) && computes(in_a_function) &&
         computes(gm::default_context(device));
}

/// In a child the CPU works, and a GPU gives an error that names fork.
bool behaves_in_a_child(gm::Context& ctx) try {
  return computes(ctx) && ctx.device() == gm::Device::cpu();
} catch (const gm::Unavailable& error) {
  gm::Context host{gm::Device::cpu()};
  return std::string_view{error.what()}.find("fork") != std::string_view::npos && computes(host);
}

bool survives_fork(gm::Device device) {
  gm::Context ctx{device};
  const gm::Tensor inherited = ctx.empty(gm::DType::f32, {1024});
  if (!computes(ctx)) return false;
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    return behaves_in_a_child(ctx);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0 && computes(ctx);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  const gm::Device device = gm::Device::parse(argv[2]);
  return (std::string_view{argv[1]} == "fork" ? survives_fork(device) : ends_quietly(device)) ? 0
                                                                                              : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
