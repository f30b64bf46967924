# Each target builds the virtual environment that it needs.

PYTHON ?= python3
# TF-Agents 0.19 installs on Python 3.10 and 3.11 only.
PEER_PYTHON ?= $(firstword $(shell command -v python3.11 python3.10) $(PYTHON))
PYTEST_FLAGS ?= -q -n 2
# uv takes a Python from the PATH, to which this adds pyenv's, or else downloads it.
PYENV_PATH = $(subst $() ,:,$(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/*/bin))
UV = PATH="$$PATH$(PYENV_PATH:%=:%)" .venv-uv/bin/uv
# Where Python may not write bytecode, each import of TensorFlow would compile it again.
INSTALL = $(UV) pip install -q --compile-bytecode --python $(@D)
BUILD = pyproject.toml

.PHONY: run test test-slow test-compat test-environments test-oldest test-newest test-install
.PHONY: test-bounds lint reference bench clean

run: .venv/installed
	rm -rf runs/make-run
	.venv/bin/tfmetrics run --gin_file configs/buffer_sizes.gin --logdir runs/make-run
	.venv/bin/tfmetrics plot runs/make-run/episodes.csv --out runs/make-run/episodes.png

test: .venv/installed
	.venv/bin/pytest $(PYTEST_FLAGS) -m "not slow" --ignore tests/compat

test-slow: .venv/installed
	.venv/bin/pytest -q -m slow --ignore tests/compat

# test-oldest runs all other tests on the TensorFlow that TF-Agents needs.
test-compat: .venv-compat/installed
	.venv-compat/bin/pytest $(PYTEST_FLAGS) -m "not slow" \
		tests/compat tests/metrics/test_foreign.py tests/test_docs.py

test-environments: .venv-envs/installed
	.venv-envs/bin/pytest $(PYTEST_FLAGS) tests/environments tests/report/test_other_arrays.py

# `make test` has run the conformance tests on the newest TensorFlow.
test-newest: SKIPPED = --ignore tests/conformance
test-oldest test-newest: test-%: .venv-%/installed
	.venv-$*/bin/pytest $(PYTEST_FLAGS) -m "not slow" --ignore tests/compat $(SKIPPED)

# The compiled loops check no index unless they are told to.
test-bounds: .venv/installed
	NUMBA_BOUNDSCHECK=1 .venv/bin/pytest $(PYTEST_FLAGS) -m "not slow" \
		-k "not (graph or xla or while or function)" \
		tests/conformance tests/metrics/test_streams.py tests/collect/test_recorder.py

test-install:
	PYTHON=$(PYTHON) bash .ci/install

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python docs/reference.py | diff docs/reference.md -

reference: .venv/installed
	.venv/bin/python docs/reference.py > docs/reference.md

# ROWS="eager DQN" picks the rows whose names hold those words; TREE=path measures another checkout.
bench: export TF_CPP_MIN_LOG_LEVEL = 3
bench: .venv-bench/installed .venv/installed
	for name in by_hand graphs cliffs stats logs wrappers run seeds checkpoints scale replicas actors; do \
		.venv/bin/python -m benchmarks.$$name $(ROWS) || exit; done
	for name in peers summaries evaluation dqn; do \
		TF_USE_LEGACY_KERAS=1 .venv-bench/bin/python -m benchmarks.$$name $(ROWS) || exit; done
	$(if $(ROWS)$(TREE),,.venv/bin/python -m benchmarks.analysis)
	$(if $(ROWS)$(TREE),,.venv/bin/python -m benchmarks.sweeps)

clean:
	rm -rf .venv .venv-* build dist runs

# pip finds no versions of moto and s3fs that agree on botocore. uv does, and is quicker.
.venv/installed: $(BUILD) .venv-uv/installed
	$(PYTHON) -m venv .venv
	$(INSTALL) -e ".[analysis,cloud,video,test,lint]" "moto[s3]" flask flask-cors optuna playwright pyte
	touch $@

.venv-compat/installed: $(BUILD) .venv-uv/installed
	$(PEER_PYTHON) -m venv .venv-compat
	$(INSTALL) -e ".[analysis,video,test]" tensorflow==2.15.1 tf-agents==0.19.0 \
		rliable==1.2.0 "pandas<3"
	touch $@

.venv-envs/installed: $(BUILD)
	$(PYTHON) -m venv .venv-envs
	.venv-envs/bin/pip install -q -e ".[analysis,video,test]" ale-py dm-env envpool jax metaworld mpe2 \
		opencv-python-headless pettingzoo stable-baselines3 supersuit torch==2.13.0
	touch $@

# The oldest Python with the lowest bounds, and the newest with the latest releases.
.venv-oldest/installed: PYTHON_VERSION = 3.10
.venv-oldest/installed: RESOLUTION = lowest-direct
.venv-newest/installed: PYTHON_VERSION = 3.13
.venv-newest/installed: RESOLUTION = highest
.venv-oldest/installed .venv-newest/installed: $(BUILD) .venv-uv/installed
	$(UV) venv -q --clear --python $(PYTHON_VERSION) $(@D)
	$(INSTALL) --resolution $(RESOLUTION) -e ".[analysis,cloud,mlflow,video,wandb,test]"
	touch $@

.venv-uv/installed:
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install -q "uv>=0.8"
	touch $@

.venv-bench/installed: $(BUILD) .venv-uv/installed
	$(PEER_PYTHON) -m venv .venv-bench
	$(INSTALL) -e . tensorflow==2.22.0 tf-agents==0.19.0 tf-keras==2.22.0
	touch $@
