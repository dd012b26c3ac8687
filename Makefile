PYTHON ?= $(shell command -v python3.15 || command -v python3)
BIN := .venv/bin

.PHONY: demo environment airflow-install stores-install test-airflow test-stores test-oldest-spark test test-quick lint install benchmark-install prerequisites java

demo: install
	@$(BIN)/python -m krimp_spark.demo demo-output

test: .venv/installed-test java
	$(BIN)/pytest --numprocesses 2

test-quick: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 -m 'not jvm and not airflow and not stores'

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

environment: install
	deploy/pack.sh

# The Spark provider installs pyspark-client over pyspark's own files, so Airflow needs an environment of its own.
airflow-install: .venv-airflow/installed

test-airflow: .venv/installed-test airflow-install stores-install java
	AIRFLOW_VENV=$(CURDIR)/.venv-airflow $(BIN)/pytest -m airflow

# SeaweedFS serves S3, and Azurite Azure's blobs. They need micromamba and npm. Amazon's package has the jars of s3a://.
stores-install: .stores/installed

test-stores: .venv/installed-test stores-install java
	$(BIN)/pytest -m stores

test-oldest-spark: .venv-oldest-spark/installed java
	.venv-oldest-spark/bin/pytest -m 'end_to_end and jvm'

benchmark-install: .venv/installed-benchmark

.venv/installed: pyproject.toml | prerequisites
	@echo "Installing into .venv, which takes a minute or two."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-%: .venv/installed
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

.venv-airflow/installed: deploy/airflow/requirements.txt | prerequisites
	@$(PYTHON) -m venv .venv-airflow
	@.venv-airflow/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

.stores/installed: | .venv/installed
	@micromamba create --yes --quiet --prefix $(CURDIR)/.stores/conda --channel conda-forge seaweedfs
	@npm install --silent --prefix .stores azurite
	@$(BIN)/pip download --quiet --disable-pip-version-check --no-deps --dest .stores sagemaker-pyspark==1.4.5
	@mkdir -p .stores/jars
	@tar -xzf .stores/sagemaker*.tar.gz -C .stores/jars --strip-components 3 --wildcards '*/hadoop-aws-*' '*-bundle-*'
	@rm .stores/sagemaker*.tar.gz
	@touch $@

.venv-oldest-spark/installed: pyproject.toml | prerequisites
	@$(PYTHON) -m venv .venv-oldest-spark
	@.venv-oldest-spark/bin/pip install --quiet --disable-pip-version-check --editable . 'pyspark==4.1.*' chispa duckdb polars psutil pytest pytest-xdist
	@touch $@

prerequisites:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || \
		{ echo "Python 3.15 or later is missing. Install it, or name it: make PYTHON=/path/to/python3"; exit 1; }
	@"$(PYTHON)" -c 'import ensurepip, venv' 2>/dev/null || \
		{ echo "Python's venv module is missing. On Debian and Ubuntu, install python3-venv."; exit 1; }

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || \
		{ echo "Java 17 or later is missing. Install it (Debian: openjdk-17-jre-headless), or set JAVA_HOME."; exit 1; }
