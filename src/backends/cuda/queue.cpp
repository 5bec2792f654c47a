#include "backends/cuda/queue.hpp"

#include <gemmet/vendor/cuda_memory.hpp>

#include "backends/cuda/index_cell.hpp"

namespace gemmet::detail::cuda {
namespace {

IndexCell& cell_in(const HandlePool::Entries& loan) {
  return *static_cast<IndexCell*>(loan.front().handle.get());
}

}  // namespace

CudaQueue::~CudaQueue() {
  if (!cell_.empty()) pool().take_back(cell_);
}

void CudaQueue::transfer(void* destination, const void* source, std::size_t bytes) {
  vendor::cuda::copy({source, bytes}, {destination, bytes}, current());
}

std::function<void()> CudaQueue::capture(std::function<void()> work) {
  auto graph = std::make_shared<vendor::cuda::Graph>(current(), work);
  // `work` may own memory that the graph uses.
  return [this, graph = std::move(graph), work = std::move(work)] { graph->launch(current()); };
}

std::function<double()> CudaQueue::timed(std::function<void()> work) {
  // Replaying a graph leaves out the launch overhead, which would hide a short kernel's time.
  return between_events(capture(std::move(work)));
}

std::uint64_t CudaQueue::capture_id() const { return vendor::cuda::capture_id(current()); }

void CudaQueue::on_graph_end(void (*notify)(void*), void* data) {
  vendor::cuda::on_graph_end(current(), notify, data);
}

void CudaQueue::relaxed(const std::function<void()>& work) {
  const vendor::cuda::RelaxedCapture mode;
  work();
}

void CudaQueue::retain_handles(Retained& retained) {
  StreamQueue::retain_handles(retained);
  if (!cell_.empty()) retained.insert(cell_.front().handle);
}

void CudaQueue::check_indices() {
  if (!cell_.empty()) cell_in(cell_).check();
}

Queue::IndexReporters CudaQueue::index_reporters() const {
  if (cell_.empty()) return IndexReporters::none;
  return cell_.front().handle.use_count() > 1 ? IndexReporters::graphs : IndexReporters::queue;
}

kernels::IndexFault CudaQueue::index_fault() {
  if (cell_.empty()) {
    // A graph that has outlived its Context could overwrite this one's report with its own.
    HandlePool::Entries in_graphs;
    while (pool().lend(typeid(IndexCell), cell_) && cell_.front().handle.use_count() > 1) {
      in_graphs.splice(in_graphs.begin(), cell_);
    }
    pool().take_back(in_graphs);
    if (cell_.empty()) cell_.push_front({typeid(IndexCell), std::make_shared<IndexCell>()});
    cell_in(cell_).renew();
  }
  return cell_in(cell_).for_kernels();
}

}  // namespace gemmet::detail::cuda
