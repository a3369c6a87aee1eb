PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.ready
TFX := .tfx/.ready
TFDV := .tfdv/.ready
# TFX's libraries need older Pythons. uv fetches them, unless pyenv has them, whose shims uv cannot use.
python = $(or $(addsuffix /bin/python,$(shell pyenv prefix $(1) 2>/dev/null)),$(1))
PYTHON_313 ?= $(call python,3.13)
PYTHON_311 ?= $(call python,3.11)

.PHONY: setup kernels demo test test-integration test-runners lint generate lock clean bench sweep fuzz check-floats check-image image template launch

setup: kernels

# It does nothing while they are current. Without it, each kernel is compiled when it is first called.
kernels: $(READY)
	$(BIN)/python -m tfr_beam.kernels.ahead

$(READY): requirements/dev.txt setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements/dev.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirement requirements/dev.txt --editable .
	touch $@

$(TFX): requirements/tfx.txt setup.py | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(PYTHON_313) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirement $< --editable .
	touch $@

$(TFDV): requirements/tfdv.txt | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(PYTHON_311) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirement $<
	touch $@

.emulators/%/.ready: requirements/%-emulator.txt | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirement $<
	touch $@

demo: kernels
	$(BIN)/python examples/make_data.py demo/trips
	$(BIN)/tfr-beam inspect demo/trips
	$(BIN)/tfr-beam to-json --input demo/trips --output demo/json/ --overwrite
	head -n 3 demo/json/part-00000-*

EMULATORS := .emulators/storage/.ready .emulators/s3/.ready .emulators/bigquery/.ready

PYTEST := $(BIN)/pytest --numprocesses=2 --dist=worksteal --ignore=tests/runners --ignore=tests/tfx

test: kernels
	$(PYTEST) -m "not integration"

test-integration: kernels $(TFX) $(TFDV) $(EMULATORS)
	$(PYTEST) -m integration
	.tfx/bin/pytest tests/tfx

# These need Go, and Java with Maven.
.runners/prism: requirements/dev.txt
	GOBIN=$(abspath $(@D)) go install github.com/apache/beam/sdks/v2/go/cmd/prism@v$$(sed -n 's/^apache-beam==//p' $<)
	touch $@

.runners/flink/.ready: requirements/flink-runner.xml
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DoutputDirectory=$(abspath $(@D))
	touch $@

test-runners: kernels $(EMULATORS) .runners/prism .runners/flink/.ready
	tests/runners/on_loopback $(BIN)/pytest --numprocesses=2 tests/runners

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(READY)
	$(BIN)/python -m tools.generate

LOCK := $(BIN)/uv pip compile --quiet --upgrade --no-header --no-annotate
lock: $(READY)
	$(LOCK) setup.py requirements/dev.in -o requirements/dev.txt
	$(LOCK) setup.py requirements/tfx.in -o requirements/tfx.txt --python $(PYTHON_313)
	$(LOCK) requirements/tfdv.in -o requirements/tfdv.txt --python $(PYTHON_311)

clean:
	find tfr_beam -name __pycache__ -prune -exec rm -r {} +
	rm -rf .bench demo build tfr_beam/kernels/compiled

# ONLY="to-json tabular" selects the rows that have those words.
bench: kernels $(TFX) $(TFDV) .emulators/storage/.ready
	$(BIN)/python -m benchmarks.ratios $(ONLY)

sweep: kernels $(TFX) $(TFDV)
	$(BIN)/python -m benchmarks.sweep $(ONLY)

ROUNDS ?= 50000
fuzz: $(READY)
	$(BIN)/python -m tests.fuzz $(ROUNDS)

check-floats: $(READY)
	$(BIN)/python -m tests.support.all_floats

check-image:
	PYTHON=$(PYTHON) templates/check_install.sh

# Flex Templates: make template PROJECT=... REGION=... BUCKET=... JOB=to-json
JOB ?= to-json
TAG ?= $(shell git describe --always --dirty 2>/dev/null || echo latest)
need = $(or $($(1)),$(error Set $(1), as in: make $@ PROJECT=my-project REGION=us-central1 BUCKET=my-bucket))
IMAGE = $(call need,REGION)-docker.pkg.dev/$(call need,PROJECT)/tfr-beam/$(JOB):$(TAG)
TEMPLATE = gs://$(call need,BUCKET)/templates/tfr-beam-$(JOB).json

image:
	docker build --platform linux/amd64 --file templates/Dockerfile --build-arg PIPELINE=$(subst -,_,$(JOB)) --tag $(IMAGE) .
	docker push $(IMAGE)

template: image
	gcloud dataflow flex-template build $(TEMPLATE) --project $(PROJECT) --image $(IMAGE) \
		--sdk-language PYTHON --metadata-file templates/$(JOB).json

# PARAMETERS="input=gs://bucket/train/ where=fare > 3", or one verbatim value as PARAMETER_where="...".
# The values reach the script through the environment, unexpanded, so neither make nor the shell parses them.
$(foreach name,$(filter PARAMETERS PARAMETER_%,$(.VARIABLES)),$(eval override export $(name) := $$(value $(name))))

launch:
	parameters=$$(python3 tools/flex_parameters.py templates/$(JOB).json sdk_container_image=$(IMAGE)) && \
	gcloud dataflow flex-template run tfr-beam-$(JOB)-$$(date +%Y%m%d-%H%M%S) --project $(PROJECT) --region $(REGION) \
		--template-file-gcs-location $(TEMPLATE) --temp-location gs://$(BUCKET)/temp \
		--staging-location gs://$(BUCKET)/staging --parameters "$$parameters" $(FLAGS)
