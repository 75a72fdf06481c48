# Test, benchmark and tune on an NVIDIA GPU. It runs from the checkout, with the machine's own Python and no network.
# `make gpu` runs three parts, the most valuable first. Each needs no other, goes on after a step fails, is stopped
# short of nine minutes, and leaves its log and records as one archive in RESULTS. A step also runs alone.

PYTHON ?= python3
RESULTS ?= gpu-results
RECORDS ?= benchmarks
TILES := $(RECORDS)/tiles/cuda.json
PART_SECONDS := 525
STEP_LIMIT := timeout 590

GPU_PYTHON := PYTHONPATH=.:kernels:$(PYTHONPATH) HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1 $(STEP_LIMIT) $(PYTHON)
GPU_TUNED := HYBRID_KERNELS_TILES=$$(ls $(TILES) 2>/dev/null) $(GPU_PYTHON)
GPU_BENCH := $(GPU_TUNED) -m hybrid_kernels.bench
GPU_STEP := $(GPU_TUNED) -m hybrid bench step
GPU_PYTEST := OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=1 $(GPU_PYTHON) -m pytest -q -n auto --dist worksteal

ATTENTION_TESTS := tests/kernels/attention $(wildcard tests/kernels/test_*.py)
OP_TESTS := tests/kernels/spans tests/kernels/loss
MODEL_TESTS := tests/training/test_on_kernels.py tests/training/test_compiled_steps.py tests/training/test_loop.py \
	tests/objectives/test_batches.py tests/model/test_workspace.py tests/model/test_decoders.py tests/model/test_waits.py

GPU_PARTS := gpu-kernels gpu-models gpu-sweep
gpu-kernels: STEPS := gpu-report gpu-test
gpu-models: STEPS := gpu-step gpu-decode
gpu-sweep: STEPS := gpu-tune gpu-rotation gpu-loss gpu-spans gpu-long gpu-features

GPU_STEPS := gpu-report gpu-test gpu-test-attention gpu-test-ops gpu-test-model gpu-step gpu-step-full gpu-step-mixed \
	gpu-decode gpu-tune gpu-rotation gpu-packed gpu-plain gpu-bias gpu-features gpu-long gpu-spans gpu-loss

.PHONY: gpu gpu-present $(GPU_PARTS) $(GPU_STEPS)

gpu: gpu-present  ## Test, benchmark and tune the kernels on this machine's GPU
	$(MAKE) --keep-going --jobs=1 $(GPU_PARTS)

gpu-present:
	@$(PYTHON) -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null || \
		{ echo "$(PYTHON) has no PyTorch that sees a GPU. Name one that has: make gpu PYTHON=.venv/bin/python" >&2; exit 1; }

$(GPU_PARTS) $(GPU_STEPS): gpu-present

$(GPU_PARTS): SHELL := bash
$(GPU_PARTS):
	@mkdir -p $(RESULTS); folder=$$(mktemp -d $(RESULTS)/$@-$$(date +%Y%m%d-%H%M)-XXX); set -o pipefail; \
	timeout $(PART_SECONDS) $(MAKE) --keep-going --jobs=1 --assume-old=gpu-present $(STEPS) \
		RECORDS=$$folder STEP_LIMIT= 2>&1 </dev/null | tee $$folder/log.txt; status=$$?; \
	tar -czf $$folder.tar.gz -C $(RESULTS) $$(basename $$folder) && echo "Wrote $$folder.tar.gz" && exit $$status

gpu-report:
	$(GPU_BENCH) report --out $(RECORDS)/report

gpu-test:
	$(GPU_PYTEST) $(MODEL_TESTS) $(ATTENTION_TESTS) $(OP_TESTS)

gpu-test-attention:
	$(GPU_PYTEST) $(ATTENTION_TESTS)

gpu-test-ops:
	$(GPU_PYTEST) $(OP_TESTS) tests/kernels/bench tests/bench/test_step.py

gpu-test-model:
	$(GPU_PYTEST) $(MODEL_TESTS)

gpu-step:
	$(GPU_STEP) --cases full mixed aligned --out $(RECORDS)/step-cuda.json

gpu-step-full gpu-step-mixed: gpu-step-%:
	$(GPU_STEP) --cases $* --out $(RECORDS)/step-$*-cuda.json

gpu-decode:
	$(GPU_TUNED) -m hybrid bench decode --models random:t5-small random:bart-base random:gpt2 --jobs 3 --patience 150 \
		--out $(RECORDS)/decode-cuda.json

gpu-tune:
	$(GPU_PYTHON) -m hybrid_kernels.bench attention --tune $(TILES) --tune-minutes 2

gpu-rotation:
	for way in shuffles shared; do HYBRID_KERNELS_ROTATION=$$way $(GPU_BENCH) attention --masks packed+bias --lengths 2048 \
		--only hybrid --out $(RECORDS)/attention-$$way-cuda.json || exit; done

gpu-packed:
	$(GPU_BENCH) attention --masks packed+bias --out $(RECORDS)/attention-packed-cuda.json

gpu-plain:
	$(GPU_BENCH) attention --masks none --out $(RECORDS)/attention-plain-cuda.json

gpu-bias:
	$(GPU_BENCH) attention --masks none bias --only hybrid --out $(RECORDS)/attention-bias-cuda.json

gpu-features:
	$(GPU_BENCH) attention --masks packed packed+frozen packed+bias+dropout --lengths 2048 --skip eager \
		--out $(RECORDS)/attention-features-cuda.json

gpu-long:
	$(GPU_BENCH) attention --masks bias packed+bias --lengths 16384 32768 65536 --only hybrid --rounds 3 \
		--out $(RECORDS)/attention-long-cuda.json

gpu-spans:
	$(GPU_BENCH) spans --out $(RECORDS)/spans-cuda.json

gpu-loss:
	$(GPU_BENCH) loss --vocabulary 32128 30522 50257 50265 --out $(RECORDS)/loss-cuda.json
