# Test, tune and benchmark on an NVIDIA GPU. It runs from the checkout, with the machine's own Python and no network.
# `make gpu` runs every part, even after one fails. A part also runs alone, and is stopped short of ten minutes.

PYTHON ?= python3
RECORDS ?= benchmarks
TILES := $(RECORDS)/tiles/cuda.json

GPU_PYTHON := PYTHONPATH=.:kernels HF_HUB_OFFLINE=1 timeout 590 $(PYTHON)
GPU_TUNED := HYBRID_KERNELS_TILES=$$(ls $(TILES) 2>/dev/null) $(GPU_PYTHON)
GPU_BENCH := $(GPU_TUNED) -m hybrid_kernels.bench
GPU_STEP := $(GPU_TUNED) -m hybrid.bench.step
GPU_OP_TESTS := tests/kernels/spans tests/kernels/loss tests/kernels/bench

# Compiling T5-base takes minutes, so each contender first fills the compiler's cache in a part of its own.
GPU_COMPILES = $(foreach contender,hybrid stock patched loss,gpu-compile-$(1)-$(contender))
GPU_PARTS := gpu-test-attention gpu-test-ops gpu-test-model gpu-tune gpu-packed gpu-plain gpu-bias gpu-long gpu-spans gpu-loss \
	$(call GPU_COMPILES,full) gpu-step-full $(call GPU_COMPILES,mixed) gpu-step-mixed

.PHONY: gpu gpu-present $(GPU_PARTS)

gpu: gpu-present  ## Test, tune and benchmark the kernels on this machine's GPU
	$(MAKE) --keep-going --jobs=1 $(GPU_PARTS)

gpu-present:
	@$(PYTHON) -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null || \
		{ echo "$(PYTHON) has no PyTorch that sees a GPU. Name one that has: make gpu PYTHON=.venv/bin/python" >&2; exit 1; }

$(GPU_PARTS): gpu-present

gpu-test-attention:
	$(GPU_PYTHON) -m pytest tests/kernels $(addprefix --ignore=,$(GPU_OP_TESTS))

gpu-test-ops:
	$(GPU_PYTHON) -m pytest $(GPU_OP_TESTS) tests/bench/test_step.py

gpu-test-model:
	$(GPU_PYTHON) -m pytest tests/training/test_on_kernels.py
	$(GPU_PYTHON) -m pytest tests/model tests/training -m gpu

gpu-tune:
	mkdir -p $(dir $(TILES))
	$(GPU_PYTHON) -m hybrid_kernels.bench attention --tune $(TILES)

gpu-packed:
	$(GPU_BENCH) attention --masks packed+bias --out $(RECORDS)/attention-packed-cuda.json

gpu-plain:
	$(GPU_BENCH) attention --masks none --out $(RECORDS)/attention-plain-cuda.json

gpu-bias:
	$(GPU_BENCH) attention --masks none bias --only hybrid --out $(RECORDS)/attention-bias-cuda.json

gpu-long:
	$(GPU_BENCH) attention --masks bias packed+bias --lengths 16384 32768 65536 --only hybrid \
		--out $(RECORDS)/attention-long-cuda.json

gpu-spans gpu-loss: gpu-%:
	$(GPU_BENCH) $* --out $(RECORDS)/$*-cuda.json

$(call GPU_COMPILES,full) $(call GPU_COMPILES,mixed): gpu-compile-%:
	$(GPU_STEP) --cases $(word 1,$(subst -, ,$*)) --only $(word 2,$(subst -, ,$*)) --rounds 1 --out $$(mktemp -d)/step.json

gpu-step-full gpu-step-mixed: gpu-step-%:
	$(GPU_STEP) --cases $* --out $(RECORDS)/step-$*-cuda.json
