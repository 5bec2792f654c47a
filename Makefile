# A thin front for CMakePresets.json. PRESET=cpu-only leaves CUDA out.
PRESET ?= release
BUILD := $(if $(filter release,$(PRESET)),build,build-$(PRESET))

.PHONY: all run test test-rocm lint clean

all:
	@scripts/install-packages.sh
	@scripts/python-env.sh $(BUILD)
	cmake --preset $(PRESET) $(CMAKE_FLAGS)
	cmake --build --preset $(PRESET)

run: all
	$(BUILD)/bin/gemmet bench

test: all
	ctest --preset $(PRESET)

# On an AMD card. It fails if there is none.
test-rocm: all
	GEMMET_TEST_NEEDS=rocm $(BUILD)/bin/gemmet_tests --gtest_filter='*/rocm:Rocm*'

lint: all
	scripts/lint.sh $(BUILD)

clean:
	rm -rf $(BUILD)
