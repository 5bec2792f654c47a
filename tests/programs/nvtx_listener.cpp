// Stands in for a profiler: NVTX loads it, and it prints each range as it opens and closes.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

namespace {

int push(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* event) {
  return std::fprintf(stderr, "<%s", event->message.ascii);
}

int pop(nvtxDomainHandle_t /*domain*/) { return std::fprintf(stderr, ">"); }

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* const callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
